"""g and f run over a pool, in batches of a fixed size."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.local import chains
from causal_jax.local.causes import Networks
from causal_jax.local.features import Batch
from causal_jax.local.pool import Pool
from causal_jax.local.schema import ROWS_AT_ONCE

_PAIRS_AT_ONCE = 2**13
_PADDING = 1024  # Large frames are padded to a multiple of this, so that few sizes compile.


class Forecast(NamedTuple):
    """The networks' view of M objects with K candidates each.

    Attributes:
      edges: `[M, K]`, g.
      posteriors: `[M, K]`, the same after seeing the change.
      others: `[M, S - K]`, g for the action, if there is one, then walls and own events.
      other_posteriors: `[M, S - K]`.
      change: `[M, D]`, encoded, under the edges that g gives 0.5 or more.
      forced_change: `[M, D]`, the same if every candidate is a parent.
    """

    edges: np.ndarray
    posteriors: np.ndarray
    others: np.ndarray
    other_posteriors: np.ndarray
    change: np.ndarray
    forced_change: np.ndarray


@dataclasses.dataclass(frozen=True)
class Forecaster:
    """Networks with weights. With `units`, it follows chains within a step."""

    networks: Networks
    params: Any
    units: chains.Kinematics | None = None

    def __call__(
        self, pool: Pool, rows: np.ndarray | None = None, direct: int | None = None
    ) -> Forecast:
        """Forecasts `rows`, or all.

        Chains need all rows, of whole frames. Only the first `direct` candidates can then act
        directly, and the rest through them.
        """
        rows = np.arange(len(pool.objects)) if rows is None else rows
        size = max(32, _PAIRS_AT_ONCE // pool.candidates)
        if self.units is not None:
            size = max(ROWS_AT_ONCE, -(-len(rows) // _PADDING) * _PADDING)
        near = pool.with_senders(pool.senders[:, :direct])
        params = jax.device_put(self.params)
        parts = []
        for some in np.resize(rows, (-(-len(rows) // size), size)):
            senders = None if self.units is None else pool.senders[some].T
            parts.append(_forecast(self.networks, params, near.batch(some), senders, self.units))
            if len(parts) > 4:  # Keeps the host only a little ahead of the device.
                parts[-5] = jax.device_get(parts[-5])
        columns = zip(*jax.device_get(parts), strict=True)
        return Forecast(*(np.concatenate(column, 1).T[: len(rows)] for column in columns))

    def obey(self, pool: Pool, active: np.ndarray, direct: int | None = None) -> np.ndarray:
        """f: the encoded change `[M, D]` when only the `active [M, K]` candidates are parents."""
        parents = np.where(active, pool.senders, NOBODY)
        return self(pool.with_senders(parents), direct=direct).forced_change


@functools.partial(jax.jit, static_argnums=0)
def _forecast(
    networks: Networks,
    params: Any,
    batch: Batch,
    senders: jax.Array | None,
    units: chains.Kinematics | None,
) -> tuple[jax.Array, ...]:
    count = len(batch.valid)
    causes = networks(params, batch)
    forced, via = causes.expected.at[:count].set(batch.valid), None
    if senders is not None and units is not None:
        causes, via = chains.follow(networks, params, batch, senders, causes, units)
        forced = causes.expected  # A parent may act only through another.
    beliefs = [
        jnp.where(causes.valid, jax.nn.sigmoid(logits), 0)
        for logits in (causes.logits, causes.infer(batch.change)[1])
    ]
    return (
        *(p[:count] if via is None else chains.close(p[:count], via) for p in beliefs),
        *(p[count:] for p in beliefs),
        causes.predict(causes.expected),
        causes.predict(forced),
    )

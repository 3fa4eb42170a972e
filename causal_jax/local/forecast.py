"""g and f run over a pool, in batches of a fixed size."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.local import chains
from causal_jax.local.causes import Causes, Networks
from causal_jax.local.features import Batch
from causal_jax.local.pool import Pool
from causal_jax.local.schema import ROWS_AT_ONCE
from causal_jax.training.layers import TILE, in_tiles

_PAIRS_AT_ONCE = 2**13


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
        self,
        pool: Pool,
        rows: np.ndarray | None = None,
        direct: int | None = None,
        edges_only: bool = False,
    ) -> Forecast:
        """Forecasts `rows`, or all. With `edges_only`, the other arrays are empty.

        Chains need all rows, of whole frames. Only the first `direct` candidates can then act
        directly, and the rest through them.
        """
        rows = np.arange(len(pool.objects)) if rows is None else rows
        size = max(32, _PAIRS_AT_ONCE // pool.candidates)
        if self.units is not None:
            size = max(ROWS_AT_ONCE, -(-len(rows) // TILE) * TILE)  # So that few sizes compile.
        near = pool.with_senders(pool.senders[:, :direct])
        parts = []
        for some in np.resize(rows, (-(-len(rows) // size), size)):
            senders = None if self.units is None else pool.senders[some].T
            parts.append(
                _forecast(
                    self.networks,
                    edges_only,
                    self._on_device,
                    near.batch(some),
                    senders,
                    self.units,
                )
            )
            if len(parts) > 4:  # Keeps the host only a little ahead of the device.
                parts[-5] = jax.device_get(parts[-5])
        columns = zip(*jax.device_get(parts), strict=True)
        return Forecast(*(np.concatenate(column, 1).T[: len(rows)] for column in columns))

    @functools.cached_property
    def _on_device(self) -> Any:
        return jax.device_put(self.params)

    def obey(self, pool: Pool, active: np.ndarray, direct: int | None = None) -> np.ndarray:
        """f: the encoded change `[M, D]` when only the `active [M, K]` candidates are parents."""
        parents = np.where(active, pool.senders, NOBODY)
        return self(pool.with_senders(parents), direct=direct).forced_change


def judge(
    networks: Networks, params: Any, batch: Batch, senders: Any, units: chains.Kinematics | None
) -> tuple[Causes, jax.Array | None]:
    """g and f on a batch. With `units`, it follows chains, and gives `chains.follow`'s results."""
    if units is None:
        return networks(params, batch), None
    causes = in_tiles(functools.partial(networks, params), batch)
    return chains.follow(networks, params, batch, senders, causes, units)


def probabilities(
    causes: Causes, logits: jax.Array, count: int, via: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """From `logits [S, B]`, those of each sender, and of the slots after the `count` candidates."""
    chances = jnp.where(causes.valid, jax.nn.sigmoid(logits), 0)
    return chances[:count] if via is None else chains.close(chances[:count], via), chances[count:]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forecast(
    networks: Networks,
    edges_only: bool,
    params: Any,
    batch: Batch,
    senders: Any,
    units: chains.Kinematics | None,
) -> tuple[jax.Array, ...]:
    count, (causes, via) = len(batch.valid), judge(networks, params, batch, senders, units)
    # In a chain, a parent may act only through another.
    forced = causes.expected.at[:count].set(batch.valid) if via is None else causes.expected
    (edges, others), (posteriors, other_posteriors) = (
        probabilities(causes, logits, count, via)
        for logits in (causes.logits, causes.infer(batch.change)[1])
    )
    if edges_only:
        return edges, *[edges[:0]] * 5
    changes = causes.predict(causes.expected), causes.predict(forced)
    return edges, posteriors, others, other_posteriors, *changes

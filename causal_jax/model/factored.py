"""A machine's variables: the last frame and the action all but decide the next frame.

Which variables matter changes with the state, as when a foot leaves the ground. So g is a network
that reads all of them, and an edge is on where that network's slope is notable:

    edge_ij = |d change_j / d x_i| > threshold_ij
    change_j = f_j(x * edges_j, edges_j)
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.model.causes import MAX_LOGIT, Weighted
from causal_jax.model.inputs import Glu, Inputs, Regression
from causal_jax.model.mechanisms import batch_last, find_listed, sender_rows
from causal_jax.model.schema import Window
from causal_jax.training.layers import Array

_NUDGE = 0.05  # Deviations.
_SHARPNESS = 4.0  # The log-odds of an edge whose slope is e times its threshold.


class Factored(struct.PyTreeNode):
    """N variables, with S sources.

    Attributes:
      inputs: how they are read.
      joint: the network behind g, from all inputs to every standardised change.
      params: f, a network for each variable.
      thresholds: `[N, S]`, the slope from which a source has an edge to a variable. Zero for an
        edge that always holds, and infinite for one that never does.
      centre, scale: `[N]`, of the changes, in the schema's units.
      alone: `[N]`, the deviation of the standardised change that its own past leaves.
    """

    inputs: Inputs
    joint: Regression
    params: dict
    thresholds: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    alone: np.ndarray
    width: int = struct.field(pytree_node=False)

    switches: ClassVar[bool] = False

    @property
    def candidates(self) -> int:
        return self.inputs.count - 1

    @property
    def actions(self) -> int:
        return len(self.inputs.choices)

    @property
    def network(self) -> Glu:
        return Glu(self.width, 2, 1)

    def __call__(
        self, window: Window, unit: Array | float, near: Array | None, blocked: Array | None
    ) -> tuple[jax.Array, Weighted]:
        """As for `Mechanisms`."""
        size, count = window.types.shape
        senders = np.nonzero(~np.eye(count, dtype=bool))[1].reshape(count, -1)
        effects, present = np.arange(count)[:, None], window.present[:, -1]
        valid = find_listed(senders, size, near, blocked) & present[:, senders] & present[..., None]
        x = self.inputs.read(window, unit)
        slopes, moves = (found.transpose(2, 0, 1) for found in self.slopes(x))
        odds = _SHARPNESS * (jnp.log(abs(slopes) + 1e-9) - jnp.log(self.thresholds))
        odds, moves = odds.clip(-MAX_LOGIT, MAX_LOGIT), abs(moves) / self.alone[:, None]
        moves *= jnp.isfinite(self.thresholds)
        logits = jnp.dstack([odds[:, effects, senders], odds[..., count:].max(-1)])

        def predict(active: jax.Array) -> jax.Array:
            edges = active[: count - 1].T.reshape(size, count, -1) > 0
            gates = jnp.zeros((size, count, count), bool).at[:, effects, senders].set(edges)
            change = self.forecast(x, gates.transpose(1, 2, 0)).T
            return (self.centre + self.scale * change).reshape(1, -1)

        usable = batch_last(jnp.dstack([valid, present]))
        causes = Weighted(
            logits=batch_last(logits),
            valid=usable,
            expected=usable & (batch_last(logits) >= 0),
            predict=predict,
            influence=batch_last(jnp.pad(moves[:, effects, senders], [(0, 0), (0, 0), (0, 1)])),
            action_influence=batch_last(moves[..., count:]),
        )
        return sender_rows(senders, valid), causes

    def slopes(self, x: Array) -> tuple[jax.Array, jax.Array]:
        """`[N, S, B]` each, at inputs `[X, B]`: each change's slope, and how far that moves it.

        For a discrete column, these are the deviation over its choices, and the distance from
        their mean.
        """
        owners, now = self.inputs.owners, self.joint(x)
        sizes = np.bincount(owners)
        # Towards the middle, since the network is flat beyond its training.
        nudges = jnp.where(x > 0, -_NUDGE, _NUDGE)

        def differ(row: jax.Array) -> jax.Array:
            mine, size = (np.arange(len(x)) == row)[:, None], jnp.asarray(sizes[owners])[row]
            column = (owners == jnp.asarray(owners)[row])[:, None]
            chosen = jnp.where(column, 2 * (mine - 1 / size), x)
            other = self.joint(jnp.where(size > 1, chosen, x + mine * nudges).astype(x.dtype))
            return (other - now) * (self.scale > 0)[:, None]

        differences, first = jax.lax.map(differ, jnp.arange(len(x))), np.cumsum(sizes) - sizes
        slopes = (differences / nudges[:, None])[first]
        moves = slopes * x[first, None]
        for source in np.flatnonzero(sizes > 1):
            each = differences[owners == source]
            moves = moves.at[source].set(-each.mean(0))
            slopes = slopes.at[source].set(jnp.copysign(each.std(0), moves[source]))
        return slopes.swapaxes(0, 1), moves.swapaxes(0, 1)

    def forecast(self, x: Array, edges: Array) -> jax.Array:
        """f: the standardised changes `[N, B]`, under `edges [effect, cause, B]`.

        It reads the variable itself, and each column of the action that ever affects it.
        """
        count, owners = self.inputs.count, self.inputs.owners
        edges = edges | np.eye(count, dtype=bool)[..., None]
        acts = jnp.isfinite(self.thresholds)[:, owners[count:], None]
        flags = (edges - 0.5).astype(x.dtype)
        seen = jnp.concatenate([edges * x[:count], acts * x[count:], flags], 1)
        ends = jnp.broadcast_to(np.asarray([[[-1]], [[1]]], np.float32), (2, count, 1))
        limits = jnp.concatenate([self.joint.limits, ends], 1)
        return jnp.asarray(jax.vmap(self.network.apply, (0, 0, None))(self.params, seen, limits))[
            :, 0
        ]

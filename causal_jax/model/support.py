"""The states that a model was trained on, so that it can tell others from them."""

import numpy as np
from flax import struct

from causal_jax.model.observations import Observations
from causal_jax.model.schema import Schema
from causal_jax.training.layers import Array, namespace

_MARGIN, _WALL_MARGIN = 0.5, 0.1  # In widths of the trained range.


class Support(struct.PyTreeNode):
    """Ranges seen in training, in common units.

    Attributes:
      limits: `[2, D + P + A]`, of `measures`.
      closest: the distance between neighbours that only one object in a hundred came under.
      reach: the distance to the farthest candidate. No pair beyond it is considered.
      inset: `[2, P]`, from the corners of the arena to where positions stopped. None if the data
        had no `bounds`, so that the model stays in the arena that it saw.
      error: the held-out squared error, as a share of that of the linear part alone.
    """

    limits: np.ndarray
    closest: float
    reach: float
    inset: np.ndarray | None
    error: float = np.inf

    def bounds(self, schema: Schema, walls: Array) -> tuple[Array, Array]:
        """The trained range `[2, D + P + A]` of `measures` in an arena, and the room beyond it."""
        xp, position = namespace(walls), np.array(schema.layout.position, int)
        axis = np.arange(self.limits.shape[1]) == position[:, None]
        limits = xp.where(axis.any(0), (walls[..., None] * axis).sum(1), self.limits)
        origin = xp.pad(schema.origin[schema.modelled], (0, axis.shape[1] - len(schema.modelled)))
        room = np.where(axis.any(0), _WALL_MARGIN, _MARGIN) * (limits[1] - limits[0])
        return limits, room + 1e-6 * abs(limits + origin).max(0)

    def outside(self, schema: Schema, seen: Observations, walls: Array) -> Array:
        """`[M, D + P + A]`, which of the objects' `measures` lie far outside training."""
        (limits, room), values = self.bounds(schema, walls), measures(seen)
        return ~((limits[0] - room <= values) & (values <= limits[1] + room))


def measures(seen: Observations) -> Array:
    """`[M, D + P + A]`: the features, the displacement of a step, and the action."""
    return namespace(seen.state).concatenate([seen.state, seen.flight, seen.action], 1)

"""Where objects live: which features wrap around, and who is near whom."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.data.trajectories import NOBODY
from causal_jax.training.devices import count_cores
from causal_jax.training.layers import Array, namespace

_TREE_FROM = 64  # Objects in a frame, from which a tree beats comparing all pairs.
_PAIRS_AT_ONCE = 2**20


class Space(struct.PyTreeNode):
    """The geometry of D features.

    Attributes:
      period: `[D]`, after which a feature repeats, in the user's units. Zero if it never does.
      low: `[D]`, less the origin, where a repeating feature's range starts. NaN if it has none.
      scale: `[D]`, to common units: metres for latitude and longitude, and anticlockwise radians
        for angles. One for all else.
      kind: open, box, periodic, geographic, or none if there are no positions.
      walled: for each axis of position, whether walls bound it.
      angles: the features that are angles.
      heading: the angle that says which way an object faces, if one does.
    """

    period: np.ndarray
    low: np.ndarray
    scale: np.ndarray
    kind: str = struct.field(pytree_node=False)
    walled: tuple[bool, ...] = struct.field(pytree_node=False)
    angles: tuple[int, ...] = struct.field(pytree_node=False, default=())
    heading: int | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def box(cls, features: int, axes: int) -> "Space":
        """Walls on every axis, and nothing that repeats."""
        ones = np.ones(features, np.float32)
        return cls(0 * ones, np.nan * ones, ones, "box" if axes else "none", (True,) * axes)

    def unwrap(self, states: Array, anchor: int) -> Array:
        """`states [B, W, N, D]` as unbroken paths in common units, that keep frame `anchor`."""
        xp = namespace(states)
        if self.kind in ("periodic", "geographic") or self.angles:
            steps = xp.diff(states, axis=1, prepend=states[:, :1])
            turns = xp.cumsum(wrap(steps, self.period) - steps, 1)
            states = states + turns - turns[:, anchor, None]
        return states * self.scale

    def confine(self, states: Array) -> Array:
        """Brings repeating features of `states [..., D]`, less the origin, back into range."""
        middle = self.low + self.period / 2
        xp = namespace(states)
        return xp.where(xp.isnan(middle), states, middle + wrap(states - middle, self.period))


def wrap(difference: Array, period: Array) -> Array:
    """The shortest equivalent of a difference. A period of zero leaves it alone."""
    xp = namespace(difference)
    return difference - period * xp.round(difference / xp.where(period > 0, period, np.inf))


def nearest(
    points: np.ndarray,
    present: np.ndarray,
    count: int,
    period: np.ndarray,
    queries: np.ndarray | None = None,
    itself: np.ndarray | None = None,
) -> np.ndarray:
    """The `count` nearest other objects, nearest first, on the host.

    Args:
      points: `[F, N, P]` for F frames. With P = 0 all are equally near.
      present: `[F, N]`.
      count: K.
      period: `[P]`.
      queries: `[F, N, P]`, around which to look, if not around the points themselves.
      itself: `[F, N]`, the point that each query leaves out, if not the one at its own index.

    Returns:
      `[F, N, K]` indices along N, padded with `NOBODY`.
    """
    frames, objects, axes = points.shape
    queries = points if queries is None else queries
    itself = np.broadcast_to(np.arange(objects) if itself is None else itself, present.shape)
    found = np.full((frames, objects, count), NOBODY, np.int32)
    if not count:
        return found
    if axes and objects >= _TREE_FROM:
        for frame in np.flatnonzero(present.any(1)):
            (here,) = np.nonzero(present[frame])
            near = _query_tree(points[frame, here], queries[frame], count + 1, period)
            near = np.append(here, NOBODY)[near]
            # Where points coincide, an object need not be its own first neighbour.
            others = np.argsort(near == itself[frame, :, None], axis=1, kind="stable")
            found[frame] = np.take_along_axis(near, others, 1)[:, :-1]
        return found

    stride = max(1, _PAIRS_AT_ONCE // objects**2)
    for start in range(0, frames, stride):
        part = slice(start, start + stride)
        allowed = present[part, None] & (np.arange(objects) != itself[part, :, None])
        squares = np.where(allowed, _squares(queries[part], points[part], period), np.inf)
        order = np.argsort(squares, axis=-1, kind="stable")[..., :count]
        kept = np.arange(order.shape[-1]) < allowed.sum(-1, keepdims=True)
        found[part, :, :objects] = np.where(kept, order, NOBODY)
    return found


def nearest_on_device(points: Array, allowed: Array, count: int, period: Array) -> jax.Array:
    """The same under `jit`, among the pairs that are `allowed [F, receiver, sender]`."""
    allowed = allowed & ~np.eye(points.shape[1], dtype=bool)
    closeness = jnp.where(allowed, -_squares(points, points, period), -jnp.inf)
    closeness, near = jax.lax.top_k(closeness, count)
    return jnp.where(jnp.isinf(closeness), NOBODY, near)


def _squares(queries: Array, points: Array, period: Array) -> Array | float:
    """`[F, N, N]`, squared distances."""
    repeats = isinstance(period, jax.Array) or period.any()
    total: Array | float = 0.0
    for axis in range(points.shape[-1]):
        offset = points[:, None, :, axis] - queries[:, :, None, axis]
        total = total + (wrap(offset, period[axis]) if repeats else offset) ** 2
    return total


def _query_tree(
    points: np.ndarray, queries: np.ndarray, count: int, period: np.ndarray
) -> np.ndarray:
    from scipy import spatial  # Slow to load, and small frames never need it.

    box = period.astype(float) if period.any() else None
    if box is not None:  # Twice, since a tiny negative number rounds up to the period.
        points = np.where(box, points % np.where(box, box, 1) % np.where(box, box, 1), points)
    tree = spatial.KDTree(points, balanced_tree=False, boxsize=box)
    workers = count_cores() if len(points) > 2000 else 1
    return tree.query(queries, range(1, count + 1), workers=workers)[1]

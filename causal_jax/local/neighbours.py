"""Each object's candidate parents."""

import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.training.devices import count_cores

_TREE_FROM = 64  # Objects in a frame, from which a tree beats comparing all pairs.
_PAIRS_AT_ONCE = 2**20


def nearest(position: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
    """The `count` nearest other objects, nearest first.

    Args:
      position: `[F, N, P]` for F frames. With P = 0 all others are equally near.
      present: `[F, N]`.
      count: K.

    Returns:
      `[F, N, K]` indices along N, padded with `NOBODY`.
    """
    frames, objects, axes = position.shape
    found = np.full((frames, objects, count), NOBODY, np.int32)
    if axes and objects >= _TREE_FROM:
        from scipy import spatial  # Slow to load, and small frames never need it.

        for frame in range(frames):
            (here,) = np.nonzero(present[frame])
            points = position[frame, here]
            _, near = spatial.KDTree(points, balanced_tree=False).query(
                points, range(1, count + 2), workers=count_cores() if len(here) > 2000 else 1
            )
            # Where points coincide, an object need not be its own first neighbour.
            others = np.argsort(near == np.arange(len(here))[:, None], axis=1, kind="stable")
            found[frame, here] = np.append(here, NOBODY)[
                np.take_along_axis(near, others, 1)[:, :-1]
            ]
        return found

    stride = max(1, _PAIRS_AT_ONCE // objects**2)
    for start in range(0, frames, stride):
        part = slice(start, start + stride)
        allowed = present[part, None] & present[part, :, None] & ~np.eye(objects, dtype=bool)
        distance = np.where(allowed, np.float32(0), np.float32(np.inf))
        for axis in np.moveaxis(position[part], -1, 0):
            distance += (axis[:, None] - axis[:, :, None]) ** 2
        order = np.argsort(distance, axis=-1, kind="stable")[..., :count]
        kept = np.arange(order.shape[-1]) < allowed.sum(-1, keepdims=True)
        found[part, :, :objects] = np.where(kept, order, NOBODY)
    return found

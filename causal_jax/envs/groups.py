"""Splits a large gas into groups that cannot reach each other within a step."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Groups(NamedTuple):
    """Pairs that may touch, and the connected groups that they form.

    Attributes:
      first, second: `[P]`, the pairs. Padding pairs an object with itself.
      label: `[N]`, the lowest index in each object's group.
      overflow: whether a pair was left out for lack of room.
    """

    first: jax.Array
    second: jax.Array
    label: jax.Array
    overflow: jax.Array


def one_group(count: int) -> Groups:
    """Every pair, listed once."""
    first, second = np.triu_indices(count, 1) if count > 1 else ([0], [0])
    return Groups(jnp.array(first), jnp.array(second), jnp.zeros(count, int), jnp.array(False))


def nearby_groups(position: jax.Array, reach: jax.Array, side: float, headroom: int) -> Groups:
    """Groups the points `[N, 2]` in a square of `side` that lie within `reach` of each other."""
    count = len(position)
    most = 2 * math.isqrt(count)
    per_side = jnp.clip(side // reach, 1, most).astype(int)
    column, row = jnp.clip((position * (per_side / side)).astype(int), 0, per_side - 1).T
    stride = most + 2  # An empty margin, so that no run of cells wraps into the next row.
    cell = row * stride + column + 1
    order = jnp.argsort(cell)
    cell, position = cell[order], position[order]
    ends = jnp.cumsum(jnp.bincount(cell, length=stride * stride))

    # In cell order, the later half of an object's neighbours is two runs: the rest of its own
    # cell with the next one, and the three cells above.
    start = jnp.stack([jnp.arange(count) + 1, ends[cell + stride - 2]], -1)
    stop = jnp.stack([ends[cell + 1], ends[cell + stride + 1]], -1)
    window = min(12 * headroom, count)
    other = start[..., None] + jnp.arange(window)
    offset2 = sum((axis[other] - axis[:, None, None]) ** 2 for axis in position.T)
    near = (other < stop[..., None]) & (offset2 < reach**2)

    capacity = 2 * count * headroom
    (found,) = jnp.nonzero(near.ravel(), size=capacity, fill_value=-1)
    first = jnp.where(found < 0, 0, order[found // (2 * window)])
    second = jnp.where(found < 0, 0, order[other.ravel()[found]])
    overflow = (near.sum() > capacity) | (stop - start > window).any()
    return Groups(first, second, _connect(first, second, count), overflow)


def _connect(first: jax.Array, second: jax.Array, count: int) -> jax.Array:
    def merge(label: jax.Array) -> jax.Array:
        a, b = label[first], label[second]
        label = label.at[jnp.maximum(a, b)].min(jnp.minimum(a, b))
        return jax.lax.while_loop(lambda x: (x != x[x]).any(), lambda x: x[x], label)

    return jax.lax.while_loop(lambda x: (x[first] != x[second]).any(), merge, jnp.arange(count))

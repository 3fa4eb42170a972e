"""Splits a large gas into groups that cannot reach each other within a step."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_WORD = 24  # Bits. It is as many as the pairs that an object tries, so the two loops fuse.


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
    order, ends = _sort_by_cell(cell, stride * stride)
    cell, position = cell[order], position[order]

    # In cell order, the later half of an object's neighbours is two runs: the rest of its own
    # cell with the next one, and the three cells above.
    start = jnp.stack([jnp.arange(count) + 1, ends[cell + stride - 2]], -1)
    stop = jnp.stack([ends[cell + 1], ends[cell + stride + 1]], -1)
    window = min(12 * headroom, count)
    other = start[..., None] + jnp.arange(window)
    offset2 = sum((axis[other] - axis[:, None, None]) ** 2 for axis in position.T)
    near = (other < stop[..., None]) & (offset2 < reach**2)

    capacity = 2 * count * headroom
    places, total = true_places(near, capacity)
    run, offset = jnp.divmod(places, window)
    first = jnp.where(places >= 0, order[run // 2], 0)
    second = jnp.where(places >= 0, order[start.ravel()[run] + offset], 0)
    overflow = (total > capacity) | (stop - start > window).any()
    return Groups(first, second, _connect(first, second, count), overflow)


def _sort_by_cell(cell: jax.Array, cells: int) -> tuple[jax.Array, jax.Array]:
    """A stable `argsort`, and where each cell ends in it.

    Cells hold few objects, so seating one of each in a round is far faster than XLA's sort.
    """
    count, index, sizes = len(cell), jnp.arange(len(cell)), jnp.bincount(cell, length=cells)
    ends = jnp.cumsum(sizes)

    def seat(turn: jax.Array, rank: jax.Array) -> jax.Array:
        lowest = jax.ops.segment_min(jnp.where(rank == turn, index, count), cell, cells)
        return rank + ((rank == turn) & (lowest[cell] != index))

    rank = jax.lax.fori_loop(0, sizes.max() - 1, seat, jnp.zeros_like(cell))
    return jnp.zeros_like(cell).at[(ends - sizes)[cell] + rank].set(index), ends


def true_places(mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """The flat indices of the first `size` true entries, padded with -1, and the number of all.

    `jnp.nonzero` would sum and scatter every entry, and this only one for each word of bits.
    """
    bit, slots = jnp.arange(_WORD), jnp.arange(size)
    words = (jnp.pad(mask.ravel(), (0, -mask.size % _WORD)).reshape(-1, _WORD) << bit).sum(1)
    counts = jax.lax.population_count(words)
    rows = jnp.repeat(jnp.arange(len(words)), counts, total_repeat_length=size)
    rank = slots - (jnp.cumsum(counts) - counts)[rows]
    up_to = jax.lax.population_count(words[rows] & ((2 << bit) - 1)[:, None])
    places = rows * _WORD + (up_to <= rank).sum(0)
    return jnp.where(slots < counts.sum(), places, -1), counts.sum()


def _connect(first: jax.Array, second: jax.Array, count: int) -> jax.Array:
    def merge(label: jax.Array) -> jax.Array:
        a, b = label[first], label[second]
        label = label.at[jnp.maximum(a, b)].min(jnp.minimum(a, b))
        return jax.lax.while_loop(lambda x: (x != x[x]).any(), lambda x: x[x], label)

    return jax.lax.while_loop(lambda x: (x[first] != x[second]).any(), merge, jnp.arange(count))

"""Buffered errors (thesis 4.5.1): badly predicted frames are kept, and trained on again."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.model.encoding import Batch
from causal_jax.training.layers import Array

_CAPACITY, _LEAST = 2048, 200  # Frames. When it is full, the oldest make room.


class Kept(NamedTuple):
    """What the loop carries."""

    frames: Batch  # [capacity, ..., N]
    added: jax.Array  # How many frames were ever added.
    recent: jax.Array  # The mean loss of the latest new frames.
    rate: Array | np.float32  # The chance that a frame is replaced.


@dataclasses.dataclass(frozen=True)
class ErrorBuffer:
    """Works on batches of whole frames.

    Attributes:
      rate: p, the chance that a frame of a batch is replaced by a kept one.
      prebuilt: whether a first, unbuffered run fills it, and a second starts afresh with it.
    """

    rate: float
    prebuilt: bool = False

    def init(self, batch: Batch) -> Kept:
        empty = jax.tree.map(
            lambda x: np.zeros((_CAPACITY, *x.shape[:-1], len(batch.valid) + 1), x.dtype), batch
        )
        return Kept(empty, np.int32(0), np.float32(np.inf), np.float32(self.rate))  # type: ignore[arg-type]


def replay(kept: Kept, batch: Batch, uniform: jax.Array) -> tuple[Batch, jax.Array]:
    """The batch with some frames replaced, and which are new. `uniform` is `[2, frames]`."""
    new = (uniform[0] >= kept.rate) | (kept.added < _LEAST)
    rows = (uniform[1] * jnp.minimum(kept.added, _CAPACITY)).astype(int).clip(max=_CAPACITY - 1)

    def mix(fresh: jax.Array, old: jax.Array) -> jax.Array:
        old = jnp.moveaxis(old[rows], 0, -2)
        return jnp.where(new[:, None], fresh.reshape(old.shape), old).reshape(fresh.shape)

    return jax.tree.map(mix, batch, kept.frames), new


def keep_bad(kept: Kept, batch: Batch, loss: jax.Array, new: jax.Array) -> Kept:
    """Adds the new frames whose `loss [frames]` is over twice the recent mean."""
    bad = new & (loss > 2 * kept.recent)
    rows = jnp.where(bad, (kept.added + jnp.cumsum(bad) - 1) % _CAPACITY, _CAPACITY)

    def add(fresh: jax.Array, old: jax.Array) -> jax.Array:
        frames = jnp.moveaxis(fresh.reshape(*fresh.shape[:-1], len(loss), old.shape[-1]), -2, 0)
        return old.at[rows].set(frames, mode="drop")

    recent = jnp.where(new.any(), loss.mean(where=new), kept.recent)
    return Kept(jax.tree.map(add, batch, kept.frames), kept.added + bad.sum(), recent, kept.rate)

"""The reward of a step, as a function of the set of objects, the action and what changed."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.training.devices import training_devices
from causal_jax.training.layers import Dense, draw_params, join
from causal_jax.training.loop import CHUNK, Trainer
from causal_jax.training.optimizers import ADAM, trapezoid

_WIDTH, _RATE, _OBJECTS_IN_BATCH = 48, 6e-3, 512


class RewardNetwork(nn.Module):
    """From objects `[F, N, B]` and their weights `[N, B]` to `[B]`, in any order of objects."""

    @nn.compact
    def __call__(self, objects: jax.Array, weight: jax.Array) -> jax.Array:
        hidden = nn.silu(Dense(_WIDTH)(nn.silu(Dense(_WIDTH)(objects))))
        pooled = (Dense(_WIDTH // 3)(hidden) * weight).sum(1)
        return Dense(1, name="last")(join(pooled, nn.silu(Dense(_WIDTH)(pooled))))[0]


@dataclasses.dataclass(frozen=True)
class RewardModel:
    """The network's weights, the rewards' scale, and the weight of each object in the sum."""

    params: dict
    centre: float
    spread: float
    weight: float

    def __call__(self, objects: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """The reward of each frame, for `objects [M, F]` sorted by `frame [M]`."""
        counts = np.bincount(frame)
        shape = [1 << int(size - 1).bit_length() for size in (counts.max(), len(counts))]
        batch = _gather(objects, counts, np.resize(np.arange(len(counts)), shape[1]), shape[0])
        rewards = _apply(self.params, batch[0], self.weight * batch[1])
        return self.centre + self.spread * np.asarray(rewards)[: len(counts)]


def fit_rewards(
    objects: np.ndarray,
    frame: np.ndarray,
    rewards: np.ndarray,
    updates: int,
    rng: np.random.Generator,
) -> RewardModel:
    """Regresses `rewards`, one for each frame, on `objects [M, F]` sorted by `frame [M]`."""
    counts = np.bincount(frame)
    centre, spread, weight = float(rewards.mean()), float(rewards.std()), counts.mean() ** -0.5
    target = ((rewards - centre) / (spread or 1)).astype(np.float32)
    trainer = Trainer(_loss, ADAM, training_devices())
    size = len(trainer.devices) * max(2, _OBJECTS_IN_BATCH // counts.max())

    def chunk(done: np.ndarray) -> tuple[tuple, np.ndarray]:
        frames = rng.integers(len(counts), size=(CHUNK, size))
        members, inside = _gather(objects, counts, frames, counts.max())
        return (members, np.float32(weight) * inside, target[frames]), _RATE * trapezoid(done)

    example = _gather(objects, counts, np.zeros(1, int), 1)
    shapes = jax.eval_shape(lambda: RewardNetwork().init(jax.random.key(0), *example))
    progress = np.linspace(0, 1, max(1, updates // CHUNK) * CHUNK, dtype=np.float32)
    state = trainer.run(
        trainer.init(draw_params(shapes, rng)), map(chunk, progress.reshape(-1, CHUNK))
    )
    return RewardModel(state.params, centre, spread, float(weight))


def _gather(
    objects: np.ndarray, counts: np.ndarray, frames: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The objects of `frames [..., B]` as `[..., F, width, B]`, and which are not padding."""
    place = np.arange(width)[:, None]
    inside = place < counts[frames][..., None, :]
    rows = (np.cumsum(counts) - counts)[frames][..., None, :] + place * inside
    return np.moveaxis(objects[rows], -1, -3), inside.astype(np.float32)


@jax.jit
def _apply(params: Any, objects: jax.Array, weight: jax.Array) -> jax.Array:
    return jnp.asarray(RewardNetwork().apply(params, objects, weight))


def _loss(params: Any, carry: None, batch: tuple) -> tuple[jax.Array, tuple]:
    objects, weight, target = batch
    loss = ((_apply(params, objects, weight) - target) ** 2).mean()
    return loss, (carry, {"reward_loss": loss})

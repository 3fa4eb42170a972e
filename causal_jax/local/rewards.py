"""The reward of a step, as a function of the set of objects, the action and what changed."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Dense, draw_params, join
from causal_jax.training.log import CHUNK, Log
from causal_jax.training.regression import minimise

_WIDTH, _RATE, _OBJECTS_IN_BATCH = 48, 6e-3, 512
_SHRINKAGE = 0.003  # An object with no say in the reward must add nothing, however many there are.


class RewardNetwork(nn.Module):
    """From objects `[F, N, B]` and their weights `[N, B]` to `[B]`, in any order of objects."""

    @nn.compact
    def __call__(self, objects: jax.Array, weight: jax.Array) -> jax.Array:
        hidden = nn.silu(Dense(_WIDTH)(nn.silu(Dense(_WIDTH)(objects))))
        terms = Dense(_WIDTH // 3)(hidden) * weight
        self.sow("sizes", "terms", jnp.sqrt((terms**2).sum(0) + 1e-8).sum(0).mean())
        pooled = terms.sum(1)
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
        return np.asarray(self.of_frames(*batch))[: len(counts)]

    def of_frames(self, objects: Any, present: Any) -> jax.Array:
        """`[B]`, for `objects [F, N, B]` and `present [N, B]`."""
        return self.centre + self.spread * _apply(self.params, objects, self.weight * present)


def fit_rewards(
    objects: np.ndarray,
    frame: np.ndarray,
    rewards: np.ndarray,
    updates: int,
    rng: np.random.Generator,
    log: Log,
) -> RewardModel:
    """Regresses `rewards`, one for each frame, on `objects [M, F]` sorted by `frame [M]`."""
    counts = np.bincount(frame)
    centre, spread, weight = (
        float(rewards.mean()),
        float(rewards.std()),
        counts.mean().item() ** -0.5,
    )
    target = ((rewards - centre) / (spread or 1)).astype(np.float32)
    size = round_batch(_OBJECTS_IN_BATCH / counts.max())

    def draw() -> tuple:
        frames = rng.integers(len(counts), size=(CHUNK, size))
        members, inside = _gather(objects, counts, frames, counts.max())
        return members, np.float32(weight) * inside, target[frames]

    example = _gather(objects, counts, np.zeros(1, int), 1)
    shapes = jax.eval_shape(lambda: RewardNetwork().init(jax.random.key(0), *example))
    params = draw_params({"params": shapes["params"]}, rng)
    return RewardModel(minimise(_loss, params, draw, updates, _RATE, log), centre, spread, weight)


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
    guess, sown = RewardNetwork().apply(params, objects, weight, mutable="sizes")
    loss = ((guess - target) ** 2).mean()
    return loss + _SHRINKAGE * sown["sizes"]["terms"][0], (carry, {"reward_loss": loss})

"""Plain regression in the shared loop, and an MLP for it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Array, Dense, draw_params
from causal_jax.training.log import CHUNK, Log
from causal_jax.training.loop import Trainer, TrainState
from causal_jax.training.optimizers import ADAM, trapezoid

_RATE, _BATCH = 1e-2, 256


def minimise(
    loss: Callable[..., Any],
    params: Any,
    draw: Callable[[], Any],
    updates: int,
    rate: float,
    log: Log | None = None,
    *,
    carry: object = None,
    observe: Callable[[TrainState], None] | None = None,
    by: optax.GradientTransformation = ADAM,
) -> Any:
    """The weights after so many updates. `draw()` gives the batches of a chunk."""
    trainer = Trainer(loss, by)
    progress = np.linspace(0, 1, max(1, updates // CHUNK) * CHUNK, dtype=np.float32)
    chunks = ((draw(), rate * trapezoid(done)) for done in progress.reshape(-1, CHUNK))
    if log:
        log.expect(len(progress) // CHUNK)
    return trainer.run(trainer.init(params, carry), chunks, log, observe).params


class Mlp(nn.Module):
    """Two hidden layers and a linear shortcut, from `[X, B]` to `[Y, B]`."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> jax.Array:
        hidden = nn.silu(Dense(self.width)(nn.silu(Dense(self.width)(x))))
        return Dense(self.outputs, name="last")(jnp.concatenate([hidden, x]))


class Regressor(struct.PyTreeNode):
    """A fitted `Mlp`, with the mean and deviation `[2, ...]` of its inputs and of its outputs."""

    network: Mlp = struct.field(pytree_node=False)
    params: Any
    inputs: np.ndarray
    outputs: np.ndarray

    def __call__(self, x: Any) -> jax.Array:
        """From `[M, X]` to `[M, Y]`."""
        y: Any = self.network.apply(self.params, ((x - self.inputs[0]) / self.inputs[1]).T)
        return self.outputs[0] + self.outputs[1] * y.T


def fit_mlp(
    x: np.ndarray,
    y: np.ndarray,
    rng: np.random.Generator,
    *,
    width: int,
    updates: int,
    validation: tuple[np.ndarray, np.ndarray] | None = None,
) -> Regressor:
    """Least squares from `x [M, X]` to `y [M, Y]`. With a `validation` pair, it stops early."""
    scales = [np.stack([v.mean(0), np.where(np.ptp(v, 0) > 0, v.std(0), 1)]) for v in (x, y)]
    tables = [((v - s[0]) / s[1]).astype(np.float32) for v, s in zip((x, y), scales, strict=True)]
    network, size = Mlp(width, y.shape[1]), round_batch(_BATCH)

    def draw() -> list[np.ndarray]:
        rows = rng.integers(len(x), size=(CHUNK, size))
        return [table[rows].swapaxes(1, 2) for table in tables]

    params = draw_params(jax.eval_shape(network.init, jax.random.key(0), tables[0][:1].T), rng)
    best = np.inf, params

    def keep_best(state: TrainState) -> None:
        nonlocal best
        assert validation is not None
        weights = jax.device_get(state.params)
        miss = Regressor(network, weights, *scales)(validation[0]) - validation[1]
        error = np.square(miss).sum()
        best = min(best, (error, weights), key=lambda pair: pair[0])

    observe = keep_best if validation else None
    params = minimise(_Squares(network), params, draw, updates, _RATE, observe=observe)
    return Regressor(network, best[1] if validation else params, *scales)


@dataclasses.dataclass(frozen=True)
class _Squares:
    network: Mlp

    def __call__(self, params: Any, carry: None, batch: Any) -> tuple[jax.Array, tuple]:
        loss = jnp.square(self.network.apply(params, batch[0]) - batch[1]).mean()
        return loss, (carry, {"loss": loss})

"""The one training loop."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from flax import struct

from causal_jax.data.errors import InputError
from causal_jax.training.devices import sharding, spread
from causal_jax.training.log import Log, Metrics


class DivergedError(InputError):
    """Training stopped being finite."""


@struct.dataclass
class TrainState:
    """Weights, the optimiser's state, and whatever else the loss carries between updates."""

    params: Any
    optimizer: Any
    carry: Any = None


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Minimises `loss(params, carry, batch) -> (value, (carry, metrics))`.

    `optimizer` gives a direction, which the loop scales by each update's rate. So phases of any
    length and schedule share one compiled scan. Batches are split over all devices along their last
    axis, which changes nothing but rounding. `inspect` turns gradients into further metrics.
    """

    loss: Callable[[Any, Any, Any], tuple[jax.Array, tuple[Any, Metrics]]]
    optimizer: optax.GradientTransformation
    inspect: Callable[[Any], Metrics] | None = None

    def init(self, params: Any, carry: Any = None) -> TrainState:
        return TrainState(params, jax.jit(self.optimizer.init)(params), carry)

    def run(
        self,
        state: TrainState,
        chunks: Iterable[tuple[Any, Any]],
        log: Log | None = None,
        observe: Callable[[TrainState], None] | None = None,
    ) -> TrainState:
        """Trains on chunks of (batches `[U, ..., B]`, rates `[U]`), as one stage of `log`.

        Rates may also be a dict, with rates for each top-level entry of the weights. `observe`
        is called with the state after every chunk.
        """
        log = log or Log()

        def record(state: TrainState, metrics: Metrics) -> None:
            if observe:
                observe(state)
            log.record(state, metrics)

        state, done = log.begin(state)
        state, pending = spread(state, split=False), None
        # Drawing the finished chunks again leaves the host's randomness as an unbroken run would.
        for batches, rates in itertools.islice(chunks, done, None):
            result = _scan(self)(state, spread(batches, split=True), rates)
            # Wait for the chunk before, so that the host prepares one while the device runs one.
            if pending is not None:
                record(pending[0], _finite(pending[1]))
            state, pending = result[0], result
        if pending is not None:
            record(pending[0], _finite(pending[1]))
        return jax.device_get(state)


def _finite(metrics: Metrics) -> Metrics:
    means = {name: float(np.mean(values)) for name, values in jax.device_get(metrics).items()}
    if not np.isfinite(list(means.values())).all():
        raise DivergedError("training diverged: the loss is not finite; lower the learning rate")
    return means


@functools.lru_cache(maxsize=64)
def _scan(trainer: Trainer) -> Callable[[TrainState, Any, Any], tuple[TrainState, Metrics]]:
    def update(state: TrainState, inputs: tuple[Any, Any]) -> tuple[TrainState, Metrics]:
        batch, rates = inputs
        grads, (carry, metrics) = jax.grad(trainer.loss, has_aux=True)(
            state.params, state.carry, batch
        )
        if trainer.inspect is not None:
            metrics = {**metrics, **trainer.inspect(grads)}
        direction, optimizer = trainer.optimizer.update(grads, state.optimizer, state.params)
        params = jax.tree.map(
            lambda rate, part, step: optax.tree.add_scale(part, -rate, step),
            rates,
            state.params,
            direction,
        )
        return TrainState(params, optimizer, carry), metrics

    def train_chunk(state: TrainState, batches: Any, rates: Any) -> tuple[TrainState, Metrics]:
        return jax.lax.scan(update, state, (batches, rates))

    return jax.jit(train_chunk, out_shardings=sharding())

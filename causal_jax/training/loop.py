"""The one training loop."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from flax import struct
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from causal_jax.data.errors import InputError

CHUNK = 50  # Updates in one compiled scan.

Metrics = dict[str, Any]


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
    length and schedule share one compiled scan. Batches are split over `devices` along their last
    axis.
    """

    loss: Callable[[Any, Any, Any], tuple[jax.Array, tuple[Any, Metrics]]]
    optimizer: optax.GradientTransformation
    devices: tuple[Any, ...]

    def init(self, params: Any, carry: Any = None) -> TrainState:
        return TrainState(params, jax.jit(self.optimizer.init)(params), carry)

    def run(
        self,
        state: TrainState,
        chunks: Iterable[tuple[Any, np.ndarray]],
        report: Callable[[Metrics], None] = lambda _: None,
    ) -> TrainState:
        """Trains on chunks of (batches `[U, ..., B]`, rates `[U]`) and reports their metrics."""
        mesh = Mesh(np.array(self.devices), "batch")
        state = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))
        pending = None
        for batches, rates in chunks:
            state, metrics = _scan(self, mesh, state, batches, rates)
            # Wait for the chunk before, so that the host prepares one while the device runs one.
            if pending is not None:
                report(_finite(pending))
            pending = metrics
        if pending is not None:
            report(_finite(pending))
        return jax.device_get(state)


def _finite(metrics: Metrics) -> Metrics:
    means = {name: float(np.mean(np.asarray(values))) for name, values in metrics.items()}
    if not np.isfinite(list(means.values())).all():
        raise DivergedError("training diverged: the loss is not finite; lower the learning rate")
    return means


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan(
    trainer: Trainer, mesh: Mesh, state: TrainState, batches: Any, rates: jax.Array
) -> tuple[TrainState, Metrics]:
    def update(state: TrainState, inputs: tuple[Any, jax.Array]) -> tuple[TrainState, Metrics]:
        batch, rate = inputs
        grads, (carry, metrics) = jax.grad(trainer.loss, has_aux=True)(
            state.params, state.carry, batch
        )
        grads, metrics = jax.lax.pmean((grads, metrics), "batch")
        direction, optimizer = trainer.optimizer.update(grads, state.optimizer, state.params)
        params = jax.tree.map(lambda value, step: value - rate * step, state.params, direction)
        return TrainState(params, optimizer, carry), metrics

    whole = PartitionSpec()
    split = jax.tree.map(lambda x: PartitionSpec(*[None] * (x.ndim - 1), "batch"), batches)
    return jax.shard_map(
        functools.partial(jax.lax.scan, update),
        mesh=mesh,
        in_specs=(whole, (split, whole)),
        out_specs=whole,
        check_vma=False,
    )(state, (batches, rates))

"""The learner: its parts, and the phases that it takes them through."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from causal_jax.data.trajectories import NOBODY
from causal_jax.local import sampling
from causal_jax.local.causes import Networks
from causal_jax.local.config import MAX_CANDIDATES, DiscoverConfig
from causal_jax.local.features import Shape
from causal_jax.local.forecast import Forecaster
from causal_jax.local.networks import DynamicsNetwork, GraphNetwork
from causal_jax.local.objectives import Lesson, Objective, stochastic_em
from causal_jax.local.pool import Pool
from causal_jax.training.devices import training_devices
from causal_jax.training.loop import CHUNK, Metrics, Trainer, TrainState
from causal_jax.training.optimizers import ADAM, trapezoid

_PHASES = (0.25, 0.35, 0.4)  # Shares of the updates. Between them the pool is reviewed.
_WITHOUT_EDGES = 0.1  # Further updates, for the model that the verdict compares with.
_MOST_PASSES = 25  # With more, the networks learn small data by heart.
_REVIEWED_PAIRS = 3_000_000
_MISSABLE_EDGES = 0.003

# Apart, because f's gradients are far larger and would take all of a shared clip.
_OPTIMIZER = optax.partition(
    {"graph": ADAM, "dynamics": ADAM}, {"graph": "graph", "dynamics": "dynamics"}
)


@dataclasses.dataclass(frozen=True)
class Parts:
    """What a learner is made of. A variant is another choice of parts."""

    graph: Callable[[int], nn.Module] = GraphNetwork
    dynamics: Callable[[Shape, int], nn.Module] = DynamicsNetwork
    objective: Objective = stochastic_em
    sampler: sampling.Sampler = sampling.by_priority
    schedule: Callable[[np.ndarray], np.ndarray] = trapezoid

    def networks(self, shape: Shape, width: int) -> Networks:
        return Networks(shape, self.graph(width), self.dynamics(shape, width))


@dataclasses.dataclass(frozen=True)
class _Loss:
    """Compares by value, so that a second run reuses the compiled loop."""

    objective: Objective
    networks: Networks

    def __call__(self, params: Any, carry: Any, lesson: Lesson) -> tuple[jax.Array, tuple]:
        value, metrics = self.objective(self.networks, params, lesson)
        return value, (carry, metrics)


@dataclasses.dataclass
class Learner:
    """Trains g and f on a pool. `report` gets the metrics of every chunk of updates."""

    parts: Parts
    config: DiscoverConfig
    networks: Networks
    chunks: list[int]  # From `count_chunks`.
    rng: np.random.Generator
    report: Callable[[Metrics], None]

    @property
    def trainer(self) -> Trainer:
        return Trainer(_Loss(self.parts.objective, self.networks), _OPTIMIZER, training_devices())

    def fit(self, pool: Pool, widen: Callable[[int], Pool]) -> tuple[TrainState, Pool]:
        """Returns the trained state and the pool with the candidates that proved to matter.

        `widen(k)` gives a pool with up to k candidates, in case the farthest ones matter too.
        """
        state = self.trainer.init(self.networks.init(self.rng, pool.batch(np.zeros(1, int))))
        chunks = self.chunks[:-1]
        done = np.arange(1, sum(chunks) * CHUNK + 1).reshape(-1, CHUNK) / (sum(chunks) * CHUNK + 1)
        priority = sampling.surprise(pool)
        for phase, progress in enumerate(np.split(done, np.cumsum(chunks)[:-1])):
            if phase == 1 and self.networks.shape.axes and self.config.candidates is None:
                pool = self._choose_candidates(state.params, pool, widen)
            if phase:
                priority = self._review(state.params, pool)
            state = self._train(state, pool, priority, progress, self.parts.schedule(progress))
        return state, pool

    def fit_without_edges(self, state: TrainState, pool: Pool) -> Any:
        """Weights of the best model with no edges. Starting from `state` makes it a fair rival."""
        left = np.linspace(1, 0, self.chunks[-1] * CHUNK).reshape(-1, CHUNK)
        alone = pool.with_senders(np.broadcast_to(np.int32(NOBODY), pool.senders.shape))
        return self._train(
            state, alone, sampling.surprise(pool), np.ones_like(left), 0.3 * left
        ).params

    def _train(
        self,
        state: TrainState,
        pool: Pool,
        priority: np.ndarray,
        progress: np.ndarray,
        rates: np.ndarray,
    ) -> TrainState:
        """Runs one phase. `progress` and `rates` are `[chunks, CHUNK]`."""
        lanes = 8 * len(self.trainer.devices)
        size = self.config.batch_size * min(1, 7 / pool.candidates)
        size = lanes * max(1, round(size / lanes))
        slots = self.networks.count_slots(pool.candidates)
        draws = self.parts.sampler(priority, size, self.rng)

        def lessons(done: np.ndarray) -> Lesson:
            uniform = self.rng.random((CHUNK, slots, size), np.float32).clip(1e-7)
            noise = np.log(uniform / (1 - uniform))
            return Lesson(pool.batch(*next(draws)), noise, np.tile(np.float32(done[:, None]), size))

        rates = (self.config.learning_rate * rates).astype(np.float32)
        return self.trainer.run(state, zip(map(lessons, progress), rates, strict=True), self.report)

    def _review(self, params: Any, pool: Pool) -> np.ndarray:
        """New priorities. Where the pool is too large to review, a random part is used."""
        rows = np.flatnonzero(pool.usable)
        most = min(_REVIEWED_PAIRS // pool.candidates, self.config.updates * self.config.batch_size)
        rows = np.sort(self.rng.permutation(rows)[:most])
        priority = np.zeros(len(pool.usable))
        priority[rows] = sampling.doubt(Forecaster(self.networks, params)(pool, rows))
        return priority

    def _choose_candidates(self, params: Any, pool: Pool, widen: Callable[[int], Pool]) -> Pool:
        """Keeps the nearest candidates that hold all but a trace of the edges found so far."""
        priority = sampling.surprise(pool)
        rows = self.rng.choice(
            len(priority), 200_000 // pool.candidates, p=priority / priority.sum()
        )
        forecast = Forecaster(self.networks, params)(pool, rows)
        found = ((forecast.edges > 0.5) & (forecast.posteriors > 0.5)).sum(0)
        if found.sum() < 100:  # Too few to tell where edges are not.
            return pool
        needed = int((np.cumsum(found[::-1]) > _MISSABLE_EDGES * found.sum()).sum())
        if needed == pool.candidates:
            return widen(MAX_CANDIDATES // 2)
        return pool.with_senders(pool.senders[:, : max(4, needed + 1)])


def count_chunks(config: DiscoverConfig, objects: int) -> list[int]:
    """The length of each phase, and last of the training without edges, for so many examples."""
    updates = np.clip(
        _MOST_PASSES * objects / config.batch_size, 0.4 * config.updates, config.updates
    )
    return [max(1, round(share * updates / CHUNK)) for share in (*_PHASES, _WITHOUT_EDGES)]

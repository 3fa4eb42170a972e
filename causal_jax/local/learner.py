"""The phases that the learner takes its parts through."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from causal_jax.data.trajectories import NOBODY
from causal_jax.local import buffer, sampling
from causal_jax.local.causes import Networks
from causal_jax.local.config import MAX_CANDIDATES, DiscoverConfig
from causal_jax.local.forecast import Forecaster
from causal_jax.local.objectives import Lesson, Objective
from causal_jax.local.parts import Parts
from causal_jax.local.pool import Pool
from causal_jax.training import log as logs
from causal_jax.training.devices import round_batch
from causal_jax.training.log import CHUNK, Log, Metrics
from causal_jax.training.loop import Trainer, TrainState

_PHASES = (0.25, 0.35, 0.4)  # Shares of the updates. Between them the pool is reviewed.
_WITHOUT_EDGES = 0.1  # Further updates, for the model that the verdict compares with.
_MOST_PASSES = 25  # With more, the networks learn small data by heart.
_REVIEWED_PAIRS = 3_000_000
_MISSABLE_EDGES = 0.003
FEWEST_CANDIDATES = 4
_SETTLING_PAIRS = 200_000
_NETWORKS = ("graph", "dynamics")


@dataclasses.dataclass(frozen=True)
class _Loss:
    """Compares by value, so that a second run reuses the compiled loop."""

    objective: Objective
    networks: Networks

    def __call__(self, params: Any, kept: Any, inputs: tuple) -> tuple[jax.Array, tuple]:
        lesson, rate = inputs
        if kept is not None:
            uniform = jax.nn.sigmoid(lesson.noise[-2:, :: len(lesson.batch.places)])
            batch, new = buffer.replay(kept, lesson.batch, uniform, rate[0])
            lesson = lesson._replace(batch=batch)
        value, metrics = self.objective(self.networks, params, lesson)
        if kept is not None:
            loss = metrics["dynamics_loss"].reshape(len(new), -1).mean(1)
            kept, metrics = buffer.keep_bad(kept, batch, loss, new), {**metrics, "new_share": new}
        return value, (kept, {name: metric.mean() for name, metric in metrics.items()})


@functools.cache
def _apart(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """f's gradients are far larger than g's, and would take all of a shared clip."""
    return optax.partition(dict.fromkeys(_NETWORKS, optimizer), {name: name for name in _NETWORKS})


def _gradient_norms(grads: Any) -> Metrics:
    return {
        f"g_gradient_{path[-2].key}": optax.tree.norm(grad)
        for path, grad in jax.tree.leaves_with_path(grads["graph"])
        if path[-1].key == "kernel"
    }


@dataclasses.dataclass
class Learner:
    """Trains g and f on a pool."""

    parts: Parts
    config: DiscoverConfig
    networks: Networks
    chunks: list[int]  # From `count_chunks`.
    rng: np.random.Generator
    log: Log
    candidates: int = 0  # In the phase that is running.

    @property
    def trainer(self) -> Trainer:
        loss, inspect = _Loss(self.parts.objective, self.networks), self.parts.gradient_norms
        return Trainer(loss, _apart(self.parts.optimizer), _gradient_norms if inspect else None)

    def fit(self, pool: Pool, widen: Callable[[int], Pool]) -> tuple[TrainState, Pool, dict]:
        """Returns the trained state, the pool with the candidates that matter, and the curves.

        `widen(k)` gives a pool with up to k candidates, in case the farthest ones matter too.
        """
        example, store = pool.batch(np.zeros(1, int)), self.parts.buffer
        chunks = self.chunks[:-1] if self.parts.reviews else [sum(self.chunks[:-1])]
        done = np.arange(1, sum(chunks) * CHUNK + 1).reshape(-1, CHUNK) / (sum(chunks) * CHUNK + 1)
        rates, priority = self.parts.schedule(done), sampling.surprise(pool)

        def start(kept: Any) -> TrainState:
            return self.trainer.init(self.networks.init(self.rng, example), kept)

        state = start(store and store.init(example))
        if store and store.prebuilt:
            state = start(self._train(state, pool, priority, done, np.ones_like(done), 0).carry)
        for phase, rows in enumerate(np.split(np.arange(len(done)), np.cumsum(chunks)[:-1])):
            if phase == 1 and self.networks.shape.axes and self.config.candidates is None:
                pool = self._choose_candidates(state.params, pool, widen)
            if phase:
                priority = self._review(state.params, pool)
            now = jax.tree.map(lambda rate: rate[rows], rates)  # noqa: B023
            state = self._train(state, pool, priority, done[rows], now, store.rate if store else 0)
        return state, pool, logs.curves(self.log.stages[-len(chunks) :])

    def rehearse(self, pool: Pool) -> Any:
        """Compiles training on such a pool, and returns the weights of a throwaway chunk."""
        spare = dataclasses.replace(self, rng=np.random.default_rng(0), log=Log())
        params = self.networks.init(spare.rng, pool.batch(np.zeros(1, int)))
        zeros = np.zeros((1, CHUNK))
        return spare._train(self.trainer.init(params), pool, 1.0 * pool.usable, zeros, zeros).params

    def fit_without_edges(self, state: TrainState, pool: Pool) -> Any:
        """Weights of the best model with no edges. Starting from `state` makes it a fair rival."""
        left = np.linspace(1, 0, self.chunks[-1] * CHUNK).reshape(-1, CHUNK)
        alone = pool.with_senders(np.broadcast_to(np.int32(NOBODY), pool.senders.shape))
        state = self._train(state, alone, sampling.surprise(pool), np.ones_like(left), 0.3 * left)
        return self.settle(state.params, alone)

    def settle(self, params: Any, pool: Pool) -> Any:
        """The weights, ready to predict with."""
        rows = np.linspace(0, len(pool.usable) - 1, _SETTLING_PAIRS // pool.candidates, dtype=int)
        return self.networks.settle(params, pool.batch(rows))

    def _train(
        self,
        state: TrainState,
        pool: Pool,
        priority: np.ndarray,
        progress: np.ndarray,
        rates: Any,
        replay_rate: float = 0,
    ) -> TrainState:
        """Runs one phase. `progress` and `rates` are `[chunks, CHUNK]`."""
        self.candidates = pool.candidates
        if self.parts.whole_frames:
            count = pool.candidates + 1
            size = count * round_batch(self.config.batch_size / count)
            draws = sampling.in_frames(self.parts.sampler, priority, count, size, self.rng)
        else:
            size = round_batch(self.config.batch_size * min(1, 7 / pool.candidates))
            draws = self.parts.sampler(priority, size, self.rng)
        slots = self.networks.count_slots(pool.candidates)
        peak = self.config.learning_rate or self.parts.learning_rate
        rates = rates if isinstance(rates, dict) else dict.fromkeys(_NETWORKS, rates)

        def chunk(index: int) -> tuple[tuple, dict]:
            uniform = self.rng.random((CHUNK, slots, size), np.float32).clip(1e-7)
            done = np.tile(np.float32(progress[index, :, None]), size)
            lesson = Lesson(pool.batch(*next(draws)), np.log(uniform / (1 - uniform)), done)
            now = {name: np.float32(peak * rate[index]) for name, rate in rates.items()}
            return (lesson, np.full_like(done, replay_rate)), now

        return self.trainer.run(state, map(chunk, range(len(progress))), self.log)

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
        return pool.with_senders(pool.senders[:, : max(FEWEST_CANDIDATES, needed + 1)])


def count_chunks(config: DiscoverConfig, objects: int) -> list[int]:
    """The length of each phase, and last of the training without edges, for so many examples."""
    updates = np.clip(
        _MOST_PASSES * objects / config.batch_size, 0.4 * config.updates, config.updates
    )
    return [max(1, round(share * updates / CHUNK)) for share in (*_PHASES, _WITHOUT_EDGES)]

"""Fits what else a step brings, given the model's forecast: termination, and a reward of series."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from causal_jax.data.trajectories import Trajectories
from causal_jax.learn.rewards import fit_to_objects
from causal_jax.learn.run import Run
from causal_jax.learn.series.sparse import fit_sparse
from causal_jax.model import predictions
from causal_jax.model.inputs import Inputs
from causal_jax.model.model import Model, Step
from causal_jax.model.observations import observe
from causal_jax.model.rewards import reward_inputs
from causal_jax.model.schema import Scenes
from causal_jax.model.signals import Signals

_MOST_OBJECTS, _LEAST_ROWS, _LEAST_ENDINGS = 400_000, 100, 5
_SHARE = 0.8  # Of the run's updates.


class Steps(NamedTuple):
    """R steps, `[R, ...]` each."""

    rows: np.ndarray  # What a network reads of them.
    rewards: np.ndarray  # NaN if there is none.
    ends: np.ndarray


def add_signals(run: Run, model: Model, inputs: Inputs) -> Model:
    """For series. A model that has a reward already keeps it."""
    signals = Signals(inputs, None, None, 0.0, 0.0)
    wants_reward = not model.has_rewards and all(x.rewards is not None for x in run.corpus.files)
    if not wants_reward and not _has_endings(run):
        return model
    rows, rewards, ends = read_steps(run, model, signals, run.corpus.train)
    owners, known = inputs.owners, np.isfinite(rewards)
    if wants_reward and known.any():
        centre, spread = float(rewards[known].mean()), float(rewards[known].std())
        x, y = (
            rows[known, :, 0].T,
            np.asarray((rewards[None, known] - centre) / (spread or 1), np.float32),
        )
        varies = spread > 1e-6 * abs(centre) and known.sum() >= _LEAST_ROWS
        reward = fit_sparse(run, x, y, owners, _SHARE) if varies else None
        signals = signals.replace(reward=reward, centre=centre, spread=spread, has_reward=True)
    if _shows_endings(ends):
        x, y = rows[..., 1].T, np.asarray(ends[None], np.float32)
        signals = signals.replace(termination=fit_sparse(run, x, y, owners, _SHARE, True))
    return model.replace(signals=signals)


def read_steps(run: Run, model: Model, signals: Signals, masks: Iterable[np.ndarray]) -> Steps:
    """Those in `masks [E, T]` for each file, with the `signals`' inputs as rows `[R, X, 2]`."""
    unit = model.schema.unit

    def describe(scenes: Scenes, step: Step) -> np.ndarray:
        return np.asarray(signals.read(scenes.window, unit, (step.change / unit)[..., 0])).T

    return _tabulate(run, model, masks, describe)


def add_termination(run: Run, model: Model) -> Model:
    """For objects."""
    if not _has_endings(run):
        return model

    def describe(scenes: Scenes, step: Step) -> np.ndarray:
        assert step.posterior is not None
        present = scenes.window.present[:, -1]
        nodes = model.encoding.encode(observe(model.schema, scenes.window), scenes.window.walls)
        forecast = (step.posterior.change - step.posterior.error).reshape(present.size, -1)
        found = np.dstack([reward_inputs(nodes, forecast).reshape(*present.shape, -1), present])
        return np.pad(found, [(0, 0), (0, max(0, widest - present.shape[1])), (0, 0)])

    widest = max(model.schema.crowd(data) for data in run.corpus.files)
    rows, _, ends = _tabulate(run, model, run.corpus.train, describe)
    if not _shows_endings(ends):
        return model
    found = fit_to_objects(run, rows[..., :-1], rows[..., -1] > 0, ends, binary=True)
    return model.replace(termination_model=found)


def _has_endings(run: Run) -> bool:
    return any(x.terminals is not None and x.terminals.any() for x in run.corpus.files)


def _shows_endings(ends: np.ndarray) -> bool:
    return len(ends) >= _LEAST_ROWS and _LEAST_ENDINGS <= ends.sum() < len(ends)


def _tabulate(
    run: Run,
    model: Model,
    masks: Iterable[np.ndarray],
    describe: Callable[[Scenes, Step], np.ndarray],
) -> Steps:
    corpus, parts = run.corpus, []
    share = min(1, _MOST_OBJECTS / corpus.objects)
    for file, mask in enumerate(masks):
        data = corpus.cleaned(file)
        frames = (mask | _last_steps(data, mask)) & (run.rng.random(mask.shape) < share)
        for scenes, step in predictions.steps(model, data, frames):
            at = scenes.episode, scenes.step
            rewards = np.nan + scenes.step if data.rewards is None else data.rewards[at]
            ends = scenes.step < 0 if data.terminals is None else data.terminals[at]
            parts.append((describe(scenes, step), rewards, ends))
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))


def _last_steps(data: Trajectories, mask: np.ndarray) -> np.ndarray:
    """`[E, T]`, the terminal steps that follow `mask` and whose outcome is not kept, as in D4RL."""
    if data.terminals is None:
        return np.zeros_like(mask)
    return np.asarray(data.terminals & ~data.live & np.pad(mask, [(0, 0), (1, 0)])[:, :-1])

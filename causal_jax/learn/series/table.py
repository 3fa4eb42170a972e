"""Series as a table with a row per step: every slot, and what followed."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.layout import Layout
from causal_jax.data.trajectories import Trajectories
from causal_jax.model.mechanisms import Sources
from causal_jax.model.schema import WILD, Outcome, Schema, Variables, Window
from causal_jax.model.smoothing import Filter
from causal_jax.model.space import Space

MAX_SERIES = 1000
NO_WALLS = np.zeros((2, 0), np.float32)
_MOST_ROWS, _MOST_SLOTS = 30_000, 24_000_000
_MOST_WILD, _DISTINCT_FOR_EACH = 3, 8  # Distinct values at each end of a series, and in all.
_BLOCK = 1000  # Steps that stay together when there are too many.
_COPY = 1 - 1e-6  # The correlation between a series and its duplicate.


class Rows(NamedTuple):
    """R steps in order of time, with M effects."""

    slots: np.ndarray  # [R, A + W N], see `Sources.read`
    recorded: np.ndarray  # The same shape.
    effects: np.ndarray  # [R, M]: each variable's standardised change, and then any reward
    known: np.ndarray  # [R, M]
    episode: np.ndarray  # [R], counted over all files
    step: np.ndarray  # [R]


@dataclasses.dataclass(frozen=True)
class Table:
    """The training and the held-out steps. `rewards` is their mean and deviation, or empty."""

    schema: Schema
    sources: Sources
    rewards: np.ndarray
    train: Rows
    held_out: Rows

    @property
    def count(self) -> int:
        """N."""
        return len(self.sources.persistence)

    @property
    def actions(self) -> int:
        """A."""
        return len(self.sources.centre) - self.count

    @property
    def source(self) -> np.ndarray:
        """Of each slot: a variable, or from N on a column of the action."""
        variables = np.tile(np.arange(self.count), self.schema.window)
        return np.append(self.count + np.arange(self.actions), variables)

    @property
    def lag(self) -> np.ndarray:
        """Of each slot, from 1 for the last frame."""
        lags = np.arange(self.schema.window).repeat(self.count)
        return 1 + np.append(np.zeros(self.actions, int), lags)

    @functools.cached_property
    def duplicates(self) -> dict[int, int]:
        """From each copy to the first of its series. A copy may have other units and other gaps."""
        known = self.train.known[:, : self.count].astype(float)
        alike = np.ones((self.count, self.count), bool)
        for x in (self.latest(self.train) * known, self.train.effects[:, : self.count]):
            shared, sums = np.maximum(known.T @ known, 1), x.T @ known
            spread = np.square(x).T @ known - sums**2 / shared
            alike &= (x.T @ x - sums * sums.T / shared) ** 2 > _COPY * spread * spread.T + 1e-6
        alike = np.triu(alike & (shared > 10), 1)
        return {int(i): int(alike[:, i].argmax()) for i in np.flatnonzero(alike.any(0))}

    def latest(self, rows: Rows) -> np.ndarray:
        """`[R, N]`, the slots of lag 1."""
        return rows.slots[:, self.actions :][:, : self.count]


def series_schema(data: Trajectories, train: np.ndarray, max_lag: int) -> Schema:
    """Fits to the transitions in `train [E, T]`. Short episodes get shorter lags."""
    count = data.num_objects
    require(count <= MAX_SERIES, f"{count} series are over the limit of {MAX_SERIES}")
    seen = (
        data.presence
        & (np.pad(train, [(0, 0), (0, 1)]) | np.pad(train, [(0, 0), (1, 0)]))[..., None]
    )
    values = data.states[..., 0]
    low, high = np.transpose([_find_range(values[seen[..., i], i]) for i in range(count)])
    lengths = data.live.sum(1)
    frames = int(np.clip(np.median(lengths[lengths > 0]) // 2, 1, max_lag))
    unit = np.where(low < high, (high - low) / 2, np.where(low, abs(low), 1))
    return Schema(
        origin=np.zeros(1),
        space=Space.box(1, 0),
        filter=Filter(1.0, Layout((), (), (0,)), (0.0,), frames),
        faults=None,
        feature_names=None,
        type_names=(),
        actions=0 if data.actions is None else data.actions.shape[-1],
        packed=False,
        variables=Variables((low + high) / 2, unit, data.object_names),
    )


def _find_range(values: np.ndarray) -> tuple[float, float]:
    """Without a few numbers far from all the rest, such as -9999, however often they occur."""
    distinct = np.unique(values).astype(float)
    if trimmed := min(_MOST_WILD, len(distinct) // _DISTINCT_FOR_EACH):
        low, high = distinct[[trimmed, -1 - trimmed]]
        distinct = distinct[abs(distinct - (low + high) / 2) <= WILD * (high - low) / 2]
    return (distinct[0], distinct[-1]) if len(distinct) else (0.0, 0.0)


def read_table(
    schema: Schema,
    files: Sequence[Trajectories],
    train: list[np.ndarray],
    held_out: list[np.ndarray],
) -> Table:
    """From masks `[E, T]` for each of the `files`."""
    assert schema.variables is not None
    count, first = len(schema.variables.unit), files[0]
    most = min(_MOST_ROWS, _MOST_SLOTS // (count * schema.window))
    cuts = [
        _cut(schema, files, masks, size) for masks, size in ((train, most), (held_out, most // 4))
    ]

    window, outcome, rewards = cuts[0][:3]
    each = first.actions is not None and first.actions.ndim == 4
    now: np.ma.MaskedArray
    then: np.ma.MaskedArray
    now, then = (
        np.ma.array((x.states[:, i] / schema.unit)[..., 0], mask=~x.present[:, i], dtype=float)
        for x, i in ((window, -1), (outcome, 0))
    )
    action = window.action.reshape(len(now), -1)[:, : schema.actions * count**each]
    values = np.ma.concatenate([now, action], 1)
    varies = np.ma.filled(values.min(0) < values.max(0), False)
    spread = np.where(varies, np.ma.filled(values.std(0), 1), np.inf)
    persistence = 1 - np.ma.filled(((then - now) ** 2).mean(0), 0) / (2 * spread[:count] ** 2)
    sources = Sources(np.ma.filled(values.mean(0), 0), spread, persistence.clip(0, 1))
    scale = np.array([rewards.mean(), rewards.std()] if np.isfinite(rewards).all() else [])

    def rows(window: Window, outcome: Outcome, reward: np.ndarray, *time: np.ndarray) -> Rows:
        known = window.present[:, -1] & outcome.present[:, 0]
        change = ((outcome.states[:, 0] - window.states[:, -1]) / schema.unit)[..., 0]
        effects = known * change / spread[:count]
        if len(scale):
            effects = np.column_stack([effects, (reward - scale[0]) / (scale[1] or 1)])
            known = np.column_stack([known, known.any(1)])
        slots, recorded = map(np.asarray, sources.read(window, schema.unit))
        return Rows(slots, recorded, np.asarray(effects), np.asarray(known), *time)

    return Table(schema, sources, scale, *(rows(*cut) for cut in cuts))


def _cut(
    schema: Schema, files: Sequence[Trajectories], masks: list[np.ndarray], most: int
) -> tuple[Window, Outcome, np.ndarray, np.ndarray, np.ndarray]:
    """Up to about `most` steps, with their rewards or NaN, their episodes and their times."""
    share = min(1, most / max(1, sum(mask.sum() for mask in masks)))
    block, parts, steps, episodes = min(_BLOCK, most // 4), [], 0, 0
    for data, mask in zip(files, masks, strict=True):
        episode, step = np.nonzero(mask)
        kept = (steps + np.arange(len(step))) // block * share % 1 < share
        at = episode[kept], step[kept]
        for x in schema.scenes(data, *at, len(step) + 1, walls=NO_WALLS, crowd=data.num_objects):
            reward = np.nan + x.step if data.rewards is None else data.rewards[at]
            parts.append((x.window, x.outcome, reward, episodes + x.episode, x.step))
        steps, episodes = steps + len(step), episodes + data.num_episodes
    require(parts, "too little data: the series have too few steps to hold some out")
    whole: tuple[Window, Outcome, np.ndarray, np.ndarray, np.ndarray]
    whole = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    return whole

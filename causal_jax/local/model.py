"""A learned local representation, in the user's units."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories, require_room
from causal_jax.local.causes import Networks
from causal_jax.local.chains import Kinematics
from causal_jax.local.config import DiscoverConfig
from causal_jax.local.encoding import Encoding
from causal_jax.local.forecast import Forecaster
from causal_jax.local.parts import Parts
from causal_jax.local.pool import Pool
from causal_jax.local.rewards import RewardModel
from causal_jax.local.schema import Scenes, Schema, require_whole_frames
from causal_jax.local.support import Support
from causal_jax.training.devices import map_on_cores

CHAIN_CANDIDATES = 4  # Further neighbours, which can only act through a nearer one.
_LEAN_FROM = 2**20  # Object-steps, from which it pays to compile code that gives g alone.
_RULED_OUT, _FAINT = 0.03, 1e-3


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Only `edge_posteriors` sees beyond step t. All are zero where an object is absent.

    Attributes:
      edge_probs: `[E, T, N, N]`, g. Row is the cause, and the diagonal is one.
      edge_posteriors: `[E, T, N, N]`, the same after seeing frame t+1.
      next_states: `[E, T, N, D]`, f under the edges that g gives 0.5 or more.
      action_probs: `[E, T, N]`, that the action affects each object. None without actions.
      rewards: `[E, T]`. None without rewards.
    """

    edge_probs: np.ndarray
    edge_posteriors: np.ndarray
    next_states: np.ndarray
    action_probs: np.ndarray | None
    rewards: np.ndarray | None


class Outlook(NamedTuple):
    """The model's view of some whole frames: `Prediction`, with a row for each present object."""

    scenes: Scenes
    pool: Pool
    edge_probs: np.ndarray  # [M, K], for `pool.senders`
    edge_posteriors: np.ndarray  # [M, K]
    action_probs: np.ndarray | None  # [M]
    change: np.ndarray  # [M, D], encoded


@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """g and f, as `discover` returns them.

    Attributes:
      config: the settings of the run.
      schema, encoding, support: how data is read, scaled and checked.
      params: the networks' weights.
      candidates: K, how many of an object's nearest neighbours may act on it directly.
      chains: whether it follows chains of impulses within a step.
      reward_model: None if the data had no rewards.
      report: figures on held-out data, and the verdict.
      curves: each training metric, once for every 50 updates.
      parts: the learner's parts.
    """

    config: DiscoverConfig
    schema: Schema
    encoding: Encoding
    support: Support
    params: dict
    candidates: int
    chains: bool = False
    reward_model: RewardModel | None = None
    report: dict = dataclasses.field(default_factory=dict)
    curves: dict = dataclasses.field(default_factory=dict)
    parts: Parts = dataclasses.field(default_factory=Parts)

    def predict(self, data: Trajectories, *, extrapolate: bool = False) -> Prediction:
        """Every graph and next state. States far outside training raise unless `extrapolate`."""
        shape = (data.num_episodes, data.num_steps, data.num_objects)
        require_room(
            (*shape, 2 * data.num_objects + data.states.shape[-1]),
            4,
            "dense predictions",
            "ask for the edge list, which streams: --out=FILE.csv, or Model.edges",
        )
        probs, posteriors = (np.zeros((*shape, data.num_objects), np.float32) for _ in range(2))
        states = np.zeros_like(data.states[:, 1:])
        actions = np.zeros(shape, np.float32) if self.schema.actions else None
        rewards = np.zeros(shape[:2], np.float32) if self.reward_model else None
        for outlook in self.outlooks(data, extrapolate=extrapolate):
            at, valid = tuple(outlook.scenes.index.T), outlook.pool.senders != NOBODY
            pairs = tuple(outlook.scenes.pairs(valid).T)
            for dense, table in (
                (probs, outlook.edge_probs),
                (posteriors, outlook.edge_posteriors),
            ):
                dense[pairs], dense[(*at, at[2])] = table[valid], 1
            states[at] = self._next_states(data, outlook.scenes, outlook.pool, outlook.change)
            if actions is not None:  # The thesis's f always sees the action.
                actions[at] = 1 if outlook.action_probs is None else outlook.action_probs
            if rewards is not None:
                rewards[at[:2]] = self.rewards(outlook)[outlook.scenes.frame]
        return Prediction(probs, posteriors, states, actions, rewards)

    def edges(
        self, data: Trajectories, frames: np.ndarray | None = None, *, extrapolate: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Streams the edges between objects that g gives 0.5 or more, in `frames [E, T]` or all.

        Yields:
          (episode, step, cause, effect) as `[R, 4]`, in that order, and probabilities `[R]`.
        """
        frames = _all(data) if frames is None else frames
        lean = frames.sum() * data.num_objects >= _LEAN_FROM

        def find(scenes: Scenes) -> tuple[np.ndarray, np.ndarray]:
            pool = self._pool(data, scenes, extrapolate)
            probs = self.forecaster(pool, direct=self.direct, edges_only=lean).edges
            pairs = scenes.pairs(probs >= 0.5)
            order = np.lexsort(pairs.T[::-1])
            return pairs[order], probs[probs >= 0.5][order]

        return map_on_cores(find, self.schema.scenes(data, frames, self.count_candidates(data)))

    def next_states(
        self, data: Trajectories, graphs: np.ndarray, *, extrapolate: bool = False
    ) -> np.ndarray:
        """f alone: `[E, T, N, D]` under `graphs [E, T, N, N]`, exactly constant in non-parents."""
        graphs = data.replace(graphs=graphs).graphs  # type: ignore[assignment]
        graphs = graphs & ~np.eye(data.num_objects, dtype=bool) & data.presence[:, :-1, :, None]
        width = self.count_candidates(data) if self.parts.whole_frames else graphs.sum(2).max() or 1
        states = np.zeros_like(data.states[:, 1:])
        for scenes in self.schema.scenes(data, _all(data), 1):
            pool = self._pool(data, scenes, extrapolate)
            episode, step, place = scenes.index.T
            row = np.full((scenes.frame[-1] + 1, data.num_objects), NOBODY)
            row[scenes.frame, place] = np.arange(len(place))
            is_parent = graphs[episode, step, :, place]
            first = np.argsort(~is_parent, axis=1, kind="stable")[:, :width]
            pool = pool.with_senders(row[scenes.frame[:, None], first])
            change = self.forecaster.obey(pool, np.take_along_axis(is_parent, first, 1))
            states[episode, step, place] = self._next_states(data, scenes, pool, change)
        return states

    def outlooks(
        self,
        data: Trajectories,
        frames: np.ndarray | None = None,
        *,
        extrapolate: bool = False,
    ) -> Iterator[Outlook]:
        """Streams the view of `frames [E, T]`, or of all."""
        forecaster = self.forecaster

        def look(scenes: Scenes) -> Outlook:
            pool = self._pool(data, scenes, extrapolate)
            forecast = forecaster(pool, direct=self.direct)
            change = forecast.change
            if self.chains:  # Again among the parents alone, so that no other object leaks in.
                change = forecaster.obey(pool, forecast.edges >= 0.5, self.candidates)
            acted = forecast.others[:, 0] if self.schema.actions and forecast.others.size else None
            if acted is not None and self.encoding.steering is not None:
                # The action also reaches whoever meets an object that it has steered.
                acted = np.maximum(acted, np.minimum(forecast.edges, acted[pool.senders]).max(1))
            return Outlook(
                scenes,
                pool,
                self._rank_the_unlikely(pool, forecast.edges),
                np.where(scenes.usable[:, None], forecast.posteriors, forecast.edges),
                acted,
                change,
            )

        frames = _all(data) if frames is None else frames
        return map_on_cores(look, self.schema.scenes(data, frames, self.count_candidates(data)))

    def check(self, data: Trajectories, frames: np.ndarray) -> None:
        """Raises if the `frames [E, T]` of `data` lie far outside the states seen in training."""
        for scenes in self.schema.scenes(data, frames, 1):
            self._pool(data, scenes, extrapolate=False)

    def count_candidates(self, data: Trajectories) -> int:
        """How many others each object of `data` is shown."""
        if self.parts.whole_frames:
            require_whole_frames(data, self.candidates + 1)
        others = max(1, data.num_objects - 1)
        if not self.schema.layout.position:
            return others
        return min(others, self.candidates + CHAIN_CANDIDATES * self.chains)

    def walls(self, data: Trajectories) -> np.ndarray:
        """`[2, P]`, where positions stop in the arena of `data`, less the origin."""
        if self.support.inset is None or data.bounds is None:
            return self.encoding.extent
        walls = self.schema.corners(data) + self.support.inset
        require((walls[0] <= walls[1]).all(), "bounds is too small for the trained objects")
        return walls

    def rewards(self, outlook: Outlook) -> np.ndarray:
        """The predicted reward of each frame of an outlook."""
        assert self.reward_model is not None
        inputs = self.encoding.reward_inputs(outlook.pool.objects, outlook.change)
        return self.reward_model(inputs, outlook.scenes.frame)

    @property
    def direct(self) -> int | None:
        """With chains, how many candidates may act directly. The rest act only through them."""
        return self.candidates if self.chains else None

    @functools.cached_property
    def networks(self) -> Networks:
        return self.parts.networks(self.encoding.shape, self.config.width)

    @functools.cached_property
    def forecaster(self) -> Forecaster:
        units = None
        if self.chains:
            layout, scale, length = self.schema.layout, self.encoding.scale, self.encoding.length
            units = Kinematics(
                position=float(scale[list(layout.position)].max() / length),
                flight=float(scale[list(layout.velocity)].max() * self.schema.tracker.dt / length),
                velocity=length / self.encoding.stride,
            )
        return Forecaster(self.networks, self.params, units)

    def replace(self, **changes: Any) -> "Model":
        return dataclasses.replace(self, **changes)

    def _pool(self, data: Trajectories, scenes: Scenes, extrapolate: bool) -> Pool:
        layout, walls = self.schema.layout, self.walls(data)
        pool = Pool.encode(scenes, self.encoding, walls)
        distances = pool.distances(len(layout.position)) * self.encoding.length
        if not extrapolate:
            spacing = distances[pool.senders[:, 0] != NOBODY, 0]
            names = self.schema.feature_names or [f"feature {i}" for i in range(len(layout.order))]
            self.support.check(scenes.seen, spacing, walls, layout, names, self.schema.origin)
        return pool.with_senders(np.where(distances > self.support.reach, NOBODY, pool.senders))

    def _rank_the_unlikely(self, pool: Pool, edges: np.ndarray) -> np.ndarray:
        """Once g rules a pair out, its value only says how far the price has pushed it. Distance
        says more about which of those pairs are edges too weak to see."""
        axes = len(self.schema.layout.position)
        if not (axes and self.parts.near_first):
            return edges
        prior = (pool.senders != NOBODY) * _FAINT * np.exp(-pool.distances(axes))
        return np.where(edges < _RULED_OUT, prior, edges).astype(edges.dtype)

    def _next_states(
        self, data: Trajectories, scenes: Scenes, pool: Pool, change: np.ndarray
    ) -> np.ndarray:
        moved = self.encoding.decode_change(pool.objects, change)
        states = scenes.seen.state + moved + self.schema.origin
        # A feature that never changes comes back bit for bit.
        order = np.argsort(self.schema.columns(data))
        return np.where(
            self.encoding.scale[order], states[:, order], data.states[tuple(scenes.index.T)]
        )

    def __repr__(self) -> str:
        features = self.schema.feature_names or len(self.schema.origin)
        return f"Model(features={features}, candidates={self.candidates}, chains={self.chains})"


def _all(data: Trajectories) -> np.ndarray:
    return np.ones((data.num_episodes, data.num_steps), bool)

"""A learned model as a world."""

import functools
from collections.abc import Hashable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.interface import Dynamics, Frames, Reward, Step, require_few, require_index
from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model import mismatch, predictions
from causal_jax.model.model import Model, Noise
from causal_jax.model.schema import Outcome, Window
from causal_jax.model.smooth import Smooth
from causal_jax.thesis.variants import choose_parts
from causal_jax.training.layers import Array

_ANYWAY = "; to go on anyway, allow extrapolation (--extrapolate)"
_MISSABLE = 0.1  # An influence, in deviations of the change.
_REWARD_ERROR, _TERMINATION_F1 = 0.05, 0.8  # On held-out data.
_LEAST_SURPRISE, _TIMES_USUAL = 0.3, 4  # The former is in the same units.
_ARRAYS = "model", "origin", "dt", "kinds", "action_range", "_columns", "_walls", "_links"


class Learned(Dynamics):
    """Steps `model` by its forecast, among the objects and in the arena of `data`.

    Unless `extrapolate`, it refuses recordings and interventions far outside its training, and
    uses that the model's verdict rules out.

    Lasting links differ between episodes. A what-if question uses those of its own episode. All
    else uses those at the end of `episode`, which must be given if `data` has several.
    """

    def __init__(
        self,
        model: Model,
        data: Trajectories,
        reward: Reward | None = None,
        *,
        episode: int | None = None,
        extrapolate: bool = False,
    ) -> None:
        require(isinstance(model, Model), "Learned takes a Model; read one with cj.load_model")
        require(
            not (model.config and choose_parts(model.config).learner.sees_truth),
            "the true_graph baseline has no g to act with",
        )
        require_few(data.num_objects)
        schema = model.schema
        self.model, self.extrapolate = model, extrapolate
        # A function may read globals that have changed, so no other world shares its compiled code.
        self.reward = None if reward is None else functools.partial(reward)
        require(
            extrapolate or model.report.get("verdict") != "poor_fit",
            f"the model's verdict is poor_fit, which rules out forecasts{_ANYWAY}",
        )
        self._columns, self._walls = schema.columns(data), predictions.walls(model, data)
        self.feature_names = data.feature_names or schema.feature_names
        self.position, self.velocity = (
            tuple(self._columns[schema.modelled[list(part)]].tolist())
            for part in (schema.layout.position, schema.layout.velocity)
        )
        self.dt = schema.filter.dt / np.asarray(schema.space.scale)[list(schema.layout.position)]
        self.window, self.kinds = schema.window, schema.types(data)[0]
        self.origin = schema.offset[..., np.argsort(self._columns)]
        self.is_series = bool(schema.variables)
        self.objects_differ = model.has_links or self.is_series
        self.read_kinds(data)
        self._links = None
        episode = 0 if episode is None and data.num_episodes == 1 else episode
        if episode is not None:
            require_index("episode", episode, data.num_episodes)
            self.kinds = schema.types(data)[episode]
        if episode is not None and model.has_links:
            require(data.live[episode].any(), f"episode {episode} has no transition")
            steps = np.flatnonzero(data.live[episode])[-1] + 1
            one = self.prepare(data.episode(episode, steps))
            self._links = predictions.follow(model, one, np.arange(1), past=False)[0, -1]
        self.unread = tuple(self._columns[[*schema.derived, *schema.ignored]].tolist())
        self.action_range = None
        if data.actions is not None:
            low, high = model.support.limits[:, -schema.actions :]
            self.action_range = np.stack([np.full(data.actions.shape[2:], x) for x in (low, high)])
            self.action_choices = data.action_choices if any(data.action_choices) else ()
        self._groups = tuple(model.report.get("series", {}).get("groups", [0]))
        self._doubts = tuple(tuple(self._doubt(r, t) for t in (False, True)) for r in (False, True))
        # The model is in single precision, as it was trained, also under `jax_enable_x64`.
        others = (getattr(self, name) for name in _ARRAYS[1:])
        self._arrays = jax.device_put((jax.tree.map(_single, model), *others))

    def tree_flatten(self) -> tuple[tuple, Hashable]:
        """Its arrays are arguments to `jit`, so models of one shape share their compiled code."""
        return self._arrays, tuple(
            x for x in vars(self).items() if x[0] not in (*_ARRAYS, "_arrays")
        )

    @classmethod
    def tree_unflatten(cls, constant: Hashable, arrays: tuple) -> Self:
        assert isinstance(constant, tuple)
        world = object.__new__(cls)
        vars(world).update(constant, _arrays=arrays, **dict(zip(_ARRAYS, arrays, strict=True)))
        return world

    def advance(
        self,
        key: jax.Array,
        frames: Frames,
        action: Array | None,
        blocked: Array | None = None,
        noise: Noise | None = None,
    ) -> Step:
        step = self._arrays[0].step(self._window(frames, action), blocked=blocked, noise=noise)
        return Step(
            state=frames.states[:, -1] + step.change[..., self._columns.argsort()],
            edges=self._dense(step.senders, step.edge_probs),
            action_edges=step.action_probs,
            reward=step.reward,
            overflow=jnp.zeros(len(frames.kinds), bool),
            valid=step.in_range.all(1),
            termination=step.termination,
        )

    def explain(
        self,
        key: jax.Array,
        frames: Frames,
        action: Array | None,
        after: jax.Array,
        seen: jax.Array,
    ) -> tuple[Step, Noise]:
        outcome = Outcome(after[:, None][..., self._columns], seen[:, None])
        step = self._arrays[0].step(self._window(frames, action), outcome=outcome)
        assert step.posterior is not None
        explained = Step(
            state=after,
            edges=self._dense(step.senders, step.posterior.edge_probs),
            action_edges=step.posterior.action_probs,
            reward=step.reward,
            overflow=jnp.zeros(len(frames.kinds), bool),
            valid=step.in_range.all(1),
        )
        return explained, step.posterior.noise

    def read_kinds(self, data: Trajectories) -> np.ndarray:
        require(
            data.num_objects == self.num_objects
            and np.array_equal(self.model.schema.columns(data), self._columns)
            and np.allclose(predictions.walls(self.model, data), self._walls),
            "the data has other objects, features or bounds than Learned was built for",
        )
        schema = self.model.schema
        require(
            not schema.variables or (np.diff(schema.places(data)) > 0).all(),
            "the series must be in the order of the training data",
        )
        return schema.types(data)

    def read_links(self, data: Trajectories) -> np.ndarray | None:
        if not self.model.has_links:
            return None
        return predictions.follow(self.model, data, np.arange(data.num_episodes), past=False)

    def own_links(self) -> np.ndarray | None:
        require(
            self._links is not None or not self.model.has_links,
            "lasting links differ between episodes; say whose with Learned(..., episode=)",
        )
        return self._links

    def prepare(self, data: Trajectories) -> Trajectories:
        return predictions.prepare(self.model, data, self.extrapolate)

    def check(self, data: Trajectories, frames: np.ndarray, tolerated: float = 0.0) -> None:
        if not self.extrapolate:
            mismatch.check_ranges(self.model, data, frames, self._walls, tolerated)

    def doubt_independence(self, rewards: bool = True, terminations: bool = True) -> str | None:
        return self._doubts[rewards][terminations]

    def _doubt(self, rewards: bool, terminations: bool) -> str | None:
        report = self.model.report
        verdict, groups = report.get("verdict"), report.get("series", {}).get("groups")
        if groups and len(set(groups[:-1])) == 1:
            return (
                "every variable is linked to the others, bound to them, or not explained well "
                "enough to show that it is not"
            )
        missable = report.get("evidence", {}).get("missable_influence", 0)
        error, ends = report.get("reward_mse_ratio") or 0, report.get("termination", {})
        doubts = {
            f"the model's verdict is {verdict}": verdict in ("common_cause", "too_little_data"),
            "smooth causes fade with distance, so objects with no edge still act on each other": (
                isinstance(self.model.causes, Smooth) and self.model.has_edges
            ),
            f"no edge was found, but an influence of {missable:.2g} could have been missed": (
                verdict == "no_interaction" and not self.is_series and missable > _MISSABLE
            ),
            f"the learned reward leaves {error:.0%} of the rewards' variance; pass reward=": (
                rewards and not self.reward and error > _REWARD_ERROR
            ),
            "the model does not foresee termination well": (
                terminations and ends.get("f1", 1) < _TERMINATION_F1
            ),
        }
        found = next((reason for reason, holds in doubts.items() if holds), None)
        return None if self.extrapolate or not found else found + _ANYWAY

    def find_ties(self, noise: Noise) -> np.ndarray | jax.Array | bool:
        if self.is_series:
            groups = np.array(self._groups)
            return np.asarray(groups[:, None] == groups)
        # A surprise with no cause may come from an edge that was missed.
        count = noise.causes.shape[-1]
        parents = jnp.arange(count) < self.model.count_parents(self.num_objects)
        alone = (noise.causes == jnp.where(parents, NOBODY, 0)).all(-1)
        size = jnp.sqrt(jnp.square(noise.whole).mean(-1))
        strange = alone & (size > jnp.maximum(_LEAST_SURPRISE, _TIMES_USUAL * jnp.median(size)))
        return jnp.pad(strange, [(0, 0), (0, 1)])[..., None]

    def _window(self, frames: Frames, action: Array | None) -> Window:
        size, count = frames.kinds.shape
        each = (
            jnp.zeros((size, 1, 0))
            if action is None
            else action.reshape(size, -1, action.shape[-1])
        )
        actions = jnp.broadcast_to(each, (size, count, each.shape[-1]))
        states, actions = (
            x.astype(np.float32) for x in (frames.states[..., self._columns], actions)
        )
        walls = self._walls.astype(np.float32)
        return Window(states, frames.present, frames.kinds, actions, walls, links=frames.links)

    def _dense(self, senders: jax.Array, values: jax.Array) -> jax.Array:
        """From `[B, N, K]` to `[B, cause, effect]`."""
        listed = senders[:, None] == jnp.arange(self.num_objects)[:, None, None]
        return (listed * values[:, None]).max(-1)


def _single(value: Array) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array

"""A learned model as pure functions of JAX arrays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.interface import Dynamics, Frames, Reward, Step, require_few
from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.local import forecast, inference
from causal_jax.local.causes import Causes
from causal_jax.local.features import Batch
from causal_jax.local.model import Model
from causal_jax.local.networks import OWN_EVENTS


class _View(NamedTuple):
    """M = B N objects, as the model sees them."""

    state: jax.Array  # [M, D], in the model's order of features
    encoded: jax.Array  # [M, F]
    near: jax.Array  # [C, M], the places of its candidates, or `NOBODY`
    causes: Any
    via: jax.Array | None


class _Noise(NamedTuple):
    """What a recorded step holds beyond the prediction, encoded: `[B, N, ...]` each."""

    causes: jax.Array  # Which objects, action and walls acted.
    whole: jax.Array  # All of it, the errors of those causes' effects included.
    own: jax.Array  # The part that would have come whatever else had happened.


class Learned(Dynamics):
    """Steps `model` by its mean prediction, among the objects and in the arena of `data`.

    Recordings and interventions far outside its training are refused, unless `extrapolate`.
    """

    def __init__(
        self,
        model: Model,
        data: Trajectories,
        reward: Reward | None = None,
        *,
        extrapolate: bool = False,
    ) -> None:
        require(isinstance(model, Model), "Learned takes a Model; read one with cj.load_model")
        require(not model.parts.true_parents, "the true_graph baseline has no g to act with")
        require_few(data.num_objects)
        schema = model.schema
        self.model, self.reward, self.extrapolate = model, reward, extrapolate
        self._columns = np.array(schema.columns(data))
        self._walls, self._candidates = model.walls(data), model.count_candidates(data)
        self.feature_names = data.feature_names or schema.feature_names
        self.position, self.velocity = (
            tuple(self._columns[list(part)].tolist())
            for part in (schema.layout.position, schema.layout.velocity)
        )
        self.dt, self.window = schema.tracker.dt, max(schema.tracker.window, schema.history + 1)
        self.origin, self.kinds = schema.origin[np.argsort(self._columns)], schema.kinds(data)[0]
        self.action_range = None
        if data.actions is not None:
            low, high = model.support.limits[:, -schema.actions :]
            self.action_range = np.stack([np.full(data.actions.shape[2:], x) for x in (low, high)])

    def advance(
        self, key: jax.Array, frames: Frames, action: Any, blocked: Any = None, noise: Any = None
    ) -> Step:
        view = self._look(frames, action, blocked)
        predicted = change = view.causes.predict(view.causes.expected)
        if noise is not None:
            same = (self._acting(view, view.causes.expected) == noise.causes).all(-1, keepdims=True)
            change += jnp.where(same, noise.whole, noise.own).reshape(-1, len(change)).T
        return self._finish(frames, view, view.causes.logits, change, predicted)

    def explain(
        self, key: jax.Array, frames: Frames, action: Any, after: jax.Array, seen: jax.Array
    ) -> tuple[Step, Any]:
        view = self._look(frames, action, None)
        causes, seen = view.causes, (seen & frames.present[:, -1]).ravel()
        predicted = causes.predict(causes.expected)
        moved = after[..., self._columns].reshape(view.state.shape) - view.state
        change = jnp.where(
            seen, self.model.encoding.encode_change(view.encoded, moved).T, predicted
        )
        active, log_odds = causes.infer(change)
        active = jnp.where(seen, active, causes.expected)
        whole = own = change - predicted
        if isinstance(causes, Causes):
            is_own = jnp.arange(len(active))[:, None] >= len(active) - OWN_EVENTS
            whole = change - causes.predict(jnp.where(is_own, causes.expected, active))
            # The residual is shared out by variance, which is its posterior mean.
            alone, total = (
                inference.total(causes.base, causes.effects, on) for on in (active & is_own, active)
            )
            share = (alone.variance / total.variance)[:, 0]
            foreseen = causes.predict(causes.expected & is_own)
            own = alone.mean[:, 0] - foreseen + share * (change - total.mean[:, 0])
        noise = (x.T.reshape(after.shape) for x in (whole, own))
        logits = jnp.where(seen, log_odds, causes.logits)
        step = self._finish(frames, view, logits, change, predicted)
        return step, _Noise(self._acting(view, active), *noise)

    def read_kinds(self, data: Trajectories) -> np.ndarray:
        require(
            data.num_objects == self.num_objects
            and self.model.schema.columns(data) == self._columns.tolist()
            and np.allclose(self.model.walls(data), self._walls),
            "the data has other objects, features or bounds than Learned was built for",
        )
        return self.model.schema.kinds(data)

    def check(self, data: Trajectories, frames: np.ndarray) -> None:
        if not self.extrapolate:
            self.model.check(data, frames)

    def _look(self, frames: Frames, action: Any, blocked: Any) -> _View:
        model, (size, window, count, _) = self.model, frames.states.shape
        present = frames.present.swapaxes(0, 1).reshape(window, -1)
        states = frames.states[..., self._columns].swapaxes(0, 1).reshape(window, size * count, -1)
        estimate, flight = (x[-1] for x in model.schema.tracker(states, present))
        actions = jnp.zeros((size * count, 0))
        if action is not None:
            each = action.reshape(size, -1, action.shape[-1])
            actions = jnp.broadcast_to(each, (size, count, each.shape[-1])).reshape(
                size * count, -1
            )
        seen = model.schema.observe(
            estimate,
            flight,
            frames.kinds.ravel(),
            actions,
            lambda lag: (states[-1 - lag], present[-1 - lag]),
        )
        encoded = model.encoding.encode(seen, self._walls)
        near = self._nearest(estimate, frames.present[:, -1], blocked)
        row = jnp.arange(size * count)
        senders = jnp.where(near == NOBODY, NOBODY, row // count * count + near)
        direct = senders[: model.direct]
        rows = jnp.concatenate([row[None], jnp.where(direct == NOBODY, row, direct)])
        own, others = encoded.T[:, None], encoded.T[:, rows[1:]]
        batch = Batch(own, others, direct != NOBODY, None, None, rows % count)
        units = model.forecaster.units
        causes, via = forecast.judge(model.networks, model.params, batch, senders, units)
        return _View(seen.state, encoded, near, causes, via)

    def _nearest(self, estimate: jax.Array, present: jax.Array, blocked: Any) -> jax.Array:
        """`[C, M]`, nearest first."""
        points = estimate.T[np.array(self.model.schema.layout.position, int)]
        points = points.reshape(len(points), *present.shape)
        squares = jnp.square(points[..., None] - points[..., None, :]).sum(0)
        allowed = present[..., None] & present[:, None] & ~np.eye(self.num_objects, dtype=bool)
        allowed &= squares <= self.model.support.reach**2
        if blocked is not None:
            allowed &= ~blocked.swapaxes(1, 2)
        closeness = jnp.where(allowed, -squares, -jnp.inf).reshape(-1, self.num_objects)
        closeness, near = jax.lax.top_k(closeness, self._candidates)
        return jnp.where(jnp.isinf(closeness), NOBODY, near).T

    def _dense(self, view: _View, values: jax.Array) -> jax.Array:
        """From `values [C, M]` of the first C candidates to `[B, N, N]`, with effects as rows."""
        listed = view.near[: len(values), :, None] == jnp.arange(self.num_objects)
        return (listed * values[..., None]).max(0).reshape(-1, self.num_objects, self.num_objects)

    def _direct(self, view: _View) -> int:
        return len(view.near) if view.via is None else view.via.shape[1]

    def _acting(self, view: _View, active: jax.Array) -> jax.Array:
        """The outside causes among `active [S, M]`, in an order that is the same in any scene."""
        parents = self._dense(view, active[: self._direct(view)])
        others = active[self._direct(view) : -OWN_EVENTS].T
        return jnp.concatenate([parents, others.reshape(*parents.shape[:2], others.shape[1])], -1)

    def _finish(
        self, frames: Frames, view: _View, logits: jax.Array, change: jax.Array, mean: jax.Array
    ) -> Step:
        encoding, shape = self.model.encoding, frames.kinds.shape
        edges, others = forecast.probabilities(view.causes, logits, self._direct(view), view.via)
        moved = jnp.where(encoding.scale > 0, encoding.decode_change(view.encoded, change.T), 0)
        state = (view.state + moved)[:, np.argsort(self._columns)].reshape(*shape, -1)
        acted = jnp.full(shape, float(self.action_range is not None))
        if self.action_range is not None and len(others):
            acted = others[0].reshape(shape)
        reward = None
        if self.model.reward_model is not None:
            objects = encoding.reward_inputs(view.encoded, mean.T).reshape(*shape, -1)
            reward = self.model.reward_model.of_frames(objects.T, frames.present[:, -1].T)
        graph = self._dense(view, edges).swapaxes(1, 2)
        if encoding.steering is not None:
            acted = jnp.maximum(acted, jnp.minimum(graph, acted[..., None]).max(1))
        return Step(state, graph, acted * frames.present[:, -1], reward, jnp.zeros(shape[0], bool))

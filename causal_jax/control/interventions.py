"""The four kinds of intervention. Their values may be traced, so they work under jit and vmap."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.interface import Dynamics, Frames, require_index
from causal_jax.data.errors import require
from causal_jax.data.layout import find_feature


class Edits(NamedTuple):
    """Any number of interventions, as arrays. A batch of them has one more axis in front."""

    values: jax.Array  # [T, N, D], less the origin. NaN leaves a feature alone.
    actions: Any  # [T, ...], likewise. None in a world without actions.
    removed: jax.Array  # [T + 1, N]
    blocked: Any  # [2, N, N], from which step and until which an edge is cut. None if none is.


@dataclasses.dataclass(frozen=True)
class Intervention(abc.ABC):
    """Something done at the start of a step."""

    step: Any

    @abc.abstractmethod
    def add_to(self, edits: Edits, world: Dynamics, alive: np.ndarray) -> Edits:
        """`alive [T + 1, N]` is true from each object's first frame to its last."""

    def _until(self, index: Any, alive: np.ndarray) -> Any:
        """The frame after the last of the object at `index`. Raises if it is not there."""
        require_index("object", index, alive.shape[1])
        if not any(isinstance(x, jax.core.Tracer) for x in (index, self.step)):
            require(alive[self.step, index], f"object {index} is absent at step {self.step}")
        time = jnp.arange(len(alive))
        return jnp.where((time > self.step) & ~jnp.asarray(alive)[:, index], time, len(time)).min()

    def _block(self, edits: Edits, cause: Any, effect: Any, until: Any) -> Edits:
        steps, count = edits.removed.shape
        spans = edits.blocked
        if spans is None:
            spans = jnp.stack([jnp.full((count, count), steps), jnp.zeros((count, count), int)])
        spans = spans.at[0, cause, effect].min(self.step).at[1, cause, effect].max(until)
        return edits._replace(blocked=spans)


@dataclasses.dataclass(frozen=True)
class Set(Intervention):
    """Gives a feature, by name or index, a value at one step. From there it moves on freely."""

    object: Any
    feature: str | int
    value: Any

    def add_to(self, edits: Edits, world: Dynamics, alive: np.ndarray) -> Edits:
        self._until(self.object, alive)
        require(np.ndim(self.value) == 0, "a feature's value must be one number")
        _require_finite(self.value)
        feature = find_feature(world.feature_names, world.origin.shape[-1], self.feature)
        require(
            feature not in world.unread,
            f"the model does not read {self.feature!r}, which holds the next position; set a "
            "position, or train with --trust_velocity",
        )
        origins = np.broadcast_to(world.origin[..., feature], world.num_objects)
        traced = isinstance(self.object, jax.core.Tracer)
        value = self.value - (jnp.asarray(origins) if traced else origins)[self.object]
        return edits._replace(values=edits.values.at[self.step, self.object, feature].set(value))


@dataclasses.dataclass(frozen=True)
class Remove(Intervention):
    """Takes an object out of the world, from this step on."""

    object: Any

    def add_to(self, edits: Edits, world: Dynamics, alive: np.ndarray) -> Edits:
        until, time = self._until(self.object, alive), jnp.arange(len(alive))
        for cause, effect in ((self.object, slice(None)), (slice(None), self.object)):
            edits = self._block(edits, cause, effect, until)
        gone = (time >= self.step) & (time < until)
        return edits._replace(removed=edits.removed.at[:, self.object].max(gone))


@dataclasses.dataclass(frozen=True)
class Cut(Intervention):
    """Stops `cause` from acting on `effect`, from this step on. The other direction stays."""

    cause: Any
    effect: Any

    def add_to(self, edits: Edits, world: Dynamics, alive: np.ndarray) -> Edits:
        until = jnp.minimum(self._until(self.cause, alive), self._until(self.effect, alive))
        traced = any(isinstance(x, jax.core.Tracer) for x in (self.cause, self.effect))
        require(traced or self.cause != self.effect, "an object's edge to itself cannot be cut")
        return self._block(edits, self.cause, self.effect, until)


@dataclasses.dataclass(frozen=True)
class Act(Intervention):
    """Takes another action at one step. Where each object has its own, `object` may name one."""

    action: Any
    object: Any = None

    def add_to(self, edits: Edits, world: Dynamics, alive: np.ndarray) -> Edits:
        require(edits.actions is not None, "this world has no actions")
        action, at = jnp.atleast_1d(jnp.asarray(self.action)), (self.step,)
        if self.object is not None:
            require(edits.actions.ndim == 3, "this world has one action, not one for each object")
            self._until(self.object, alive)
            at = (self.step, self.object)  # type: ignore[assignment]
        shape = edits.actions.shape[len(at) :]
        advice = "; or say whose action it is (--actor)" * (len(shape) == 2)
        require(action.shape == shape, f"the action must have shape {list(shape)}{advice}")
        _require_finite(action)
        return edits._replace(actions=edits.actions.at[at].set(action))


def collect(world: Dynamics, interventions: Sequence[Intervention], alive: np.ndarray) -> Edits:
    """The edits of an episode whose objects are `alive [T + 1, N]`."""
    steps, actions = len(alive) - 1, world.action_range
    edits = Edits(
        values=jnp.full((steps, world.num_objects, world.origin.shape[-1]), jnp.nan),
        actions=None if actions is None else jnp.full((steps, *actions.shape[1:]), jnp.nan),
        removed=jnp.zeros(alive.shape, bool),
        blocked=None,
    )
    for intervention in interventions:
        require(isinstance(intervention, Intervention), f"{intervention!r} is no intervention")
        require_index("step", intervention.step, steps)
        edits = intervention.add_to(edits, world, alive)
    return edits


def apply(
    world: Dynamics, edits: Edits, time: jax.Array, frames: Frames, action: Any
) -> tuple[Frames, Any, Any]:
    """The frames, action and blocked edges of a step, under a batch of edits."""
    value = edits.values[:, time]
    shift = jnp.where(jnp.isnan(value), 0, value - frames.states[:, -1])
    # An object's past moves too, or a model that reads it would take the jump for motion.
    shift *= not world.is_series
    drift = jnp.zeros_like(shift)
    if world.velocity:
        drift = drift.at[..., world.position].set(world.dt * shift[..., world.velocity])
    lag = np.arange(world.window)[::-1, None, None]
    states = (frames.states + shift[:, None] - lag * drift[:, None]).astype(frames.states.dtype)
    frames = frames._replace(
        states=states.at[:, -1].set(
            jnp.where(jnp.isnan(value), frames.states[:, -1], value).astype(states.dtype)
        ),
        present=frames.present & ~edits.removed[:, time, None],
    )
    if action is not None:
        action = jnp.where(jnp.isnan(edits.actions[:, time]), action, edits.actions[:, time])
    spans = edits.blocked
    return frames, action, None if spans is None else (spans[:, 0] <= time) & (time < spans[:, 1])


def _require_finite(value: Any) -> None:
    require(isinstance(value, jax.core.Tracer) or np.isfinite(value).all(), "values must be finite")

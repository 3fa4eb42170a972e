"""Exploration that chooses its own experiments: it steers to where the action may reach others."""

import copy
import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.augmentation import Transitions
from causal_jax.control.interface import Dynamics, Frames, Step, require_world
from causal_jax.control.learned import Learned
from causal_jax.control.online import as_trajectories
from causal_jax.control.planning import Planner
from causal_jax.data.errors import InputError, require
from causal_jax.data.trajectories import Trajectories
from causal_jax.discovery import discover
from causal_jax.envs.gym_recording import opened
from causal_jax.learn.config import DiscoverConfig
from causal_jax.training.devices import host_rng
from causal_jax.training.layers import Array

if TYPE_CHECKING:
    import gymnasium

_FIRST, _GROWTH = 1000, 4  # Random steps, and the growth after which the model is learned again.
_AT_RANDOM = 0.2  # The share of moves.
_SURE = 0.2  # The worth of a sure edge. One that is as likely as not has 0.6.
_QUICK = DiscoverConfig(updates=2500)


def explorer(world: Dynamics, moves: int = 3, hold: int = 2, samples: int = 24) -> Planner:
    """A planner that seeks edges from the objects that the action moves, and the unsure most."""
    require_world(world)
    curious = copy.copy(world)
    vars(curious).update(reward=None, advance=functools.partial(_advance, world))
    return Planner(curious, moves, hold, samples, rounds=1)


def _advance(
    world: Dynamics, key: jax.Array, frames: Frames, action: Array, blocked: Array | None = None
) -> Step:
    step = world.advance(key, frames, action, blocked)
    doubt = jnp.sqrt(step.edges * (1 - step.edges))
    worth = ((doubt + _SURE * step.edges) * step.action_edges[..., None]).max((1, 2))
    # Where all plans are alike, any will do.
    chance = 1e-3 * jax.random.uniform(key, worth.shape)
    return step._replace(reward=jnp.where(step.valid, worth, -1) + chance)


def _learn(data: Trajectories, key: jax.Array) -> Planner | None:
    """None if there is no edge to seek. A failure must not cost the recording."""
    try:
        model = discover(data, key, _QUICK)
        if model.has_edges and not model.has_links:
            return explorer(Learned(model, data, extrapolate=True))
    except InputError as error:
        warnings.warn(f"no model to explore with: {error}", stacklevel=1)
    return None


def explore(
    env: "str | gymnasium.Env",
    key: jax.Array,
    steps: int,
    *,
    feature_names: Sequence[str] | None = None,
    types: Sequence[int] | None = None,
) -> Trajectories:
    """Records so many `steps` of a Gymnasium environment, in which it learns where to act.

    The observations are a `Box`. For the other arguments, see `as_trajectories`.
    """
    require(steps >= 1, "steps must be at least 1")
    with opened(env) as world:
        from gymnasium import spaces

        space, rng = world.action_space, host_rng(key)
        require(
            isinstance(world.observation_space, spaces.Box)
            and isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete),
            "observations must be a Box, and actions a Box, Discrete or MultiDiscrete",
        )
        space.seed(int(rng.integers(2**31)))
        first, rows = np.ravel(getattr(space, "start", 0)), list[Transitions]()
        recent = [np.array(world.reset(seed=int(rng.integers(2**31)))[0])]
        planner, plan, due = None, None, _FIRST

        def recording() -> Trajectories:
            return as_trajectories(
                Transitions(*map(np.array, zip(*rows, strict=True))), feature_names, types
            )

        while len(rows) < steps:
            if due <= len(rows) < steps * 0.8:
                data, due = recording(), _GROWTH * due
                planner = _learn(data, jax.random.fold_in(key, len(rows))) or planner
            move, hold = np.ravel(space.sample()) - first, 1
            if planner and rng.random() > _AT_RANDOM:
                window = np.full((planner.world.window, *recent[0].shape), np.nan, np.float32)
                window[-len(recent) :] = recent[-len(window) :]
                plan = planner(jax.random.fold_in(key, len(rows)), window, plan)
                move, hold = np.asarray(plan)[0].astype(move.dtype), planner.hold
            for _ in range(min(hold, steps - len(rows))):
                action = (move + first).astype(space.dtype).reshape(space.shape or ())
                seen, reward, terminated, truncated, _info = world.step(action[()])
                rows.append(
                    Transitions(recent[-1], move, np.array(seen), float(reward), terminated)
                )
                recent.append(np.array(seen))
                if terminated or truncated:
                    recent, plan = [np.array(world.reset()[0])], None
                    break
        return recording()

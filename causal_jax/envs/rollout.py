"""Batches of episodes from any world."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import MAX_DENSE_OBJECTS, NOBODY, Trajectories, require_room
from causal_jax.envs import lanes
from causal_jax.envs.base import Env, World
from causal_jax.envs.hard_spheres import HardSpheres
from causal_jax.envs.linked import Linked
from causal_jax.envs.mujoco_balls import MujocoBalls
from causal_jax.training.devices import map_sharded, on_every_device, tile_size

_LANES = 64
_OBJECTS_AT_ONCE = 1024
_OBJECT_STEPS_AT_ONCE = 2**18
_ACCELERATED = 64  # Times as many.
_MAX_HEADROOM = 64
_JAMMED = "too many collisions in one step: lower dt or the speed, or widen the box"

Arrays = dict[str, np.ndarray]


def simulate(
    env: World, key: jax.Array, episodes: int = 256, steps: int = 200, *, first_episode: int = 0
) -> Trajectories:
    """Records episodes with their true graphs, under uniformly random actions if there are any.

    An episode depends only on `key` and its number, which counts from `first_episode`.
    """
    require(episodes >= 1 and steps >= 1, "episodes and steps must be at least 1")
    count = env.num_objects
    dense = count <= MAX_DENSE_OBJECTS or isinstance(env, Linked)
    per_object = 4 * len(env.feature_names) + count * dense
    require_room(
        (episodes, steps + 1, count), per_object, "these episodes", "simulate fewer, or to a folder"
    )
    devices, tile = jax.device_count(), max(1, tile_size(_OBJECTS_AT_ONCE, _ACCELERATED) // count)
    if isinstance(env, MujocoBalls):
        record, tile, devices = _record_engine, 1, 1
    elif isinstance(env, Linked):
        record = _record_linked
    elif _fits_lanes(env):
        record, tile = _record_lanes, tile_size(_LANES, _ACCELERATED)
    else:
        record = _record_steps
    each = -(-episodes // devices)
    tile = devices * -(-each // -(-each // tile))  # Equal tiles compile once and pad little.

    arrays: Arrays = {}
    edges = []
    starts = range(0, episodes, tile)
    tiles = map_sharded(
        lambda i: record(env, key, first_episode + i + np.arange(tile), steps), starts
    )
    for start, recorded in zip(starts, tiles, strict=True):
        if "edges" in recorded:
            found = recorded.pop("edges") + np.array([start, 0, 0, 0])
            edges.append(found[found[:, 0] < episodes])
        for name, values in recorded.items():
            if name not in arrays:
                arrays[name] = np.empty((episodes, *values.shape[1:]), values.dtype)
            arrays[name][start : start + tile] = values[: episodes - start]
    return Trajectories(
        feature_names=env.feature_names if arrays["states"].ndim == 4 else None,
        types=env.types,
        bounds=env.bounds,
        edges=np.concatenate(edges) if edges else None,
        **arrays,  # type: ignore[arg-type]
    )


@functools.partial(jax.jit, static_argnames=("env", "episodes", "steps"))
def simulate_on_device(
    env: Env | Linked, key: jax.Array, episodes: int = 256, steps: int = 200
) -> dict[str, jax.Array]:
    """The episodes of `simulate` as a pure function, all at once and left on the device.

    Returns:
      Arrays under the names of `Trajectories`. Large crowds have `parents [E, T, N, K]` in place
      of `graphs`. If `overflow` is true, some episode is wrong, and `simulate` would redo it.
    """
    require(isinstance(env, Env | Linked), "this world runs on the host; use simulate")
    require(episodes >= 1 and steps >= 1, "episodes and steps must be at least 1")
    numbers = jnp.arange(episodes + -episodes % jax.device_count())
    if isinstance(env, Linked):
        arrays = _linked(env, key, numbers, steps)
    elif _fits_lanes(env):
        states, graphs, jammed = _lanes(env, _first_states(env, key, numbers), steps)
        arrays = {"states": states.swapaxes(0, 1), "graphs": graphs, "overflow": jammed}
    else:
        first = _first_states(env, key, numbers)
        arrays = _scan(env, key, numbers, first, 0, steps)
        arrays["states"] = jnp.concatenate([first[:, None], arrays["states"]], 1)
    overflow = jnp.any(arrays.pop("overflow", False))
    return {name: values[:episodes] for name, values in arrays.items()} | {"overflow": overflow}


def _fits_lanes(env: World) -> bool:
    return type(env) is HardSpheres and 1 < env.num_objects <= lanes.MAX_DISCS


def _first_states(env: Env, key: jax.Array, numbers: jax.Array) -> jax.Array:
    def first(number: jax.Array) -> jax.Array:
        return env.init(jax.random.fold_in(jax.random.fold_in(key, number), 0))

    return on_every_device(jax.vmap(first))(numbers)


# First states take no time to draw, and seconds to compile at the highest level.
_start = jax.jit(
    _first_states, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1}
)


@functools.partial(jax.jit, static_argnums=(0, 2))
def _lanes(env: HardSpheres, first: jax.Array, steps: int) -> tuple[jax.Array, ...]:
    def rollout(first: jax.Array) -> tuple[jax.Array, ...]:
        states, graphs, jammed = lanes.rollout(first, env.radius, env.side, env.dt, steps)
        return states, graphs, jammed[None]

    return on_every_device(rollout, (1, 0, 0))(first)


def _record_engine(env: World, key: jax.Array, numbers: np.ndarray, steps: int) -> Arrays:
    assert isinstance(env, MujocoBalls)
    episode = env.record(jax.random.fold_in(key, numbers[0]), steps)
    return {name: values[None] for name, values in episode.items()}


@functools.partial(jax.jit, static_argnums=(0, 3))
def _linked(env: Linked, key: jax.Array, numbers: jax.Array, steps: int) -> dict[str, jax.Array]:
    def episode(number: jax.Array) -> dict[str, jax.Array]:
        return env.record(jax.random.fold_in(key, number), steps)

    return on_every_device(jax.vmap(episode))(numbers)


def _record_linked(env: World, key: jax.Array, numbers: np.ndarray, steps: int) -> Arrays:
    return jax.device_get(_linked(env, key, numbers, steps))


def _record_lanes(env: World, key: jax.Array, numbers: np.ndarray, steps: int) -> Arrays:
    states, graphs, jammed = jax.device_get(_lanes(env, _start(env, key, numbers), steps))
    require(not jammed.any(), _JAMMED)
    return {"states": states.swapaxes(0, 1), "graphs": graphs}


def _record_steps(env: World, key: jax.Array, numbers: np.ndarray, steps: int) -> Arrays:
    assert isinstance(env, Env)
    room = tile_size(_OBJECT_STEPS_AT_ONCE, _ACCELERATED) * jax.device_count()
    longest = max(1, room // (len(numbers) * env.num_objects))
    length = -(-steps // -(-steps // longest))
    state = np.asarray(_start(env, key, numbers))
    pieces: dict[str, list[np.ndarray]] = {"states": [state[:, None]]}
    for start in range(0, steps, length):
        while (piece := jax.device_get(_scan(env, key, numbers, state, start, length)))[
            "overflow"
        ].any():
            env = with_more_headroom(env)
        state = piece["states"][:, -1]
        piece = {name: value[:, : steps - start] for name, value in piece.items()}
        del piece["overflow"]
        if "parents" in piece:
            piece["edges"] = _edge_list(piece.pop("parents")) + np.array([0, start, 0, 0])
        for name, value in piece.items():
            pieces.setdefault(name, []).append(value)
    return {name: np.concatenate(parts, int(name != "edges")) for name, parts in pieces.items()}


def with_more_headroom(env: Any) -> Env:
    """The same world with larger buffers, to redo a step that overflowed."""
    require(getattr(env, "headroom", _MAX_HEADROOM) < _MAX_HEADROOM, _JAMMED)
    return dataclasses.replace(env, headroom=2 * env.headroom)


def _edge_list(parents: np.ndarray) -> np.ndarray:
    others = (parents != NOBODY) & (parents != np.arange(parents.shape[2])[:, None])
    episode, step, effect, _ = np.nonzero(others)
    return np.stack([episode, step, parents[others], effect], -1)


@functools.partial(jax.jit, static_argnums=(0, 5))
def _scan(
    env: Env, key: jax.Array, numbers: jax.Array, states: jax.Array, start: int, length: int
) -> dict[str, jax.Array]:
    def step(key: jax.Array, state: jax.Array, time: jax.Array) -> tuple[jax.Array, dict]:
        action_key, step_key = jax.random.split(jax.random.fold_in(key, time + 1))
        action = None
        if env.action_size:
            action = jax.random.uniform(action_key, (env.action_size,), minval=-1)
        result = env.step(step_key, state, action)
        dense = env.num_objects <= MAX_DENSE_OBJECTS
        record = {
            "states": result.state,
            "graphs" if dense else "parents": result.graph if dense else result.parents,
            "actions": action,
            "rewards": result.reward,
            "action_graphs": result.action_graph,
            "overflow": result.overflow,
        }
        return result.state, {name: value for name, value in record.items() if value is not None}

    def episode(number: jax.Array, state: jax.Array) -> dict[str, jax.Array]:
        steps = functools.partial(step, jax.random.fold_in(key, number))
        return jax.lax.scan(steps, state, start + jnp.arange(length))[1]

    def episodes(numbers: jax.Array, states: jax.Array) -> dict[str, jax.Array]:
        if len(numbers) == 1:  # Under vmap, loops copy their state each turn. A large gas feels it.
            return jax.tree.map(lambda value: value[None], episode(numbers[0], states[0]))
        return jax.vmap(episode)(numbers, states)

    return on_every_device(episodes)(numbers, states)

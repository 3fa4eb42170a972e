"""Rollouts under interventions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control import interventions as edit
from causal_jax.control.interface import Dynamics, Frames, require_world
from causal_jax.data.errors import require


class Rollout(NamedTuple):
    """T steps of N objects."""

    states: jax.Array  # [T + 1, N, D]. A removed object's mean nothing.
    present: jax.Array  # [T + 1, N]
    graphs: jax.Array  # [T, N, N]. Row is the cause, and the diagonal is false.
    rewards: jax.Array | None  # [T]
    overflow: jax.Array  # See `envs.Transition`.
    valid: jax.Array  # [T], false from where a learned model was first far outside its training
    termination: jax.Array | None = None  # [T], the probability that a step ends the episode


def rollout(
    world: Dynamics,
    key: jax.Array,
    state: Any,
    *interventions: edit.Intervention,
    steps: int | None = None,
    actions: Any = None,
) -> Rollout:
    """Runs from `state [N, D]` for so many `steps`, or under `actions [T, ...]`. It is pure."""
    require_world(world)
    actions = None if actions is None else jnp.asarray(actions, float)
    steps = len(jnp.atleast_1d(actions)) if steps is None and actions is not None else steps
    require(steps and steps > 0, "a rollout needs steps= or actions=, for at least one step")
    assert steps is not None
    world.check_actions(actions, steps, "actions=")
    actions = None if actions is None else actions[None]
    edits = edit.collect(world, interventions, np.ones((steps + 1, world.num_objects), bool))
    frames = world.open(jnp.asarray(state)[None])
    batch = run(world, key, frames, actions, jax.tree.map(lambda x: x[None], edits))
    return jax.tree.map(lambda x: x[0], batch)


@jax.jit
def run(world: Dynamics, key: jax.Array, frames: Frames, actions: Any, edits: Any) -> Rollout:
    """A batch of rollouts, with B in front of every shape. With actions, `edits` may be None."""

    def step(frames: Frames, time: jax.Array) -> tuple[Frames, Rollout]:
        action, blocked = None if actions is None else actions[:, time], None
        if edits is not None:
            frames, action, blocked = edit.apply(world, edits, time, frames, action)
        result = world.advance(jax.random.fold_in(key, time), frames, action, blocked)
        reward = world.score(frames, action, result.state, result.reward)
        state, present = frames.states[:, -1], frames.present[:, -1]
        record = Rollout(
            state,
            present,
            result.edges >= 0.5,
            reward,
            result.overflow,
            result.valid,
            result.termination,
        )
        return frames.push(
            jnp.where(present[..., None], result.state, state).astype(state.dtype), present
        ), record

    steps = (actions if edits is None else edits.values).shape[1]
    last, records = jax.lax.scan(step, frames, jnp.arange(steps))
    result = close(records, last)
    return result._replace(states=result.states + world.origin)


def close(records: Rollout, last: Frames) -> Rollout:
    """Turns the `[T, B, ...]` records of a scan into B rollouts, which end in the `last` frames."""
    records = jax.tree.map(lambda x: x.swapaxes(0, 1), records)
    return records._replace(
        states=jnp.concatenate([records.states, last.states[:, -1:]], 1),
        present=jnp.concatenate([records.present, last.present[:, -1:]], 1),
        overflow=records.overflow.any(1),
        valid=jnp.cumsum(~records.valid, 1) == 0,
    )

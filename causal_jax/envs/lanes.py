"""Whole episodes of a small gas of equal discs, many side by side.

Episodes are the last axis, one to a SIMD lane. Every turn of one flat loop takes each lane to its
own next event, so no lane waits for another at the end of a frame. Frames are filled in afterwards,
by free flight from the last event before them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.envs import collisions
from causal_jax.envs.collisions import Motion
from causal_jax.envs.events import MAX_ROUNDS

MAX_DISCS = 32  # A disc's parents are the bits of one integer.


class _Lanes(NamedTuple):
    motion: Motion  # [N, L], at the last event
    frame: jax.Array  # [L], the step that the last event fell in
    phase: jax.Array  # [L], and how far into it, in steps
    parents: jax.Array  # [N, L], bit sets since that step began
    rounds: jax.Array  # [L], events in that step


@functools.partial(jax.jit, static_argnames=("radius", "side", "dt", "steps"))
def rollout(
    first: jax.Array, radius: float, side: float, dt: float, steps: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """From states `[L, N, 4]` to states `[L, T+1, N, 4]`, graphs `[L, T, N, N]` and overflow."""
    size, count, _ = first.shape
    lane = jnp.arange(size)
    alone = jnp.uint32(1) << jnp.arange(count, dtype=jnp.uint32)

    # Entry t+1 of a log holds the last event of step t, and entry 0 the start.
    def turn(carry: tuple[_Lanes, tuple]) -> tuple[_Lanes, tuple]:
        lanes = _next_event(carry[0], alone[:, None], radius, side, dt, steps)
        entries = (jnp.stack(lanes.motion, -1).swapaxes(0, 1), lanes.phase, lanes.parents.T)
        logs = tuple(
            log.at[lane, lanes.frame + 1].set(entry, mode="drop", unique_indices=True)
            for log, entry in zip(carry[1], entries, strict=True)
        )
        return lanes, logs

    zeros = jnp.zeros(size, int)
    lanes = _Lanes(Motion(*first.T), zeros, jnp.zeros(size), jnp.tile(alone[:, None], size), zeros)
    logs = (
        jnp.zeros((size, steps + 1, count, 4)).at[:, 0].set(first),
        jnp.full((size, steps + 1), -1.0).at[:, 0].set(1),
        jnp.tile(alone, (size, steps + 1, 1)),
    )
    lanes, (states, phases, parents) = jax.lax.while_loop(
        lambda carry: (carry[0].frame < steps).any() & (carry[0].rounds < MAX_ROUNDS).all(),
        turn,
        (lanes, logs),
    )

    frames = jnp.arange(steps + 1)
    last = jax.lax.cummax(jnp.where(phases >= 0, frames, 0), axis=1)
    flight = (frames - last + 1 - phases[lane[:, None], last]) * dt
    motion = Motion(*jnp.moveaxis(states[lane[:, None], last], -1, 0))
    graphs = parents[:, 1:, None, :] & alone[:, None] != 0
    return jnp.stack(motion.after(flight[..., None]), -1), graphs, (lanes.frame < steps).any()


def _next_event(
    lanes: _Lanes, alone: jax.Array, radius: float, side: float, dt: float, steps: int
) -> _Lanes:
    motion = lanes.motion
    count, size = motion.x.shape
    first, second = np.triu_indices(count, 1)
    waits = [
        collisions.wall_time(motion.x, motion.vx, radius, side),
        collisions.wall_time(motion.y, motion.vy, radius, side),
        collisions.contact_time(motion.between(first, second), 2 * radius),
    ]
    times = jnp.concatenate(waits)
    wait = times.min(0)
    event = jnp.where(times == wait, jnp.arange(len(times))[:, None], len(times)).min(0)
    wait = jnp.minimum(wait, (steps + 1) * dt)
    motion = motion.after(wait)

    elapsed = lanes.phase + wait / dt
    passed = elapsed.astype(int)
    parents = jnp.where(passed > 0, alone, lanes.parents)

    disc, lane = jnp.arange(count)[:, None], jnp.arange(size)
    at_wall = np.zeros(2 * count, int)
    a, b = (jnp.array(np.concatenate([at_wall, ends]))[event] for ends in (first, second))
    pair = Motion(*(value[a, lane] - value[b, lane] for value in motion))
    kick_x, kick_y = collisions.rebound(pair, *collisions.contact_normal(pair, 2 * radius)[:2])
    share = 0.5 * (disc == a) - 0.5 * (disc == b)
    hit = share != 0
    vx = jnp.where(event == disc, -motion.vx, motion.vx)
    vy = jnp.where(event == disc + count, -motion.vy, motion.vy)
    return _Lanes(
        motion=motion._replace(
            vx=jnp.where(hit, vx + share * kick_x, vx), vy=jnp.where(hit, vy + share * kick_y, vy)
        ),
        frame=jnp.minimum(lanes.frame + passed, steps),
        phase=elapsed - passed,
        parents=jnp.where(hit, parents[a, lane] | parents[b, lane], parents),
        rounds=jnp.where(passed > 0, 0, lanes.rounds + 1),
    )

"""Whole episodes of a small gas of equal discs, many side by side.

Episodes are the last axis, one to a SIMD lane. Every turn of one flat loop takes each lane to its
own next event, so no lane waits for another at the end of a frame. Only the discs in an event are
written down, and free flight fills in the rest afterwards.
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
_NO_EVENT = np.int32(2**31 - 1)


class _Lanes(NamedTuple):
    motion: Motion  # [N, L], at the last event
    discs: jax.Array  # [2, L], who was in it; one disc twice for a wall
    frame: jax.Array  # [L], the step that it fell in
    phase: jax.Array  # [L], and how far into that, in steps
    parents: jax.Array  # [N, L], bit sets since that step began
    rounds: jax.Array  # [L], events in that step


@functools.partial(jax.jit, static_argnames=("radius", "side", "dt", "steps"))
def rollout(
    first: jax.Array, radius: float, side: float, dt: float, steps: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """From states `[L, N, 4]` to states `[T+1, L, N, 4]`, graphs `[L, T, N, N]` and overflow."""
    size, count, _ = first.shape
    lane = jnp.arange(size)
    alone = jnp.uint32(1) << jnp.arange(count, dtype=jnp.uint32)

    def turn(carry: tuple) -> tuple:
        lanes, states, graphs = carry
        lanes = _next_event(lanes, alone[:, None], radius, side, dt, steps)
        motion = Motion(*(value[lanes.discs, lane] for value in lanes.motion))
        at_frame_end = jnp.stack(motion.after((1 - lanes.phase) * dt), -1)
        states = states.at[lanes.frame + 1, lane, lanes.discs].set(at_frame_end, mode="drop")
        parents = lanes.parents[lanes.discs, lane][..., None] & alone != 0
        graphs = graphs.at[lane, lanes.frame, :, lanes.discs].set(parents, mode="drop")
        return lanes, states, graphs

    zeros = jnp.zeros(size, int)
    start = _Lanes(
        motion=Motion(*first.T),
        discs=jnp.stack([zeros, zeros]),
        frame=zeros,
        phase=jnp.zeros(size, first.dtype),
        parents=jnp.tile(alone[:, None], size),
        rounds=zeros,
    )
    unknown = jnp.where(jnp.arange(steps + 1)[:, None] == 0, first.ravel(), jnp.nan)
    no_edges = jnp.tile(np.eye(count, dtype=bool).ravel(), (size * steps, 1))
    end, states, graphs = jax.lax.while_loop(
        lambda carry: (carry[0].frame < steps).any() & (carry[0].rounds < MAX_ROUNDS).all(),
        turn,
        (start, unknown.reshape(-1, *first.shape), no_edges.reshape(size, steps, count, count)),
    )
    return _fill_in_flight(states, dt), graphs, (end.frame < steps).any()


def _fill_in_flight(states: jax.Array, dt: float) -> jax.Array:
    """Replaces NaN in `[T+1, ..., 4]` with free flight from the frame before."""
    flat = states.reshape(len(states), -1)
    is_position = jnp.arange(flat.shape[1]) % 4 < 2

    def fly(frame: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        flat, before = carry
        flown = before + jnp.where(is_position, dt * jnp.pad(before[2:], (0, 2)), 0)
        now = jnp.where(jnp.isnan(flat[frame]), flown, flat[frame])
        return flat.at[frame].set(now), now

    return jax.lax.fori_loop(1, len(flat), fly, (flat, flat[0]))[0].reshape(states.shape)


def _soonest(times: jax.Array, first_index: int, events: int) -> jax.Array:
    """The least of `times [M, L]`, with its index in place of the lowest bits.

    Positive floats sort as their bits do, so one `min` finds both.
    """
    bits = jax.lax.bitcast_convert_type(times.astype(jnp.float32), jnp.int32)
    index = first_index + jnp.arange(len(times), dtype=jnp.int32)[:, None]
    keys, window = (bits & -events) | index, (len(times), 1)
    # XLA would fuse a plain `min` with the work before it, and then not vectorise either.
    return jax.lax.reduce_window(keys, _NO_EVENT, jax.lax.min, window, window, "VALID")[0]


def _next_event(
    lanes: _Lanes, alone: jax.Array, radius: float, side: float, dt: float, steps: int
) -> _Lanes:
    motion = lanes.motion
    count, size = motion.x.shape
    pairs, discs = np.stack(np.triu_indices(count, 1)), np.tile(np.arange(count), (2, 2))
    members = np.concatenate([discs, pairs], 1)  # Walls along x, walls along y, then pairs.
    events = 1 << members.shape[1].bit_length()
    keys = (
        _soonest(collisions.wall_time(motion.x, motion.vx, radius, side), 0, events),
        _soonest(collisions.wall_time(motion.y, motion.vy, radius, side), count, events),
        _soonest(collisions.contact_time(motion.between(*pairs), 2 * radius), 2 * count, events),
    )
    event = functools.reduce(jnp.minimum, keys) & (events - 1)

    # The key has lost some bits of the time, so work that one out again.
    lane, (a, b) = jnp.arange(size), jnp.asarray(members)[:, event]
    body = Motion(*(value[a, lane] for value in motion))
    pair = Motion(*(mine - value[b, lane] for mine, value in zip(body, motion, strict=True)))
    across = [jnp.where(event < count, *xy) for xy in ((body.x, body.y), (body.vx, body.vy))]
    wall = collisions.wall_time(across[0], across[1], radius, side)
    wait = jnp.where(a == b, wall, collisions.contact_time(pair, 2 * radius))
    # Rounding may turn a graze into a miss the second time. It then bounces by next to nothing.
    rough = jax.lax.bitcast_convert_type(functools.reduce(jnp.minimum, keys) & -events, jnp.float32)
    wait = jnp.minimum(jnp.where(jnp.isinf(wait), rough, wait), (steps + 1) * dt)

    elapsed = lanes.phase + wait / dt
    passed = elapsed.astype(int)
    parents = jnp.where(passed > 0, alone, lanes.parents)
    pair = pair.after(wait)
    kick = collisions.rebound(pair, *collisions.contact_normal(pair, 2 * radius)[:2])
    disc = jnp.arange(count)[:, None]
    share = 0.5 * (disc == a) - 0.5 * (disc == b)
    vx, vy = (
        jnp.where(event == disc + axis * count, -v, v) + share * jnp.where(a == b, 0, kick[axis])
        for axis, v in enumerate((motion.vx, motion.vy))
    )
    return _Lanes(
        motion=motion.after(wait)._replace(vx=vx, vy=vy),
        discs=jnp.stack([a, b]),
        frame=jnp.minimum(lanes.frame + passed, steps),
        phase=elapsed - passed,
        parents=jnp.where(share != 0, parents[a, lane] | parents[b, lane], parents),
        rounds=jnp.where(passed > 0, 0, lanes.rounds + 1),
    )

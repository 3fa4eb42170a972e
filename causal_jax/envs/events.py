"""One exact step of rigid bodies in a box, event by event, with its graph.

Each group of bodies takes its own next event in every round, so the number of rounds follows the
busiest group and the cost is linear in the number of bodies.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from causal_jax.data.trajectories import NOBODY
from causal_jax.envs import collisions
from causal_jax.envs.base import Transition
from causal_jax.envs.collisions import Motion
from causal_jax.envs.groups import Groups, nearby_groups, one_group, true_places

ALL_PAIRS = 32  # Up to this many bodies, checking every pair beats finding neighbours.
MAX_ROUNDS = 100_000  # A jammed step ends as an overflow instead of hanging.


class Bodies(NamedTuple):
    """`[N]` each. `half` is None if all are discs; see `collisions`."""

    radius: jax.Array
    mass: jax.Array
    half: jax.Array | None = None

    @property
    def extent(self) -> jax.Array:
        return self.radius if self.half is None else self.radius + self.half

    def joint_shape(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        half = None if self.half is None else self.half[a] + self.half[b]
        return self.radius[a] + self.radius[b], half


class _Progress(NamedTuple):
    # Each body's current line of flight, traced back to the start of the step. An event changes
    # only the lines of those in it, so all others stay exactly independent of it.
    lines: Motion  # [N]
    clock: jax.Array  # [N], the time of the last event in the body's group
    parents: jax.Array  # [N, axes, K]; a flat face couples only one axis
    top_speed: jax.Array
    rounds: jax.Array
    busy: jax.Array
    overflow: jax.Array


def advance(
    state: jax.Array,
    bodies: Bodies,
    side: float,
    dt: float,
    headroom: int = 1,
    apart: jax.Array | None = None,
) -> Transition:
    """Advances `state [N, 4]` by `dt` in the box `[0, side]²`.

    `headroom` scales the buffers. Pairs that are `apart [N, N]` pass through each other.
    """
    chex.assert_shape(state, (len(bodies.radius), 4))
    count = len(state)
    width = count if count <= ALL_PAIRS else min(count, 8 * headroom)
    parents = jnp.full((count, 1 if bodies.half is None else 2, width), NOBODY)
    lines = Motion(*jnp.asarray(state).T)
    start = _Progress(
        lines=lines,
        clock=jnp.zeros_like(lines.x),
        parents=parents.at[..., 0].set(jnp.arange(count)[:, None]),
        top_speed=_top_speed(lines),
        rounds=jnp.array(0),
        busy=jnp.array(True),
        overflow=jnp.array(False),
    )

    def run(groups: Groups) -> _Progress:
        if apart is not None:
            second = jnp.where(apart[groups.first, groups.second], groups.first, groups.second)
            groups = groups._replace(second=second)
        return jax.lax.while_loop(
            lambda progress: progress.busy & ~progress.overflow,
            functools.partial(_round, bodies=bodies, groups=groups, side=side, dt=dt),
            start._replace(overflow=groups.overflow),
        )

    def attempt(last: tuple[jax.Array, _Progress]) -> tuple[jax.Array, _Progress]:
        limit = 1.05 * last[1].top_speed
        diameter = 2 * bodies.extent.max() * (1 if bodies.half is None else 2**0.5)
        position = jax.lax.stop_gradient(state[:, :2])
        return limit, run(nearby_groups(position, diameter + 2 * limit * dt, side, headroom))

    if count <= ALL_PAIRS:
        end = run(one_group(count))
    else:
        # The groups assume a speed limit. If a collision breaks it, start over with a higher one.
        _, end = jax.lax.while_loop(
            lambda last: (last[1].top_speed > last[0]) & ~last[1].overflow,
            attempt,
            (jnp.full_like(start.top_speed, -1), start),
        )
    parents, crowded = end.parents[:, 0], jnp.array(False)
    if bodies.half is not None:
        parents, crowded = _union(end.parents.reshape(count, -1), width)
    return Transition(
        state=jnp.stack(end.lines.after(dt), -1),
        parents=parents,
        overflow=end.overflow | crowded.any(),
    )


def _round(now: _Progress, bodies: Bodies, groups: Groups, side: float, dt: float) -> _Progress:
    """Resolves the next event of every group."""
    count, pairs = len(groups.label), len(groups.first)
    motion = now.lines.after(now.clock)
    waits = [
        collisions.contact_time(
            motion.between(groups.first, groups.second),
            *bodies.joint_shape(groups.first, groups.second),
        ),
        collisions.wall_time(motion.x, motion.vx, bodies.extent, side),
        collisions.wall_time(motion.y, motion.vy, bodies.extent, side),
    ]
    waits[0] = jnp.where(groups.first == groups.second, jnp.inf, waits[0])
    owner = jnp.concatenate([groups.label[groups.first], groups.label, groups.label])
    times = jnp.concatenate(waits) + now.clock[owner]

    # An event's time does not depend on when it was looked for, so the clock has no gradient.
    fixed = jax.lax.stop_gradient(times)
    soonest = jax.ops.segment_min(fixed, owner, count)
    events = jnp.arange(len(times))
    tied = jnp.where((fixed == soonest[owner]) & (fixed < dt), events, len(times))
    due = events == jax.ops.segment_min(tied, owner, count)[owner]

    wall = due[pairs:].reshape(2, count)
    kick = jnp.where(wall, -2 * jnp.stack([motion.vx, motion.vy]), 0)
    shift = -kick * jnp.where(wall, times[pairs:].reshape(2, count), 0)
    lines = Motion(*(jnp.stack(now.lines) + jnp.concatenate([shift, kick])))
    lines, parents, crowded = _collide(lines, now.parents, due[:pairs], times, bodies, groups)
    return _Progress(
        lines=lines,
        clock=jnp.minimum(soonest, dt)[groups.label],
        parents=parents,
        top_speed=jnp.maximum(now.top_speed, _top_speed(lines)),
        rounds=now.rounds + 1,
        busy=due.any(),
        overflow=crowded | (now.rounds >= MAX_ROUNDS),
    )


def _collide(
    lines: Motion,
    parents: jax.Array,
    due: jax.Array,
    times: jax.Array,
    bodies: Bodies,
    groups: Groups,
) -> tuple[Motion, jax.Array, jax.Array]:
    """Bounces the pairs that are due. Any beyond a fixed number stay due for the next round."""
    count, axes, width = parents.shape
    chosen, _ = true_places(due, max(1, count // ALL_PAIRS))
    a, b, time = groups.first[chosen], groups.second[chosen], times[chosen]
    pair = lines.between(a, b).after(time)
    nx, ny, curved = collisions.contact_normal(pair, *bodies.joint_shape(a, b))
    kick = jnp.stack(collisions.rebound(pair, nx, ny))
    change = jnp.concatenate([-kick * time, kick]) / (bodies.mass[a] + bodies.mass[b])

    coupled = (curved | (jnp.stack([nx, ny]) != 0)).T[:, :axes, None]
    sources = jnp.where(coupled, jnp.concatenate([parents[a], parents[b]], -1), NOBODY)
    merged, crowded = _union(sources.reshape(len(chosen), -1), width)

    stacked = jnp.stack(lines)
    for body, share in ((a, bodies.mass[b]), (b, -bodies.mass[a])):
        target = jnp.where(chosen < 0, count, body)
        stacked = stacked.at[:, target].add(change * share, mode="drop")
        updated = jnp.where(coupled, merged[:, None], parents[body])
        parents = parents.at[target].set(updated, mode="drop")
    return Motion(*stacked), parents, (crowded & (chosen >= 0)).any()


def _union(ids: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """The distinct ids of each row as `[M, width]`, and whether more were left over."""

    def take(rest: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        highest = rest.max(-1)
        return jnp.where(rest == highest[:, None], NOBODY, rest), highest

    rest, distinct = jax.lax.scan(take, ids, length=width)
    return distinct.T, (rest != NOBODY).any(-1)


def _top_speed(motion: Motion) -> jax.Array:
    return jax.lax.stop_gradient(jnp.sqrt((motion.vx**2 + motion.vy**2).max()))

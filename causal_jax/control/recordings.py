"""A recorded episode, as a world explains it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control.interface import Dynamics, Frames, Step, require_index, require_world
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories, require_room

OVERFLOW = "too many collisions in one step for the environment's buffers; raise its headroom"
ASTRAY = "the replay left the states that the model knows"


class Recording(NamedTuple):
    """One episode, up to its last frame."""

    states: Any  # [W + T, N, D], less the origin, after W - 1 empty frames
    present: Any  # [W + T, N]
    alive: Any  # [T + 1, N], true from an object's first frame to its last, across any gaps
    kinds: Any  # [N]
    actions: Any  # [T, ...] or None
    links: Any  # [T, N, N, 3] or None

    @property
    def steps(self) -> int:
        return len(self.alive) - 1

    def at(self, time: Any) -> tuple[Frames, Any, jax.Array, jax.Array]:
        """A batch of one step: its frames, its action, the next state, and who is seen in that."""
        size = len(self.states) - self.steps + 1
        states, present = (
            jax.lax.dynamic_slice_in_dim(x, time, size)[None] for x in (self.states, self.present)
        )
        action = None if self.actions is None else jnp.asarray(self.actions)[time][None]
        links = None if self.links is None else jnp.asarray(self.links)[time][None]
        frames = Frames(states[:, :-1], present[:, :-1], self.kinds[None], links)
        return frames, action, states[:, -1], present[:, -1]


def breaks(data: Trajectories, episode: int) -> np.ndarray:
    """The frames after which the data skips time, as a table does where frames were dropped."""
    (seen,), numbers = np.nonzero(data.presence[episode].any(-1)), data.numbers(episode)
    usual = np.median(np.diff(numbers)[data.live[episode]])
    return seen[:-1][abs(np.diff(numbers[seen]) - usual * np.diff(seen)) > abs(usual) / 2]


def read(world: Dynamics, data: Trajectories, episode: int, since: Any = None) -> Recording:
    """With `since`, it ends at the first break after that step, since no replay can cross one."""
    require_world(world)
    require_index("episode", episode, data.num_episodes)
    require(data.live[episode].any(), f"episode {episode} has no transition")
    kinds, steps = world.read_kinds(data)[episode], np.flatnonzero(data.live[episode])[-1] + 1
    if since is not None:
        steps = min([steps, *(frame for frame in breaks(data, episode) if frame > since)])
    require_room((steps, data.num_objects**2), 16, "this episode's graphs", "cut it shorter")
    prepared = world.prepare(data.episode(episode, steps))
    present, links = prepared.presence[0], world.read_links(prepared)
    states = np.where(present[..., None], data.states[episode, : steps + 1] - world.origin, 0)
    time = np.arange(steps + 1)[:, None]
    before = np.maximum.accumulate(np.where(present, time, -1))
    after = np.minimum.accumulate(np.where(present, time, steps + 1)[::-1])[::-1]
    alive = (before >= 0) & (after <= steps)
    if data.object_ids is not None:
        ids = (
            np.take_along_axis(data.object_ids[episode], x.clip(0, steps), 0)
            for x in (before, after)
        )
        alive &= np.equal(*ids)
    lead = (world.window - 1, 0)
    return Recording(
        states=np.pad(states, (lead, (0, 0), (0, 0))).astype(np.float32),
        present=np.pad(present, (lead, (0, 0))),
        alive=alive,
        kinds=kinds,
        actions=None if data.actions is None else np.nan_to_num(data.actions[episode, :steps]),
        links=None if links is None else links[0],
    )


def step_key(time: Any) -> jax.Array:
    """Any key serves a replay, as long as fact and counterfactual share it."""
    return jax.random.fold_in(jax.random.key(0), time)


@jax.jit
def explain(world: Dynamics, recording: Recording) -> tuple[Step, Any]:
    """Every step's edges, reward and noise, with axes `[T, 1, ...]`."""

    def one(time: jax.Array) -> tuple[Step, Any]:
        frames, action, after, seen = recording.at(time)
        step, noise = world.explain(step_key(time), frames, action, after, seen)
        return step._replace(reward=world.score(frames, action, after, step.reward)), noise

    return jax.lax.map(one, jnp.arange(recording.steps))

"""What a recorded episode would have been: infer its noise, intervene, replay."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control import interventions as edit
from causal_jax.control import recordings
from causal_jax.control.interface import Dynamics, Frames, Step
from causal_jax.control.recordings import Recording
from causal_jax.control.rollouts import Rollout, close
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Source, Trajectories
from causal_jax.training.layers import Array


@dataclasses.dataclass(frozen=True)
class WhatIf:
    """A fact and its counterfactual.

    Attributes:
      fact, counterfactual: one episode each, under the recording's names. Neither holds graphs.
      factual_edges, edges: `[K, 3]`, the (step, cause, effect) that the world finds in each.
      valid: `[T]`, false from where a learned model was first far outside its training.
    """

    fact: Trajectories
    counterfactual: Trajectories
    factual_edges: np.ndarray
    edges: np.ndarray
    valid: np.ndarray

    @property
    def differs(self) -> np.ndarray:
        """`[T + 1, N]`."""
        fact, other = self.fact, self.counterfactual
        moved = (fact.states != other.states).any(-1) & fact.presence
        return (moved | (fact.presence != other.presence))[0]

    @property
    def affected(self) -> dict[int, int]:
        """Each affected object, with the first step at which it differs, soonest first."""
        first: dict[int, int] = {}
        for step, index in np.argwhere(self.differs).tolist():
            first.setdefault(index, step)
        return first


def counterfactual(
    world: Dynamics, data: Trajectories, *interventions: edit.Intervention, episode: int = 0
) -> WhatIf:
    """Replays an episode to its end, or to where it next skips time.

    Whatever the change cannot reach stays exactly as recorded.
    """
    steps = [change.step for change in interventions if isinstance(change, edit.Intervention)]
    recording = recordings.read(world, data, episode, since=min(steps, default=None))
    fact = data.episode(episode, recording.steps)
    edits = edit.collect(world, interventions, recording.alive)
    _check(world, fact, edits)
    explained = recordings.explain(world, recording)
    batch = replay(world, recording, explained, jax.tree.map(lambda x: x[None], edits))
    result, step = jax.tree.map(lambda x: np.asarray(x)[0], batch), jax.device_get(explained[0])
    require(not result.overflow and not step.overflow.any(), recordings.OVERFLOW)
    require(np.isfinite(result.states).all(), recordings.ASTRAY)

    changed = result.states != recording.states[world.window - 1 :]
    if step.reward is not None and (fact.rewards is None or world.reward is not None):
        fact = fact.replace(rewards=step.reward.T)
    other = fact.replace(
        states=np.where(changed, result.states + world.origin, fact.states).astype(
            fact.states.dtype
        ),
        present=fact.presence & (result.present | ~recording.present[world.window - 1 :]),
        actions=_edited(fact.actions, edits.actions),
        rewards=None if result.rewards is None else fact.rewards + result.rewards,
    )
    edges = np.argwhere(step.edges[:, 0] >= 0.5), np.argwhere(result.graphs)
    fact = fact.read_from(Source(in_seconds=data.source.in_seconds))  # For dates in pictures.
    return WhatIf(fact, other, *edges, np.asarray(result.valid))


@jax.jit
def replay(
    world: Dynamics,
    recording: Recording,
    explained: tuple[Step, Any],
    edits: edit.Edits,
    restarts: Array | None = None,
) -> Rollout:
    """One recording under a batch of edits. States are less the origin, rewards less the fact's.

    At its `restarts [B, T]`, a replay drops all that has changed, and goes on from the fact.
    """

    def step(carry: tuple[Frames, Frames, jax.Array], inputs: Any) -> tuple[tuple, Rollout]:
        time, (fact, noise) = inputs
        before, acted, after, seen = recording.at(time)
        if restarts is not None:
            choose = jax.vmap(jnp.where, (0, None, 0))
            carry = jax.tree.map(
                lambda new, old: choose(restarts[:, time], new[0], old), _begin(before), carry
            )
        frames, unchanged, reached = carry
        if before.links is not None:
            links = before.links.repeat(len(reached), 0)
            frames, unchanged = (x._replace(links=links) for x in (frames, unchanged))
        frames, action, blocked = edit.apply(world, edits, time, frames, acted)
        state, present = frames.states[:, -1], frames.present[:, -1]
        reached |= (state != before.states[:, -1]).any(-1) | (present != before.present[:, -1])
        reached &= recording.alive[time]
        other = world.advance(recordings.step_key(time), frames, action, blocked, noise)

        # A collision that no longer happens is an effect too, so both graphs carry the change.
        was, now = fact.edges >= 0.5, other.edges >= 0.5
        spreads = (reached[..., None] & (was | now)) | (False if blocked is None else was & blocked)
        touched = reached | spreads.any(1)
        if action is not None:
            differs = (action != acted).any(-1).reshape(len(state), -1)
            touched |= differs & (jnp.maximum(fact.action_edges, other.action_edges) >= 0.5)
            if action.ndim == 3:  # An object's own action may steer what it does to others.
                touched |= (differs[..., None] & (was | now)).any(1)
        simulated = touched & present & recording.alive[time + 1]
        if world.is_series:
            # Gaps hide some of the noise. So the fact is replayed through them too, and a
            # recorded value moves only by the difference between the two replays.
            done = None if acted is None else jnp.broadcast_to(acted, jnp.shape(action))
            uncut = None if blocked is None else jnp.zeros_like(blocked)
            twin = world.advance(recordings.step_key(time), unchanged, done, uncut, noise).state
            filled = jnp.where((seen | ~simulated)[..., None], after, twin).astype(after.dtype)
            unchanged = unchanged.push(filled, seen | simulated)
            other = other._replace(state=filled + (other.state - twin))
        after = jnp.where(simulated[..., None], other.state, after).astype(after.dtype)
        reward = world.score(frames, action, after, other.reward)
        if reward is not None:
            same = ~touched.any(1) & (action is None or ~differs.any(1))
            reward = jnp.where(same, 0, reward - fact.reward)
        graph = jnp.where(touched[:, None], now, was)
        frames = frames.push(after, (seen | simulated) & ~edits.removed[:, time + 1])
        return (frames, unchanged, simulated), Rollout(
            state, present, graph, reward, other.overflow, other.valid
        )

    start = jax.tree.map(lambda x: jnp.repeat(x, len(edits.values), 0), _begin(recording.at(0)[0]))
    (last, *_), records = jax.lax.scan(step, start, (jnp.arange(recording.steps), explained))
    return close(records, last)


def _begin(frames: Frames) -> tuple[Frames, Frames, jax.Array]:
    """What a replay carries: its frames, those of the fact, and the objects that it has reached."""
    return frames, frames, jnp.zeros(frames.kinds.shape, bool)


def _edited(values: np.ndarray | None, edits: Any) -> Any:
    return None if values is None else np.where(np.isnan(edits), values, edits)


def _check(world: Dynamics, fact: Trajectories, edits: edit.Edits) -> None:
    """Has the world vet each intervened step, with the past moved along as in the replay."""
    values, steps = np.asarray(edits.values), np.arange(fact.num_steps)
    fact = fact.replace(actions=_edited(fact.actions, edits.actions))
    edited = ~np.isnan(values).all((1, 2))
    if edits.actions is not None:
        edited |= ~np.isnan(edits.actions).reshape(len(steps), -1).all(1)
    for step in np.flatnonzero(edited):
        shift = np.nan_to_num(values[step] + world.origin - fact.states[0, step])
        world.check(fact.replace(states=fact.states + shift), (steps == step)[None])

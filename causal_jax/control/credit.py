"""Credit: which interactions led to an outcome, and what each action was worth."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.control import interventions as edit
from causal_jax.control import recordings
from causal_jax.control.counterfactuals import replay
from causal_jax.control.interface import Dynamics, require_index, require_reward
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories

_NOTABLE_SLOPE = 0.1  # Of the steepest, for an object to count as a cause of a reward.
_OBJECTS_AT_ONCE = 1024


class Link(NamedTuple):
    """`cause` at `step` acted on `effect` at the next. A cause of None is the action."""

    step: int
    cause: int | None
    effect: int


def trace(
    world: Dynamics, data: Trajectories, *, step: int, object: int | None = None, episode: int = 0
) -> list[Link]:
    """The chain of interactions behind an object's state at frame `step`, in order of time.

    Without an `object`, it is the chain behind the reward of that step: of the states that the
    reward depends on.
    """
    recording = recordings.read(world, data, episode)
    require_index("step", step, recording.steps + (object is not None))
    facts = jax.device_get(recordings.explain(world, recording)[0])
    require(not facts.overflow.any(), recordings.OVERFLOW)
    edges, acted = facts.edges[:, 0] >= 0.5, facts.action_edges[:, 0] >= 0.5
    if object is None:
        require_reward(facts.reward)
        spread = recording.states[recording.present].std(0)
        slope = np.linalg.norm(_reward_slopes(world, recording, step) * spread, axis=-1)
        matters = slope > _NOTABLE_SLOPE * slope.max()
        edges[step] &= matters[:, None]  # What happens within the step counts too.
    else:
        require_index("object", object, world.num_objects)
        require(recording.alive[step, object], f"object {object} is absent at step {step}")
        matters = np.arange(world.num_objects) == object
    links = []
    for time in reversed(range(step + (object is None))):
        steered, pairs = np.flatnonzero(acted[time] & matters), np.argwhere(edges[time] & matters)
        links += [Link(time, cause, effect) for cause, effect in pairs[::-1].tolist()]
        links += [Link(time, None, effect) for effect in steered[::-1].tolist()]
        matters = (matters | edges[time][:, matters].any(1)) & recording.alive[time]
    return links[::-1]


def action_effects(
    world: Dynamics,
    data: Trajectories,
    *,
    instead: Any = None,
    horizon: int | None = None,
    episode: int = 0,
) -> np.ndarray:
    """`[T]`: the return, less what it would have been with one step's action replaced.

    `instead` is the replacement, for all steps or `[T, ...]`. It defaults to the middle of the
    range of actions. Later actions stay as recorded. The return is that of `horizon` steps from the
    action on, or of the whole episode, and the cost grows with T times that length.
    """
    require(
        horizon is None or (isinstance(horizon, int | np.integer) and horizon >= 1),
        f"horizon must be a whole number of steps, and at least 1, not {horizon!r}",
    )
    recording = recordings.read(world, data, episode)
    require(world.action_range is not None, "this world has no actions")
    assert world.action_range is not None
    require(not len(recordings.breaks(data, episode)), "the episode skips time; split it there")
    instead = world.action_range.mean(0) if instead is None else np.asarray(instead)
    shape = recording.actions.shape
    require(instead.shape in (shape, shape[1:]), f"instead must have shape {list(shape[1:])}")
    instead, fact = np.broadcast_to(instead, shape), data.episode(episode, recording.steps)
    require(np.isfinite(instead).all(), "instead must be finite")
    world.check(fact.replace(actions=instead[None]), fact.live, tolerated=0.5)
    explained = recordings.explain(world, recording)
    require_reward(explained[0].reward)

    # One replay serves every `horizon`-th step, since it can restart from the fact at each.
    time, horizon = np.arange(recording.steps), min(horizon or recording.steps, recording.steps)
    size, effects = (
        min(horizon, _OBJECTS_AT_ONCE // world.num_objects),
        np.zeros(len(time), np.float32),
    )
    blank = edit.collect(world, [], recording.alive)
    blank = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], size, 0), blank)
    for firsts in np.resize(np.arange(horizon), (-(-horizon // size), size)):
        restarts = time % horizon == firsts[:, None]
        replays, steps = np.nonzero(restarts)
        edits = blank._replace(actions=blank.actions.copy())
        edits.actions[replays, steps] = instead[steps]
        result = replay(world, recording, explained, edits, restarts)
        require(not result.overflow.any(), recordings.OVERFLOW)
        require(np.isfinite(result.rewards).all(), recordings.ASTRAY)
        rewards = np.pad(result.rewards, [(0, 0), (0, horizon)])
        effects[steps] = -rewards[replays[:, None], steps[:, None] + np.arange(horizon)].sum(1)
    return effects


@jax.jit
def _reward_slopes(world: Dynamics, recording: recordings.Recording, step: int) -> jax.Array:
    frames, action, _, _ = recording.at(step)

    def reward(shift: jax.Array) -> Any:
        moved = frames._replace(states=frames.states + shift)
        result = world.advance(recordings.step_key(step), moved, action)
        return jnp.asarray(world.score(moved, action, result.state, result.reward))[0]

    return jax.jacfwd(reward)(jnp.zeros(frames.states.shape[2:]))  # Loops have no reverse mode.

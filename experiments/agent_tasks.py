"""Two tasks with several objects, as an agent and its buffer see them."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, cast

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from causal_jax import control, envs
from causal_jax.envs import base
from causal_jax.envs.gym import PusherEnv
from causal_jax.training.layers import Array

Policy = Callable[[np.ndarray], np.ndarray]  # From a batch of observations to their actions.

_AGENTS, _TOUCHING = 3, 0.3
_PUSHER, _DISCOUNT, _NEARNESS = envs.Pusher(), 0.95, 0.3
_TESTED, _EPISODE = 512, 100  # Episodes, and their steps.


class Task(NamedTuple):
    """What all arms share.

    Attributes:
      make: the environment that the agent trains in.
      settings: of the buffer.
      true: gives the graph, for the baseline that may see it.
      steps: of the plain agent.
      updates: for each step.
      agent: SAC's settings.
      copies: of the environment, which run side by side.
      view: what the networks read of observations. If None, all of them, normalised.
      test: a policy's mean return from a seed, if that is not the return in `make()`.
    """

    make: Callable[[], gymnasium.Env]
    settings: dict[str, object]
    true: control.Dynamics
    steps: int
    updates: int
    agent: dict[str, object]
    copies: int = 1
    view: Callable[[jax.Array], jax.Array] | None = None
    test: Callable[[Policy, int], float] | None = None


class Spread(gymnasium.Env):
    """MPE's `simple_spread`: three agents are to cover three landmarks, and not to collide.

    One policy steers all three, and sees every object's position and velocity.
    """

    def __init__(self) -> None:
        from mpe2 import simple_spread_v4

        self.game = simple_spread_v4.parallel_env(N=_AGENTS, continuous_actions=True)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2 * _AGENTS, 4))
        self.action_space = gymnasium.spaces.Box(-1, 1, (2 * _AGENTS,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        self.game.reset(seed=seed)
        return self._observe(), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        x, y = np.reshape(action, (_AGENTS, 2)).T
        keys = np.stack([0 * x, -x, x, -y, y], 1).clip(0, 1)
        _, rewards, _, over, _ = self.game.step(dict(zip(self.game.agents, keys, strict=True)))
        return self._observe(), float(np.mean([*rewards.values()])), False, any(over.values()), {}

    def _observe(self) -> np.ndarray:
        states = [x.state for x in self.game.unwrapped.world.entities]
        return np.array([[*x.p_pos, *x.p_vel] for x in states], np.float32)


def spread_reward(state: Array, action: Array, after: Array) -> jax.Array:
    distances = jnp.linalg.norm(after[:, None, :2] - after[:_AGENTS, :2], axis=-1)
    collisions = (distances[:_AGENTS] < _TOUCHING).sum() / _AGENTS - 1
    return -(distances[_AGENTS:].min(1).sum() + collisions) / 2


@dataclasses.dataclass(frozen=True)
class _SpreadGraph(base.Env):
    """Its true graph. Nothing moves, since augmentation takes all motion from the recording."""

    num_objects: int = 2 * _AGENTS
    action_size: ClassVar[int] = 2

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.zeros((self.num_objects, 4))

    def step(
        self,
        key: jax.Array,
        state: jax.Array,
        action: jax.Array | None = None,
        blocked: None = None,
    ) -> base.Transition:
        moves = jnp.arange(self.num_objects) < _AGENTS
        near = jnp.linalg.norm(state[:, None, :2] - state[:, :2], axis=-1) < _TOUCHING + 0.005
        return base.Transition(state, base.parents_of(near & moves & moves[:, None]), moves)

    @property
    def types(self) -> np.ndarray:
        return np.arange(self.num_objects) // _AGENTS


def spread() -> Task:
    true = control.Simulated(_SpreadGraph(), spread_reward)
    true.action_range = np.stack([np.full((2 * _AGENTS, 2), x) for x in (-1, 1)])
    settings = {"types": true.kinds.tolist(), "reward": spread_reward, "shuffle": True}
    agent: dict[str, object] = {"gamma": 0.9, "ent_coef": "auto_0.1"}
    return Task(Spread, settings | {"actors": range(_AGENTS)}, true, 40_000, 4, agent)


def shaped_reward[X: (jax.Array, np.ndarray)](state: X, action: X, after: X) -> X:
    """The target's progress to the goal, less a cost for the pusher's distance from it.

    The discounted progress ranks policies as the task's own reward does. Without the cost,
    contacts are too rare for SAC to learn from.
    """
    goal = _PUSHER.side / 2
    offsets = state[1, :2] - goal, after[1, :2] - goal, after[1, :2] - after[0, :2]
    before, now, gap = ((x**2).sum() ** 0.5 / _PUSHER.side for x in offsets)
    return cast(X, (before - now) / (1 - _DISCOUNT) - _NEARNESS * (gap - 0.4))


class ShapedPusher(PusherEnv):
    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        state, (after, _, ended, cut, info) = self._state, super().step(action)
        return after, float(shaped_reward(state, np.asarray(action), after)), ended, cut, info


def pusher_view(states: jax.Array) -> jax.Array:
    """From `[B, N, 4]` to `[B, 17]`: the pusher, the target, and how they and the goal lie."""
    places, velocities = 4 * states[:, :2, :2] / _PUSHER.side - 2, states[:, :2, 2:] / 80
    (pusher, target), (thrust, drift) = places.swapaxes(0, 1), velocities.swapaxes(0, 1)
    gap, distance = (jnp.linalg.norm(x, axis=1, keepdims=True) for x in (target - pusher, target))
    ahead, outward = (target - pusher) / gap, target / (distance + 0.2)
    along = jnp.stack([ahead * outward, drift * outward, (thrust - drift) * ahead], 1).sum(2)
    vectors = pusher, thrust, target, drift, target - pusher, ahead
    return jnp.hstack([*vectors, gap - 1.5, distance - 1.3, along])


def play_pusher(policy: Policy, seed: int) -> float:
    """By the task's own reward, in episodes that run side by side."""
    key = jax.random.key(seed)
    states, total = _starts(jax.random.split(key, _TESTED)), 0.0
    for _ in range(_EPISODE):
        step = _steps(key, states, policy(np.asarray(states)))
        states, total = step.state, total + float(np.mean(step.reward))
    return total


_starts, _steps = jax.jit(jax.vmap(_PUSHER.init)), jax.jit(jax.vmap(_PUSHER.step, (None, 0, 0)))


def pusher() -> Task:
    true = control.Simulated(_PUSHER, shaped_reward)
    true.kinds = true.kinds.clip(max=1)  # Only the reward tells the target from a bystander.
    settings = {"types": true.kinds.tolist(), "reward": shaped_reward, "shuffle": True}
    agent: dict[str, object] = {
        "gamma": _DISCOUNT,
        "tau": 0.02,
        "policy_delay": 2,
        "ent_coef": "auto_0.03",
        "target_entropy": -1.0,
        "use_sde": True,  # In SBX this holds the noise, here for 5 steps.
        "sde_sample_freq": 5,
        "use_sde_at_warmup": True,
    }
    return Task(ShapedPusher, settings, true, 70_400, 3, agent, 10, pusher_view, play_pusher)


TASKS = {"pusher": pusher, "spread": spread}

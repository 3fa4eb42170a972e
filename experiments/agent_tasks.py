"""Two tasks with several objects, as an agent and its buffer see them."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from causal_jax import control, envs
from causal_jax.envs import base
from causal_jax.envs.gym import PusherEnv
from causal_jax.training.layers import Array

_AGENTS, _TOUCHING = 3, 0.3


class Task(NamedTuple):
    """`settings` go to the buffer, and `true` gives the graph for the baseline that may see it."""

    make: Callable[[], gymnasium.Env]
    settings: dict[str, object]
    true: control.Dynamics
    steps: int  # For the plain agent.
    discount: float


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
    return Task(Spread, settings | {"actors": range(_AGENTS)}, true, 40_000, 0.9)


def pusher() -> Task:
    world = envs.Pusher()
    settings: dict[str, object] = {"types": world.types.tolist(), "shuffle": True}
    return Task(PusherEnv, settings, control.Simulated(world), 160_000, 0.97)


TASKS = {"pusher": pusher, "spread": spread}

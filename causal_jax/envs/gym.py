"""The pusher task as a Gymnasium environment. Needs the `gym` extra."""

import math
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import WrapperSpec

from causal_jax.data.errors import require
from causal_jax.envs.base import Env, Transition
from causal_jax.envs.pusher import Pusher
from causal_jax.envs.rollout import with_more_headroom

_STEPS = 100


class PusherEnv(gymnasium.Env):
    """Observations are states `[N, 4]`. `info` has the step's true `graph` and `action_graph`.

    Settings are those of `Pusher`. An episode is cut off after `steps`, or never if that is None.
    """

    def __init__(
        self, steps: int | None = _STEPS, render_mode: None = None, **settings: Any
    ) -> None:
        require(render_mode is None, "this environment does not render; see cj.plots.animate")
        require(steps is None or steps >= 1, "steps must be at least 1")
        self.world: Env = Pusher(**settings)
        self.action_space = gymnasium.spaces.Box(-1, 1, (self.world.action_size,), np.float32)
        shape = (self.world.num_objects, len(self.world.feature_names))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float32)
        self._steps, self._left = steps or math.inf, 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._left = np.asarray(_init(self.world, self._seed())), self._steps
        return self._state.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._left:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset")
        action = np.asarray(action, np.float32)
        if action.shape != self.action_space.shape or not np.isfinite(action).all():
            raise gymnasium.error.InvalidAction(f"{action} is not in {self.action_space}")
        inputs = self._seed(), self._state, action
        while (result := jax.device_get(_step(self.world, *inputs)))[0].overflow:
            self.world = with_more_headroom(self.world)
        (step, graph), self._left = result, self._left - 1
        self._state = step.state
        info = {"graph": graph, "action_graph": step.action_graph}
        return step.state.copy(), float(step.reward), False, not self._left, info

    def _seed(self) -> np.integer:
        return self.np_random.integers(2**32, dtype=np.uint32)


@jax.jit(static_argnums=0)
def _init(world: Env, seed: int) -> jax.Array:
    return world.init(jax.random.key(seed))


@jax.jit(static_argnums=0)
def _step(world: Env, seed: int, state: Any, action: Any) -> tuple[Transition, jax.Array]:
    result = world.step(jax.random.key(seed), state, action)
    return result, result.graph


def _keep_own_limit(env: gymnasium.Env) -> gymnasium.Env:
    """Lets `gymnasium.make(..., steps=300)` take the place of the registered time limit."""
    if isinstance(env, gymnasium.wrappers.TimeLimit) and (spec := env.spec):
        steps = spec.kwargs["steps"]
        if steps and spec.max_episode_steps == _STEPS:
            return gymnasium.wrappers.TimeLimit(env.env, steps)
    return env


gymnasium.register(
    "causal_jax/Pusher-v0",
    PusherEnv,
    max_episode_steps=_STEPS,
    kwargs={"steps": None},  # Gymnasium's `TimeLimit` ends the episodes.
    additional_wrappers=(WrapperSpec("OwnLimit", f"{__name__}:_keep_own_limit", {}),),
)

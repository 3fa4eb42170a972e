"""A learned model as a Gymnasium environment. Needs the `gym` extra."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from causal_jax.control.interface import Frames, Reward, Step, require_reward
from causal_jax.control.learned import Learned
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories
from causal_jax.model.model import Model


class ModelEnv(gymnasium.Env):
    """Steps `model` by its forecast, from the start of a random episode of `data`.

    Observations are `[N]` for series and `[N, D]` for objects. An episode terminates where the
    model says so. It is cut off after `steps`, by default as many as the longest in `data`, and
    where it leaves the states that the model was trained on. `info` has the step's `edge_probs`
    and `action_probs`, and `in_range`. For the other arguments, see `Learned`.
    """

    def __init__(
        self,
        model: Model,
        data: Trajectories,
        reward: Reward | None = None,
        *,
        steps: int | None = None,
        episode: int | None = None,
        extrapolate: bool = False,
    ) -> None:
        require(data.actions is not None, "an environment needs data with actions")
        require(steps is None or steps >= 1, "steps must be at least 1")
        require_reward(reward or model.mean_reward)
        self.world = world = Learned(model, data, reward, episode=episode, extrapolate=extrapolate)
        alike = (world.read_kinds(data) == world.kinds).all(1)
        if world.own_links() is not None:
            alike = np.arange(data.num_episodes) == (episode or 0)
        self._starts = data.states[data.presence[:, 0].all(1) & alike, 0]
        require(len(self._starts), "no episode starts with every object present")
        self._steps, self._left = steps or data.num_steps, 0
        shape = self._starts.shape[1 : 3 - data.is_series]
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        assert world.action_range is not None
        (low, high), choices = np.asarray(world.action_range, np.float32), data.action_choices
        self._action_shape = low.shape
        self.action_space = spaces.Box(low, high)
        if all(choices):
            each = np.broadcast_to(choices, low.shape)
            self.action_space = (
                spaces.Discrete(choices[0]) if low.size == 1 else spaces.MultiDiscrete(each)
            )

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        super().reset(seed=seed)
        state = self._starts[self.np_random.integers(len(self._starts))]
        self._frames, self._left = self.world.open(state[None, None]), self._steps
        return self._observe(state), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        if not self._left:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset")
        taken = np.asarray(action, np.float32)
        if taken.size != np.prod(self._action_shape) or not np.isfinite(taken).all():
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        assert self.world.action_range is not None
        taken = taken.reshape(self._action_shape).clip(*self.world.action_range)
        if self.world.action_choices:
            taken = np.where(self.world.action_choices, taken.round(), taken)
        self._frames, found = _advance(
            self.world, self._frames, np.asarray(taken[None], np.float32)
        )
        step = jax.tree.map(lambda x: x[0], jax.device_get(found))
        terminated = bool(step.termination is not None and step.termination > 0.5)
        truncated = self._left == 1 or not (step.valid or self.world.extrapolate)
        self._left = 0 if terminated or truncated else self._left - 1
        info = {
            "edge_probs": step.edges,
            "action_probs": step.action_edges,
            "in_range": bool(step.valid),
        }
        seen = self._observe(step.state + self.world.origin)
        return seen, float(step.reward), terminated, truncated and not terminated, info

    def _observe(self, state: np.ndarray) -> np.ndarray:
        return state.astype(np.float32).reshape(self.observation_space.shape or ())


@jax.jit
def _advance(world: Learned, frames: Frames, action: jax.Array) -> tuple[Frames, Step]:
    step = world.advance(jax.random.key(0), frames, action)
    step = step._replace(reward=world.score(frames, action, step.state, step.reward))
    return frames.push(jnp.asarray(step.state, frames.states.dtype), frames.present[:, -1]), step

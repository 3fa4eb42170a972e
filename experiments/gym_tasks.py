"""The true steps of four Gymnasium tasks: from the simulator, and for planning in JAX."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax import control
from causal_jax.control.interface import Frames, Step
from causal_jax.data.trajectories import Trajectories
from causal_jax.training.layers import Array

TASKS = ("CartPole-v1", "Pendulum-v1", "Hopper-v5", "Reacher-v5")


class Simulator:
    """A task's step from any observation."""

    def __init__(self, task: str) -> None:
        self.task, self.env = task, gymnasium.make(task).unwrapped
        self.env.reset(seed=0)

    def __call__(self, seen: np.ndarray, action: np.ndarray) -> np.ndarray:
        if self.task == "CartPole-v1":
            vars(self.env).update(state=seen, steps_beyond_terminated=None)
            return np.asarray(self.env.step(int(action[0]))[0], float)
        if self.task == "Pendulum-v1":
            vars(self.env).update(state=np.array([np.arctan2(seen[1], seen[0]), seen[2]]))
            return np.asarray(self.env.step(action)[0], float)
        state = np.append(0, seen[:5]), seen[5:]
        if self.task == "Reacher-v5":
            angles = np.arctan2(seen[2:4], seen[:2])
            state = np.append(angles, seen[4:6]), np.append(seen[6:8], [0, 0])
        self.env.set_state(*state)  # type: ignore[attr-defined]
        return np.asarray(self.env.step(action)[0], float)


def cartpole(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The next state, the reward, and whether the episode ends."""
    _, speed, angle, spin = state
    push = (20 * action[0] - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
    after = state + 0.02 * jnp.stack([speed, push - turn * jnp.cos(angle) / 22, spin, turn])
    return after, jnp.ones(()), (abs(after[0]) > 2.4) | (abs(after[2]) > np.pi / 15)


def pendulum(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Likewise."""
    angle, spin, torque = jnp.arctan2(state[1], state[0]), state[2], action[0]
    cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
    spin = jnp.clip(spin + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
    angle += 0.05 * spin
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin]), -cost, jnp.zeros((), bool)


STEPS = {"CartPole-v1": cartpole, "Pendulum-v1": pendulum}


class TrueWorld(control.Dynamics):
    """One of `STEPS`, with the variables and actions of a learned world. It gives no graph."""

    def __init__(self, task: str, like: control.Dynamics) -> None:
        vars(self).update(vars(like), origin=0 * like.origin, step=STEPS[task])

    def advance(
        self,
        key: jax.Array,
        frames: Frames,
        action: Array,
        blocked: None = None,
        noise: None = None,
    ) -> Step:
        after, reward, ends = jax.vmap(vars(self)["step"])(frames.states[:, -1, :, 0], action)
        edges, never = jnp.ones((*after.shape, after.shape[1])), jnp.zeros_like(ends)
        return Step(after[..., None], edges, edges[:, 0], reward, never, ~never, 1.0 * ends)

    def explain(
        self, key: jax.Array, frames: Frames, action: Array, after: jax.Array, seen: jax.Array
    ) -> tuple[Step, None]:
        return self.advance(key, frames, action), None

    def read_kinds(self, data: Trajectories) -> np.ndarray:
        return np.zeros((data.num_episodes, data.num_objects), int)

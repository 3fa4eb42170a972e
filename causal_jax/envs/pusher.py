"""A task: steer one disc to knock a target disc into the goal, among bystanders."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.settings import setting
from causal_jax.envs import base
from causal_jax.envs.hard_spheres import HardSpheres

PUSHER, TARGET, BYSTANDER = 0, 1, 2


@dataclasses.dataclass(frozen=True)
class Pusher(HardSpheres):
    """Object 0 is the pusher and object 1 the target. The goal is the centre of the box.

    A step applies thrust and drag, flies the discs exactly, then adds any process noise. The
    reward is minus the target's distance from the goal afterwards, in box sides.
    """

    num_objects: int = setting(6, "Number of objects.", least=2, most=1024)
    speed: float = setting(60.0, "Largest first velocity along an axis.", least=0)
    dt: float = setting(0.04, "Duration of a step.", above=0)
    thrust: float = setting(25.0, "Velocity that a full action adds in a step.", least=0)
    drag: float = setting(0.02, "Share of velocity lost in a step.", least=0, most=1)
    process_noise: float = setting(0.0, "Deviation of a step's random velocity.", least=0)
    action_size: ClassVar[int] = 2

    @property
    def side(self) -> float:
        return self.box or 15 * self.radius * max(1, self.num_objects / 15) ** 0.5

    @property
    def types(self) -> np.ndarray:
        return np.minimum(np.arange(self.num_objects), BYSTANDER)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array | None = None, blocked: Any = None
    ) -> base.Transition:
        push = 0 if action is None else self.thrust * jnp.clip(action, -1, 1)
        state = jnp.asarray(state).at[:, 2:].multiply(1 - self.drag).at[PUSHER, 2:].add(push)
        flown = super().step(key, state, blocked=blocked)
        noise = self.process_noise * jax.random.normal(key, (self.num_objects, 2))
        return dataclasses.replace(
            flown,
            state=flown.state.at[:, 2:].add(noise),
            action_graph=(flown.parents == PUSHER).any(-1),
            reward=-jnp.linalg.norm(flown.state[TARGET, :2] / self.side - 0.5),
        )

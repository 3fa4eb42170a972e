"""A control: nothing interacts, but there are walls, random kicks and, if asked, a hidden wind."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from causal_jax.data.settings import setting
from causal_jax.envs.particles import Particles


@dataclasses.dataclass(frozen=True)
class Drifters(Particles):
    """Points that pass through each other.

    The wind is never recorded. It is drawn afresh each step and is the same for all, so with drag
    their velocities come to agree, and each one looks informative about the others.
    """

    kick_rate: float = setting(0.05, "Chance that an object is kicked in a step.", least=0, most=1)
    wind: float = setting(0.0, "Deviation of the shared hidden acceleration.", least=0)

    def forces(
        self, key: jax.Array, state: jax.Array, blocked: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        when_key, kick_key, wind_key = jax.random.split(key, 3)
        velocity = state[:, 2:]
        kicked = jax.random.bernoulli(when_key, self.kick_rate, (self.num_objects, 1))
        kick = kicked * jax.random.normal(kick_key, velocity.shape) * 0.5 * self.speed / self.dt
        wind = self.wind * jax.random.normal(wind_key, (2,))
        return kick + wind - 0.3 * velocity, jnp.zeros((self.num_objects,) * 2, bool)

"""Smooth short-range repulsion, where an object often has three or more parents."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from causal_jax.data.settings import setting
from causal_jax.envs.particles import Particles, separations


@dataclasses.dataclass(frozen=True)
class SoftForces(Particles):
    """The force between two points falls linearly to zero at `reach`."""

    reach: float = setting(1.25, "Distance at which influence ends.", above=0)
    strength: float = setting(3.0, "Largest acceleration from one parent.", above=0)

    def forces(
        self, key: jax.Array, state: jax.Array, blocked: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        direction, distance = separations(state, blocked)
        push = self.strength * jnp.maximum(1 - distance / self.reach, 0)
        return (push[..., None] * direction).sum(0), distance < self.reach

"""One-way influence between kinds: each kind flees the one above it, which takes no notice."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.settings import setting
from causal_jax.envs.particles import Particles, separations


@dataclasses.dataclass(frozen=True)
class FoodChain(Particles):
    """Kind 0 acts on kind 1, and kind 1 on kind 2. Everyone relaxes to a cruising speed."""

    reach: float = setting(1.0, "Distance at which influence ends.", above=0)
    strength: float = setting(3.0, "Largest acceleration from one parent.", above=0)

    @property
    def types(self) -> np.ndarray:
        return np.arange(self.num_objects) % 3

    def forces(
        self, key: jax.Array, state: jax.Array, blocked: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        direction, distance = separations(state, blocked)
        graph = (self.types[:, None] + 1 == self.types) & (distance < self.reach)
        alarm = jnp.where(graph, self.strength * (1 - 0.5 * distance / self.reach), 0)
        velocity = state[:, 2:]
        cruise = velocity * (self.speed - jnp.linalg.norm(velocity, axis=-1, keepdims=True))
        return (alarm[..., None] * direction).sum(0) + cruise, graph

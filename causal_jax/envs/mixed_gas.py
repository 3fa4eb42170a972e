"""The thesis's multi-typed gas: discs and heavier squares that do not rotate."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from causal_jax.data.settings import setting
from causal_jax.envs import events
from causal_jax.envs.hard_spheres import HardSpheres


@dataclasses.dataclass(frozen=True)
class MixedGas(HardSpheres):
    """Every other object is a square, of type 1."""

    square_side: float = setting(12.0, "Side of a square.", above=0)
    square_mass: float = setting(6.0, "Mass of a square, in discs.", above=0)

    @property
    def side(self) -> float:
        # The thesis keeps one box for up to 25 objects.
        return self.box or 40 * self.radius * max(1, self.num_objects / 25) ** 0.5

    @property
    def diameter(self) -> float:
        return max(2 * self.radius, self.square_side)

    @property
    def types(self) -> np.ndarray:
        return np.arange(self.num_objects) % 2

    @property
    def bodies(self) -> events.Bodies:
        is_square = self.types == 1
        return events.Bodies(
            radius=jnp.where(is_square, 0.0, self.radius),
            mass=jnp.where(is_square, self.square_mass, 1.0),
            half=jnp.where(is_square, self.square_side / 2, 0.0),
        )

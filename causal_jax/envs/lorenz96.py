"""The Lorenz-96 system: a ring of chaotic series whose parents multiply."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from causal_jax.data.settings import setting
from causal_jax.envs import base
from causal_jax.envs.linked import Linked, Scene, runge_kutta

_PARENTS = (-2, -1, 1)  # Places along the ring.
_SUBSTEP = 0.005
_BURN_IN = 10.0  # Time for a first state to reach the attractor.


@dataclasses.dataclass(frozen=True)
class Lorenz96(Linked):
    """dx_i / dt = (x_{i+1} - x_{i-2}) x_{i-1} - x_i + forcing.

    A state is `[N, 1]`. Where one of the three links is cut, that parent counts as zero.
    """

    num_objects: int = setting(20, "Number of objects.", least=4, most=512)
    forcing: float = setting(10.0, "The constant that drives Lorenz-96.", least=0, most=50)
    dt: float = setting(0.05, "Duration of a step.", above=0)
    measurement_noise: float = setting(0.1, "Deviation of the noise on each record.", least=0)
    feature_names: ClassVar[tuple[str, ...]] = ("value",)
    is_series: ClassVar[bool] = True

    def init(self, key: jax.Array) -> Scene:
        own = jnp.eye(self.num_objects, dtype=jnp.int32)
        links = jnp.stack([jnp.roll(own, place, 0) for place in _PARENTS]).sum(0)
        first = jax.random.normal(key, (self.num_objects,))
        return Scene(self._solve(first, links, _BURN_IN)[:, None], links)

    def advance(self, state: jax.Array, links: jax.Array) -> base.Transition:
        after = self._solve(state[:, 0], links, self.dt)
        return base.Transition(after[:, None], base.parents_of(links != 0))

    def observe(self, key: jax.Array, scene: Scene) -> jax.Array:
        return scene.state + self.measurement_noise * jax.random.normal(key, scene.state.shape)

    def _solve(self, x: jax.Array, links: jax.Array, duration: float) -> jax.Array:
        linked = {place: jnp.roll(links, -place, 0).diagonal() != 0 for place in _PARENTS}

        def rate(x: jax.Array) -> jax.Array:
            second, before, after = (linked[place] * jnp.roll(x, -place) for place in _PARENTS)
            return (after - second) * before - x + self.forcing

        return runge_kutta(rate, x, duration, _SUBSTEP)

"""Springs and charges, the benchmarks of Neural Relational Inference (Kipf et al., 2018)."""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.settings import setting
from causal_jax.envs import base
from causal_jax.envs.linked import Linked, Scene, count_steps, mutual_pairs

REPEL, ATTRACT = 1, 2  # The kinds of link between charges.
_SUBSTEP = 0.001
_MAX_FORCE = 100.0  # Along each axis.

_Carry = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class _Masses(Linked):
    """Unit masses between elastic walls, under forces along the line between each linked pair."""

    num_objects: int = setting(5, "Number of objects.", least=1, most=128)
    link_probability: float = setting(0.5, "Chance that a pair is linked.", least=0, most=1)
    box: float = setting(10.0, "Side of the box.", above=0)
    speed: float = setting(0.5, "First speed.", least=0)
    dt: float = setting(0.1, "Duration of a step.", above=0)
    spread: ClassVar[float]  # The deviation of the first positions.

    @property
    def bounds(self) -> np.ndarray:
        return base.square(self.box) - self.box / 2

    @abc.abstractmethod
    def draw_links(self, key: jax.Array) -> jax.Array:
        """`[N, N]`."""

    @abc.abstractmethod
    def pull(self, squared_distance: jax.Array, links: jax.Array) -> jax.Array:
        """`[N, N]`, the force that draws the column towards the row, over their distance."""

    def init(self, key: jax.Array) -> Scene:
        place_key, heading_key, link_key = jax.random.split(key, 3)
        position = self.spread * jax.random.normal(place_key, (2, self.num_objects))
        heading = jax.random.uniform(heading_key, (self.num_objects,), maxval=2 * jnp.pi)
        velocity = self.speed * jnp.stack([jnp.cos(heading), jnp.sin(heading)])
        state = base.reflect(position.T + self.box / 2, velocity.T, self.box)
        return Scene(state.at[:, :2].add(-self.box / 2), self.draw_links(link_key))

    def advance(self, state: jax.Array, links: jax.Array) -> base.Transition:
        steps = count_steps(self.dt, _SUBSTEP)
        h, wall = self.dt / steps, self.box / 2

        def forces(position: jax.Array) -> tuple[jax.Array, jax.Array]:
            dx, dy = (axis[:, None] - axis for axis in position)
            pull = self.pull(dx**2 + dy**2 + 1e-12, links)
            total = jnp.stack([(pull * dx).sum(0), (pull * dy).sum(0)])
            return total.clip(-_MAX_FORCE, _MAX_FORCE), pull != 0

        def leapfrog(_: int, carry: _Carry) -> _Carry:
            position, velocity, force, acted = carry
            velocity += h / 2 * force
            position += h * velocity
            velocity = jnp.where(abs(position) > wall, -velocity, velocity)
            position = 2 * position.clip(-wall, wall) - position
            force, acting = forces(position)
            return position, velocity + h / 2 * force, force, acted | acting

        position, velocity = jnp.split(jnp.asarray(state).T, 2)
        first = (position, velocity, *forces(position))
        position, velocity, _, acted = jax.lax.fori_loop(0, steps, leapfrog, first)
        return base.Transition(jnp.concatenate([position, velocity]).T, base.parents_of(acted))


@dataclasses.dataclass(frozen=True)
class Springs(_Masses):
    """Linked pairs attract with a force of 0.1 * (distance - slack), where that is positive."""

    switch_rate: float = setting(
        0.0, "Chance that a pair's spring is cut, or tied, after a step.", least=0, most=1
    )
    slack: float = setting(0.0, "Length below which a spring does not act, like a rope.", least=0)
    spread: ClassVar[float] = 0.5

    @property
    def links_last(self) -> bool:
        return not self.switch_rate

    def draw_links(self, key: jax.Array) -> jax.Array:
        return mutual_pairs(key, self.num_objects, self.link_probability)

    def relink(self, key: jax.Array, links: jax.Array) -> jax.Array:
        return links ^ mutual_pairs(key, self.num_objects, self.switch_rate)

    def pull(self, squared_distance: jax.Array, links: jax.Array) -> jax.Array:
        if not self.slack:
            return 0.1 * (links != 0)
        return 0.1 * (links != 0) * jnp.maximum(1 - self.slack * jax.lax.rsqrt(squared_distance), 0)


@dataclasses.dataclass(frozen=True)
class Charges(_Masses):
    """Each object has a charge of ± 1. Like ones repel and others attract, by 1 / distance²."""

    link_probability: float = setting(1.0, "Chance that a pair is linked.", least=0, most=1)
    spread: ClassVar[float] = 1.0

    def draw_links(self, key: jax.Array) -> jax.Array:
        charge_key, pair_key = jax.random.split(key)
        positive = jax.random.bernoulli(charge_key, 0.5, (self.num_objects,))
        kinds = jnp.where(positive[:, None] == positive, REPEL, ATTRACT)
        return kinds * mutual_pairs(pair_key, self.num_objects, self.link_probability)

    def pull(self, squared_distance: jax.Array, links: jax.Array) -> jax.Array:
        sign = 1.0 * (links == ATTRACT) - (links == REPEL)
        return sign / (squared_distance * jnp.sqrt(squared_distance))

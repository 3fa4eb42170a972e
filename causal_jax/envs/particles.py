"""The common ground of worlds in which points move in a box under forces."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.settings import setting
from causal_jax.envs import base


@dataclasses.dataclass(frozen=True)
class Particles(base.Env):
    """One semi-implicit Euler update a step, with mirror walls. All pairs are computed."""

    num_objects: int = setting(15, "Number of objects.", least=1, most=1024)
    box: float | None = setting(None, "Side of the box. It grows with the count if unset.", above=0)
    speed: float = setting(1.0, "Largest first velocity along an axis.", least=0)
    dt: float = setting(0.05, "Duration of a step.", above=0)

    @property
    def side(self) -> float:
        return self.box or self.num_objects**0.5

    @property
    def bounds(self) -> np.ndarray:
        return base.square(self.side)

    @abc.abstractmethod
    def forces(
        self, key: jax.Array, state: jax.Array, blocked: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """Accelerations `[N, 2]`, and the graph `[N, N]` of who contributes to whose."""

    def init(self, key: jax.Array) -> jax.Array:
        return base.scatter(
            key, self.num_objects, 1e-3 * self.side / self.num_objects, self.side, self.speed
        )

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array | None = None, blocked: Any = None
    ) -> base.Transition:
        acceleration, graph = self.forces(key, state, **base.if_blocked(blocked))
        velocity = state[:, 2:] + self.dt * acceleration
        moved = base.reflect(state[:, :2] + self.dt * velocity, velocity, self.side)
        return base.Transition(moved, base.parents_of(graph))


def separations(state: jax.Array, blocked: Any = None) -> tuple[jax.Array, jax.Array]:
    """Unit vectors `[N, N, 2]` from row to column, and distances, infinite if own or `blocked`."""
    offset = state[None, :, :2] - state[:, None, :2]
    own = jnp.eye(len(state), dtype=bool)
    distance = jnp.sqrt((offset**2).sum(-1) + own + 1e-12)
    return offset / distance[..., None], jnp.where(
        own if blocked is None else own | blocked, jnp.inf, distance
    )

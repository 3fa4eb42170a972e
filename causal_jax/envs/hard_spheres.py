"""The thesis's gas: equal elastic discs in a box."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.settings import setting
from causal_jax.data.trajectories import MAX_OBJECTS
from causal_jax.envs import base, events


@dataclasses.dataclass(frozen=True)
class HardSpheres(base.Env):
    """Exact, event-driven discs. The state of each is `x, y, vx, vy`."""

    num_objects: int = setting(15, "Number of objects.", least=1, most=MAX_OBJECTS)
    radius: float = setting(10.0, "Radius of a disc.", above=0)
    box: float | None = setting(None, "Side of the box. It grows with the count if unset.", above=0)
    speed: float = setting(200.0, "Largest first velocity along an axis.", least=0)
    dt: float = setting(0.01, "Duration of a step.", above=0)
    headroom: int = 1  # Scales the buffers of a step; see `Transition.overflow`.

    def __post_init__(self) -> None:
        super().__post_init__()
        base.require_fit(self.num_objects, self.diameter, self.side)

    @property
    def side(self) -> float:
        return self.box or 15 * self.radius * (self.num_objects / 15) ** 0.5

    @property
    def diameter(self) -> float:
        return 2 * self.radius

    @property
    def bounds(self) -> np.ndarray:
        return base.square(self.side)

    @property
    def bodies(self) -> events.Bodies:
        ones = jnp.ones(self.num_objects)
        return events.Bodies(radius=self.radius * ones, mass=ones)

    def init(self, key: jax.Array) -> jax.Array:
        return base.scatter(key, self.num_objects, self.diameter, self.side, self.speed)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array | None = None, blocked: Any = None
    ) -> base.Transition:
        def advance(apart: Any) -> base.Transition:
            return events.advance(state, self.bodies, self.side, self.dt, self.headroom, apart)

        if blocked is None:
            return advance(None)
        # A collision is mutual. One that is cut one way happens for one body and not the other.
        hit, missed = advance(blocked & blocked.T), advance(blocked | blocked.T)
        spared = (blocked & ~blocked.T).any(0)[:, None]
        return base.Transition(
            state=jnp.where(spared, missed.state, hit.state),
            parents=jnp.where(spared, missed.parents, hit.parents),
            overflow=hit.overflow | missed.overflow,
        )

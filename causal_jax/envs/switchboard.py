"""Objects with no position, whose links switch with their state."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from causal_jax.data.settings import setting
from causal_jax.envs import base


@dataclasses.dataclass(frozen=True)
class Switchboard(base.Env):
    """Each unit has a dial that turns at its own constant rate, and a level.

    A unit talks while its dial points near angle 0 and listens while it points near a right
    angle. Every listener adds the level of every talker to its own, which otherwise relaxes
    towards a value set by its dial.
    """

    num_objects: int = setting(10, "Number of objects.", least=1, most=128)
    coupling: float = setting(0.3, "Largest change of level from one parent.", above=0)
    feature_names: ClassVar[tuple[str, ...]] = ("dial_cos", "dial_sin", "rate", "level")

    def init(self, key: jax.Array) -> jax.Array:
        angle, rate, level = jax.random.uniform(key, (3, self.num_objects), minval=-1)
        dial = [jnp.cos(jnp.pi * angle), jnp.sin(jnp.pi * angle)]
        return jnp.stack([*dial, 0.2 + 0.1 * rate, level], -1)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array | None = None, blocked: Any = None
    ) -> base.Transition:
        cos, sin, rate, level = state.T
        graph = (cos > 0.8)[:, None] & (sin > 0.6) & ~jnp.eye(self.num_objects, dtype=bool)
        graph &= True if blocked is None else ~blocked
        heard = jnp.where(graph, jnp.tanh(level)[:, None], 0).sum(0)
        turned = [
            cos * jnp.cos(rate) - sin * jnp.sin(rate),
            sin * jnp.cos(rate) + cos * jnp.sin(rate),
        ]
        level = level + 0.2 * (2 * cos - level) + self.coupling * heard
        return base.Transition(jnp.stack([*turned, rate, level], -1), base.parents_of(graph))

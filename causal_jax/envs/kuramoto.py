"""Kuramoto's coupled oscillators, with the constants of Kipf et al. (2018)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from causal_jax.data.settings import setting
from causal_jax.envs import base
from causal_jax.envs.linked import Linked, Scene, mutual_pairs, runge_kutta

_SUBSTEP = 0.01


@dataclasses.dataclass(frozen=True)
class Kuramoto(Linked):
    """d phase_j / dt = frequency_j + coupling * the sum over linked i of sin(phase_i - phase_j).

    A state is `[N, 2]`, the phase and the own frequency. What is recorded is the phase's rate,
    its sine, and the own frequency.
    """

    num_objects: int = setting(5, "Number of objects.", least=1, most=128)
    link_probability: float = setting(0.5, "Chance that a pair is linked.", least=0, most=1)
    coupling: float = setting(1.0, "Strength of a link.", above=0)
    dt: float = setting(0.1, "Duration of a step.", above=0)
    feature_names: ClassVar[tuple[str, ...]] = ("rate", "sine", "frequency")
    records_state: ClassVar[bool] = False

    def init(self, key: jax.Array) -> Scene:
        state_key, link_key = jax.random.split(key)
        phase, frequency = jax.random.uniform(state_key, (2, self.num_objects))
        state = jnp.stack([2 * jnp.pi * phase, 1 + 9 * frequency], -1)
        return Scene(state, mutual_pairs(link_key, self.num_objects, self.link_probability))

    def advance(self, state: jax.Array, links: jax.Array) -> base.Transition:
        phase, frequency = state.T
        phase = runge_kutta(lambda x: self._rate(x, frequency, links), phase, self.dt, _SUBSTEP)
        # A phase that grew without bound would lose its digits.
        state = jnp.stack([phase % (2 * jnp.pi), frequency], -1)
        return base.Transition(state, base.parents_of(links != 0))

    def observe(self, key: jax.Array, scene: Scene) -> jax.Array:
        phase, frequency = scene.state.T
        return jnp.stack([self._rate(phase, frequency, scene.links), jnp.sin(phase), frequency], -1)

    def _rate(self, phase: jax.Array, frequency: jax.Array, links: jax.Array) -> jax.Array:
        sin, cos = jnp.sin(phase), jnp.cos(phase)  # N sines, where differences would need N².
        pulls = jnp.where(links != 0, sin[:, None] * cos - cos[:, None] * sin, 0)
        return frequency + self.coupling * pulls.sum(0)

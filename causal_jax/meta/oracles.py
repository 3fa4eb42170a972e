"""Baselines that are given the true model. Each returns what it expects of every answer, `[V]`."""

import jax
import jax.numpy as jnp

from causal_jax import scm
from causal_jax.meta.quiz import CUE, QuizState

_SAMPLES = 256  # For models with no closed form.
_TIE = 1e-4


def cause_effect(key: jax.Array, state: QuizState, value: float = CUE) -> jax.Array:
    """The means when the cued node is forced to `value`."""
    model = state.model.do(state.cue + 1, value)
    if isinstance(model, scm.LinearGaussian):
        return model.mean[1:]
    return model.sample(key, _SAMPLES).mean(0)[1:]


def associative(state: QuizState, value: float = CUE) -> jax.Array:
    """The means when the cued node is merely seen at `value`. Linear Gaussian models only."""
    assert isinstance(state.model, scm.LinearGaussian)
    return state.model.given(state.cue + 1, value).mean[1:]


def best(expected: jax.Array) -> jax.Array:
    """A mask `[..., V]` of the answers that tie for the highest expectation."""
    return expected >= expected.max(-1, keepdims=True) - _TIE


def earns(expected: jax.Array, outcome: jax.Array) -> jax.Array:
    """The reward for the best expected answer, with ties split evenly."""
    return jnp.mean(outcome, -1, where=best(expected))

"""Which causes acted, given the change that followed.

The change is Student-t distributed, with mean and variance summed over the causes that act. So the
likelihood with any one cause switched costs O(1), and so does its posterior.
"""

import jax
import jax.numpy as jnp

from causal_jax.model.networks import Effects
from causal_jax.training.layers import Array

DEGREES_OF_FREEDOM = 3
ROUNDS = 3


def log_likelihood(error: Array, variance: Array) -> jax.Array:
    """Multivariate Student-t over the leading axis, up to a constant."""
    distance = jnp.asarray(sum(error**2 / variance)) / DEGREES_OF_FREEDOM
    return -0.5 * (sum(jnp.log(variance)) + (DEGREES_OF_FREEDOM + len(error)) * jnp.log1p(distance))


def total(base: Effects, effects: Effects, active: jax.Array) -> Effects:
    """`base [D, 1, B]` plus those of `effects [D, S, B]` that are `active [S, B]`."""
    return jax.tree.map(
        lambda one, many: one + jnp.where(active, many, 0).sum(1, keepdims=True), base, effects
    )


def weighted(base: Effects, effects: Effects, weights: jax.Array) -> Effects:
    """The same with soft `weights [S, B]`."""
    return total(base, jax.tree.map(lambda term: weights * term, effects), weights != 0)


def switch_gains(
    change: Array, base: Effects, effects: Effects, prior: jax.Array, active: jax.Array
) -> jax.Array:
    """How much the log-posterior grows when each slot alone is switched: `[S, B]`."""
    mean, variance = total(base, effects, active)
    error, sign = change[:, None] - mean, jnp.where(active, -1.0, 1.0)
    switched = log_likelihood(
        error - sign * effects.mean, jnp.maximum(variance + sign * effects.variance, base.variance)
    )
    return switched - log_likelihood(error, variance) + sign * prior


def infer(
    change: Array,
    base: Effects,
    effects: Effects,
    prior: jax.Array,
    start: jax.Array,
    noise: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Climbs from a first guess to a likely set of causes, one switch a round.

    Args:
      change: `[D, B]`, what happened.
      base: `[D, 1, B]`, the term that always acts.
      effects: `[D, S, B]`.
      prior: `[S, B]` log-odds.
      start: `[S, B]`, the first guess.
      noise: `[S, B]`. Logistic noise makes the result a sample, and zero the best guess.

    Returns:
      The set `[S, B]`, and each slot's posterior log-odds given the rest of the set.
    """
    slot = jnp.arange(len(start))[:, None]

    def climb(carry: tuple, _: None) -> tuple[tuple, None]:
        active = carry[0]
        gains = switch_gains(change, base, effects, prior + noise, active)
        best = gains.max(0)
        first = jnp.where(gains == best, slot, len(slot)).min(0)
        return (active ^ ((slot == first) & (best > 0)), active, gains), None

    (_, active, gains), _ = jax.lax.scan(climb, (start, start, prior), length=ROUNDS + 1)
    return active, jnp.where(active, -gains, gains) - noise

"""Hidden kinds that seldom switch: at each step a kind stays, or is drawn afresh."""

import jax
import jax.numpy as jnp

from causal_jax.training.layers import Array

_MOST_EVIDENCE = 40.0  # Nats, from one step. It keeps products of probabilities above zero.


def beliefs(
    log_likelihood: Array, shares: Array, rate: Array | float
) -> tuple[jax.Array, jax.Array]:
    """The forward-backward algorithm, for any number of chains.

    Args:
      log_likelihood: `[T, K, ...]`, of each step under each kind.
      shares: `[K, ...]`, how often each kind occurs. None is zero.
      rate: the probability that a step draws the kind afresh from `shares`.

    Returns:
      The probability `[T, K, ...]` of each kind given the earlier steps, and given all steps.
    """
    relative = log_likelihood - log_likelihood.max(1, keepdims=True)
    likelihood = jnp.exp(jnp.maximum(relative, -_MOST_EVIDENCE))
    start = jnp.broadcast_to(shares, likelihood.shape[1:]).astype(likelihood.dtype)

    def step(before: jax.Array, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        after = jnp.maximum(before * seen, 1e-36)
        return ((1 - rate) * after / after.sum(0) + rate * start).astype(start.dtype), before

    # The chain looks the same backwards.
    past, future = (jax.lax.scan(step, start, likelihood, reverse=r)[1] for r in (False, True))
    return past, jax.nn.softmax(jnp.log(past / start) + jnp.log(future) + relative, 1)

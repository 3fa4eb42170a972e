"""Finds the links between series that are on only in long stretches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.model import markov
from causal_jax.model.regimes import log_likelihood

_RATE, _ROUNDS = 0.004, 10
_LEAST_GAIN = 15.0  # Nats, over a link that is always on.
_LEAST_STRETCH, _LEAST_SHARE = 40, 0.04  # The former is the mean, in steps.
_OFF = 0.25  # Of the link's strength when it is on.
_NUMBERS_AT_ONCE = 2**20


class Regimes(NamedTuple):
    """For L links. `rate` and `share` are as in `Mechanisms`, and zero if a link is always on."""

    on: np.ndarray  # [R, L]
    rate: np.ndarray
    share: np.ndarray


def find_regimes(brought: np.ndarray, errors: np.ndarray, known: np.ndarray) -> Regimes:
    """From what each link has `brought [R, L]` on average, and its effect's `errors [R, L]`."""
    rows, count = brought.shape
    if not count or rows < 4 * _LEAST_STRETCH:
        return Regimes(np.ones((rows, count), bool), np.zeros(count), np.zeros(count))
    size = min(count, max(1, _NUMBERS_AT_ONCE // rows))
    tiles = np.resize(np.arange(count), (-(-count // size), size))
    parts = [_fit(*(np.float32(x[:, tile]) for x in (brought, errors, known))) for tile in tiles]
    probs, slopes, gain = (np.concatenate(x, -1)[..., :count] for x in zip(*parts, strict=True))
    on = probs > 0.5
    share, stretches = on.mean(0), 1 + np.diff(on, axis=0).sum(0)
    switches = (gain > _LEAST_GAIN) & (abs(slopes[0]) < _OFF * slopes[1])
    switches &= (rows > _LEAST_STRETCH * stretches) & (abs(share - 0.5) < 0.5 - _LEAST_SHARE)
    rate = stretches / rows / (2 * share * (1 - share) + 1e-9)
    return Regimes(on | ~switches, rate.clip(max=0.1) * switches, share * switches)


@jax.jit
def _fit(brought: jax.Array, errors: jax.Array, known: jax.Array) -> tuple[jax.Array, ...]:
    """EM for two states, each with its own level and its own slope on what the link brings.

    Returns:
      The probability `[R, L]` of the second, the slopes `[2, L]`, and the gain `[L]` over one.
    """
    x, y, known = brought[:, None], (brought + errors)[:, None], known[:, None]
    even = jnp.full((2, 1), 0.5)

    def fits(left: jax.Array, weight: jax.Array) -> jax.Array:
        noise = jnp.sqrt((weight * left**2).sum((0, 1)) / weight.sum((0, 1))) + 1e-9
        return known * (log_likelihood(left / noise) - jnp.log(noise))

    def improve(carry: tuple, _: None) -> tuple[tuple, None]:
        weight = known * markov.beliefs(carry[0], even, _RATE)[1] + 1e-9
        dx, dy = (v - (weight * v).sum(0) / weight.sum(0) for v in (x, y))
        slopes = (weight * dx * dy).sum(0) / ((weight * dx**2).sum(0) + 1e-9)
        return (fits(dy - slopes * dx, weight), slopes), None

    slopes = jnp.array([[0.0], [2.0]], x.dtype) + 0 * x[0]
    start = fits(y - slopes * x, known + 0 * slopes), slopes
    found, slopes = jax.lax.scan(improve, start, length=_ROUNDS)[0]
    past, whole = markov.beliefs(found, even, _RATE)
    gain = jax.nn.logsumexp(found, 1, past) - fits(y - x, known)[:, 0]
    return whole[:, 1], slopes, gain.sum(0)

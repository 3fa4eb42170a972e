"""Which kind of link each pair has, inferred from how the objects moved.

An object's change is linear in the strengths of its links, and each strength is that of one of a
few kinds. Smooth paths make the senders' messages alike, so one link at a time gets stuck.
Expectation propagation (Minka, 2001) solves for all of an object's links at once. It stands a
Gaussian, a *site*, in for each link's discrete prior, and refits the sites until they agree.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.model import markov
from causal_jax.model.inference import DEGREES_OF_FREEDOM
from causal_jax.training.layers import Array

_DAMPING = 0.6  # The share of a site's proposed change that is made.
_BLUR = 0.25  # Of the least difference between two kinds.
_JITTER = 2e-6  # Keeps single precision from inverting rounding errors.


class Kinds(struct.PyTreeNode):
    """The prior over links. Kind 0 is no link, and its strength is zero.

    Attributes:
      shares: `[K]`, how often each kind occurs.
      strengths, spreads: `[K]`, the mean and deviation of the factor on a pair's message.
      mutual: one if both directions of a pair have the same kind, or else zero.
      rate: the probability that a step draws a pair's kind afresh.
    """

    shares: np.ndarray
    strengths: np.ndarray
    spreads: np.ndarray
    mutual: float
    rate: float


class Equations(NamedTuple):
    """`messages @ strengths = changes`, up to Student-t noise of unit scale. Unused rows are 0."""

    messages: Array  # [B, effect, T, D, cause]
    changes: Array  # [B, effect, T, D]


class Links(NamedTuple):
    """What is known of each link in each of C blocks of time: `[B, effect, C, cause]`.

    Attributes:
      probs: `[K, ...]`, of each kind.
      strength: its mean, if there is a link.
      estimate, precision: of the strength, from the data and the other links, without its prior.
      site_mean, site_variance: the Gaussian that stands in for its prior.
      sample: a draw of all strengths from their joint posterior.
    """

    probs: jax.Array
    strength: jax.Array
    estimate: jax.Array
    precision: jax.Array
    site_mean: jax.Array
    site_variance: jax.Array
    sample: jax.Array


def infer(
    equations: Equations,
    kinds: Kinds,
    blocks: int = 1,
    rounds: int = 18,
    start: Links | None = None,
    noise: Array | float = 0.0,
    belief: Array | None = None,
) -> Links:
    """The links, if they stay the same within each of so many equal `blocks` of the T steps.

    `start` may have fewer blocks. `noise` is standard normal, and makes `Links.sample`. With one
    block, a `belief` shaped like `Links.probs` may stand in for the kinds' shares.
    """
    size, count, steps, _, _ = equations.messages.shape
    x = jnp.reshape(equations.messages, (size, count, blocks, -1, count))
    y, shape = jnp.reshape(equations.changes, x.shape[:-1]), (size, count, blocks, count)
    mean = (kinds.shares * kinds.strengths).sum()
    broad = (kinds.shares * ((kinds.strengths - mean) ** 2 + kinds.spreads**2)).sum()
    sites = jnp.full(shape, mean, x.dtype), jnp.full(shape, broad, x.dtype)
    if start is not None:
        finer = blocks // start.sample.shape[2]
        sites = start.site_mean.repeat(finer, 2), start.site_variance.repeat(finer, 2)
    rate = 1 - (1 - kinds.rate) ** (steps // blocks)

    # Narrow kinds would lock in the first guesses. They only say how strong a link is.
    gaps = abs(kinds.strengths[:, None] - kinds.strengths) + 1e9 * jnp.eye(len(kinds.shares))
    blurred = kinds.replace(
        spreads=jnp.maximum(kinds.spreads, _BLUR * gaps.min() * (start is None))
    )

    def refine(carry: tuple, _: None) -> tuple[tuple, None]:
        (site_mean, site_variance), squares, _ = carry
        # Rows that the links so far explain badly count for less, so a poor start is not trusted.
        weighted = x * ((DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + squares))[..., None]
        gram = _product(weighted.mT, x) * (1 + _JITTER * jnp.eye(count))
        pull = (weighted * (y - _apply(x, site_mean))[..., None]).sum(-2)
        root = _inverse_root(gram + jnp.eye(count) / site_variance[..., None])
        shift = _apply(root, _apply(root.mT, pull))
        variance = jnp.square(root).sum(-1)
        precision = jnp.maximum(1 / variance - 1 / site_variance, 1e-4 / site_variance)
        estimate = site_mean + shift / (variance * precision)

        probs, means, variances = _weigh(blurred, estimate, precision, rate, belief)
        mean = (probs * means).sum(0)
        variance = (probs * (variances + (means - mean) ** 2)).sum(0)
        wanted = 1 / jnp.clip(1 / variance - precision, 0.5 / broad, 300 * precision + 30 / broad)
        centre = mean + (mean - estimate) * precision * wanted
        sites = (
            site_mean + _DAMPING * (centre - site_mean),
            site_variance + _DAMPING * (wanted - site_variance),
        )
        squares = (y - _apply(x, site_mean + shift)) ** 2 + jnp.square(_product(x, root)).sum(-1)
        means = _weigh(kinds, estimate, precision, rate, belief)[1]
        strength = (probs[1:] * means[1:]).sum(0) / jnp.maximum(probs[1:].sum(0), 1e-30)
        sample = site_mean + shift + _apply(root, noise * jnp.ones_like(shift))
        found = Links(probs, strength, estimate, precision, *sites, sample)
        return jax.tree.map(lambda value: value.astype(x.dtype), (sites, squares, found)), None

    squares = (y - _apply(x, sites[0])) ** 2 + _apply(x**2, sites[1]) * (start is None)
    nothing = Links(jnp.zeros((len(kinds.shares), *shape), x.dtype), *[sites[0]] * 6)
    links: Links = jax.lax.scan(refine, (sites, squares, nothing), length=rounds)[0][2]
    return links


def _weigh(
    kinds: Kinds,
    estimate: jax.Array,
    precision: jax.Array,
    rate: Array | float,
    belief: Array | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`[K, B, N, C, N]` each: the probability of each kind, and the strength's moments under it."""
    shares, strengths, spreads = (
        jnp.reshape(x, (-1, 1, 1, 1, 1)) for x in (kinds.shares, kinds.strengths, kinds.spreads)
    )
    blur = 1 + precision * spreads**2
    evidence = -0.5 * (jnp.log(blur) + (estimate - strengths) ** 2 * precision / blur)
    evidence -= evidence.max(0)
    evidence += kinds.mutual * evidence.swapaxes(2, 4)
    if evidence.shape[3] == 1:
        probs = jax.nn.softmax(evidence + jnp.log(shares if belief is None else belief), 0)
    else:
        by_time = markov.beliefs(jnp.moveaxis(evidence, 3, 0), shares[..., 0], rate)[1]
        probs = jnp.moveaxis(by_time, 0, 3)
    return probs, strengths + (estimate - strengths) * (1 - 1 / blur), spreads**2 / blur


def _inverse_root(matrix: jax.Array) -> jax.Array:
    """R, where R R' is the inverse of each positive definite `matrix [..., N, N]`."""
    lower, eye = jnp.linalg.cholesky(matrix), jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    return jax.scipy.linalg.solve_triangular(lower, eye + 0 * lower, lower=True).mT


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision="highest")


def _apply(matrix: jax.Array, vector: Array) -> jax.Array:
    return (matrix * vector[..., None, :]).sum(-1)

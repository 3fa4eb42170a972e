"""Evidence, pooled over an episode, that one object acts on another whose name is known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch
from causal_jax.model.smooth import Smooth, turn
from causal_jax.training.layers import dot, length

_BLOCK = 8  # Steps that count as one piece of evidence.
_VECTORS = 7  # In `_products`.
_ROUNDS = 30
_LEAST_PAIRS, _MOST_PAIRS = 0.01, 0.6  # Shares of all.


def label_pairs(table: Table) -> np.ndarray:
    """`[M, K]`, a number for each episode, object and sender."""
    episode = np.unique(table.frames[:, :2], axis=0, return_inverse=True)[1].repeat(table.crowd)
    names, who = np.unique(table.identities.ravel(), return_inverse=True)
    keys = ((episode * len(names) + who[: len(episode)]) * len(names))[:, None] + who[table.senders]
    return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)


def weigh_pairs(causes: Smooth, table: Table, pair: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each label of `pair [M, K]`, the nats that its messages gain in `rows`."""
    found = table.map(functools.partial(_weigh, causes), rows).T
    return np.bincount(pair[rows].ravel(), found.ravel(), pair.max() + 1)


@jax.jit
def _weigh(causes: Smooth, batch: Batch) -> jax.Array:
    return causes.weigh(batch, batch.change)


def screen_pairs(
    alone: Smooth, shared: Smooth, table: Table, pair: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, float]:
    """For each label, how likely the object's surprises go with how that sender lies or moves.

    The surprises are those of a model trained `alone`. Also the nats a number that such pairs could
    gain beyond a `shared` rule. That is pooled over all pairs, so none need stand out by itself. It
    is zero if few are linked, or most.
    """
    block = table.frames[rows // table.crowd, 2] // _BLOCK
    pieces, piece = np.unique(pair[rows].T * (block.max() + 1) + block, return_inverse=True)

    owner = pieces // (block.max() + 1)

    def sigmas(causes: Smooth, on: bool) -> np.ndarray:
        """Of each label, along the mix of vectors in which pairs differ most."""
        values = table.map(functools.partial(_products, causes, on), rows)
        sums = np.array([np.bincount(piece.ravel(), x.ravel()) for x in values])
        totals, noise = (
            np.array([np.bincount(owner, x, pair.max() + 1) for x in sums]),
            sums @ sums.T,
        )
        mix = linalg.eigh(totals @ totals.T, noise + 1e-6 * np.eye(len(sums)))[1][:, -1]
        spread = np.bincount(owner, np.square(mix @ sums), pair.max() + 1)
        return np.asarray(mix @ totals / np.sqrt(spread + 1e-30))

    scores, beyond = sigmas(alone, False), sigmas(shared, True)
    met, beliefs = scores != 0, np.zeros(len(scores))
    if not met.any():
        return beliefs, 0.0
    beliefs[met] = _separate(scores[met])
    # Without links, the largest root of summed squares is about this (Marchenko and Pastur).
    chance = met.sum() ** 0.5 + _VECTORS**0.5
    gain = max(0, np.square(beyond).sum() - chance**2) / (2 * len(rows) * shared.shape.changes)
    return beliefs, float(gain) * (_LEAST_PAIRS < beliefs[met].mean() <= _MOST_PAIRS)


def _separate(scores: np.ndarray) -> np.ndarray:
    """The probability that each score, of unit variance, has a mean other than zero, by EM."""
    beliefs = special.expit(np.sign((scores**3).sum()) * scores - 2)
    for _ in range(_ROUNDS):
        mean = np.average(scores, weights=beliefs + 1e-12)
        beliefs = special.expit(special.logit(beliefs.mean()) + mean * (scores - mean / 2))
    return np.asarray(beliefs)


@jax.jit
def _products(causes: Smooth, on: bool, batch: Batch) -> jax.Array:
    """`[F, K, B]`: the surprise, with messages `on` or off, along some vectors of each pair."""
    axes, own, valid = causes.shape.axes, batch.own, jnp.asarray(batch.valid)
    direction, *moves = (turn(x, own.heading, 1) for x in causes.simple_vectors(batch))
    near = direction / (1 + length(batch.senders.position - own.position)) ** 2
    error = -causes(batch).predict(on * valid) + batch.change
    surprise = jnp.tanh(error[(causes.shape.vectors - 1) * axes :][:axes, None] / 2)
    vectors = direction, near, batch.senders.velocity, *moves
    return jnp.concatenate([dot(x, surprise + 0 * x) * valid for x in vectors])

"""Evidence, pooled over an episode, that one object acts on another whose name is known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch
from causal_jax.model.smooth import Smooth
from causal_jax.training.layers import dot, length

_BLOCK, _SIGMAS = 8, 4.0  # The former is the steps that count as one piece of evidence.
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
    causes: Smooth, table: Table, pair: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, float]:
    """For each label, whether the object's surprises go with how that sender lies or moves.

    Also the nats a number that such pairs could gain beyond the one rule of `causes`. That is zero
    if next to no pairs stand out, or most do.
    """
    products = table.map(functools.partial(_products, causes), rows)
    block = table.frames[rows // table.crowd, 2] // _BLOCK
    pieces, piece = np.unique(pair[rows].T * (block.max() + 1) + block, return_inverse=True)

    def squares(values: np.ndarray) -> np.ndarray:
        sums, owner = np.bincount(piece.ravel(), values.ravel()), pieces // (block.max() + 1)
        total, spread = (np.bincount(owner, x, pair.max() + 1) for x in (sums, sums**2))
        return np.asarray(total**2 / (spread + 1e-12))

    alone, beyond = (np.max([squares(x) for x in each], 0) for each in products)
    clear = alone > _SIGMAS**2
    gain = (beyond[clear] - _SIGMAS**2).clip(0).sum() / (2 * len(rows) * causes.shape.changes)
    return clear, float(gain) * (_LEAST_PAIRS < clear.mean() <= _MOST_PAIRS)


@jax.jit
def _products(causes: Smooth, batch: Batch) -> jax.Array:
    """`[2, F, K, B]`: the surprise without messages and with them, along some vectors of a pair."""
    found, axes, sender = causes(batch), causes.shape.axes, batch.senders
    offset = sender.position - batch.own.position
    past = sender.past.reshape(len(sender.known), -1, *batch.valid.shape)[:5, :axes].sum(0)
    vectors = sender.velocity, sender.velocity - batch.own.velocity, offset / length(offset), past
    first = (causes.shape.vectors - 1) * axes
    surprises = (
        jnp.tanh(
            (batch.change - found.predict(on * jnp.asarray(batch.valid)))[
                first : first + axes, None
            ]
            / 2
        )
        for on in (0.0, 1.0)
    )
    return jnp.array([[dot(x, y + 0 * x)[0] * batch.valid for x in vectors] for y in surprises])

"""Evidence, pooled over an episode or more, that one object acts on another whose name is known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch
from causal_jax.model.smooth import Smooth, recent_turns, turn
from causal_jax.training.layers import dot, length

_BLOCK = 8  # Steps that count as one piece of evidence.
_ROUNDS = 30
_TURN_GAIN, _SCALED_ROWS = 0.5, 2000


def label_pairs(table: Table, by_name: bool) -> np.ndarray:
    """`[M, K]`, a number for each object and sender, and for each episode unless `by_name`."""
    episode = np.unique(table.frames[:, :2], axis=0, return_inverse=True)[1].repeat(table.crowd)
    names, who = np.unique(table.identities.ravel(), return_inverse=True)
    keys = ((episode * (not by_name) * len(names) + who) * len(names))[:, None] + who[table.senders]
    return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)


def weigh_pairs(causes: Smooth, table: Table, pair: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each label of `pair [M, K]`, the nats that its messages gain in `rows`."""
    found = table.map(functools.partial(_weigh, causes), rows).T
    return np.bincount(pair[rows].ravel(), found.ravel(), pair.max() + 1)


@jax.jit
def _weigh(causes: Smooth, batch: Batch) -> jax.Array:
    return causes.weigh(batch, batch.change)


def measure_promise(
    shared: Smooth, table: Table, labels: list[np.ndarray], rows: np.ndarray
) -> list[float]:
    """Under each of the `labels`, the nats a number that partners could gain beyond one rule.

    It is pooled over all pairs, so that none need stand out by itself.
    """
    products, promises = _map_products(shared, True, table, rows), []
    for pair in labels:
        scores = _score_pairs(products, table, pair, rows)
        # Without links, the root of the summed squares is about this (Marchenko and Pastur).
        chance = np.count_nonzero(scores) ** 0.5 + len(products) ** 0.5
        excess = float(np.square(scores).sum() - chance**2)
        promises.append(excess / (2 * len(rows) * shared.shape.changes))
    return promises


def suspect_pairs(alone: Smooth, table: Table, pair: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each label, the probability that its score under a model `alone` is more than chance."""
    beliefs = _score_pairs(_map_products(alone, False, table, rows), table, pair, rows)
    scores = beliefs[met := beliefs != 0]
    linked = special.expit(np.sign((scores**3).sum()) * scores - 2)
    for _ in range(_ROUNDS * bool(len(scores))):  # EM, for two Gaussians of unit variance.
        mean = np.average(scores, weights=linked + 1e-12)
        linked = special.expit(special.logit(linked.mean()) + mean * (scores - mean / 2))
    beliefs[met] = linked.clip(1e-6)
    return beliefs


def scale_turns(causes: Smooth, table: Table, rows: np.ndarray) -> np.ndarray:
    """The gains of `Scales.turns`, from some of the `rows`."""
    batch = table.batch(rows[:: 1 + len(rows) // _SCALED_ROWS])
    sizes = np.sqrt([np.square(x).mean() for x in recent_turns(causes.shape, batch)])
    return (_TURN_GAIN / np.where(sizes > 1e-5, sizes, np.inf)).astype(np.float32)


def _score_pairs(
    products: np.ndarray, table: Table, pair: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each label, in standard errors, how far surprises go with how that sender lies or moves.

    That is along the mix of vectors in which pairs differ most.
    """
    labels, block = pair.max() + 1, rows // table.crowd // _BLOCK
    pieces, piece = np.unique(pair[rows].T * (block.max() + 1) + block, return_inverse=True)
    owner = pieces // (block.max() + 1)
    sums = np.array([np.bincount(piece.ravel(), x.ravel()) for x in products])
    totals = np.array([np.bincount(owner, x, labels) for x in sums])
    noise = sums @ sums.T
    noise += 1e-6 * (1 + noise.trace()) * np.eye(len(noise))
    mix = linalg.eigh(totals @ totals.T, noise)[1][:, -1]
    return np.asarray(mix @ totals / np.sqrt(np.bincount(owner, (mix @ sums) ** 2, labels) + 1e-30))


def _map_products(causes: Smooth, on: bool, table: Table, rows: np.ndarray) -> np.ndarray:
    """`_products [F, K, R]`, with the messages `on` or off."""
    turns = scale_turns(causes, table, rows)
    return np.asarray(table.map(functools.partial(_products, causes, on, turns), rows))


@jax.jit
def _products(causes: Smooth, on: bool, turns: jax.Array, batch: Batch) -> jax.Array:
    """`[F, K, B]`: the surprise along some vectors of each pair."""
    axes, own, valid = causes.shape.axes, batch.own, jnp.asarray(batch.valid)
    simple = causes.replace(scales=causes.scales.replace(turns=turns)).simple_vectors(batch)
    # Without the relative velocity, or all senders of a sluggish receiver would stand out.
    direction, _, *moves = (turn(x, own.heading, 1) for x in simple)
    near = direction / (1 + length(batch.senders.position - own.position)) ** 2
    error = -causes(batch).predict(on * valid) + batch.change
    surprise = jnp.tanh(error[(causes.shape.vectors - 1) * axes :][:axes, None] / 2)
    vectors = direction, near, batch.senders.velocity, *moves
    return jnp.concatenate([dot(x, surprise + 0 * x) * valid for x in vectors])

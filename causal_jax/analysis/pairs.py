"""How much of each sender's messages came true, with errors by blocks of time.

For each receiver, its residual is regressed on the messages of all its senders at once:

    residual = sum_i gain_i message_i + controls,    influence_i = gain_i mean |message_i|

A gain is one where the model is right about a pair, and zero where the sender does nothing.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from causal_jax.analysis.messages import Messages
from causal_jax.data.trajectories import NOBODY
from causal_jax.training.devices import map_on_cores

_RIDGE = 1e-4  # On regressors of unit length.
NORMAL = 1.96  # Standard errors, in half of a 95% interval.
_WILD = 4.0  # Root mean squares, beyond which an error counts for less.
_MISSABLE = 5.0  # Standard errors, below which a model may have learned no message for a pair.


class Estimates(NamedTuple):
    """P pairs that met. `estimate` orders them by effect, and then by cause."""

    cause: np.ndarray
    effect: np.ndarray
    steps: np.ndarray  # In which they met.
    exposure: np.ndarray  # All steps of the effect.
    influence: np.ndarray  # Unbiased, so it may be below zero.
    margin: np.ndarray  # Half of its 95% interval.
    p_value: np.ndarray
    errors: sparse.csc_array  # [blocks, P], each block's share of the standard error in `margin`


def estimate(
    messages: Messages, ends: np.ndarray, blocks: np.ndarray, least: float = 0.0, doubt: float = 1.0
) -> Estimates:
    """For the labels `ends [R, 1 + K]` of each receiver and its senders. `blocks` is `[R]`.

    The p-value is of a root mean square influence of `least`, over the steps in which a pair met.
    Its test takes the standard error to be `doubt` times as large.
    """
    order = np.lexsort((blocks, ends[:, 0]))
    groups = np.split(order, np.flatnonzero(np.diff(ends[order, 0])) + 1)
    return _join(
        map_on_cores(functools.partial(_regress, messages, ends, blocks, least, doubt), groups)
    )


def complete(found: Estimates, steps: np.ndarray) -> Estimates:
    """For N series that have so many `steps [N]`, with every other ordered pair as untested.

    Each influence becomes a mean over the steps whose model had that parent.
    """
    scale = found.exposure / found.steps
    found = found._replace(
        influence=found.influence * scale,
        margin=found.margin * scale,
        errors=found.errors @ sparse.diags_array(scale),
    )
    missing = ~np.eye(len(steps), dtype=bool)
    missing[found.effect, found.cause] = False
    effect, cause = np.nonzero(missing)
    zeros, errors = np.zeros(len(effect)), sparse.csc_array((found.errors.shape[0], len(effect)))
    margin = _MISSABLE / steps[effect].clip(1) ** 0.5
    found = _join([found, (cause, effect, zeros, steps[effect], zeros, margin, 1 + zeros, errors)])
    return found._replace(steps=np.minimum(steps[found.cause], steps[found.effect]))


def _join(parts: Iterable[tuple]) -> Estimates:
    *fields, errors = zip(*parts, strict=True)
    return Estimates._make([*map(np.concatenate, fields), sparse.hstack(errors, "csc")])


def _regress(
    messages: Messages,
    ends: np.ndarray,
    blocks: np.ndarray,
    least: float,
    doubt: float,
    rows: np.ndarray,
) -> tuple:
    """The `Estimates` of one receiver, from its `rows`, which are in the order of their blocks."""
    labels = np.sort(ends[rows, 1:], axis=1)
    met = np.bincount(labels[np.diff(labels, prepend=NOBODY) > 0])  # Once for each step.
    senders = np.flatnonzero(met)
    steps, count = met[senders], len(senders)
    row, slot = np.nonzero(messages.values[rows].any(-1) & (ends[rows, 1:] != NOBODY))
    sender, values = (
        senders.searchsorted(ends[rows[row], 1 + slot]),
        messages.values[rows[row], slot],
    )
    lengths = np.linalg.norm(values.astype(float), axis=-1)
    tested = np.flatnonzero(np.bincount(sender, minlength=count))
    influence, p_value = np.zeros(count), np.ones(count)
    margin = np.full(count, _MISSABLE / len(rows) ** 0.5)
    errors = sparse.csc_array((blocks.max() + 1, count))
    if len(tested):
        used, block = np.unique(blocks[rows], return_inverse=True)
        column = np.searchsorted(tested, sender)
        entries = row[:, None] * values.shape[1] + np.arange(values.shape[1])
        where = entries.ravel(), column.repeat(values.shape[1])
        y, controls = messages.residual[rows], messages.controls[rows].swapaxes(1, 2)
        x = sparse.coo_array((values.ravel(), where), (y.size, len(tested)), float)
        x = sparse.hstack([x, sparse.coo_array(controls.reshape(y.size, -1))], "csr")
        gain, shares, freedom = _fit(x, y, messages.weight[rows], block)
        gain, shares, freedom = (v[..., : len(tested)] for v in (gain, shares, freedom))
        excess = gain - least * np.sqrt(steps[tested] / np.bincount(sender, lengths**2)[tested])
        sigmas = excess / (doubt * np.linalg.norm(shares, axis=0) + 1e-12)
        p_value[tested] = np.where(freedom < 0.5, 1, stats.t.sf(sigmas, freedom))

        sums = np.zeros(shares.shape)
        np.add.at(sums, (block[row], column), lengths / len(rows))
        size = sums.sum(0)
        shares = size * shares + gain * (sums - np.bincount(block)[:, None] / len(rows) * size)
        influence[tested] = gain * size
        # Few blocks say little of their own spread, and one says nothing.
        shares *= stats.t.ppf(0.975, freedom.clip(1)) / NORMAL
        shares[0] += (freedom < 1) * (margin[tested] + abs(influence[tested])) / NORMAL
        margin[tested] = NORMAL * np.linalg.norm(shares, axis=0)
        where = used.repeat(len(tested)), np.tile(tested, len(used))
        errors = sparse.csc_array((shares.ravel(), where), errors.shape)
    effect, exposure = np.full(count, ends[rows[0], 0]), np.full(count, len(rows))
    return senders, effect, steps, exposure, influence, margin, p_value, errors


def _fit(
    x: sparse.csr_array, y: np.ndarray, weight: np.ndarray, block: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares from `x [R D, S]` to `y [R, D]`, whose rows each have a `block [R]`.

    Returns:
      The coefficients `[S]`, each block's share of their error `[blocks, S]`, and the degrees of
      freedom `[S]` of that error, which are few if few blocks hold most of a column.
    """
    count, size = x.shape[1], y.shape[1]
    root, stored = np.sqrt(weight).repeat(size), np.diff(x.indptr)
    for _ in range(2):
        a = sparse.csr_array((x.data * root.repeat(stored), x.indices, x.indptr), x.shape)
        b, gram = y.ravel() * root, (a.T @ a).toarray()
        unit = np.sqrt(gram.diagonal()) + 1e-12
        inverse = np.linalg.inv(gram / unit / unit[:, None] + _RIDGE * np.eye(count))
        inverse /= unit * unit[:, None]
        gain = inverse @ (a.T @ b)
        error = b - a @ gain
        # A large effect is foreseen less exactly, and is no outlier for that.
        wild, foreseen = (np.square(v).reshape(y.shape).sum(1) for v in (error, b - error))
        kept = np.minimum(1, _WILD * np.sqrt((wild.mean() + foreseen) / (wild + 1e-24)))
        root = root * np.sqrt(kept).repeat(size)
    cell, blocks = block.repeat(size).repeat(stored) * count + a.indices, block.max() + 1
    scores, leverage = (
        np.bincount(cell, a.data * v, blocks * count).reshape(blocks, count)
        for v in (error.repeat(stored), a.data)
    )
    leverage /= leverage.sum(0) + 1e-30
    spare = max(1e-6, 1 - count / y.size)
    freedom = (1 / (np.square(leverage).sum(0) + 1e-30) - 1).clip(0.2, blocks)
    return gain, scores @ inverse / np.sqrt(spare * (1 - leverage).clip(0.01)), freedom

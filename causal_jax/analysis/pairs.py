"""How much of each sender's messages came true, with errors by blocks of time.

For each receiver, its residual is regressed on the messages of all its senders at once:

    residual = sum_i gain_i message_i + controls,    influence_i = gain_i mean |message_i|

A gain is one where the model is right about a pair, and zero where the sender does nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from causal_jax.analysis.messages import Messages
from causal_jax.data.trajectories import NOBODY

_RIDGE = 1e-4  # On regressors of unit length.
_WILD = 4.0  # Root mean squares, beyond which an error counts for less.
_MISSABLE = 5.0  # Standard errors, below which a model may have learned no message for a pair.
_LONGEST_LAG, _CLEAR_LAG = 32, 4.0  # Steps, and standard errors.
_FADINGS, _AS_WELL = np.array([0, 0.5, 0.75, 0.87, 0.93]), 3.0  # The latter is a chi-square.
_TIMED = 1_000_000  # Messages.


class Estimates(NamedTuple):
    """P pairs that met. `estimate` orders them by effect, and then by cause."""

    cause: np.ndarray
    effect: np.ndarray
    steps: np.ndarray  # In which they met.
    exposure: np.ndarray  # All steps of the effect.
    influence: np.ndarray  # Unbiased, so it may be below zero.
    margin: np.ndarray  # Half of its 95% interval.
    p_value: np.ndarray
    errors: sparse.csc_array  # [blocks, P], each block's share of the error in `influence`


def estimate(
    messages: Messages, ends: np.ndarray, blocks: np.ndarray, least: float = 0.0
) -> Estimates:
    """For the labels `ends [R, 1 + K]` of each receiver and its senders. `blocks` is `[R]`.

    The p-value is of a root mean square influence of `least`, over the steps in which a pair met.
    """
    order = np.lexsort((blocks, ends[:, 0]))
    groups = np.split(order, np.flatnonzero(np.diff(ends[order, 0])) + 1)
    return _join(_regress(messages, ends, blocks, least, rows) for rows in groups)


def complete(found: Estimates, steps: np.ndarray) -> Estimates:
    """With every other ordered pair of N series that have so many `steps [N]`, as untested."""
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
    messages: Messages, ends: np.ndarray, blocks: np.ndarray, least: float, rows: np.ndarray
) -> tuple:
    """The `Estimates` of one receiver, from its `rows`, which are in the order of their blocks."""
    row, slot = np.nonzero(ends[rows, 1:] != NOBODY)
    senders, sender = np.unique(ends[rows[row], 1 + slot], return_inverse=True)
    values, count = messages.values[rows[row], slot], len(senders)
    lengths = np.linalg.norm(values.astype(float), axis=-1)
    tested = np.flatnonzero(np.bincount(sender, lengths, count))
    steps = np.bincount(np.unique(row * count + sender) % max(1, count), minlength=count)
    influence, p_value = np.zeros(count), np.ones(count)
    margin = np.full(count, _MISSABLE / len(rows) ** 0.5)
    errors = sparse.csc_array((blocks.max() + 1, count))
    if len(tested):
        used, starts, block = np.unique(blocks[rows], return_index=True, return_inverse=True)
        live, column = lengths > 0, np.searchsorted(tested, sender)
        entries = (row * len(tested) + column)[live]
        x = np.stack([np.bincount(entries, v, len(rows) * len(tested)) for v in values[live].T], -1)
        x = np.concatenate([x.reshape(len(rows), len(tested), -1), messages.controls[rows]], 1)
        gain, shares, freedom = _fit(x, messages.residual[rows], messages.weight[rows], starts)
        gain, shares, freedom = (v[..., : len(tested)] for v in (gain, shares, freedom))
        excess = gain - least * np.sqrt(steps[tested] / np.bincount(sender, lengths**2)[tested])
        p_value[tested] = stats.t.sf(excess / (np.linalg.norm(shares, axis=0) + 1e-12), freedom)

        sums = np.zeros(shares.shape)
        np.add.at(sums, (block[row[live]], column[live]), lengths[live] / len(rows))
        size = sums.sum(0)
        shares = size * shares + gain * (sums - np.bincount(block)[:, None] / len(rows) * size)
        influence[tested] = gain * size
        margin[tested] = stats.t.ppf(0.975, freedom) * np.linalg.norm(shares, axis=0)
        where = used.repeat(len(tested)), np.tile(tested, len(used))
        errors = sparse.csc_array((shares.ravel(), where), errors.shape)
    effect, exposure = np.full(count, ends[rows[0], 0]), np.full(count, len(rows))
    return senders, effect, steps, exposure, influence, margin, p_value, errors


def _fit(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares from `x [R, S, D]` to `y [R, D]`, in blocks of rows that have these `starts`.

    Returns:
      The coefficients `[S]`, each block's share of their error `[blocks, S]`, and the degrees of
      freedom `[S]` of that error (Bell and McCaffrey, 2002).
    """
    rows, count, size = x.shape
    flat, root = x.swapaxes(1, 2).reshape(-1, count), np.sqrt(weight).repeat(size)
    for _ in range(2):
        a, b = flat * root[:, None], y.ravel() * root
        gram = a.T @ a
        unit = np.sqrt(gram.diagonal()) + 1e-12
        inverse = np.linalg.inv(gram / unit / unit[:, None] + _RIDGE * np.eye(count))
        inverse /= unit * unit[:, None]
        gain = inverse @ (a.T @ b)
        error = b - a @ gain
        # A large effect is foreseen less exactly, and is no outlier for that.
        wild = np.linalg.norm(error.reshape(rows, size), axis=1)
        usual = np.sqrt(np.square(wild).mean() + np.square(b - error).reshape(rows, size).sum(1))
        root = root * np.sqrt(np.minimum(1, _WILD * usual / (wild + 1e-12))).repeat(size)
    pulls = a @ inverse
    shares, leverage = (
        np.add.reduceat(v, starts * size) for v in (pulls * error[:, None], pulls**2)
    )
    leverage /= leverage.sum(0) + 1e-30
    spare = max(1e-6, 1 - count / len(b))
    freedom = (1 / (np.square(leverage).sum(0) + 1e-30) - 1).clip(0.2, len(starts))
    return gain, shares / np.sqrt(spare * (1 - leverage).clip(1e-6)), freedom


def find_lags(
    messages: Messages, ends: np.ndarray, time: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """The steps after which a surprise in a cause's motion first shows in its effect's, or NaN.

    Args:
      messages: R rows.
      ends: `[R, 1 + K]`, their labels.
      time: `[R]`, which counts steps and leaves a gap between episodes.
      pairs: `[P, 2]`, the labels of effect and cause, in order.
    """
    if not len(pairs):
        return np.zeros(0)
    span, labels = int(messages.ids.max()) + 1, int(ends.max()) + 1
    wanted, met = pairs @ [labels, 1], ends[:, :1].astype(np.int64) * labels + ends[:, 1:]
    row, slot = np.nonzero(np.isin(met, wanted) & (ends[:, 1:] != NOBODY))
    every = slice(None, None, 1 + len(row) // _TIMED)
    row, slot = row[every], slot[every]
    pair, keys = wanted.searchsorted(met[row, slot]), time * span + messages.ids[:, 0]
    order = np.argsort(keys)

    def find(sought: np.ndarray) -> np.ndarray:
        found = order[keys.searchsorted(sought, sorter=order).clip(max=len(keys) - 1)]
        return np.where(keys[found] == sought, found, NOBODY)

    # The padding stands for `NOBODY`, who has no past and no surprise.
    previous = np.append(find(keys - span), NOBODY)
    surprises = np.pad(np.tanh(messages.surprises / 2), [(0, 1), (0, 0), (0, 0)])
    sender, response = find(time[row] * span + messages.ids[row, 1 + slot]), surprises[row, 0]
    sigmas = []
    for _ in range(_LONGEST_LAG):
        sender = previous[sender]
        products = np.einsum("rp,rp->r", surprises[sender, 1], response)
        total, squares = (np.bincount(pair, v, len(pairs)) for v in (products, products**2))
        sigmas.append(total / np.sqrt(squares + 1e-12))
    return _find_onsets(np.array(sigmas))


def _find_onsets(response: np.ndarray) -> np.ndarray:
    """The first lag that fits a `response [L, P]` of unit noise about as well as any, or NaN.

    Its peak would mislead. A response to a velocity jumps and then fades, but one to a position
    builds up for as long as the sender drifts.
    """
    since = np.arange(len(response)) - np.arange(len(response))[:, None]
    jumps = (since >= 0) * _FADINGS[:, None, None] ** since.clip(0)
    shapes = np.concatenate([jumps, jumps * (1 + since)])
    shapes /= np.linalg.norm(shapes, axis=-1, keepdims=True)
    fits = np.square(shapes @ response).max(0)
    first = 1.0 + np.argmax(fits > fits.max(0) - _AS_WELL, 0)
    return np.where(fits.max(0) > _CLEAR_LAG**2, first, np.nan)

"""How many steps a receiver takes to answer its sender."""

import numpy as np

from causal_jax.analysis.messages import Messages
from causal_jax.data.trajectories import NOBODY

_LONGEST_LAG, _CLEAR_LAG = 32, 4.0  # Steps, and standard errors.
_FADINGS = np.array([0, 0.5, 0.75, 0.87, 0.93])  # The share of a response that a step leaves.
_TIED_FIT = 3.0  # A difference in chi-square.
_MOST_MESSAGES = 1_000_000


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
    every = time[row] % (1 + len(row) // _MOST_MESSAGES) == 0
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
    first = 1.0 + np.argmax(fits > fits.max(0) - _TIED_FIT, 0)
    return np.where(fits.max(0) > _CLEAR_LAG**2, first, np.nan)

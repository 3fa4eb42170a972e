"""Which groups of series are shown to be independent, so that augmentation may join them anew.

That no edge was found proves nothing: what a model leaves unexplained may come from anywhere. And
variables with no edge may still be bound to each other, as a distance is to its two ends.
"""

import numpy as np
from scipy import sparse, spatial

from causal_jax.learn.series.stepwise import unexplained
from causal_jax.learn.series.table import Table

_UNEXPLAINED = 0.002  # Of the variance of a change. More could spoil a tenth of it.
_FARTHER = 1.25  # Times the usual distance from a fresh state to the nearest trained one.
_BOUND = 0.2  # Of the variance that a variable's own group leaves of it.
_MOST_SERIES = 128
_TRAINED, _FRESH = 4000, 200  # States.


def find_groups(
    table: Table, links: np.ndarray, errors: np.ndarray, slopes: np.ndarray
) -> list[int]:
    """A label for each of the N variables, and last for the action.

    Args:
      table: the data.
      links: `[N, S]`, whether each source acts on each variable.
      errors: `[N]`, the share of each change's variance that the model leaves.
      slopes: `[N, S]`, the root mean square of each standardised slope.
    """
    count = table.count
    node = np.arange(links.shape[1]).clip(max=count)
    tied = np.zeros((count + 1, count + 1), bool)
    tied[:count] = links @ np.eye(count + 1)[node] > 0
    label = _components(tied)
    outside = label[:count, None] != label[node]
    tied[:count] |= (errors + (outside * slopes**2).sum(1) > _UNEXPLAINED)[:, None]
    label = _components(tied)
    trained, fresh = (
        table.latest(rows)[:: 1 + len(rows.step) // most].astype(float)
        for rows, most in ((table.train, _TRAINED), (table.held_out, _FRESH))
    )
    varies = np.isfinite(table.sources.spread[:count])
    label = label[:count]
    if len(groups := np.unique(label[varies])) > 1:
        bound = np.ones(count, bool)
        if count <= _MOST_SERIES:
            by_all, by_own = (unexplained(trained, x) + 1e-3 for x in (0 * label, label))
            bound = by_all < _BOUND * by_own
        for group in groups:
            own = label == group
            tied[:count][own] |= bound[own].any() or _is_strange(trained, fresh, own)
    tied[:count][~varies, varies.argmax()] = True  # A constant by itself would make only copies.
    return [int(x) for x in _components(tied)]


def _is_strange(trained: np.ndarray, fresh: np.ndarray, own: np.ndarray) -> bool:
    """Whether states leave those of training when the `own [N]` variables come from others."""
    joined = np.where(own, np.roll(fresh, len(fresh) // 2, 0), fresh)
    usual, new = (np.median(spatial.distance.cdist(x, trained).min(1)) for x in (fresh, joined))
    return bool(new > _FARTHER * usual + 1e-3)


def _components(tied: np.ndarray) -> np.ndarray:
    return np.asarray(sparse.csgraph.connected_components(tied, directed=False)[1])

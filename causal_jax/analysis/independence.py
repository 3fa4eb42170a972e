"""Which groups of series are shown to be independent, so that augmentation may join them anew.

That no edge was found proves nothing: what a model leaves unexplained may come from anywhere. And
variables with no edge may still be bound to each other, as a distance is to its two ends.
"""

import numpy as np
from scipy import sparse, spatial

from causal_jax.learn.series.table import Table

_UNEXPLAINED = 0.002  # Of the variance of a change. More could spoil a tenth of it.
_FARTHER = 1.25  # Times the usual distance from a fresh state to the nearest trained one.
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
        table.latest(rows)[:: 1 + len(rows.step) // most]
        for rows, most in ((table.train, _TRAINED), (table.held_out, _FRESH))
    )
    others = np.roll(fresh, len(fresh) // 2, 0)
    squares = spatial.distance.cdist(fresh, trained, "sqeuclidean")
    for group in np.unique(label[:count]) if np.ptp(label[:count]) else ():
        own = label[:count] == group
        before, after = (
            spatial.distance.cdist(x[:, own], trained[:, own], "sqeuclidean")
            for x in (fresh, others)
        )
        joined = (squares - before + after).min(1)
        tied[:count][own] |= np.median(joined) > _FARTHER**2 * np.median(squares.min(1)) + 1e-6
    return [int(x) for x in _components(tied)]


def _components(tied: np.ndarray) -> np.ndarray:
    return np.asarray(sparse.csgraph.connected_components(tied, directed=False)[1])

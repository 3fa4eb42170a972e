"""Which groups of series are shown to be independent, so that augmentation may join them anew.

That no edge was found proves nothing: what a model leaves unexplained may come from anywhere. And
variables with no edge may still be bound to each other, as a distance is to its two ends.
"""

import numpy as np
from scipy import sparse, spatial

from causal_jax.learn.series.table import Table

_UNEXPLAINED = 0.002  # Of the variance of a change. More could spoil a tenth of it.
_FARTHER = 1.25  # Times the usual distance from a fresh state to the nearest trained one.
_BOUND = 0.2  # Of the variance that a variable's own group leaves of it.
_MOST_SERIES, _MOST_TERMS = 128, 400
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
    groups = [label[:count] == group for group in np.unique(label[:count][varies])]
    for own in groups if len(groups) > 1 else ():
        bound = (
            count > _MOST_SERIES or _is_function(trained, own) or _is_strange(trained, fresh, own)
        )
        tied[:count][own] |= bound
    tied[:count][~varies, varies.argmax()] = True  # A constant by itself would make only copies.
    return [int(x) for x in _components(tied)]


def _is_function(states: np.ndarray, own: np.ndarray) -> bool:
    """Whether one of the `own [N]` variables all but follows from others that are not its own."""
    count, ends = len(own), np.triu_indices(len(own) + 1)
    if len(ends[0]) > min(_MOST_TERMS, len(states) / 4):
        ends = np.arange(count + 1), np.full(count + 1, count)  # No products.
    values = np.insert(states, count, 1, 1)
    x, inside = values[:, ends[0]] * values[:, ends[1]], np.append(own, True)
    gram = x.T @ x + 1e-6 * np.eye(x.shape[1])

    def left(variable: int, terms: np.ndarray) -> float:
        terms = terms & (ends[0] != variable) & (ends[1] != variable)
        pull = x[:, terms].T @ states[:, variable]
        explained = pull @ np.linalg.solve(gram[terms][:, terms], pull)
        return float(np.square(states[:, variable]).sum() - explained + 1e-3 * len(states))

    within = inside[ends[0]] & inside[ends[1]]
    return any(left(i, within | True) < _BOUND * left(i, within) for i in np.flatnonzero(own))


def _is_strange(trained: np.ndarray, fresh: np.ndarray, own: np.ndarray) -> bool:
    """Whether states leave those of training when the `own [N]` variables come from others."""
    joined = np.where(own, np.roll(fresh, len(fresh) // 2, 0), fresh)
    usual, new = (np.median(spatial.distance.cdist(x, trained).min(1)) for x in (fresh, joined))
    return bool(new > _FARTHER * usual + 1e-3)


def _components(tied: np.ndarray) -> np.ndarray:
    return np.asarray(sparse.csgraph.connected_components(tied, directed=False)[1])

"""Which objects each update sees.

Most objects at most steps teach nothing. Batches are drawn by priority and weighted back, so the
objective is unchanged and rare events get the compute.
"""

from collections.abc import Callable, Iterator

import numpy as np

from causal_jax.learn.table import Table
from causal_jax.training.log import CHUNK

Sampler = Callable[[np.ndarray, int, np.random.Generator], Iterator[tuple[np.ndarray, np.ndarray]]]


def surprise(table: Table) -> np.ndarray:
    """A priority `[M]` that needs no model: the size of the change."""
    size = np.minimum(np.linalg.norm(table.change, axis=1), 6).astype(np.float64)
    return (size + size[table.usable].mean() + 1e-9) * table.usable


def uncertainty(prior: np.ndarray, posterior: np.ndarray) -> np.ndarray:
    """A priority `[M]` for objects where g is wrong, unsure or busy, from beliefs `[S, M]`."""
    each = abs(prior - posterior) + np.sqrt(prior * (1 - prior)) + 0.3 * posterior
    priority = each.sum(0, dtype=np.float64)
    return priority + 0.3 * priority.mean() + 1e-9


def by_priority(
    priority: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Endless chunks of rows and their weights, `[CHUNK, size]` each."""
    ends = np.cumsum(priority, dtype=np.float64)
    draws = CHUNK * size
    while True:
        rows = np.searchsorted(
            ends, (np.arange(draws) + rng.random()) * (ends[-1] / draws), "right"
        )
        rows = rng.permutation(rows).reshape(CHUNK, size)
        weight = 1 / priority[rows]
        yield rows, (weight / weight.mean()).astype(np.float32)


def uniformly(
    priority: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same, where every row that has any priority is as likely."""
    return by_priority(1.0 * (priority > 0), size, rng)

"""Which objects each update sees.

Most objects at most steps teach nothing. Batches are drawn by priority and weighted back, so the
objective is unchanged and rare events get the compute.
"""

from collections.abc import Callable, Iterator

import numpy as np

from causal_jax.local.forecast import Forecast
from causal_jax.local.pool import Pool
from causal_jax.training.log import CHUNK

Sampler = Callable[[np.ndarray, int, np.random.Generator], Iterator[tuple[np.ndarray, np.ndarray]]]


def surprise(pool: Pool) -> np.ndarray:
    """A priority `[M]` that needs no model: the size of the change."""
    size = np.minimum(np.linalg.norm(pool.change, axis=1), 6).astype(np.float64)
    return (size + size[pool.usable].mean() + 1e-9) * pool.usable


def doubt(forecast: Forecast) -> np.ndarray:
    """A priority `[M]` for objects where g is wrong, unsure or busy."""
    priority = np.zeros(len(forecast.edges))
    for prior, posterior in (
        (forecast.edges, forecast.posteriors),
        (forecast.others, forecast.other_posteriors),
    ):
        priority += (abs(prior - posterior) + np.sqrt(prior * (1 - prior)) + 0.3 * posterior).sum(1)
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


def in_frames(
    sampler: Sampler, priority: np.ndarray, count: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Has `sampler` draw whole frames of `count` objects each."""
    for frames, weight in sampler(priority.reshape(-1, count).min(1), size // count, rng):
        rows = count * frames[..., None] + np.arange(count)
        yield rows.reshape(CHUNK, size), weight.repeat(count, 1)

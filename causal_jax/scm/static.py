"""One graph for all time, and a model that obeys it (thesis 3.2)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from causal_jax.data.errors import require
from causal_jax.training.devices import host_rng
from causal_jax.training.regression import fit_mlp

_MOST_NUMBERS = 512  # In a state.
_ROUNDING = 1e-5  # A smaller coefficient, between standardised variables, is not evidence.


def static_graph(before: np.ndarray, after: np.ndarray, *, level: float = 0.01) -> np.ndarray:
    """Which variables ever help to predict which: `[n, n]`, with rows as causes.

    This is Granger's linear test, given all other variables. Its errors come from blocks of
    consecutive transitions, so they hold for correlated and heavy-tailed data. It misses an effect
    that has no linear part.

    Args:
      before, after: `[M, n]` or `[M, n, d]`, the two ends of M transitions, in order of time.
      level: the chance of any false edge.
    """
    before, after = _variables(before, after)
    rows, count, size = before.shape
    blocks = max(200, 10 * size**2)
    least = blocks + 10 * count * size
    require(rows >= least, f"this test needs at least {least} transitions, not {rows}")
    pieces = [np.array_split(x.reshape(rows, -1), blocks) for x in (before, after)]
    centre, spread = before.mean(0, dtype=float).ravel(), before.std(0, dtype=float).ravel()

    def moments(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, y = ((z - centre) / np.where(spread > 0, spread, 1) for z in (x, y))
        x = np.pad(x, ((0, 0), (0, 1)), constant_values=1)
        return x.T @ np.concatenate([x, y], 1)

    gram, cross = np.split(np.stack(list(map(moments, *pieces))), [count * size + 1], -1)
    inverse = np.linalg.pinv(gram.sum(0), 1e-10, hermitian=True)
    fit = inverse @ cross.sum(0)

    def by_pair(x: np.ndarray) -> np.ndarray:
        x = x[..., :-1, :].reshape(-1, count, size, count, size)
        return x.transpose(1, 3, 0, 2, 4).reshape(count, count, -1, size**2)

    sway, slopes = by_pair(inverse @ (cross - gram @ fit)), by_pair(fit)[:, :, 0]
    covariance = sway.swapaxes(-1, -2) @ sway + _ROUNDING**2 * np.eye(size**2)
    wald = (slopes * np.linalg.solve(covariance, slopes[..., None])[..., 0]).sum(-1)
    free = blocks - size**2
    return special.fdtrc(size**2, free, wald * free / (size**2 * blocks)) < level / count**2


def fit_masked(
    before: np.ndarray,
    after: np.ndarray,
    graph: np.ndarray,
    key: jax.Array,
    *,
    width: int = 64,
    updates: int = 1000,
) -> Callable[[np.ndarray], jax.Array]:
    """A network for each variable, which sees only its parents in `graph [n, n]`.

    Returns:
      A function from states to next states, both shaped like `before`.
    """
    x, y = _variables(before, after)
    require(np.shape(graph) == x.shape[1:2] * 2, f"the graph must be {x.shape[1]} by {x.shape[1]}")
    masks, rng = np.repeat(np.asarray(graph, bool).T, x.shape[2], 1), host_rng(key)
    networks = [
        fit_mlp(x.reshape(len(x), -1) * mask, y[:, j], rng, width=width, updates=updates)
        for j, mask in enumerate(masks)
    ]

    @jax.jit
    def predict(states: np.ndarray) -> jax.Array:
        flat = states.reshape(len(states), -1)
        parts = [f(jnp.where(mask, flat, 0)) for f, mask in zip(networks, masks, strict=True)]
        return jnp.stack(parts, 1).reshape(states.shape)

    return predict


def _variables(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    require(
        np.shape(before) == np.shape(after) and np.ndim(before) in (2, 3),
        "before and after must have one shape: [transitions, variables], or with features last",
    )
    before, after = np.atleast_3d(before), np.atleast_3d(after)
    require(before[:1].size <= _MOST_NUMBERS, f"a state holds at most {_MOST_NUMBERS} numbers")
    require(np.isfinite(before).all() and np.isfinite(after).all(), "states must be finite")
    return before, after

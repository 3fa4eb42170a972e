"""Stepwise regression, and a test of some columns given others."""

from collections.abc import Callable

import numpy as np

_COLLINEAR = 1e-7  # Of a column's square, that other columns must leave of it.
_MOST_COLUMNS, _MOST_TERMS = 48, 400


def fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The least-squares weights from `x [R, C]` to `y [R, ...]`."""
    gram = x.T @ x
    return np.linalg.solve(gram + np.diag(1e-10 * gram.diagonal() + 1e-12), x.T @ y)


def residual(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(y - x @ fit(x, y))


def quadratic(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Terms `[R, T]`: 1, `x [R, C]`, and its products if few. Also the columns that each reads."""
    count, ends = x.shape[1], np.triu_indices(x.shape[1] + 1)
    if len(ends[0]) > min(_MOST_TERMS, len(x) / 4):
        ends = np.arange(count + 1), np.full(count + 1, count)
    values, reads = np.insert(x.astype(float), count, 1, 1), np.eye(count + 1, count, dtype=bool)
    return values[:, ends[0]] * values[:, ends[1]], reads[ends[0]] | reads[ends[1]]


def unexplained(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`[C]`, the mean square that a `quadratic` in the rest of its group leaves of a column."""
    terms, reads = quadratic(x)
    gram, pulls, left = terms.T @ terms + 1e-6 * np.eye(len(reads)), terms.T @ x, []
    for i, group in enumerate(groups):
        used = ~reads[:, i] & ~reads[:, groups != group].any(1)
        left.append(
            x[:, i] @ x[:, i]
            - pulls[used, i] @ np.linalg.solve(gram[used][:, used], pulls[used, i])
        )
    return np.array(left) / len(x)


def stepwise(
    x: np.ndarray,
    y: np.ndarray,
    cost: Callable[[list[int]], np.ndarray],
    chosen: list[int],
    least_noise: float = 0.0,
) -> list[int]:
    """Adds and drops one column of `x [R, C]` at a time, from those `chosen` so far.

    A column is worth keeping if its chi-squared statistic is over `cost(the others) [C]`. The
    variance of the noise is taken to be at least `least_noise`.
    """
    chosen, products, rows = list(chosen), x.T @ y, len(y)
    squares, overlaps = np.square(x).sum(0) + 1e-12, {i: x[:, i] @ x for i in chosen}
    for _ in range(3 * _MOST_COLUMNS):
        overlap = np.array([overlaps[i] for i in chosen]).reshape(len(chosen), len(squares))
        inverse = np.linalg.inv(overlap[:, chosen] + np.diag(1e-10 * squares[chosen]))
        weights = inverse @ products[chosen]
        noise = (y @ y - weights @ products[chosen]) / max(1, rows - len(chosen))
        noise = max(noise, least_noise, 1e-9 * y @ y / rows, 1e-14)
        worth = weights**2 / inverse.diagonal() / noise
        worth -= [cost([j for j in chosen if j != i])[i] for i in chosen]
        if chosen and worth.min() < -1:
            del chosen[worth.argmin()]
            continue
        left = squares - (overlap * (inverse @ overlap)).sum(0)
        gain = (products - weights @ overlap) ** 2 / np.maximum(left, 1e-12)
        gain = np.where(left > _COLLINEAR * np.maximum(squares, rows), gain / noise, 0)
        gain -= cost(chosen)
        best = int(gain.argmax())
        if gain[best] <= 0 or len(chosen) >= min(_MOST_COLUMNS, rows // 4):
            break
        chosen.append(best)
        overlaps[best] = x[:, best] @ x
    return chosen


def evidence(tested: np.ndarray, given: np.ndarray, y: np.ndarray) -> float:
    """The chi-squared statistic of the columns `tested [R, C]`, beside those `given`.

    It is the lesser of two. One assumes even noise, and a single coincidence of two spikes fools
    it. The other assumes nothing, and spikes that never coincide fool it.
    """
    left = residual(given, np.column_stack([y, tested]))
    error, tested = left[:, 0], left[:, 1:]
    even, ones = tested * error.std(), np.ones(len(y))
    score, uneven = error @ tested, tested * error[:, None]
    plain = score @ np.linalg.pinv(even.T @ even, 1e-10, hermitian=True) @ score
    return float(min(plain * (1 - given.shape[1] / len(y)), score @ fit(uneven, ones)))


def correlations(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[I, J]` each, between centred columns with zeros for gaps: correlation, and as `evidence`.

    The latter is the signed root of the statistic.
    """
    score, squares = a.T @ b, (np.square(a), np.square(b))
    size = np.sqrt(np.outer(*(x.sum(0) for x in squares))) + 1e-12
    return score / size, score / np.maximum(
        size / len(a) ** 0.5, (squares[0].T @ squares[1]) ** 0.5
    )

"""The kinds of link, as the clusters among the estimated strengths of many pairs."""

from typing import NamedTuple

import numpy as np

from causal_jax.model.kinds import Kinds
from causal_jax.training.layers import Array

MOST_KINDS = 5  # With no link among them.
_FREEDOM = 4  # Of a cluster's Student-t, so that its tail does not pass for another kind.
_GAIN = 0.03  # In nats for each pair, that one more kind must bring.
_APART = 2.0  # Kinds are so many summed spreads apart.
_LEAST_SHARE, _LEAST_SPREAD = 1e-4, 0.01  # The latter is of the typical strength.
_MOST_PAIRS, _ROUNDS = 4000, 60
_SURE = 0.95


class _Mixture(NamedTuple):
    shares: np.ndarray
    strengths: np.ndarray
    spreads: np.ndarray

    def densities(
        self, estimate: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[K, R]` each: the joint density of kind and estimate, and the precision in effect."""
        blur = variance + self.spreads[:, None] ** 2
        tail = 1 + (estimate - self.strengths[:, None]) ** 2 / blur / _FREEDOM
        density = self.shares[:, None] * blur**-0.5 * tail ** (-(_FREEDOM + 1) / 2)
        return density + 1e-300, (1 + 1 / _FREEDOM) / (tail * blur)


def fit_kinds(estimate: Array, precision: Array) -> Kinds:
    """From each link's `estimate [R]` of its strength, and its `precision [R]`."""
    chosen = np.flatnonzero(precision >= np.quantile(precision, 0.1))
    chosen = np.random.default_rng(0).permutation(chosen)[:_MOST_PAIRS]
    values, noise = np.array(estimate, float)[chosen], 1 / np.array(precision, float)[chosen]
    fits = [_fit(values, noise, count) for count in range(1, MOST_KINDS)]
    scores = [
        np.log(fit.densities(values, noise)[0].sum(0)).mean()
        - count * max(_GAIN, 2 * np.log(len(values)) / len(values))
        if not count or _are_apart(fit)
        else -np.inf
        for count, fit in enumerate(fits)
    ]
    best = fits[int(np.argmax(scores))]
    order = np.append(0, 1 + np.argsort(best.strengths[1:]))
    shares, strengths, spreads = (x[order].astype(np.float32) for x in best)
    return Kinds(shares, strengths, spreads, mutual=0.0, rate=0.0)


def disagreement(first: Array, second: Array, kinds: Kinds) -> float:
    """How often two sure verdicts `[R, K]` differ, as a share of how often independent ones do."""
    sure = np.minimum(first.max(1), second.max(1)) > _SURE
    differ = (first.argmax(1) != second.argmax(1))[sure].sum() / max(1, sure.sum())
    return float(differ / max(0.02, 1 - np.square(kinds.shares).sum()))


def _fit(estimate: np.ndarray, variance: np.ndarray, count: int) -> _Mixture:
    """EM for no link and `count` kinds of link, which start spread over the notable strengths."""
    size = np.quantile(abs(estimate), 0.95) + 1e-9
    notable = estimate[abs(estimate) >= min(size / 6, abs(estimate).max())]
    strengths = np.append(0, np.quantile(notable, (np.arange(count) + 0.5) / count))
    fit = _Mixture(np.full(count + 1, 1 / (count + 1)), strengths, np.full(count + 1, size / 6))
    for _ in range(_ROUNDS):
        density, precision = fit.densities(estimate, variance)
        probs = density / density.sum(0)
        weight = probs * precision
        strengths = (weight @ estimate / (weight.sum(1) + 1e-30)) * (np.arange(count + 1) > 0)
        blur = variance + fit.spreads[:, None] ** 2
        wanted = (weight / blur * (estimate - strengths[:, None]) ** 2).sum(1)
        spreads = fit.spreads * np.sqrt(wanted / ((probs / blur).sum(1) + 1e-30))
        # No link must stay near no strength, or it would take all that the kinds leave.
        spreads[0] = min(spreads[0], size / 6)
        shares = np.maximum(probs.mean(1), _LEAST_SHARE)
        fit = _Mixture(shares / shares.sum(), strengths, spreads.clip(_LEAST_SPREAD * size, size))
    return fit


def _are_apart(fit: _Mixture) -> bool:
    used = fit.shares > 0.02
    strengths, spreads = fit.strengths[used], fit.spreads[used]
    gaps = abs(strengths[:, None] - strengths) - _APART * (spreads[:, None] + spreads)
    return bool(used[1:].all() and (gaps[np.triu_indices(len(gaps), 1)] > 0).all())

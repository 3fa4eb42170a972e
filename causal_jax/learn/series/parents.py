"""Which slots each effect depends on: those that stepwise regression picks, and a test confirms.

A *term* is one column of that regression: a curve of one slot, or the product of two.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from causal_jax.learn.series import stepwise
from causal_jax.learn.series.table import Rows, Table
from causal_jax.model.mechanisms import CURVES, curves

_CHANCE = 0.01  # Of any false link in a whole table.
_POOL, _PRODUCTS, _ROUNDS = 8, 12, 4
_BENT = 4.0  # What a curve or a product must bring beyond a straight line, in chi-squared.
_LEAST_NOISE = 0.02  # Of the variance that the own past leaves. Below it, errors are misfit.
_LEAST_ROWS = 20
_RECENT = 12  # Steps.


class Term(NamedTuple):
    """`curves(slot)[curve]`, or `slot * other`."""

    slot: int
    curve: int = 1
    other: int | None = None

    @property
    def slots(self) -> set[int]:
        return {self.slot} if self.other is None else {self.slot, self.other}


def columns(slots: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    """`[R, C]`, from all `slots`."""
    used, index = np.unique([term.slot for term in terms], return_inverse=True)
    bent = np.asarray(curves(slots.T[used.astype(int)]))
    found = bent[[term.curve for term in terms], index].astype(float)
    for row, term in zip(found, terms, strict=True):
        row *= 1 if term.other is None else slots[:, term.other]
    return found.T


def design(rows: Rows, terms: Sequence[Term]) -> np.ndarray:
    """The `columns` after a constant."""
    return np.column_stack([np.ones(len(rows.slots)), columns(rows.slots, terms)])


def threshold(table: Table) -> float:
    """The chi-squared that chance alone seldom gives any pair, at any lag."""
    return float(stats.chi2.isf(_CHANCE / (2 * table.count * len(table.source)), 1))


@dataclasses.dataclass(frozen=True)
class Regression:
    """Of one effect on the training rows, beyond the `clock [R, C]`, with sources `allowed`.

    `within` takes more of a clock out of tests. It gets columns, and their episodes and steps.
    """

    table: Table
    effect: int
    clock: np.ndarray
    allowed: np.ndarray
    within: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None

    @functools.cached_property
    def source(self) -> np.ndarray:
        return self.table.source

    @functools.cached_property
    def itself(self) -> int:
        """Its index among the sources. The reward is none of them."""
        return self.effect if self.effect < self.table.count else -1

    @functools.cached_property
    def known(self) -> np.ndarray:
        return self.table.train.known[:, self.effect]

    @functools.cached_property
    def y(self) -> np.ndarray:
        return self.beyond_clock(self.table.train.effects[:, self.effect, None])[:, 0]

    @functools.cached_property
    def own(self) -> list[Term]:
        """The terms of its own past, with no others beside them."""
        return self.choose([], np.flatnonzero(self.source == self.itself), 0.0)

    @functools.cached_property
    def alone(self) -> np.ndarray:
        """`[R]`, what they leave."""
        return self.errors(self.own)

    def beyond_clock(self, x: np.ndarray) -> np.ndarray:
        """`x [R, C]` less what the clock explains of the known rows, and zero in the others."""
        if self.known.all():
            return np.asarray(x - self.clock @ (self.clock.T @ x))
        return stepwise.residual(self.clock * self.known[:, None], x * self.known[:, None])

    def errors(self, terms: Sequence[Term]) -> np.ndarray:
        return stepwise.residual(self.beyond_clock(columns(self.table.train.slots, terms)), self.y)

    def causes(self, term: Term) -> set[int]:
        """The other sources that a term reads."""
        return {int(self.source[slot]) for slot in term.slots} - {self.itself}

    def choose(self, terms: list[Term], pool: np.ndarray, least_noise: float) -> list[Term]:
        """From these `terms`, with more from the slots in `pool`."""
        if self.known.sum() < _LEAST_ROWS or not len(pool):
            return terms
        slots, errors = self.table.train.slots, self.errors(terms)
        pool = np.union1d(pool, [slot for term in terms for slot in term.slots]).astype(int)
        options = [Term(slot, curve) for slot in pool.tolist() for curve in range(1, CURVES)]
        x = slots[:, pool]
        score = (x.T @ (x * np.float32(errors[:, None]))) ** 2 / (np.square(x).T @ np.square(x) + 1)
        best = np.unravel_index(np.argsort(-np.triu(score, 1), None)[:_PRODUCTS], score.shape)
        options += [
            Term(int(pool[a]), 1, int(pool[b])) for a, b in zip(*best, strict=True) if a < b
        ]
        options = list(dict.fromkeys(terms + options))

        ends = np.array([[min(term.slots), max(term.slots)] for term in options])
        strict, lenient = threshold(self.table), np.log(self.known.sum()) + 2
        bent = _BENT * np.array([term[1:] != (1, None) for term in options])

        def cost(chosen: list[int]) -> np.ndarray:
            free = self.source == self.itself
            free[ends[chosen]] = True
            new = (~free[ends]).sum(1) - (~free[ends[:, 0]] & (ends[:, 0] == ends[:, 1]))
            # There are as many more pairs of slots to choose from as there are slots.
            return np.asarray(
                np.choose(new, [lenient, strict, strict + 2 * np.log(len(free))]) + bent
            )

        x = self.beyond_clock(columns(slots, options))[self.known]
        found = stepwise.stepwise(x, self.y[self.known], cost, [*range(len(terms))], least_noise)
        return [options[i] for i in found]

    def evidence(
        self, terms: list[Term], groups: Sequence[list[Term]], beside: np.ndarray | None = None
    ) -> list[float]:
        """Of each group among the `terms`, beyond the others and any columns `beside [R, C]`.

        Only rows in which all are recorded count: where a parent is missing, its relatives help.
        """
        train = self.table.train
        whole = self.known & train.recorded[:, [s for term in terms for s in term.slots]].all(1)
        extra = train.slots[:, :0] if beside is None else beside
        whole &= np.isfinite(extra).all(1)
        if whole.sum() < max(_LEAST_ROWS, 2 * len(terms)):
            whole = self.known
        x = [train.effects[:, self.effect], columns(train.slots, terms), np.nan_to_num(extra)]
        both = stepwise.residual(self.clock[whole], np.column_stack(x)[whole])
        if self.within:
            both = self.within(both, train.episode[whole], train.step[whole])
        found = []
        for group in groups:
            tested = np.isin(np.arange(both.shape[1] - 1), [terms.index(term) for term in group])
            chi = stepwise.evidence(both[:, 1:][:, tested], both[:, 1:][:, ~tested], both[:, 0])
            found.append(chi - _BENT * (len(group) - 1))
        return found

    def confirm(
        self, terms: list[Term], *beside: np.ndarray
    ) -> tuple[list[Term], dict[int, float]]:
        """Drops the weakest cause until all pass. Returns the terms, and each cause's evidence."""
        while found := self.test(terms, *beside):
            weakest = min(found, key=found.__getitem__)
            if found[weakest] >= threshold(self.table):
                break
            terms = [term for term in terms if weakest not in self.causes(term)]
        return terms, found

    def test(self, terms: list[Term], *beside: np.ndarray) -> dict[int, float]:
        """The evidence of each cause in the `terms`.

        A term must tell more than its own recent mean does. Slow series, like random walks, go
        together by chance far more often than a plain test allows for.
        """
        causes = sorted({cause for term in terms for cause in self.causes(term)})
        if not causes:
            return {}
        groups = [[term for term in terms if cause in self.causes(term)] for cause in causes]
        x = columns(self.table.train.slots, [term for term in terms if self.causes(term)])
        recent = sum(np.roll(x, lag, 0) for lag in range(1, _RECENT + 1)) / _RECENT
        found = self.evidence(terms, groups, np.hstack([recent, *beside]))
        return dict(zip(causes, found, strict=True))


def find_terms(regressions: Sequence[Regression], news: np.ndarray) -> list[list[Term]]:
    """For each effect. `news` holds what the own past leaves of each slot.

    The last frame gets the first say. On smooth data the own past gives away the force that a
    parent has been exerting, and a search that began there would never find that parent.
    """
    table = regressions[0].table
    terms: list[list[Term]] = [[] for _ in regressions]
    views = [news, table.train.slots, np.square(table.train.slots.clip(-5, 5))]
    views = [(x - x.mean(0)) / (x.std(0) + 1e-9) for x in views]
    for longest in sorted({1, table.schema.window}):
        near = [x[:, : table.actions + longest * table.count] for x in views]
        unsettled = list(range(len(regressions)))
        for _ in range(_ROUNDS):
            pools = _screen(
                [regressions[i] for i in unsettled], [terms[i] for i in unsettled], near
            )
            for i, pool in zip(list(unsettled), pools, strict=True):
                regression, before = regressions[i], set(terms[i])
                least = _LEAST_NOISE * np.square(regression.alone).sum()
                terms[i] = regression.choose(terms[i], pool, least / max(1, regression.known.sum()))
                if set(terms[i]) == before:
                    unsettled.remove(i)
            if not unsettled:
                break
    return terms


def _screen(
    regressions: list[Regression], terms: list[list[Term]], views: list[np.ndarray]
) -> Iterator[np.ndarray]:
    """For each effect, the few slots worth a closer look, by their `views` in `find_terms`."""
    table, size = regressions[0].table, views[0].shape[1]
    source, lag, (_, slots, squares) = table.source[:size], table.lag[:size], views
    errors = np.array(list(map(Regression.errors, regressions, terms)), np.float32)
    # A slot that only multiplies another shows in the size of the errors.
    scores = np.stack([abs(errors @ view) for view in views] + [abs(errors) @ squares], 1)
    for regression, found, error, score in zip(regressions, terms, errors, scores, strict=True):
        read = list(dict.fromkeys(slot for term in found for slot in term.slots))
        partners = abs((slots[:, read[:_POOL]].T * error) @ slots).max(0, initial=0)
        allowed = np.flatnonzero(regression.allowed[source])
        pool = [allowed[np.argsort(-x[allowed])[:_POOL]] for x in (*score, partners)]
        # The own past and the last steps of its causes always get a look, as do a few sources.
        pool.append(np.flatnonzero(source == regression.itself))
        pool.append(np.flatnonzero(np.isin(source, source[read]) & (lag <= 2)))
        pool.append(allowed[lag[allowed] == 1] if table.count <= 4 * _POOL else allowed[:0])
        yield np.concatenate(pool)

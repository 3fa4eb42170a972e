"""The graph among series: lagged links, and apart from them the links within a step."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from causal_jax.learn.series import clock, parents, stepwise
from causal_jax.learn.series.parents import Regression, Term
from causal_jax.learn.series.table import Table
from causal_jax.model.mechanisms import curves

_TIED, _ASYMMETRIC = 3.0, 5.0  # Standard errors.
_PARTNERS = 4  # Series of the same step, beside which an effect's lagged links are tested again.
_MOST_UNCONFIRMED, _LEAST_DIRECTION = 0.49, 0.1
_MANY_TRIALS = 20
_CLEAR_SIGN = 0.5  # The correlation of a cause with what it brings about.


class Link(NamedTuple):
    """`lags` has the strongest first. `sign` is zero if the effect both rises and falls."""

    cause: int
    effect: int
    evidence: float
    lags: list[int]
    sign: int


@dataclasses.dataclass(frozen=True)
class Graph:
    """What the training rows say about N series.

    Attributes:
      terms, own: for each effect, all that it reads, and what it would read of itself alone.
      links: from sources to effects.
      chances, sizes: `[cause, effect]`, the probability of each link that did not pass, and the
        influence that it would have.
      same_step: `[N, N]`, the correlation of two series' errors, where they are linked.
      seasons: the period of each, in steps.
      clocked: whether trends and seasons explain much of some series.
    """

    terms: list[list[Term]]
    own: list[list[Term]]
    links: list[Link]
    chances: np.ndarray
    sizes: np.ndarray
    same_step: np.ndarray
    seasons: list[float]
    clocked: bool


def find_graph(table: Table) -> Graph:
    train, count, threshold = table.train, table.count, parents.threshold(table)
    duplicates = table.duplicates
    usable = np.isfinite(table.sources.spread)
    usable[list(duplicates)] = False
    changes = train.effects[:, :count] * usable[:count]
    # An agent's many short trials swing alike after each reset, and that is no season.
    trials = table.actions and len(np.unique(train.episode)) > _MANY_TRIALS
    seasons = [] if trials else clock.find_seasons(changes, train.episode, train.step)
    basis = clock.clock_basis(train.episode, train.step, seasons)
    sources = np.arange(len(usable))
    regressions = [
        Regression(table, i, basis, usable & (sources != duplicates.get(i, -1)))
        for i in range(train.effects.shape[1])
    ]
    alone = np.column_stack([x.alone for x in regressions[:count]]) * usable[:count]
    news = _lagged(table, alone)
    terms = [
        x.confirm(found)[0]
        for x, found in zip(regressions, parents.find_terms(regressions, news), strict=True)
    ]
    errors = (
        np.column_stack([regressions[i].errors(terms[i]) for i in range(count)]) * usable[:count]
    )
    after = np.where(train.known[:, :count], table.latest(train) + train.effects[:, :count], np.nan)
    same_step, partners = _link_within_step(errors, np.nan_to_num(after), threshold)

    # `[W, cause, effect]`: how the news of each series goes with that of each other.
    size, lagged = (
        x.reshape(-1, count, count) for x in stepwise.correlations(news[:, table.actions :], alone)
    )
    together, links = stepwise.correlations(alone, alone)[1], []
    # A forecast has no clock, so its own past must stand in for one.
    level = np.full((len(alone), 1), len(alone) ** -0.5)
    plain = [dataclasses.replace(x, clock=level) for x in regressions]
    steady = clock.steady_basis(train.step, seasons)
    for j, regression in enumerate(regressions):
        terms[j], evidence = regression.confirm(terms[j])
        if j < count and evidence:
            kept = _beside_partners(regression, terms, partners[j], after)
            driven = _is_driven(regression, terms[j], together[j])
            kept &= _under_other_clocks(plain[j], terms[j], evidence, steady, seasons)
            false = {
                i
                for i, value in evidence.items()
                if i < count
                and (i not in kept or _is_echo(lagged, together, (i, j), value, driven))
            }
            terms[j] = [term for term in terms[j] if not regression.causes(term) & false]
        left = {cause for term in terms[j] for cause in regression.causes(term)}
        links += [_describe(regression, terms[j], i, evidence[i]) for i in sorted(left)]

    squares = np.array([[np.square(x.alone).sum() for x in each] for each in (regressions, plain)])
    chance = 1 - (basis.shape[1] + threshold + 3 * basis.shape[1] ** 0.5) / len(alone)
    statistic = lagged**2 - 2 * np.log(np.arange(1, len(lagged) + 1))[:, None, None]
    chances = special.expit((statistic.max(0) - threshold) / 2).clip(max=_MOST_UNCONFIRMED)
    # If one of two series acts within a step, some of that must spill over into the next.
    chances = np.where(same_step, _MOST_UNCONFIRMED * _direction(alone), chances / 2)
    return Graph(
        terms=[list(dict.fromkeys(found + x.own)) for found, x in zip(terms, plain, strict=True)],
        own=[x.own for x in plain],
        links=links,
        chances=chances * ~np.eye(count, dtype=bool),
        sizes=abs(np.take_along_axis(size, statistic.argmax(0)[None], 0)[0]),
        same_step=same_step,
        seasons=[2 * np.pi / frequency for frequency in seasons],
        clocked=bool((squares[0] < chance * squares[1]).any()),
    )


def _lagged(table: Table, errors: np.ndarray) -> np.ndarray:
    """The variables' `errors [R, N]` in the layout of the slots, and zero where unknown."""
    train, parts = table.train, [table.train.slots[:, : table.actions]]
    for lag in range(1, table.schema.window + 1):
        follows = (np.roll(train.episode, lag) == train.episode) & (
            np.roll(train.step, lag) == train.step - lag
        )
        parts.append(np.roll(errors, lag, 0) * follows[:, None])
    return np.hstack(parts, dtype=np.float32)


def _link_within_step(
    errors: np.ndarray, after: np.ndarray, threshold: float
) -> tuple[np.ndarray, list[list[int]]]:
    """`Graph.same_step` and each series' closest partners, from the `errors [R, N]` in `after`.

    Two series are linked if each one's error needs the other's, beside those of all the rest.
    """
    count, scaled = errors.shape[1], errors / (errors.std(0) + 1e-9)
    correlation, straight = stepwise.correlations(errors, errors)
    squares = np.square(after.clip(-5, 5)) - np.square((after - errors).clip(-5, 5))
    squares = (squares - squares.mean(0)) * (errors != 0) / (squares.std(0) + 1e-9)
    bent = stepwise.correlations(squares, errors)[1]
    strength = np.maximum(straight**2, np.maximum(bent**2, bent.T**2) / 2) * ~np.eye(
        count, dtype=bool
    )
    needed = np.zeros((count, count), bool)
    for j in np.flatnonzero((strength > threshold).any(0)):
        near = np.flatnonzero(strength[:, j] > threshold)
        x = np.hstack([scaled[:, near], squares[:, near]])
        cost = functools.partial(_flat, np.full(x.shape[1], threshold))
        needed[np.tile(near, 2)[stepwise.stepwise(x, errors[:, j], cost, [])], j] = True
    linked = (needed & needed.T) | ((needed | needed.T) & (straight**2 < threshold))
    order = np.argsort(-strength * linked, 1)[:, :_PARTNERS]
    return correlation * linked, [[i for i in row if linked[j, i]] for j, row in enumerate(order)]


def _flat(cost: np.ndarray, chosen: list[int]) -> np.ndarray:
    return cost


def _beside_partners(
    regression: Regression, terms: list[list[Term]], partners: list[int], after: np.ndarray
) -> set[int]:
    """The causes that are still needed once the `partners` are known `after [R, N]` the step.

    A series that acts within a step would otherwise seem to act through its own past.
    """
    own = terms[regression.effect]
    causes = {cause for term in own for cause in regression.causes(term)}
    if not partners:
        return causes
    theirs = {x for i in partners for x in terms[i] if not regression.causes(x) & causes}
    earlier = parents.columns(regression.table.train.slots, sorted(theirs - {*own}, key=repr))
    return {*regression.confirm(own, earlier, *np.asarray(curves(after[:, partners]))[1:4])[1]}


def _under_other_clocks(
    plain: Regression,
    terms: list[Term],
    evidence: dict[int, float],
    steady: np.ndarray,
    seasons: list[float],
) -> set[int]:
    """The causes that keep their `evidence` with no trend taken out, and with one in each episode.

    Too little of a clock links the series that follow it. Too much links an effect back to its
    cause, since a fitted trend knows the future.
    """
    others = [dataclasses.replace(plain, clock=steady)]
    if np.ptp(plain.table.train.episode):
        within = functools.partial(clock.beyond_own_clocks, seasons=seasons)
        others.append(dataclasses.replace(plain, within=within))
    found = [x.test(list(dict.fromkeys(terms + plain.own))) for x in others]
    most = parents.threshold(plain.table)
    return {i for i, value in evidence.items() if min(x[i] for x in found) >= min(most, value / 2)}


def _is_driven(regression: Regression, terms: list[Term], together: np.ndarray) -> bool:
    """Whether the series that it moves `together [N]` with, other than its causes, foretell it.

    Then they all are likely to be sensors of one hidden driver.
    """
    table, weights = regression.table, together * (abs(together) > _TIED - 1)
    weights[[i for term in terms for i in regression.causes(term) if i < len(weights)]] = 0
    weights[regression.effect] = 0
    pooled = table.latest(table.train) @ weights[:, None]
    given = regression.beyond_clock(parents.columns(table.train.slots, terms))
    return stepwise.evidence(regression.beyond_clock(pooled), given, regression.y) > _TIED**2


def _is_echo(
    lagged: np.ndarray, together: np.ndarray, link: tuple[int, int], evidence: float, driven: bool
) -> bool:
    """Whether i leads j no more than j leads i, and no more than the two move together.

    A hidden driver ties their news at the same step or, if it is slow, a little at every lag.
    """
    i, j = link
    lag = abs(lagged[:, i, j]).argmax()
    sign = np.sign(lagged[lag, i, j])
    forward, backward = sign * lagged[:, i, j], sign * lagged[:, j, i]
    rest = np.concatenate(
        [np.delete(forward, lag), np.delete(backward, lag), [sign * together[i, j]]]
    )
    tied = max(abs(together[i, j]), rest.sum() / len(rest) ** 0.5) > _TIED
    stands_out = forward[lag] > max(abs(together[i, j]), rest.mean()) + _TIED + 0.5
    one_sided = abs(forward[lag] - backward[lag]) > max(_ASYMMETRIC, forward[lag] / 2)
    nonlinear = evidence**0.5 > 2 * forward[lag] + 2
    # The clearest sensor of a driver leads the others.
    return bool(tied and not (stands_out or nonlinear or (one_sided and not driven)))


def _direction(errors: np.ndarray) -> np.ndarray:
    """`[cause, effect]`, the probability of each direction, for series that move together.

    An effect adds noise to its cause, and so is less skewed (Hyvärinen and Smith, 2013). Gaussian
    errors give a half.
    """
    x = (errors / (errors.std(0) + 1e-9)).clip(-4, 4)
    x = x * np.sign((x**3).sum(0))
    moment, square = np.square(x).T @ x, (x**4).T @ x**2
    spread = np.sqrt(abs(square + square.T - 2 * np.sign(x.T @ x) * ((x**3).T @ x**3))) + 1e-9
    sigmas = np.sign(x.T @ x) * (moment - moment.T) / spread
    return np.asarray(special.ndtr(sigmas).clip(_LEAST_DIRECTION, 1 - _LEAST_DIRECTION))


def _describe(regression: Regression, terms: list[Term], cause: int, evidence: float) -> Link:
    table = regression.table
    slots = sorted({s for term in terms for s in term.slots if table.source[s] == cause})
    groups = [[term for term in terms if slot in term.slots] for slot in slots]
    if len(slots) > 1:
        slots = [slots[i] for i in np.argsort(regression.evidence(terms, groups))[::-1]]
    x = regression.beyond_clock(parents.columns(table.train.slots, [*terms, Term(slots[0])]))
    weights = stepwise.fit(x[:, :-1], regression.y) * [slots[0] in term.slots for term in terms]
    slope = stepwise.correlations(x[:, :-1] @ weights[:, None], x[:, -1:])[0].item()
    sign = int(np.sign(slope) * (abs(slope) > _CLEAR_SIGN))
    return Link(cause, regression.effect, evidence, table.lag[slots].tolist(), sign)

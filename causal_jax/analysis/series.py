"""The verdict on series, and their links in the user's names."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from causal_jax.analysis.company import Estimate
from causal_jax.analysis.verdict import Finding, Verdict
from causal_jax.data.trajectories import Trajectories
from causal_jax.learn.run import Run
from causal_jax.learn.series import parents, stepwise
from causal_jax.learn.series.graph import Graph, find_graph
from causal_jax.learn.series.mechanisms import fit_mechanisms, forecast_errors
from causal_jax.learn.series.table import Table, read_table
from causal_jax.model import predictions
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.model import Model

_STRETCH = 16  # Steps that count as one piece of evidence.
_LEAST_ROWS_FOR_NONE = 300
_WORSE = 1.25  # Times the error of least squares.
_NEGLIGIBLE = 0.01  # Of the variance of a change.
_CHECKED_STATES = 100_000


def discover_series(run: Run) -> Finding:
    corpus = run.corpus
    files = [corpus.cleaned(file) for file in range(len(corpus.files))]
    table = read_table(corpus.schema, files, corpus.train, corpus.held_out)
    graph, count = find_graph(table), table.count
    linked = sorted({x.effect for x in graph.links if max(x.cause, x.effect) < count})
    gain = _gain(table, graph, linked)
    if linked and gain.value <= 0:
        graph = _without_links(table, graph)
    model = fit_mechanisms(run, table, graph)
    errors, influence = _measure(model, files, corpus.tests(_CHECKED_STATES))
    model = model.replace(
        support=model.support.replace(error=errors[0].sum() / (errors[1].sum() or 1))
    )

    varies = errors[1] > 0
    shares = {"model": errors[0, varies] / errors[1, varies], **_baselines(table, graph, varies)}
    ours, theirs = (shares[name] + _NEGLIGIBLE for name in ("model", "least_squares"))
    # Least squares gains from a shared clock or driver, which no link should stand for.
    excused = graph.clocked or graph.same_step.any() or not varies.any()
    loses = not excused and np.log(ours / theirs).mean() > np.log(_WORSE)
    missable = float(
        (parents.threshold(table) ** 0.5 + 1) / max(1, _count_rows(table).min()) ** 0.5
    )
    figures = {
        "gain_over_no_edges": gain._asdict(),
        "relative_errors": {n: float(x.sum() / max(1, len(x))) for n, x in shares.items()},
        "missable_influence": missable,
    }
    verdict = _decide(table, graph, bool(linked), gain, loses, missable)
    names = _names(table, corpus.files[0].action_names)
    return Finding(
        model, verdict, figures, {"series": _describe(table, graph, model, influence, names)}
    )


def _decide(
    table: Table, graph: Graph, linked: bool, gain: Estimate, loses: bool, missable: float
) -> Verdict:
    rows, lags, scarce = _count_rows(table).min(), table.schema.window, _find_scarce(table)
    gaps = f"gaps could hide links of {', '.join(scarce)}, seldom recorded two steps in a row"
    if loses:
        reason = (
            "on held-out data the model loses to least squares, so its graph is not to be trusted"
        )
        return Verdict("poor_fit", f"Poor fit: {reason}.", True)
    if linked and gain.value > 0:
        reason = (
            "The series interact: the past of some predicts others beyond their own past and any "
            f"trend or season. On held-out steps that gains {gain.value:.2g} nats a number."
        )
        reason += f" But {gaps}." * bool(scarce)
        return Verdict("interaction", reason, True)
    if graph.same_step.any():
        reason = (
            "Some series move together within a step, and none clearly leads. That is a common "
            "cause, or an influence faster than the step, whose direction the data does not show."
        )
        return Verdict("common_cause", reason, False)
    if linked or rows < _LEAST_ROWS_FOR_NONE:
        reason = f"no evidence of interaction, but {rows} steps could easily hide it"
        reason = f"no evidence of interaction, but {gaps}" if scarce else reason
        reason = (
            "the links that training found did not hold on held-out steps" if linked else reason
        )
        return Verdict("too_little_data", f"Too little data: {reason}.", False)
    reason = (
        f"No evidence of interaction at lags of up to {lags}. A steady influence below about "
        f"{missable:.2g} of the spread that a series' own past leaves could have been missed, and "
        "so could a larger one that is rare."
    )
    return Verdict("no_interaction", reason, False)


def _count_rows(table: Table) -> np.ndarray:
    """`[N]`, the training steps that show each series change. A constant one hides nothing."""
    train, count = table.train, table.count
    constant = np.isinf(table.sources.spread[:count]) & train.known[:, :count].any(0)
    return np.where(constant, len(train.step), train.known[:, :count].sum(0))


def _find_scarce(table: Table) -> list[str]:
    """The series whose gaps leave too few steps for a test."""
    least = min(_LEAST_ROWS_FOR_NONE, len(table.train.step) / 2)
    return [table.schema.series[i] for i in np.flatnonzero(_count_rows(table) < least)]


def _gain(table: Table, graph: Graph, effects: list[int]) -> Estimate:
    """Of the terms of these `effects` over their own past alone, in held-out nats a number."""
    held_out, gains = table.held_out, np.zeros(len(table.held_out.step))
    for j in effects:
        options = graph.own[j], graph.terms[j]
        alone, together = (forecast_errors(table, held_out, j, terms) for terms in options)
        scale = 3 * np.square(alone).mean() + 1e-12
        gains += 2 * (np.log1p(alone**2 / scale) - np.log1p(together**2 / scale))
    sums = np.bincount(np.arange(len(gains)) // _STRETCH, gains)
    total = max(1, held_out.known[:, effects].sum())
    return Estimate(float(sums.sum() / total), float(sums.std() * len(sums) ** 0.5 / total))


def _without_links(table: Table, graph: Graph) -> Graph:
    """The action and the reward keep theirs."""
    source, count = table.source, table.count
    terms = [
        [
            x
            for x in found
            if j >= count or all(source[s] == j or source[s] >= count for s in x.slots)
        ]
        for j, found in enumerate(graph.terms)
    ]
    read = {(source[s], j) for j, found in enumerate(terms) for x in found for s in x.slots}
    links = [x for x in graph.links if (x.cause, x.effect) in read]
    return dataclasses.replace(graph, terms=terms, links=links)


def _measure(
    model: Model, files: list[Trajectories], tests: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """On the `tests`: `[2, N]` squared errors and changes, and the mean influence `[N, K]`."""
    errors, influence, steps = np.zeros((2, 1)), np.zeros(()), np.zeros(())
    for data, frames in zip(files, tests, strict=True):
        for _, step in predictions.steps(model, data, frames):
            assert step.posterior is not None
            both = np.square([step.posterior.error, step.posterior.change])[..., 0]
            errors = errors + (both * step.posterior.known).sum(1)
            influence, steps = influence + step.influence.sum(0), steps + (step.senders >= 0).sum(0)
    return errors, influence / steps.clip(1)


def _baselines(table: Table, graph: Graph, effects: np.ndarray) -> dict[str, np.ndarray]:
    """The held-out errors of the marked `effects [N]`, as shares of those of no change."""
    train, held_out, count = table.train, table.held_out, table.count
    lags = np.clip(len(train.step) // (10 * count), 1, table.schema.window)
    x, unseen = (
        np.insert(v.slots[:, table.lag <= lags], 0, 1, 1).astype(float) for v in (train, held_out)
    )
    share = train.known[:, :count].mean(0).clip(1e-9)  # Gaps hold zeros, which shrink the fit.
    guess = unseen @ stepwise.fit(x, train.effects[:, :count] / share)
    errors = {
        "no_edges": np.transpose(
            [forecast_errors(table, held_out, j, graph.own[j]) for j in range(count)]
        ),
        "least_squares": (held_out.effects[:, :count] - guess) * held_out.known[:, :count],
    }
    total = np.square(held_out.effects[:, :count]).sum(0) + 1e-12
    return {name: (np.square(x).sum(0) / total)[effects] for name, x in errors.items()}


def _names(table: Table, actions: tuple[str, ...] | None) -> list[str]:
    """Of the sources."""
    named = actions if actions and len(actions) == table.actions else None
    return [*table.schema.series, *(named or (f"action {i}" for i in range(table.actions)))]


def _describe(
    table: Table, graph: Graph, model: Model, influence: np.ndarray, names: list[str]
) -> dict[str, object]:
    causes, count, links = model.causes, table.count, []
    assert isinstance(causes, Mechanisms)
    for link in sorted(graph.links, key=lambda link: -link.evidence):
        found: dict[str, object] = {
            "cause": names[link.cause],
            "effect": names[link.effect] if link.effect < count else "reward",
            "lag": link.lags[0],
            "lags": sorted(link.lags),
            "sign": link.sign,
        }
        if max(link.cause, link.effect) < count:
            at = link.effect, (causes.senders[link.effect] == link.cause).argmax()
            found |= {"influence": float(influence[at]), "on": float(causes.shares[at] or 1)}
        links.append(found)
    return {
        "links": links,
        "same_step": [
            {"between": [names[i], names[j]], "correlation": float(graph.same_step[i, j])}
            for i, j in np.argwhere(np.triu(graph.same_step))
        ],
        "constant": [names[i] for i in np.flatnonzero(np.isinf(table.sources.spread[:count]))],
        "untested": _find_scarce(table),
        "duplicates": {names[copy]: names[first] for copy, first in graph.duplicates.items()},
        "seasons": graph.seasons,
    }

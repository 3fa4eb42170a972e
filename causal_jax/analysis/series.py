"""The verdict on series, and their links in the user's names."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from causal_jax.analysis import factored
from causal_jax.analysis.company import Estimate
from causal_jax.analysis.gains import gain_of_links
from causal_jax.analysis.independence import find_groups
from causal_jax.analysis.verdict import Finding, Verdict
from causal_jax.data.trajectories import Trajectories
from causal_jax.learn.run import Run
from causal_jax.learn.series import parents, stepwise
from causal_jax.learn.series.factored import fit_forecast, fit_joint, read_inputs
from causal_jax.learn.series.graph import Graph, find_graph
from causal_jax.learn.series.mechanisms import assemble, fit_mechanisms, forecast_errors
from causal_jax.learn.series.table import Table, read_table
from causal_jax.learn.signals import add_signals, read_steps
from causal_jax.model import predictions
from causal_jax.model.factored import Factored
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.model import Model
from causal_jax.training import log as logs

_LEAST_ROWS_FOR_NONE = 300
_WORSE = 1.25  # Times the error of least squares.
_NEGLIGIBLE = 0.01  # Of the variance of a change.
_CHECKED_STATES = 100_000
_LEAST_HELD_OUT = 100  # Steps.
_EXACT, _CLEARLY_LESS = 0.05, 0.8  # A share of a change's variance, and of the mechanisms' error.
_POOR_FIT = Verdict(
    "poor_fit",
    "Poor fit: on held-out data the model loses to least squares, so its graph is not to be "
    "trusted.",
    True,
)


def discover_series(run: Run) -> Finding:
    corpus = run.corpus
    files = [corpus.cleaned(file) for file in range(len(corpus.files))]
    table = read_table(corpus.schema, files, corpus.train, corpus.held_out)
    names = _names(table, corpus.files[0].action_names)
    joint = fit_joint(run, table) if _count_whole(table) >= _LEAST_HELD_OUT else None
    errors = factored.joint_errors(joint, table) if joint else np.ones(1)
    # Noise and longer lags are for mechanisms, which are slower to find.
    exact = joint and errors.max() < _EXACT and not factored.misses_lags(joint, table)
    found = None if exact else _with_mechanisms(run, table, files, names)
    if joint and (not found or errors.mean() < _CLEARLY_LESS * np.mean(found.errors)):
        found = _with_factors(run, table, files, names, joint, errors)
    assert found is not None
    model = add_signals(run, found.model, read_inputs(run, table))
    if model.signals:
        unseen = read_steps(run, found.model, model.signals, corpus.tests(_CHECKED_STATES))
        found.links.extend(factored.describe_signals(model.signals, table, unseen, names))
    constant = np.isinf(table.sources.spread[: table.count])
    series = {
        "links": found.links,
        **found.details,
        "constant": [names[i] for i in np.flatnonzero(constant)],
        "untested": _find_scarce(table),
        "duplicates": {names[copy]: names[first] for copy, first in table.duplicates.items()},
        "errors": dict(zip(names, found.errors.tolist(), strict=False)),
        "actions": names[table.count :],
    }
    return Finding(model, found.verdict, found.figures, {"series": series})


class _Found(NamedTuple):
    model: Model
    verdict: Verdict
    figures: Mapping[str, object]
    errors: np.ndarray  # [N], held out, as shares of the variance of each change
    links: list[dict[str, object]]
    details: Mapping[str, object]


def _with_mechanisms(run: Run, table: Table, files: list[Trajectories], names: list[str]) -> _Found:
    graph, count = find_graph(table), table.count
    linked = sorted({x.effect for x in graph.links if max(x.cause, x.effect) < count})
    gain = _gain(table, graph, linked)
    if linked and gain.value <= 0:
        graph = _without_links(table, graph)
    model, errors, influence = _measure(run, fit_mechanisms(run, table, graph), files)
    alone = [forecast_errors(table, table.held_out, j, graph.own[j]) for j in range(count)]
    shares, loses = _compare(table, errors, {"no_edges": np.transpose(alone)})
    # Least squares gains from a shared clock or driver, which no link should stand for.
    loses &= not (graph.clocked or graph.same_step.any())
    missable = float(
        (parents.threshold(table) ** 0.5 + 1) / max(1, _count_rows(table).min()) ** 0.5
    )
    figures = {
        "gain_over_no_edges": gain._asdict(),
        "relative_errors": shares,
        "missable_influence": missable,
    }
    verdict = _POOR_FIT if loses else _decide(table, graph, bool(linked), gain, missable)
    links = np.zeros((count, len(names)), bool)
    links[:, :count] = graph.same_step != 0
    for link in graph.links:
        links[link.effect : link.effect + 1, link.cause] = True
    left = _unexplained(errors)
    details = {
        "same_step": [
            {"between": [names[i], names[j]], "correlation": float(graph.same_step[i, j])}
            for i, j in np.argwhere(np.triu(graph.same_step))
        ],
        "seasons": graph.seasons,
        "groups": find_groups(table, links, left, 0.0 * links),
    }
    return _Found(model, verdict, figures, left, _describe(graph, model, influence, names), details)


def _with_factors(
    run: Run,
    table: Table,
    files: list[Trajectories],
    names: list[str],
    joint: Factored,
    ungated: np.ndarray,
) -> _Found:
    """`ungated [N]` is the held-out error of the `joint` network."""
    stages, causes = len(run.log.stages), fit_forecast(run, table, joint)
    slopes = factored.held_out_slopes(causes, table)
    verdict, gain = factored.judge(causes, table, slopes)
    links = np.isfinite(causes.thresholds)
    if not verdict.has_edges:
        is_action = np.arange(len(names)) >= table.count
        causes = causes.replace(thresholds=np.where(is_action, causes.thresholds, np.inf))
    model = assemble(table, causes, frames=1).replace(
        config=run.config, curves=logs.curves(run.log.stages[stages:])
    )
    model, errors, _ = _measure(run, model, files)
    (shares, loses), left = _compare(table, errors, {}), _unexplained(errors)
    varies = causes.scale > 0
    figures = {
        "gain_over_no_edges": gain._asdict(),
        "relative_errors": shares
        | {"ungated_network": float(ungated.sum() / max(1, varies.sum()))},
    }
    details = {
        "same_step": [],
        "seasons": [],
        "groups": find_groups(table, links, ungated, np.sqrt(np.square(slopes).mean(0))),
    }
    described = factored.describe_links(causes, table, slopes, names)
    return _Found(model, _POOR_FIT if loses else verdict, figures, left, described, details)


def _decide(table: Table, graph: Graph, linked: bool, gain: Estimate, missable: float) -> Verdict:
    rows, lags, scarce = _count_rows(table).min(), table.schema.window, _find_scarce(table)
    gaps = f"gaps could hide links of {', '.join(scarce)}, seldom recorded two steps in a row"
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
    held_out = table.held_out
    alone, together = (
        np.reshape(
            [forecast_errors(table, held_out, j, terms[j]) for j in effects],
            (len(effects), len(held_out.step)),
        )
        for terms in (graph.own, graph.terms)
    )
    return gain_of_links(alone, together, int(held_out.known[:, effects].sum()))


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
    run: Run, model: Model, files: list[Trajectories]
) -> tuple[Model, np.ndarray, np.ndarray]:
    """The model with its held-out error noted, that error, and the mean influence `[N, K]`.

    The error is `[3, N]`: the means of its square, of the change's square, and of the change.
    """
    sums, influence, steps = np.zeros((4, 1)), np.zeros(()), np.zeros(())
    for data, frames in zip(files, run.corpus.tests(_CHECKED_STATES), strict=True):
        for _, step in predictions.steps(model, data, frames):
            assert step.posterior is not None
            error, change = np.array([step.posterior.error, step.posterior.change], float)[..., 0]
            sums = sums + (
                np.stack([error**2, change**2, change, change**0]) * step.posterior.known
            ).sum(1)
            influence, steps = influence + step.influence.sum(0), steps + (step.senders >= 0).sum(0)
    support = model.support.replace(error=sums[0].sum() / (sums[1].sum() or 1))
    return model.replace(support=support), sums[:3] / sums[3].clip(1), influence / steps.clip(1)


def _unexplained(errors: np.ndarray) -> np.ndarray:
    """`[N]`, as shares of each change's variance. Zero for one that never varies."""
    variance = errors[1] - errors[2] ** 2
    return np.asarray(errors[0] / np.where(variance > 1e-6 * errors[1], variance, np.inf))


def _compare(
    table: Table, errors: np.ndarray, baselines: dict[str, np.ndarray]
) -> tuple[dict[str, float], bool]:
    """Held-out errors as shares of those of no change, and whether least squares beats the model.

    `errors` is from `_measure`, and other `baselines` give theirs for each row: `[R, N]`.
    """
    train, held_out, count, varies = table.train, table.held_out, table.count, errors[1] > 0
    lags = np.clip(len(train.step) // (10 * count), 1, table.schema.window)
    x, unseen = (
        np.insert(v.slots[:, table.lag <= lags], 0, 1, 1).astype(float) for v in (train, held_out)
    )
    share = train.known[:, :count].mean(0).clip(1e-9)  # Gaps hold zeros, which shrink the fit.
    guess = unseen @ stepwise.fit(x, train.effects[:, :count] / share)
    plain = {"least_squares": (held_out.effects[:, :count] - guess) * held_out.known[:, :count]}
    total = np.square(held_out.effects[:, :count]).sum(0) + 1e-12
    shares = {"model": errors[0, varies] / errors[1, varies]} | {
        name: (np.square(x).sum(0) / total)[varies] for name, x in (baselines | plain).items()
    }
    ours, theirs = (shares[name] + _NEGLIGIBLE for name in ("model", "least_squares"))
    loses = varies.any() and np.log(ours / theirs).mean() > np.log(_WORSE)
    return {name: float(x.sum() / max(1, len(x))) for name, x in shares.items()}, bool(loses)


def _count_whole(table: Table) -> int:
    """The held-out steps in which every series is recorded."""
    return int(table.held_out.known[:, : table.count].all(1).sum())


def _names(table: Table, actions: tuple[str, ...] | None) -> list[str]:
    """Of the sources."""
    named = actions if actions and len(actions) == table.actions else None
    return [*table.schema.series, *(named or (f"action {i}" for i in range(table.actions)))]


def _describe(
    graph: Graph, model: Model, influence: np.ndarray, names: list[str]
) -> list[dict[str, object]]:
    causes, count, links = model.causes, len(influence), []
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
    return links

"""A model's figures on data that it was not trained on."""

import collections
from collections.abc import Iterable

import numpy as np

from causal_jax.analysis.scores import GraphScorer, link_accuracy, precision_recall
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model import links, predictions
from causal_jax.model.linked import Linked
from causal_jax.model.model import Model, Step
from causal_jax.model.schema import Scenes
from causal_jax.model.space import wrap


def evaluate(model: Model, data: Trajectories, *, extrapolate: bool = False) -> dict:
    """Prediction errors on all of `data` and, if it has the truth, scores of the graphs."""
    if not extrapolate:
        predictions.check(model, data)
    return summarise(model, [(data, data.live)])


def summarise(model: Model, pieces: Iterable[tuple[Trajectories, np.ndarray]]) -> dict:
    """The same from pieces of (data, frames `[E, T]`).

    Rows that are set aside count for no error, but their true edges count as missed.
    """
    layout, names = model.schema.layout, model.schema.series or model.schema.names
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(()))
    scorers = {"g": GraphScorer(), "posterior": GraphScorer()}
    if layout.position and not layout.velocity:
        scorers["within_one_step"] = GraphScorer(delay=True)
    linked = []
    for data, frames in pieces:
        has_truth, candidates = data.graphs is not None or data.edges is not None, []
        for scenes, step in predictions.steps(model, model.schema.clean(data)[0], frames):
            assert step.posterior is not None
            for name, value in _sums(model, data, scenes, step).items():
                sums[name] = sums[name] + value
            if has_truth:
                listed = np.asarray(step.senders != NOBODY)
                pairs = predictions.pair_index(scenes, step, listed).astype(np.int32)
                candidates.append(
                    (pairs, step.edge_probs[listed], step.posterior.edge_probs[listed])
                )
        if isinstance(model.causes, Linked) and data.links is not None:
            episodes = np.flatnonzero(frames.any(1))
            kinds = links.find_kinds(model, data, episodes, predictions.walls(model, data))
            linked.append((kinds.argmax(-1), data.links[episodes]))
        if candidates:
            data = data.replace(graphs=None, edges=data.true_edges())  # Listed once for all.
            pairs, probs, posteriors = map(np.concatenate, zip(*candidates, strict=True))
            for name, scorer in scorers.items():
                scorer.add(data, frames, pairs, posteriors if name == "posterior" else probs)

    report: dict[str, object] = {}
    if scorers["g"].scores:
        report.update(scorers.pop("g").result())
        report.update({name: scorer.result() for name, scorer in scorers.items()})
    if linked:
        report["link_accuracy"] = link_accuracy(linked)
    report["edge_share"] = float(sums["edges"] / max(1, sums["pairs"].item()))
    count = np.maximum(1, sums["objects"])
    mse, unchanged = (np.zeros(len(names)) + sums[name] / count for name in ("error", "no_change"))
    report["mse"] = dict(zip(names, mse.tolist(), strict=True))
    report["no_change_mse"] = dict(zip(names, unchanged.tolist(), strict=True))
    report["out_of_range"] = int(sums["out_of_range"])
    if layout.velocity:
        velocity = model.schema.modelled[list(layout.velocity)]
        report["velocity_mse_ratio"] = _ratio(mse[velocity].sum(), unchanged[velocity].sum())
    if "action_counts" in sums:
        report["action"] = precision_recall(*sums["action_counts"])
    if "termination_counts" in sums:
        report["termination"] = precision_recall(*sums["termination_counts"])
    if "reward_errors" in sums:
        report["reward_mse_ratio"] = _ratio(*sums["reward_errors"])
    return report


def _sums(model: Model, data: Trajectories, scenes: Scenes, step: Step) -> dict[str, np.ndarray]:
    assert step.posterior is not None
    known, schema = np.asarray(step.posterior.known), model.schema
    period = np.zeros(len(schema.origin))
    period[schema.modelled] = schema.space.period
    moved = (scenes.outcome.states[:, 0] - scenes.window.states[:, -1]).astype(float)
    error, change = (
        np.where(known[..., None], np.square(wrap(x, period)), 0)
        for x in (step.change - moved, moved)
    )
    pooled = (0, 2) if schema.variables else (0, 1)  # A figure for each series, or each feature.
    counts = scenes.window.present[:, -1].sum(1)
    sums = {
        "objects": known[..., None].sum(pooled),
        "error": error.sum(pooled),
        "no_change": change.sum(pooled),
        "edges": (step.edge_probs >= 0.5).sum(),
        "pairs": (counts * (counts - 1)).sum(),
        "out_of_range": (~step.in_range).sum(),
    }
    if schema.actions and data.action_graphs is not None:
        said = step.action_probs[known] >= 0.5
        true = data.action_graphs[scenes.episode[:, None], scenes.step[:, None], scenes.places][
            known
        ]
        sums["action_counts"] = np.sum([said & true, said, said & true, true], 1)
    if step.termination is not None and data.terminals is not None:
        said, true = step.termination >= 0.5, data.terminals[scenes.episode, scenes.step]
        sums["termination_counts"] = np.sum([said & true, said, said & true, true], 1)
    if model.has_rewards and data.rewards is not None:
        true = data.rewards[scenes.episode, scenes.step]
        guesses = np.asarray(step.reward), model.mean_reward
        sums["reward_errors"] = np.array([((guess - true) ** 2).sum() for guess in guesses])
    return {name: np.asarray(value) for name, value in sums.items()}


def _ratio(error: float, baseline: float) -> float | None:
    return float(error / baseline) if baseline else None

"""A model's figures on data that it was not trained on."""

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.local.model import Model, Outlook
from causal_jax.local.scores import GraphScorer, precision_recall


def evaluate(model: Model, data: Trajectories, *, extrapolate: bool = False) -> dict[str, Any]:
    """Prediction errors on all of `data` and, if it has the truth, scores of the graphs."""
    frames = data.live
    return summarise(model, [(data, frames, model.outlooks(data, frames, extrapolate=extrapolate))])


def summarise(
    model: Model, views: Iterable[tuple[Trajectories, np.ndarray, Iterable[Outlook]]]
) -> dict[str, Any]:
    """The same from pieces of (data, frames `[E, T]`, the model's outlooks on those frames)."""
    layout = model.schema.layout
    sums: dict[str, Any] = collections.defaultdict(float)
    scorers = {"g": GraphScorer(), "posterior": GraphScorer()}
    if layout.position and not layout.velocity:
        scorers["within_one_step"] = GraphScorer(delay=True)
    for data, frames, outlooks in views:
        has_truth, candidates = data.graphs is not None or data.edges is not None, []
        for outlook in outlooks:
            for name, value in _sums(model, data, outlook).items():
                sums[name] += value
            if has_truth:
                valid = outlook.pool.senders != NOBODY
                tables = outlook.edge_probs[valid], outlook.edge_posteriors[valid]
                candidates.append((outlook.scenes.pairs(valid).astype(np.int32), *tables))
        if candidates:
            data = data.replace(graphs=None, edges=data.true_edges())  # Listed once for all.
            pairs, probs, posteriors = map(np.concatenate, zip(*candidates, strict=True))
            for name, scorer in scorers.items():
                scorer.add(data, frames, pairs, posteriors if name == "posterior" else probs)

    names = model.schema.feature_names or [str(i) for i in range(len(layout.order))]
    report: dict[str, Any] = {}
    if scorers["g"].scores:
        report.update(scorers.pop("g").result())
        report.update({name: scorer.result() for name, scorer in scorers.items()})
    report["edge_share"] = sums["edges"] / max(1, sums["pairs"])
    mse, unchanged = (sums[name] / max(1, sums["objects"]) for name in ("error", "no_change"))
    report["mse"] = dict(zip(names, mse.tolist(), strict=True))
    report["no_change_mse"] = dict(zip(names, unchanged.tolist(), strict=True))
    if layout.velocity:
        velocity = list(layout.velocity)
        report["velocity_mse_ratio"] = _ratio(mse[velocity].sum(), unchanged[velocity].sum())
    if "action_counts" in sums:
        report["action"] = precision_recall(*sums["action_counts"])
    if "reward_errors" in sums:
        report["reward_mse_ratio"] = _ratio(*sums["reward_errors"])
    return report


def _sums(model: Model, data: Trajectories, outlook: Outlook) -> dict[str, Any]:
    scenes, usable = outlook.scenes, outlook.scenes.usable
    episode, step, place = scenes.index[usable].T
    error = model.encoding.decode_change(outlook.pool.objects, outlook.change) - scenes.change
    moved = data.states[episode, step + 1, place] - data.states[episode, step, place]
    counts = np.bincount(scenes.frame)
    sums = {
        "objects": int(usable.sum()),
        "error": np.square(error[usable], dtype=float).sum(0),
        "no_change": np.square(moved[:, model.schema.columns(data)], dtype=float).sum(0),
        "edges": int((outlook.edge_probs >= 0.5).sum()),
        "pairs": int((counts * (counts - 1)).sum()),
    }
    if outlook.action_probs is not None and data.action_graphs is not None:
        said, true = outlook.action_probs[usable] >= 0.5, data.action_graphs[episode, step, place]
        sums["action_counts"] = np.sum([said & true, said, said & true, true], 1)
    if model.reward_model is not None and data.rewards is not None:
        true = data.rewards[tuple(scenes.index[np.cumsum(counts) - 1, :2].T)]
        guesses = model.rewards(outlook), model.reward_model.centre
        sums["reward_errors"] = np.array([((guess - true) ** 2).sum() for guess in guesses])
    return sums


def _ratio(error: float, baseline: float) -> float | None:
    return float(error / baseline) if baseline else None

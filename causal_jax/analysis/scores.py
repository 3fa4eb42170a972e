"""Scores of predicted graphs against true ones. Nothing here reaches training."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from scipy import optimize, stats

from causal_jax.data.trajectories import Trajectories


def precision_recall(right: float, predicted: float, found: float, true: float) -> dict[str, float]:
    """From counts of right and all predictions, and of found and all true edges."""
    precision = right / predicted if predicted else float(not true)
    recall = found / true if true else float(not predicted)
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": float(precision), "recall": float(recall), "f1": float(f1)}


def average_precision(score: np.ndarray, label: np.ndarray, true: int, pairs: int) -> float:
    """The mean precision at each true edge. Of all `pairs`, those not listed rank last."""
    order = np.argsort(-score)[: np.count_nonzero(score > 0)]
    last_of_tie = np.flatnonzero(np.diff(score[order], append=-1))
    hits = np.append(np.cumsum(label[order])[last_of_tie], true)
    taken = np.append(last_of_tie + 1, pairs)
    return float((np.diff(hits, prepend=0) * hits / taken).sum() / true)


def link_accuracy(pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """From (found, true) kinds `[E, N, N]`: the share of ordered pairs that are right.

    Kinds have no names, so they are matched one to one in the way that gets most right.
    """
    pairs = [np.stack(piece)[..., ~np.eye(piece[0].shape[1], dtype=bool)] for piece in pieces]
    found, true = np.concatenate([x.reshape(2, -1) for x in pairs], 1)
    counts = stats.contingency.crosstab(found, true).count
    return float(counts[optimize.linear_sum_assignment(counts, maximize=True)].sum() / len(true))


@dataclasses.dataclass
class GraphScorer:
    """Gathers predictions piece by piece, and scores them at 0.5 without the diagonal.

    With `delay`, an edge may also be predicted one step after it happened.
    """

    delay: bool = False
    scores: list[np.ndarray] = dataclasses.field(default_factory=list)
    labels: list[np.ndarray] = dataclasses.field(default_factory=list)
    counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(5, np.int64))
    distances: list[np.ndarray] = dataclasses.field(default_factory=list)

    def add(
        self, data: Trajectories, frames: np.ndarray, pairs: np.ndarray, probs: np.ndarray
    ) -> None:
        """Adds `probs [R]` for `pairs [R, 4]`, which are all candidates in `frames [E, T]`."""
        edges = data.true_edges()
        assert edges is not None
        shape = (data.num_episodes, data.num_steps + 1, data.num_objects, data.num_objects)
        observed = data.observed & frames[..., None]

        def scored(rows: np.ndarray) -> np.ndarray:
            episode, step, cause, effect = rows.T
            return observed[episode, step, effect] & data.presence[episode, step, cause]

        kept = scored(pairs)
        keys, probs = np.ravel_multi_index(tuple(pairs[kept].T), shape), probs[kept]
        every = np.ravel_multi_index(tuple(edges.T), shape)
        true, predicted = np.unique(every[scored(edges)]), keys[probs >= 0.5]
        later = self.delay * data.num_objects**2
        labels = np.isin(keys, every) | np.isin(keys - later, every)
        found = np.isin(true, predicted) | np.isin(true + later, predicted)
        possible = (observed.sum(-1) * (data.presence[:, :-1].sum(-1) - 1)).sum()
        self.counts += [
            labels[probs >= 0.5].sum(),
            len(predicted),
            found.sum(),
            len(true),
            possible,
        ]
        self.scores.append(probs)
        self.labels.append(labels)
        # The thesis's collision loss. A true edge costs 1, less what its probability earns back.
        frame = np.concatenate([keys, true]) // data.num_objects**2
        costs = np.concatenate([(probs - labels) ** 2 - labels, np.ones(len(true))])
        squares = np.bincount(frame, costs, shape[0] * shape[1]).reshape(shape[:2])
        self.distances.append(np.sqrt(squares[:, :-1][observed.any(-1)].clip(0)))

    def result(self) -> dict[str, float | None]:
        true, pairs = map(int, self.counts[3:])
        result: dict[str, float | None] = {**precision_recall(*self.counts[:4])}
        if not self.delay:
            ranked = np.concatenate(self.scores), np.concatenate(self.labels)
            result["average_precision"] = average_precision(*ranked, true, pairs) if true else None
            result["true_edge_share"] = true / max(1, pairs)
            distances = np.concatenate(self.distances)
            result["collision_l2"] = float(distances.sum() / max(1, len(distances)))
        return result

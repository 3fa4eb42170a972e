"""Tracks and edges from a video, scored against the truth."""

import numpy as np
import pandas as pd

import causal_jax as cj
from causal_jax.analysis.scores import precision_recall
from experiments.video_scenes import OPPONENT, PLAYER, Truth

DELAY = 2  # Steps by which an edge may be late.
_NEAR = 6.0  # Pixels. A row that is further from every object is a stray.


def identify(table: pd.DataFrame, truth: Truth) -> pd.DataFrame:
    """Adds to each row the nearest true object or else -1, and the distance to it."""
    offsets = truth.points[table["frame"]] - table[["x", "y"]].to_numpy()[:, None]
    distances = np.nan_to_num(np.linalg.norm(offsets, axis=2), nan=np.inf)
    error = distances.min(1)
    return table.assign(true=np.where(error < _NEAR, distances.argmin(1), -1), error=error)


def score_tracks(table: pd.DataFrame, truth: Truth) -> dict[str, float]:
    """A swap is counted for each name that passes to another object, so an exchange is two."""
    rows = identify(table, truth)
    known = rows[rows["true"] >= 0]
    swaps = known.groupby("object")["true"].diff().fillna(0).ne(0).sum()
    pairs = {(step, *sorted(pair)) for step, *pair in truth.edges.tolist()}
    return {
        "names": rows["object"].nunique(),
        "seen": len(known) / int(np.isfinite(truth.points[..., 0]).sum()),
        "strays": len(rows) - len(known),
        "error": float(np.sqrt(np.square(known["error"]).mean())),
        "swaps": int(swaps),
        "contacts": sum((step - 1, a, b) not in pairs for step, a, b in pairs),
    }


def score_edges(found: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Of (frame, cause, effect) `[K, 3]`. A true edge that the tracker lost counts as missed."""
    ours, theirs = ({*map(tuple, edges.tolist())} for edges in (found, true))
    delays = range(DELAY + 1)
    right = sum(any((t - d, a, b) in theirs for d in delays) for t, a, b in ours)
    recalled = sum(any((t + d, a, b) in ours for d in delays) for t, a, b in theirs)
    return precision_recall(right, len(ours), recalled, len(theirs))


def found_edges(
    model: cj.Model, data: cj.Trajectories, table: pd.DataFrame, truth: Truth
) -> tuple[np.ndarray, np.ndarray]:
    """Edges (frame, cause, effect) `[K, 3]` among true objects, and the held-out frames."""
    rows = identify(table, truth)
    # Where one object is on top of another, the nearest is for a moment the wrong one.
    usual = rows.groupby("object")["true"].rolling(5, 1, center=True).median()
    rows["true"] = usual.droplevel(0).astype(int)
    true = dict(zip(zip(rows["frame"], rows["object"].astype(str)), rows["true"]))  # noqa: B905
    names, edges = [data.names(episode) for episode in range(data.num_episodes)], []
    for episode, step, *ends in np.concatenate([pairs for pairs, _ in model.edges(data)]):
        frame = int(data.numbers(episode)[step])
        edges.append([frame, *(true[frame, name] for name in names[episode][step, ends])])
    spans = [data.numbers(episode)[start:stop] for episode, start, stop in model.report["held_out"]]
    return np.reshape(edges, (-1, 3)).astype(int), np.concatenate(spans)


def action_shares(
    model: cj.Model, data: cj.Trajectories, table: pd.DataFrame, truth: Truth
) -> dict[str, float]:
    """In Pong, the share of each paddle's steps in which the action has an edge to it."""
    is_moved, true = model.predict(data).action_probs, identify(table, truth)
    assert is_moved is not None
    names = np.stack([data.names(episode)[:-1] for episode in range(data.num_episodes)]).astype(int)
    owner = true.groupby("object")["true"].median()
    return {
        role: float(
            (is_moved[data.observed & np.isin(names, owner.index[owner == i])] >= 0.5).mean()
        )
        for role, i in (("player", PLAYER), ("opponent", OPPONENT))
    }

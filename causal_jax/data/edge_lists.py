"""Edges as CSV, under the user's own names and frame numbers."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import numpy as np

from causal_jax.data.trajectories import Trajectories

HEADER = ("episode", "step", "cause", "effect", "probability")
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)\s*[-+=@]|[\t\r]")


def write_edges(
    file: TextIO,
    data: Trajectories,
    edges: Iterable[tuple[np.ndarray, np.ndarray]],
    first_episode: int = 0,
) -> int:
    """Appends pieces of (edges `[R, 4]`, probabilities `[R]`), and returns the number of rows."""
    episodes = _as_text(
        data.episode_names or range(first_episode, first_episode + data.num_episodes)
    )
    objects = _as_text(data.object_names or range(data.num_objects))
    writer, rows = csv.writer(file), 0
    for pairs, probabilities in edges:
        episode, step, *ends = pairs.T
        if data.object_ids is not None:
            ends = [data.object_ids[episode, step, end] for end in ends]
        frame = step if data.frame_numbers is None else data.frame_numbers[episode, step]
        columns = (
            episodes[episode],
            frame,
            *(objects[end] for end in ends),
            probabilities.astype(float).round(4),
        )
        writer.writerows(zip(*(column.tolist() for column in columns), strict=True))
        rows += len(pairs)
    return rows


def _as_text(names: Sequence[Any]) -> np.ndarray:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    return np.array(["'" * bool(_FORMULA.match(name)) + name for name in map(str, names)], object)

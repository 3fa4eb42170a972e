"""Edges as CSV, under the user's own names and frame numbers."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import TextIO

import numpy as np

from causal_jax.data.trajectories import Trajectories

HEADER = ("episode", "step", "cause", "effect", "probability", "influence")
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)\s*[-+=@]|[\t\r]")


def edge_writer(file: TextIO, data: Trajectories, first_episode: int = 0) -> Callable[..., None]:
    """A function that appends edges `[R, 4]`, with their probabilities and influences `[R]`."""
    episodes = as_text(
        data.episode_names or range(first_episode, first_episode + data.num_episodes)
    )
    objects = as_text(data.object_names or range(data.num_objects))

    def write(pairs: np.ndarray, *values: np.ndarray) -> None:
        episode, step, *ends = pairs.T
        if data.object_ids is not None:
            ends = [data.object_ids[episode, step, end] for end in ends]
        frame = step if data.frame_numbers is None else data.frame_numbers[episode, step]
        columns = (
            episodes[episode],
            frame,
            *(objects[end] for end in ends),
            *(value.astype(float).round(4) for value in values),
        )
        csv.writer(file).writerows(zip(*(column.tolist() for column in columns), strict=True))

    return write


def as_text(names: Sequence[object]) -> np.ndarray:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    return np.array(["'" * bool(_FORMULA.match(name)) + name for name in map(str, names)], object)

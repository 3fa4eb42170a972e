"""What an RL environment records beside its frames: actions, rewards and the ends of episodes."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from causal_jax.data import archives, files
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike

_MOST_CHOICES = 64


class Steps(NamedTuple):
    """Further columns of the table by name, `[T]` each, and the frames that end an episode."""

    columns: dict[str, np.ndarray]
    ends: frozenset[int]

    @property
    def outcomes(self) -> set[int]:
        """The frames that have a reward, or terminate an episode."""
        columns = (self.columns.get(name, ()) for name in ("reward", "terminal"))
        return {frame for values in columns for frame in np.flatnonzero(values).tolist()}


def read_steps(
    video: PathLike | np.ndarray, actions: PathLike | np.ndarray | None, count: int
) -> Steps:
    """From the arrays beside the frames of an `.npz` file or in a folder, and from `actions`.

    Integer actions are choices, and become a column for each: choice 3 is not three times choice 1.
    """
    arrays = {}
    if isinstance(video, str | os.PathLike) and Path(video).suffix.lower() == ".npz":
        names = ("actions", "rewards", "terminals", "timeouts")
        arrays = archives.read_arrays(video, files.FORMAT_VERSION, names)
    if actions is None and isinstance(video, str | os.PathLike) and Path(video).is_dir():
        beside = files.list_actions(Path(video))
        require(len(beside) < 2, f"{video} has several files of actions; choose one with --actions")
        actions = beside[0] if beside else None
    if actions is not None:
        is_file = isinstance(actions, str | os.PathLike)
        arrays["actions"] = _read_actions(Path(str(actions))) if is_file else np.asarray(actions)
    columns, ends = dict[str, np.ndarray](), set[int]()
    for name, array in arrays.items():
        require(
            array.dtype.kind in "biuf" and np.isfinite(array).all(),
            f"{name} must be finite numbers",
        )
        require(
            array.ndim in (1, 2) and len(array) in (count, count - 1) and array.size,
            f"{name} has shape {list(array.shape)}, but {count} frames need a row for each, or "
            "for each but the last",
        )
        table = np.pad(array.reshape(len(array), -1), ((0, count - len(array)), (0, 0)))
        require(name == "actions" or table.shape[1] == 1, f"{name} must have one number a frame")
        if name == "actions":
            columns |= _action_columns(table)
        elif name == "rewards":
            columns["reward"] = table[:, 0].astype(float)
        else:
            ends.update(np.flatnonzero(table[:-1]).tolist())
        if name == "terminals":
            columns["terminal"] = (table[:, 0] != 0).astype(np.int8)
    if "reward" in columns:  # Only a table with this column keeps each episode's last step.
        columns.setdefault("terminal", np.zeros(count, np.int8))
    return Steps(columns, frozenset(ends))


def _read_actions(path: Path) -> np.ndarray:
    require(path.is_file(), f"{path}: no such file")
    require(path.suffix.lower() in (".npy", ".csv"), f"{path} must end in .npy or .csv")
    if path.suffix.lower() == ".npy":
        return archives.read_array(path)
    try:
        table = pd.read_csv(path)
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    chosen = table.filter(regex="(?i)^action")
    require(len(chosen.columns), f"{path} needs a header with action, or action_x and so on")
    return chosen.to_numpy()


def _action_columns(actions: np.ndarray) -> dict[str, np.ndarray]:
    """From `[T, A]`."""
    if actions.dtype.kind in "bf":
        return {f"action_{i}": values.astype(float) for i, values in enumerate(actions.T)}
    require(
        actions.min() >= 0 and actions.max() < _MOST_CHOICES,
        f"integer actions are choices from 0 to {_MOST_CHOICES - 1}; save amounts as floats",
    )
    return {
        f"action{f'_{i}' * (actions.shape[1] > 1)}_is_{choice}": (values == choice).astype(np.int8)
        for i, values in enumerate(actions.T)
        for choice in range(int(values.max()) + 1)
    }

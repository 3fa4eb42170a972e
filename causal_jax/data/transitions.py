"""Reinforcement learning's transitions, one row each, as padded episodes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from causal_jax.data.errors import InputError, require
from causal_jax.data.trajectories import Source, Trajectories, require_room

ARRAYS = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
_SPLIT = "split it into a folder of files"
_LARGE = 2**25  # Numbers in the padded states, above which long episodes are cut into parts.


def read_hdf5(path: Path) -> Trajectories | None:
    """None if the file has no `observations`."""
    try:
        import h5py
    except ImportError:
        raise InputError(
            "HDF5 files need h5py: pip install 'causal_jax[rl]', or [poses] for SLEAP's"
        ) from None
    try:
        with h5py.File(path) as file:
            if "observations" not in file:
                return None
            arrays = {}
            for name in (name for name in ARRAYS if name in file):
                require(isinstance(file[name], h5py.Dataset), f"{name} must be one array")
                require_room([file[name].nbytes], 1, name, _SPLIT)
                arrays[name] = np.asarray(file[name])
            return read_transitions(arrays, list(file))
    except OSError as error:
        raise InputError(f"the HDF5 file is damaged or cut short: {error}") from error


def read_transitions(arrays: Mapping[str, np.ndarray], stored: list[str]) -> Trajectories:
    """Reads D4RL's `ARRAYS`, of all that are `stored`. Integer actions are discrete."""
    observations, after = arrays["observations"], arrays.get("next_observations")
    require(
        observations.ndim in (2, 3) and observations.size,
        "observations must be [steps, variables] or [steps, objects, features], not "
        f"{list(observations.shape)}",
    )
    count = len(observations)
    for name, array in arrays.items():
        require(array.dtype.kind in "biuf", f"{name} must hold real numbers, not {array.dtype}")
        shapes = [(count, *array.shape[1:2])] if name == "actions" else [(count,), (count, 1)]
        shapes = [observations.shape] if name.endswith("observations") else shapes
        require(
            array.shape in shapes,
            f"{name} has shape {list(array.shape)}, but observations "
            f"{list(observations.shape)} needs {list(shapes[0])}",
        )
    flags = {name: arrays[name].ravel() for name in ("terminals", "timeouts") if name in arrays}
    require(
        flags or after is not None,
        f"nothing among {stored} says where episodes end; add terminals and timeouts",
    )
    for name, values in flags.items():
        require(np.isin(values, (0, 1)).all(), f"{name} must hold true or false")
    ends = np.logical_or.reduce([np.arange(count) == count - 1, *flags.values()])
    if after is not None:  # A reset without a flag, or a shuffled buffer.
        same = np.isclose(after[:-1], observations[1:], rtol=1e-6, atol=0, equal_nan=True)
        ends[:-1] |= ~same.all(tuple(range(1, same.ndim)))
    actions = arrays["actions"].reshape(count, -1) if "actions" in arrays else None
    data = pad_episodes(
        np.diff(np.flatnonzero(ends), prepend=-1),
        observations,
        None if after is None else after[ends],
        actions,
        arrays["rewards"].ravel() if "rewards" in arrays else None,
        flags.get("terminals"),
    )
    source = Source(rows=count, set_aside={x: "not a field" for x in stored if x not in ARRAYS})
    source.set_aside.pop("format_version", None)
    source.skip("without a next state", int(ends.sum()) * (after is None))
    if actions is not None and actions.dtype.kind in "biu":
        require(
            actions.min() >= 0,
            "integer actions are choices, which count from 0; shift them, or save them as floats",
        )
        data = data.replace(discrete_actions=actions.max(0).astype(int) + 1)
    return data.read_from(source)


def pad_episodes(
    lengths: np.ndarray,
    observations: np.ndarray,
    finals: np.ndarray | None,
    actions: np.ndarray | None,
    rewards: np.ndarray | None,
    terminals: np.ndarray | None,
) -> Trajectories:
    """Episodes of `lengths [E]`, from their R steps laid end to end.

    Args:
      lengths: `[E]`.
      observations: `[R, N]` or `[R, N, D]`, the state before each step.
      finals: `[E, N]` or `[E, N, D]`, the state after each episode. If None, it is absent.
      actions: `[R, A]`.
      rewards: `[R]`.
      terminals: `[R]`.
    """
    width, count = int(lengths.max()), len(observations)
    if len(lengths) * width > max(3 * count, _LARGE / observations[0].size):
        width = -(-2 * count // len(lengths))  # Padding then at most triples the data.
    step = np.arange(count) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    column = step % width
    row = np.cumsum(column == 0) - 1
    shape = (int(row[-1]) + 1, width + 1, *observations.shape[1:])
    dtype = np.result_type(observations, np.float32)
    require_room(shape, dtype.itemsize, "the padded episodes", _SPLIT)

    states = np.full(shape, np.nan, dtype)
    states[row, column] = observations
    (cuts,) = np.nonzero((column == 0) & (step > 0))
    states[row[cuts] - 1, width] = observations[cuts]  # A part ends where the next begins.
    if finals is not None:
        last = np.cumsum(lengths) - 1
        states[row[last], column[last] + 1] = finals

    def spread(values: np.ndarray | None) -> np.ndarray | None:
        if values is None:
            return None
        padded = np.zeros((shape[0], width, *values.shape[1:]), values.dtype)
        padded[row, column] = values
        return padded

    starts = step[column == 0]
    names = (f"{e} from {t}" for e, t in zip(np.cumsum(starts == 0) - 1, starts, strict=True))
    return Trajectories(
        states,
        present=np.asarray(~np.isnan(states).reshape(*shape[:3], -1).all(-1)),
        actions=spread(actions),
        rewards=spread(rewards),
        terminals=spread(terminals),
        episode_names=tuple(names) if len(cuts) else None,
        frame_numbers=starts[:, None] + np.arange(width + 1) if len(cuts) else None,
    )

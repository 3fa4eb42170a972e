"""An unfinished run on disk. Each checkpoint replaces the last whole or not at all."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np

import causal_jax
from causal_jax.data.archives import read_arrays, write_arrays
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike, remove_leftovers, write_json, write_json_lines

FORMAT_VERSION = 2  # Format 1 kept its states with Orbax, which takes a path for a glob pattern.
# The states are an .npz archive, under a name that nothing takes for data.
_RUN, _STATES, _METRICS = "run.json", "states.ckpt", "metrics.jsonl"


class Stage(NamedTuple):
    """The latest state of one stage of training, and the metrics of each chunk so far."""

    leaves: list[Any]
    history: list[dict[str, float]]


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Where a run saves itself, and resumes from.

    Attributes:
      folder: for one run. Other files in it are left alone. With several hosts, all must see it.
      seconds: the time between checkpoints.
      overwrite: whether to discard a checkpoint of other data or settings, instead of refusing.
    """

    folder: PathLike
    seconds: float = 10.0
    overwrite: bool = False


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "numpy")}
    return {"causal_jax": causal_jax.__version__, "python": platform.python_version(), **libraries}


class _Run(TypedDict):
    """What `run.json` holds."""

    format_version: int
    run: dict[str, object]
    versions: dict[str, str]


class Store:
    """The checkpoints of the one run that `identity` describes: its data, settings and key.

    Attributes:
      made_by: the version of causal_jax that began the run that this resumes. None for a fresh run.
    """

    def __init__(self, checkpoints: Checkpoints, identity: Mapping[str, object]) -> None:
        self._folder, self._seconds = (
            Path(os.path.realpath(checkpoints.folder)),
            checkpoints.seconds,
        )
        self._overwrite = checkpoints.overwrite
        self._identity = json.loads(json.dumps(identity))
        self._due = time.monotonic() + self._seconds
        self._writer = futures.ThreadPoolExecutor(1)
        self._writing = self._writer.submit(lambda: None)
        self._resumed, self._has_saved = self._find_run(), False
        self.made_by: str | None = (
            self._resumed["versions"]["causal_jax"] if self._resumed else None
        )

    def restore(self) -> list[Stage]:
        if self._resumed is None:
            return []
        is_old = self._resumed["format_version"] == 1 and not self._has_saved
        path = self._folder / ("states" if is_old else _STATES)
        try:
            return _read_orbax(_orbax_steps(self._folder)[-1]) if is_old else _read_stages(path)
        except (ValueError, KeyError, FileNotFoundError) as error:
            raise InputError(f"{path} is damaged; delete it to start afresh") from error

    def save_if_due(self, stages: Sequence[Stage]) -> None:
        """Writes in the background, so training only ever waits for a checkpoint before."""
        if time.monotonic() >= self._due and jax.process_index() == 0:
            self.wait()
            self._writing = self._writer.submit(self._save, jax.device_get(list(stages)))
            self._due = time.monotonic() + self._seconds

    def wait(self) -> None:
        """Finishes the last write, and raises if it failed."""
        try:
            self._writing.result()
        except OSError as error:
            raise OSError(f"cannot write a checkpoint to {self._folder}: {error}") from error

    def _find_run(self) -> _Run | None:
        """The run to resume, if there is one. Raises if saving would replace anything else."""
        if (run := _read_run(self._folder)) is None:
            for path in (self._folder / name for name in (_RUN, _STATES, _METRICS)):
                require(
                    not os.path.lexists(path),
                    f"{path} is not part of a checkpoint; move it, or choose another folder",
                )
            return None
        require(
            run["format_version"] <= FORMAT_VERSION,
            f"{self._folder} has format {run['format_version']}; upgrade causal_jax to resume it",
        )
        # A setting that came after the checkpoint was written cannot have been changed.
        other = [name for name, value in run["run"].items() if self._identity.get(name) != value]
        require(
            self._overwrite or not other,
            f"{self._folder} holds an unfinished run with other {', '.join(other)}; repeat that "
            "command to resume it, choose another name, or overwrite it (--overwrite)",
        )
        is_old = run["format_version"] == 1
        has_states = _orbax_steps(self._folder) if is_old else (self._folder / _STATES).exists()
        return run if has_states and not other else None

    def _save(self, stages: Sequence[Stage]) -> None:
        if not self._has_saved and self._resumed is None:
            self._find_run()  # Files may have come since training began.
            _remove_states(self._folder)
            self._write_run(versions())
        _write_stages(self._folder / _STATES, stages)
        if not self._has_saved and self._resumed and self._resumed["format_version"] == 1:
            self._write_run(self._resumed["versions"])
            _remove_orbax(self._folder)
        self._has_saved = True
        write_json_lines(self._folder / _METRICS, (row for s in stages for row in s.history))

    def _write_run(self, made_by: dict[str, str]) -> None:
        run = _Run(format_version=FORMAT_VERSION, run=self._identity, versions=made_by)
        write_json(self._folder / _RUN, run)


def open_store(
    checkpoints: PathLike | Checkpoints | None, key: jax.Array, config: Any, data: str, **more: str
) -> Store | None:
    """The store of the run with this key, this dataclass of settings, and this digest of data."""
    if checkpoints is None:
        return None
    if not isinstance(checkpoints, Checkpoints):
        checkpoints = Checkpoints(checkpoints)
    seed = np.asarray(jax.random.key_data(key)).tolist()
    return Store(checkpoints, {"seed": seed, "data": data, **more, **dataclasses.asdict(config)})


def remove_checkpoint(folder: Path) -> None:
    """Removes a checkpoint's own files, and then its folder if nothing else is in it."""
    if _read_run(folder) is None:
        return
    _remove_states(folder)
    remove_leftovers(folder)
    (folder / _METRICS).unlink(missing_ok=True)
    (folder / _RUN).unlink()  # Last, since it shows whose the others are.
    with contextlib.suppress(OSError):
        folder.rmdir()


def _read_run(folder: Path) -> _Run | None:
    """None unless the folder has a `run.json` that causal_jax wrote."""
    try:
        found = json.loads((folder / _RUN).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    match found:
        case {"format_version": int(version), "run": dict(run), "versions": {"causal_jax": str()}}:
            return _Run(format_version=version, run=run, versions=found["versions"])
    return None


def _write_stages(path: Path, stages: Sequence[Stage]) -> None:
    arrays: dict[str, np.ndarray] = {}
    contents = []
    for i, stage in enumerate(stages):
        leaves = [np.asarray(leaf) for leaf in stage.leaves]
        # As raw bytes, since NumPy's files have no name for types like bfloat16.
        arrays |= {f"{i}.{j}": leaf.view(f"V{leaf.itemsize}") for j, leaf in enumerate(leaves)}
        contents.append({"dtypes": [leaf.dtype.name for leaf in leaves], "history": stage.history})
    write_arrays(path, {**arrays, "stages": json.dumps(contents).encode()}, FORMAT_VERSION, True)


def _read_stages(path: Path) -> list[Stage]:
    arrays = read_arrays(path, FORMAT_VERSION)
    return [
        Stage([arrays[f"{i}.{j}"].view(t) for j, t in enumerate(stage["dtypes"])], stage["history"])
        for i, stage in enumerate(json.loads(arrays["stages"].item()))
    ]


def _remove_states(folder: Path) -> None:
    if (run := _read_run(folder)) is not None:
        (folder / _STATES).unlink(missing_ok=True)
        if run["format_version"] == 1:
            _remove_orbax(folder)


def _orbax_steps(folder: Path) -> list[Path]:
    """The finished checkpoints of format 1, from first to last."""
    steps = [path for path in folder.glob("states/*/") if path.name.isdecimal()]
    return sorted(steps, key=lambda path: int(path.name))


def _read_orbax(step: Path) -> list[Stage]:
    import orbax.checkpoint as ocp  # Slow to load, and only format 1 needs it.

    with tempfile.TemporaryDirectory() as plain:
        states = shutil.copytree(step / "states", Path(plain) / "states")
        if not (states / "manifest.ocdbt").exists():
            # Under a path like `exp[1]`, Orbax did not find its own database to merge.
            shutil.copytree(states / "ocdbt.process_0", states, dirs_exist_ok=True)
        host = jax.process_index()  # Every host has the whole state, so each reads alone.
        alone = ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")
        handler = ocp.PyTreeCheckpointHandler()
        saved = ocp.Checkpointer(handler, multiprocessing_options=alone).restore(states)
    histories = json.loads((step / "histories/metadata").read_bytes())
    return list(map(Stage, saved["stages"], histories))


def _remove_orbax(folder: Path) -> None:
    for step in folder.glob("states/*/"):
        if re.fullmatch(r"\d+(\.orbax-checkpoint-tmp.*)?", step.name):
            shutil.rmtree(step)
    with contextlib.suppress(OSError):
        (folder / "states").rmdir()

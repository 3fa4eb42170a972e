"""An unfinished run on disk. Orbax writes each checkpoint whole or not at all."""

import dataclasses
import functools
import importlib.metadata
import json
import platform
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import causal_jax
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike, write_json, write_json_lines

FORMAT_VERSION = 1


class Stage(NamedTuple):
    """The latest state of one stage of training, and the metrics of each chunk so far."""

    leaves: list[Any]
    history: list[dict[str, float]]


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Where a run saves itself, and resumes from.

    Attributes:
      folder: for this run alone. With several hosts, all must see it.
      seconds: the time between checkpoints.
      overwrite: whether to discard a checkpoint of other data or settings, instead of refusing.
    """

    folder: PathLike
    seconds: float = 10.0
    overwrite: bool = False


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "numpy")}
    return {"causal_jax": causal_jax.__version__, "python": platform.python_version(), **libraries}


class Store:
    """The checkpoints of the one run that `identity` describes: its data, settings and key."""

    def __init__(self, checkpoints: Checkpoints, identity: Mapping[str, Any]) -> None:
        self._folder, self._seconds = Path(checkpoints.folder).absolute(), checkpoints.seconds
        self._identity = json.loads(json.dumps(identity))
        self._due = time.monotonic() + self._seconds
        self._writer = futures.ThreadPoolExecutor(1)
        self._writing = self._writer.submit(lambda: None)
        self._resumes = self._matches(checkpoints.overwrite)

    def restore(self) -> list[Stage]:
        if not self._resumes or (step := self._manager.latest_step()) is None:
            return []
        import orbax.checkpoint as ocp

        parts = {"states": ocp.args.PyTreeRestore(), "histories": ocp.args.JsonRestore()}
        try:
            saved = self._manager.restore(step, args=ocp.args.Composite(**parts))
        except (ValueError, KeyError, FileNotFoundError) as error:
            raise InputError(f"{self._folder} is damaged; delete it to start afresh") from error
        return list(map(Stage, saved["states"]["stages"], saved["histories"]))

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
        except ValueError as error:  # What TensorStore makes of a full disk.
            cause = str(error).partition("[source locations")[0]
            raise OSError(f"cannot write a checkpoint to {self._folder}: {cause}") from error

    def _matches(self, overwrite: bool) -> bool:
        if not (self._folder / "run.json").exists():
            return False
        run = json.loads((self._folder / "run.json").read_text())
        require(
            run["format_version"] <= FORMAT_VERSION,
            f"{self._folder} has format {run['format_version']}; upgrade causal_jax to resume it",
        )
        # A setting that came after the checkpoint was written cannot have been changed.
        other = [name for name, value in run["run"].items() if self._identity.get(name) != value]
        require(
            overwrite or not other,
            f"{self._folder} holds an unfinished run with other {', '.join(other)}; repeat that "
            "command to resume it, choose another name, or overwrite it (--overwrite)",
        )
        return not other

    def _save(self, stages: Sequence[Stage]) -> None:
        import orbax.checkpoint as ocp

        if not self._resumes:
            if (self._folder / "states").exists():
                shutil.rmtree(self._folder / "states")
            run = {"format_version": FORMAT_VERSION, "run": self._identity, "versions": versions()}
            write_json(self._folder / "run.json", run)
            self._resumes = True
        history = [metrics for stage in stages for metrics in stage.history]
        states = {"stages": [[np.asarray(leaf) for leaf in stage.leaves] for stage in stages]}
        parts = {
            "states": ocp.args.PyTreeSave(states),
            "histories": ocp.args.JsonSave([stage.history for stage in stages]),
        }
        self._manager.save(len(history), args=ocp.args.Composite(**parts))
        write_json_lines(self._folder / "metrics.jsonl", history)

    @functools.cached_property
    def _manager(self) -> Any:
        import orbax.checkpoint as ocp  # Slow to load, and a short run never needs it.

        # Every host has the whole state, so each reads alone and the first writes alone.
        host = jax.process_index()
        (self._folder / "states").mkdir(exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")
        return ocp.CheckpointManager(
            self._folder / "states",
            options=ocp.CheckpointManagerOptions(
                max_to_keep=1,
                create=False,
                enable_async_checkpointing=False,
                cleanup_tmp_directories=host == 0,
                multiprocessing_options=alone,
            ),
        )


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

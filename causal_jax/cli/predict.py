"""`causal-jax predict`."""

import csv
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from causal_jax.cli import options
from causal_jax.cli.reading import announce
from causal_jax.data import archives, edge_lists, files, outputs
from causal_jax.data.columns import Columns
from causal_jax.data.errors import require
from causal_jax.data.settings import setting
from causal_jax.data.trajectories import Trajectories
from causal_jax.model.model import Model
from causal_jax.model.predictions import edge_list
from causal_jax.storage import load_model

_LABELS = (
    "feature_names",
    "present",
    "object_names",
    "object_ids",
    "episode_names",
    "frame_numbers",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(options.Job):
    model: str = options.required("Folder that discover wrote.")
    data: str = options.required("A file of trajectories, or a folder of them.")
    out: str = options.required("An .npz file for all predictions, or a .csv file for the edges.")
    extrapolate: bool = setting(False, "Predict even far outside the states seen in training.")


def define(values: flags.FlagValues) -> None:
    for config in (Job, Columns):
        options.define(values, config)


def run(values: flags.FlagValues) -> None:
    job = options.read(values, Job)
    write = {".npz": _write_arrays, ".csv": _write_edges}.get(Path(job.out).suffix.lower())
    require(write, f"--out must end in .npz or .csv, not {job.out}")
    assert write is not None
    model = load_model(job.model)
    require(
        Path(job.data).resolve() not in (Path(job.out).resolve(), Path(job.out).resolve().parent),
        "--out must not be the data, or lie in its folder",
    )
    inputs = Path(job.data).iterdir() if Path(job.data).is_dir() else [job.data]
    outputs.require_harmless([job.out], inputs, keep_trajectories=True)
    with outputs.new_file(job.out, job.overwrite) as path:
        data = files.open_data(job.data, options.read(values, Columns))
        announce(data, model.config)
        written = write(path, model, data, job)
    print(f"Wrote {written} to {job.out}")


def _write_arrays(path: Path, model: Model, parts: Sequence[Trajectories], job: Job) -> str:
    require(len(parts) == 1, "a folder can only be predicted to the edge list: --out=FILE.csv")
    data = parts[0]
    prediction = vars(model.predict(data, extrapolate=job.extrapolate))
    arrays = {name: value for name, value in prediction.items() if value is not None}
    labels = {name: value for name, value in data.fields().items() if name in _LABELS}
    archives.write_arrays(path, {**arrays, **labels}, version=1, overwrite=False)
    _warn(
        int((data.presence[:, :-1] & ~arrays["in_range"]).sum()),
        ", or are a tracker's faults; see in_range",
    )
    return ", ".join(arrays)


def _write_edges(path: Path, model: Model, parts: Sequence[Trajectories], job: Job) -> str:
    rows = episodes = outside = 0
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerow(edge_lists.HEADER)
        for data in parts:
            write = edge_lists.edge_writer(file, data, episodes)
            for edges in edge_list(model, data, None, job.extrapolate):
                write(edges.pairs, edges.probabilities, edges.influence)
                rows, outside = rows + len(edges.pairs), outside + edges.out_of_range
            episodes += data.num_episodes
    _warn(outside)
    return f"{rows} edges"


def _warn(count: int, advice: str = "") -> None:
    if count:
        print(f"{count} states lie far outside training{advice}.")

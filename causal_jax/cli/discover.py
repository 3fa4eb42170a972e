"""`causal-jax discover`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from causal_jax import envs, plots
from causal_jax.cli import options
from causal_jax.data import files, outputs
from causal_jax.data.columns import Columns
from causal_jax.data.settings import setting
from causal_jax.data.trajectories import Trajectories
from causal_jax.local import storage
from causal_jax.local.config import DiscoverConfig
from causal_jax.local.discovery import discover
from causal_jax.local.model import Model

_RESULTS = (storage.FILE_NAME, "report.json", "curves.png", "episode.gif")
_GIF_STEPS, _GIF_OBJECT_STEPS = 120, 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(options.Job):
    data: str | None = setting(None, "An .npz, CSV or Parquet file, or a folder. The gas if unset.")
    out: str = options.required("Folder for the model, the report and the pictures.")
    seed: int = options.seed()


def define(values: flags.FlagValues) -> None:
    for config in (Job, DiscoverConfig, Columns):
        options.define(values, config)


def run(values: flags.FlagValues) -> None:
    job, config = options.read(values, Job), options.read(values, DiscoverConfig)
    key = jax.random.key(job.seed)
    with outputs.new_folder(job.out, _RESULTS, job.overwrite) as folder:
        if job.data is None:
            data: Sequence[Trajectories] = [envs.simulate(envs.HardSpheres(), key)]
        else:
            data = files.open_data(job.data, options.read(values, Columns))
        model = discover(data, key, config, progress=True)
        storage.save_model(model, folder)
        report = {**model.report, "seed": job.seed, "config": dataclasses.asdict(config)}
        outputs.write_json(folder / "report.json", report)
        plots.plot_curves(model.curves).savefig(folder / "curves.png", dpi=120)
        _animate_held_out(folder / "episode.gif", model, data)
    print(*_summary(model.report), f"Wrote {', '.join(_RESULTS)} to {job.out}", sep="\n")


def _animate_held_out(path: Path, model: Model, parts: Sequence[Trajectories]) -> None:
    episode, start, stop = max(model.report["held_out"], key=lambda span: span[2] - span[1])
    for data in parts:
        if episode < data.num_episodes:
            break
        episode -= data.num_episodes
    length = np.clip(_GIF_OBJECT_STEPS // data.num_objects, 2, _GIF_STEPS)
    steps = range(start, min(stop, start + length))
    frames = np.zeros((data.num_episodes, data.num_steps), bool)
    frames[episode, steps] = True
    found = [pairs for pairs, _ in model.edges(data, frames, extrapolate=True)]
    panels = {"found": np.concatenate(found)}
    if (true := data.true_edges()) is not None:
        panels["true"] = true
    position = [model.schema.columns(data)[i] for i in model.schema.layout.position]
    plots.animate(path, data, panels, position=position, episode=episode, steps=steps)


def _summary(report: dict[str, Any]) -> list[str]:
    lines = [
        report["explanation"],
        f"On {report['held_out_transitions']} held-out transitions, "
        f"{report['edge_share']:.3%} of pairs get an edge.",
    ]
    if report.get("average_precision") is not None:
        lines.append(
            "Against the true graphs: F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}, "
            "average precision {average_precision:.3f}.".format(**report)
        )
        if "within_one_step" in report:
            lines.append(f"Allowing one step's delay: F1 {report['within_one_step']['f1']:.3f}.")
    if report.get("velocity_mse_ratio") is not None:
        lines.append(f"Velocity MSE is {report['velocity_mse_ratio']:.3f} of predicting no change.")
    return lines

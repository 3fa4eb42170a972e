"""`causal-jax discover`."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from causal_jax import envs, plots, storage
from causal_jax.analysis import verdict
from causal_jax.cli import clips, options, runs
from causal_jax.cli.reading import announce
from causal_jax.data import files
from causal_jax.data.account import Account, account_lines
from causal_jax.data.columns import Columns
from causal_jax.data.settings import setting
from causal_jax.data.trajectories import Trajectories
from causal_jax.discovery import discover
from causal_jax.learn.config import DiscoverConfig
from causal_jax.model.model import Model
from causal_jax.training.checkpoints import Checkpoints

_FILES = (storage.FILE_NAME, "report.html", "episode.gif")
_SHOWN_STEPS, _GIF_STEPS, _SHOWN_OBJECT_STEPS = 1000, 120, 100_000
_LISTED = 12
_SIGNS = {1: "raises", -1: "lowers", 0: "moves"}
_LINKS = {"switches": "they come and go", "slack": "they are often slack"}
_TRAITS = {
    "pointer": "the action is a point",
    "turns": "objects move in turn",
    "partners": "only partners act",
}
_FAULTS = {
    "sentinels": "rows at a number that stands for a lost detection",
    "jumps": "rows reached by a jump",
    "swaps": "rows just after two names were swapped",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(runs.Job):
    data: str | None = setting(
        None, "Trajectories or a video: a file or a folder. The gas if unset."
    )
    actions: str | None = setting(
        None, "For a video: a .npy or .csv file with each frame's action."
    )
    start_from: str | None = setting(
        None, "A model of another world, to keep what this one shares."
    )


def define(values: flags.FlagValues) -> None:
    for config in (Job, DiscoverConfig, Columns):
        options.define(values, config)


def run(values: flags.FlagValues) -> None:
    job, config = options.read(values, Job), options.read(values, DiscoverConfig)
    source = None if job.start_from is None else storage.load_model(job.start_from)
    lock = threading.Lock()  # Seeds run side by side, and the data is read once.
    clip = clips.open_clip(job.data, job.actions)

    @functools.cache
    def read() -> tuple[Sequence[Trajectories], Account]:
        columns = options.read(values, Columns)
        data = [clip.read(columns)] if clip else files.open_data(str(job.data), columns)
        return data, announce(data, config)

    def train(key: jax.Array, checkpoints: Checkpoints) -> runs.Trained:
        with lock:
            data, reading = (
                ([envs.simulate(envs.HardSpheres(), key)], None) if job.data is None else read()
            )
        model = discover(
            data, key, config, start_from=source, progress=True, checkpoints=checkpoints
        )
        write = functools.partial(
            _write,
            model,
            clip,
            account_lines(reading) if reading else [],
            *_held_out_episode(model, data),
        )
        report = {**model.report, "reading": reading, "config": dataclasses.asdict(config)}
        return runs.Trained(report, model.curves, _summary(model.report), write)

    with clip or contextlib.nullcontext():
        runs.run(job, _FILES + clips.FILES * bool(clip), train, verdict.pool)


def _held_out_episode(
    model: Model, parts: Sequence[Trajectories]
) -> tuple[Trajectories, int, range]:
    """The longest held-out stretch: its file, episode and steps."""
    episode, start, stop = max(model.report["held_out"], key=lambda span: span[2] - span[1])
    for data in parts:
        if episode < data.num_episodes:
            break
        episode -= data.num_episodes
    length = np.clip(_SHOWN_OBJECT_STEPS // data.num_objects, 2, _SHOWN_STEPS)
    return data, episode, range(start, stop)[:length]


def _write(
    model: Model,
    clip: clips.Clip | None,
    reading: list[str],
    data: Trajectories,
    episode: int,
    steps: range,
    folder: Path,
) -> None:
    storage.save_model(model, folder)
    frames = np.zeros((data.num_episodes, data.num_steps), bool)
    frames[episode, steps] = True
    found = [pairs for pairs, _ in model.edges(data, frames, extrapolate=True)]
    panels = {"found": np.concatenate(found)}
    if (true := data.true_edges()) is not None:
        panels["true"] = true
    position = model.schema.columns(data)[model.schema.position].tolist()
    view: dict[str, Any] = {"position": position, "episode": episode}
    if clip:
        data = clip.write(folder, data, panels["found"], episode, steps[:_GIF_STEPS])
    else:
        plots.animate(folder / "episode.gif", data, panels, **view, steps=steps[:_GIF_STEPS])
    text = model.report["verdict"], _summary(model.report) + reading
    view |= {"steps": steps, "series": model.report.get("series")}
    plots.write_page(folder / "report.html", *text, model.curves, data, panels, **view)


def _summary(report: dict[str, Any]) -> list[str]:
    lines = [
        report["explanation"],
        f"On {report['held_out_transitions']} held-out transitions, "
        f"{report['edge_share']:.3%} of pairs get an edge.",
        _describe_choices(report["chosen"]),
    ]
    if "series" in report:
        lines[2:] = _describe_series(report["series"])
    if "transfer" in report:
        lines.append(report["transfer"]["explanation"])
    for answer, text in {True: "moves", False: "does not move"}.items():
        if kinds := [x for x, moved in report.get("action_moves", {}).items() if moved is answer]:
            lines.append(f"By itself, the action {text} the objects of type {', '.join(kinds)}.")
    aside = report["set_aside"]
    faults = [f"{aside[kind]} {text}" for kind, text in _FAULTS.items() if aside[kind]]
    if aside["velocities"]:
        faults.append(f"{', '.join(aside['velocities'])}, which hold the next position")
    if faults:
        lines.append(f"Set aside: {'; '.join(faults)}.")
    if report.get("average_precision") is not None:
        lines.append(
            "Against the true graphs: F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}, "
            "average precision {average_precision:.3f}.".format(**report)
        )
        if "within_one_step" in report:
            lines.append(f"Allowing one step's delay: F1 {report['within_one_step']['f1']:.3f}.")
    if "link_accuracy" in report:
        lines.append(f"Against the true links: {report['link_accuracy']:.1%} of pairs are right.")
    if report.get("velocity_mse_ratio") is not None:
        lines.append(f"Velocity MSE is {report['velocity_mse_ratio']:.3f} of predicting no change.")
    return lines


def _describe_series(series: dict[str, Any]) -> list[str]:
    def some(items: list[str]) -> str:
        more = len(items) - _LISTED
        return "; ".join(items[:_LISTED]) + f"; and {more} more in report.json" * (more > 0)

    def describe(link: dict[str, Any]) -> str:
        when = f", in {link['on']:.0%} of the steps" if link.get("on", 1) < 0.995 else ""
        return f"{link['cause']} {_SIGNS[link['sign']]} {link['effect']} at lag {link['lag']}{when}"

    found = {
        "Links": [describe(link) for link in series["links"]],
        "Error as a share of each change's variance, largest first": [
            f"{name} {error:.2g}"
            for name, error in sorted(series["errors"].items(), key=lambda x: -x[1])
        ],
        "Linked within a step, undirected": [
            " and ".join(x["between"]) for x in series["same_step"]
        ],
        "Seasons allowed for": [f"{period:.4g} steps" for period in series["seasons"]],
        "Constant": series["constant"],
        "Duplicated": [f"{copy} repeats {first}" for copy, first in series["duplicates"].items()],
    }
    return [f"{title}: {some(items)}." for title, items in found.items() if items]


def _describe_choices(chosen: dict[str, Any]) -> str:
    parts = [f"{chosen['causes']} causes", f"space: {chosen['space']}"]
    parts += [f"{name} wraps after {size:.4g}" for name, size in chosen["periods"].items()]
    parts += [f"{name} is an angle in {unit}" for name, unit in chosen["angles"].items()]
    parts += [name for name in ("walls", "chains", "steering") if chosen.get(name)]
    parts += [text for name, text in _TRAITS.items() if chosen.get(name)]
    if chosen.get("contact"):
        parts.append(f"edges only within {chosen['contact']:.3g}")
    if "kinds" in chosen:
        parts[0] = f"lasting links of {chosen['kinds']} kind{'s' * (chosen['kinds'] > 1)}"
        parts.insert(1, "they are mutual" if chosen["mutual"] else "they may be one-sided")
        parts[2:2] = [text for name, text in _LINKS.items() if chosen[name]]
    if "lags" in chosen:
        horizons = " and ".join(map(str, chosen["horizons"]))
        parts += [f"a past of {chosen['lags'][-1]} steps", f"influence measured {horizons} ahead"]
        parts += ["a map of the place"] * chosen["map"] + ["averaging"] * chosen["averaged"]
    return f"Chosen from the data: {'; '.join(parts)}."

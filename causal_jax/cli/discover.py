"""`causal-jax discover`."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from absl import flags

from causal_jax import envs, plots, storage
from causal_jax.analysis import verdict
from causal_jax.analysis.network import Network, find_network
from causal_jax.cli import clips, options, runs
from causal_jax.cli.reading import announce
from causal_jax.data import files
from causal_jax.data.account import Account
from causal_jax.data.columns import Columns
from causal_jax.data.edge_lists import as_text
from causal_jax.data.errors import InputError
from causal_jax.data.settings import setting
from causal_jax.data.trajectories import Trajectories
from causal_jax.discovery import discover
from causal_jax.learn.config import DiscoverConfig
from causal_jax.model.model import Model
from causal_jax.plots.playback import held_out_spans
from causal_jax.plots.summary import summarise
from causal_jax.training.checkpoints import Checkpoints

_TABLES = {
    "network.csv": "pairs",
    "network_types.csv": "types",
    "leaders.csv": "leaders",
    "rule.csv": "rule",
}
_FILES = (storage.FILE_NAME, "report.html", *_TABLES, "network.svg", "rule.svg", "episode.gif")
_NAME_COLUMNS = ("cause", "effect", "name", "type")
_GIF_STEPS, _GIF_OBJECT_STEPS = 120, 100_000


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
        try:
            network = find_network(model, data, key, progress=True)
        except (InputError, MemoryError) as error:  # A rerun would meet it again.
            storage.save_model(
                model, rescued := Path(checkpoints.folder, "trained"), overwrite=True
            )
            raise InputError(f"{error}; the model is in {rescued}") from error
        write = functools.partial(_write, model, network, data, reading, clip)
        report = {**model.report, "reading": reading, "config": dataclasses.asdict(config)}
        return runs.Trained(report, model.curves, summarise(model.report, network), write)

    with clip or contextlib.nullcontext():
        runs.run(job, _FILES + clips.FILES * bool(clip), train, verdict.pool)


def _write(
    model: Model,
    network: Network,
    data: Sequence[Trajectories],
    reading: Account | None,
    clip: clips.Clip | None,
    folder: Path,
) -> None:
    storage.save_model(model, folder)
    for file, field in _TABLES.items():
        table = getattr(network, field)
        names = {column: as_text(table[column]) for column in _NAME_COLUMNS if column in table}
        table.assign(**names).to_csv(
            folder / file, index=False, float_format="%.6g", lineterminator="\r\n"
        )
    graph = plots.plot_network(network, series=model.report.get("series"))
    for file, figure in (("network.svg", graph), ("rule.svg", plots.plot_rule(network))):
        (folder / file).write_text(figure.to_svg(), "utf-8")
    page = folder / "report.html"
    plots.write_report(page, model, data, network, reading=reading, y_down=bool(clip))
    _write_episode(model, data, clip, folder)


def _write_episode(
    model: Model, parts: Sequence[Trajectories], clip: clips.Clip | None, folder: Path
) -> None:
    """Animates the start of the longest held-out stretch."""
    stretches = ((data, *x) for data, _, spans in held_out_spans(model, parts) for x in spans)
    data, episode, steps = max(stretches, key=lambda x: len(x[2]))
    steps = steps[: np.clip(_GIF_OBJECT_STEPS // data.num_objects, 2, _GIF_STEPS)]
    frames = np.zeros((data.num_episodes, data.num_steps), bool)
    frames[episode, steps] = True
    found = np.concatenate([pairs for pairs, _ in model.edges(data, frames, extrapolate=True)])
    if clip:
        clip.write(folder, data, found, episode, steps)
        return
    true, position = data.true_edges(), model.schema.columns(data)[model.schema.position].tolist()
    panels = {"found": found} | ({} if true is None else {"true": true})
    gif = folder / "episode.gif"
    plots.animate(gif, data, panels, position=position, episode=episode, steps=steps)

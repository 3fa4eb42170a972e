"""What the two training commands share: seeds, checkpoints, and the record of a run."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from causal_jax import plots, storage
from causal_jax.cli import options
from causal_jax.cli.hosts import Hosts
from causal_jax.data import outputs
from causal_jax.data.errors import require
from causal_jax.data.files import Folder, is_video, list_images
from causal_jax.data.settings import setting
from causal_jax.training.checkpoints import Checkpoints, remove_checkpoint, versions
from causal_jax.training.devices import over_seeds
from causal_jax.training.log import CHUNK

_RESULTS = ("report.json", "metrics.jsonl", "curves.png")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(Hosts, options.Job):
    out: str = options.required("Folder for the results. An unfinished run in it is resumed.")
    seed: int = options.seed()
    seeds: int = setting(1, "Train so many seeds, each into DIR/seed-N.", least=1, most=1000)
    checkpoint_seconds: float = setting(10.0, "Time between checkpoints.", least=0)


class Trained(NamedTuple):
    """One finished seed."""

    report: dict[str, Any]
    curves: dict[str, list[float]]
    summary: list[str]
    write: Callable[[Path], None]  # Puts the command's own files in a folder.


def run(
    job: Job,
    files: Sequence[str],
    train: Callable[[jax.Array, Checkpoints], Trained],
    pool: Callable[[list[dict]], dict] | None = None,
) -> None:
    """Trains every seed, and then writes them all.

    `files` are those that `Trained.write` makes, with the model or agent first. `pool` draws one
    conclusion, with an `explanation`, from the reports of several seeds.
    """
    job.connect()
    out, results, seeds = Path(job.out), (*files, *_RESULTS), range(job.seed, job.seed + job.seeds)
    require(seeds[-1] < 2**32, "the last seed must be below 2^32")
    folders = [out / f"seed-{seed}" for seed in seeds] if job.seeds > 1 else [out]
    unfinished = [out / f"unfinished-{index}" for index in range(job.seeds)]
    # A run that was cut off while it wrote its results may replace them.
    writing = unfinished[0] / f"writing-{job.seeds}"
    resumed = writing.exists()
    overwrite = job.overwrite or resumed
    for folder in {out, *folders}:
        if replaced := outputs.require_free(folder, results, overwrite):
            outputs.require_harmless(replaced, _inputs(job), own=files[0])

    def train_one(index: int) -> Trained:
        checkpoints = Checkpoints(unfinished[index], job.checkpoint_seconds, job.overwrite)
        return train(jax.random.key(seeds[index]), checkpoints)

    finished = over_seeds(train_one, range(job.seeds))
    if jax.process_index() > 0:
        return
    if (unfinished[0] / "run.json").exists():
        writing.touch()
    reports = {}
    for seed, folder, trained in zip(seeds, folders, finished, strict=True):
        reports[seed] = {**trained.report, "seed": seed, "versions": versions()}
        with outputs.new_folder(folder, results, overwrite) as staged:
            _write(staged, reports[seed], trained)
        print(*trained.summary, f"Wrote {', '.join(results)} to {folder}", sep="\n")
    if job.seeds > 1:
        pooled = pool(list(reports.values())) if pool else {}
        with outputs.new_folder(out, results, overwrite) as staged:
            outputs.write_json(staged / "report.json", {**pooled, "seeds": reports})
        if pooled:
            print(pooled["explanation"])
    writing.unlink(missing_ok=True)
    for folder in unfinished:
        remove_checkpoint(folder)
    for folder in {out, *folders} if resumed else ():
        outputs.remove_leftovers(folder)


def _inputs(job: Job) -> Sequence[Path]:
    """The files behind `--data`, `--actions` and `--start_from`, where the command has them."""
    data, actions, source = map(vars(job).get, ("data", "actions", "start_from"))
    others = [Path(x) for x in (actions, source) if x is not None]
    others += [] if source is None else [Path(source) / storage.FILE_NAME]
    if data is None:
        return others
    if not Path(data).is_dir():
        return [*others, Path(data)]
    return [*others, *(list_images(Path(data)) if is_video(data) else Folder(data).paths)]


def _write(folder: Path, report: dict[str, Any], trained: Trained) -> None:
    outputs.write_json(folder / "report.json", report)
    chunks = enumerate(zip(*trained.curves.values(), strict=True), 1)
    rows = ({"update": CHUNK * i, **dict(zip(trained.curves, x, strict=True))} for i, x in chunks)
    outputs.write_json_lines(folder / "metrics.jsonl", rows)
    plots.plot_curves(trained.curves).savefig(folder / "curves.png", dpi=120)
    trained.write(folder)

"""`causal-jax track`."""

import dataclasses
from pathlib import Path

from absl import flags

from causal_jax.cli import options
from causal_jax.data import files, outputs
from causal_jax.data.errors import require
from causal_jax.data.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(options.Job):
    video: str = options.required("A video file, a folder of images, or an .npz file of frames.")
    actions: str | None = setting(None, "A .npy or .csv file with the action at each frame.")
    out: str = options.required("A .csv file for the tracks. NAME.preview.mp4 goes beside it.")


def define(values: flags.FlagValues) -> None:
    options.define(values, Job)


def run(values: flags.FlagValues) -> None:
    from causal_jax import video  # Only now must its extra be installed.

    job = options.read(values, Job)
    out = Path(job.out)
    require(out.suffix.lower() == ".csv", f"--out must end in .csv, not {job.out}")
    preview, source = out.with_suffix(".preview.mp4"), Path(job.video)
    inputs = files.list_images(source) + files.list_actions(source) if source.is_dir() else [source]
    outputs.require_harmless([out, preview], [*inputs, *filter(None, [job.actions])])
    with (
        outputs.new_file(preview, job.overwrite) as staged_preview,
        outputs.new_file(out, job.overwrite) as staged,
    ):
        footage = video.Footage(job.video)
        tracked = video.write_tracks(staged, footage, job.actions, progress=True)
        video.write_preview(staged_preview, footage, staged, tracked.survey.interval)
    print(*tracked.describe(), sep="\n")
    print(f"Wrote {tracked.rows:,} rows to {out}, and a preview to {preview}")

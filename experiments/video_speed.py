"""The tracker's speed and memory, beside trackpy: `python -m experiments.video_speed --out=DIR`."""

import itertools
import resource
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import trackpy
from absl import app, flags

from causal_jax import video
from causal_jax.data import outputs
from causal_jax.video.survey import survey
from experiments import processes, runs, video_scenes, video_scores

_DIAMETERS = {"gas": 61, "mixed_gas": 23}  # Of a disc, in pixels.
_SHORT, _TRACKPY_FRAMES = 600, 100


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def ours(clip: Path, frames: int, truth: video_scenes.Truth) -> dict[str, float]:
    """The whole command in a fresh process, with both passes and the preview."""
    table, before = clip.with_suffix(".csv"), _cpu_seconds()
    command = ["causal_jax", "track", f"--video={clip}", f"--out={table}", "--overwrite"]
    cost = processes.measure(command, clip.parent / "cache")
    return {
        "rate": frames / cost.seconds,
        "cpu_rate": frames / (_cpu_seconds() - before),
        "gigabytes": cost.gigabytes,
        **video_scores.score_tracks(pd.read_csv(table), truth),
    }


def theirs(clip: Path, diameter: int, truth: video_scenes.Truth) -> dict[str, float]:
    """Only trackpy's calls are timed. It is given the size, and frames less their background."""
    footage = video.Footage(clip)
    background = survey(footage, progress=False).background
    frames = [
        cv2.subtract(
            background.difference(background.prepare(x.read())), np.array([background.threshold])
        )
        for x in itertools.islice(footage, _TRACKPY_FRAMES)
    ]
    settings = {
        "minmass": 8 * diameter**2,
        "separation": 0.6 * diameter,
        "smoothing_size": 2 * diameter + 1,
        "noise_size": diameter / 8,
        "characterize": False,
    }
    trackpy.quiet()
    trackpy.locate(frames[0], diameter, **settings)  # Numba compiles.
    start, cpu = time.perf_counter(), time.process_time()
    found = trackpy.batch(frames, diameter, processes=1, **settings)
    table = trackpy.link(found, search_range=20, memory=3).rename(columns={"particle": "object"})
    rates = len(frames) / (time.perf_counter() - start), len(frames) / (time.process_time() - cpu)
    part = video_scenes.Truth(
        truth.points[: len(frames)], truth.edges[truth.edges[:, 0] < len(frames)]
    )
    return {
        "rate": rates[0],
        "cpu_rate": rates[1],
        **video_scores.score_tracks(table.reset_index(drop=True), part),
    }


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder for the clips and the figures.", required=True)
    long = flags.DEFINE_integer("frames", 3600, "The length of the long clip.")

    def main(_: list[str]) -> None:
        folder, results = Path(out.value), {}
        folder.mkdir(parents=True, exist_ok=True)
        for name, frames in (("gas", _SHORT), ("gas", long.value), ("mixed_gas", _SHORT)):
            clip = folder / f"{name}-{frames}.mp4"
            truth = getattr(video_scenes, name)(clip, 0, frames)
            results[f"`{name}` | ours | {frames}"] = ours(clip, frames, truth)
            if frames == _SHORT:
                label = f"`{name}` | trackpy | {_TRACKPY_FRAMES}"
                results[label] = theirs(clip, _DIAMETERS[name], truth)
        outputs.write_json(folder / "video_speed.json", results)
        rows = (
            [
                label,
                f"{r['rate']:.0f}",
                f"{r['cpu_rate']:.0f}",
                f"{r['gigabytes']:.2f}" if "gigabytes" in r else "",
                f"{r['error']:.2f}",
                f"{r['seen']:.1%}",
                r["swaps"],
            ]
            for label, r in results.items()
        )
        header = [
            "Scene",
            "Tracker",
            "Frames",
            "A second",
            "A CPU second",
            "Peak GB",
            "Error",
            "Seen",
            "Swaps",
        ]
        print(runs.table(header, rows))

    app.run(main)

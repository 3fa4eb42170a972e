"""Edges from pixels, with default settings: `python -m experiments.video --out=DIR`."""

import functools
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import causal_jax as cj
from causal_jax import video
from causal_jax.data import outputs
from experiments import runs, video_scenes, video_scores

_TWO_MINUTES = 120 * video_scenes.RATE
_FRAMES = {"gas": _TWO_MINUTES, "mixed_gas": _TWO_MINUTES, "table": 1800, "pong": 12_000}


def run(name: str, seed: int) -> dict:
    """Films a scene, tracks it and learns from the tracks. The truth only scores them."""
    with tempfile.TemporaryDirectory() as folder:
        clip, tracks = (
            Path(folder, "clip.npz" if name == "pong" else "clip.mp4"),
            Path(folder, "tracks.csv"),
        )
        truth = getattr(video_scenes, name)(clip, seed, _FRAMES[name])
        start = time.process_time()
        video.write_tracks(tracks, video.Footage(clip))
        rate = _FRAMES[name] / (time.process_time() - start)
        table, data = pd.read_csv(tracks), cj.load(tracks)
    model = cj.discover(data, jax.random.key(seed))
    found, held_out = video_scores.found_edges(model, data, table, truth)
    result: dict = {"frames_per_cpu_second": rate, **video_scores.score_tracks(table, truth)}
    if name == "pong":
        found = found[found[:, 2] == video_scenes.BALL]  # Nothing else has a known truth.
        result["action"] = video_scores.action_shares(model, data, table, truth)
    parts = (edges[np.isin(edges[:, 0], held_out)] for edges in (found, truth.edges))
    return result | {
        **video_scores.score_edges(found, truth.edges),
        "held_out": video_scores.score_edges(*parts),
        **{key: model.report[key] for key in ("verdict", "chosen")},
    }


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each scene and of its training.")
    cases = flags.DEFINE_list("cases", list(_FRAMES), "The scenes.")

    def main(_: list[str]) -> None:
        jobs = {name: functools.partial(run, name) for name in cases.value}
        results = runs.finish(Path(out.value), jobs, seeds.value)
        outputs.write_json(Path(out.value, "video.json"), results)
        rows = (
            [
                f"`{name}`",
                min(r["f1"] for r in done),
                min(r["held_out"]["f1"] for r in done),
                f"{sum(r['swaps'] for r in done)} in {sum(r['contacts'] for r in done):,}",
                f"{max(r['error'] for r in done):.2f}",
                f"{min(r['seen'] for r in done):.1%}",
                runs.count_verdicts(done),
            ]
            for name, done in results.items()
        )
        header = ["Scene", "F1", "Held out", "Swaps in contacts", "Error", "Seen", "Verdicts"]
        print(runs.table(header, rows))
        for done in results.get("pong", []):
            print("The share of steps in which the action has an edge:", done["action"])

    app.run(main)

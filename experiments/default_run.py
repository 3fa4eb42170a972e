"""Wall time, peak memory and scores of `causal-jax discover` with no settings, from cold.

python -m experiments.default_run --out=DIR
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments import processes, runs

_SCORES = ("f1", "average_precision", "velocity_mse_ratio")


def run(folder: Path, seed: int) -> list[Any]:
    with tempfile.TemporaryDirectory() as cache:
        cost = processes.measure(
            ["causal_jax", "discover", f"--seed={seed}", f"--out={folder}"], cache
        )
    report = json.loads((folder / "report.json").read_text())
    return [seed, *(report[name] for name in _SCORES), round(cost.seconds), f"{cost.gigabytes:.2f}"]


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder for the runs.", required=True)
    seeds = flags.DEFINE_integer("seeds", 5, "Number of seeds.", lower_bound=1)

    def main(_: list[str]) -> None:
        rows = (run(Path(out.value) / f"seed-{seed}", seed) for seed in range(seeds.value))
        print(
            runs.table(
                ["Seed", "F1", "Average precision", "Velocity MSE", "Seconds", "Peak GB"], rows
            )
        )

    app.run(main)

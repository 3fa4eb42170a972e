"""Wall time, peak memory and scores of `causal-jax discover` with no settings, from cold.

python -m experiments.default_run --out=DIR
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from absl import app, flags

_OUT = flags.DEFINE_string("out", None, "Folder for the runs.")
_SEEDS = flags.DEFINE_integer("seeds", 5, "Number of seeds.")


def main(_: list[str]) -> None:
    print(
        "| Seed | F1 | Average precision | Velocity MSE | Seconds | Peak GB |\n" + "|---" * 6 + "|"
    )
    for seed in range(_SEEDS.value):
        folder, start = Path(str(_OUT.value)) / f"seed-{seed}", time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "causal_jax",
            "discover",
            f"--seed={seed}",
            f"--out={folder}",
        ]
        _pid, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(1)
        report = json.loads((folder / "report.json").read_text())
        scores = "{f1:.3f} | {average_precision:.3f} | {velocity_mse_ratio:.3f}".format(**report)
        print(
            f"| {seed} | {scores} | {seconds:.0f} | {usage.ru_maxrss * 1024 / 1e9:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    flags.mark_flag_as_required("out")
    app.run(main)

"""Kills a run at random moments, and compares where it ends with an unbroken run.

python -m experiments.survival --out=DIR [-- COMMAND FLAGS]
"""

import subprocess
from pathlib import Path

import numpy as np
from absl import app, flags

from experiments import processes


def weights(folder: Path) -> dict[str, np.ndarray]:
    """Every array of the model or agent in a folder."""
    with np.load(next(folder.glob("*.npz"))) as file:
        return {name: file[name] for name in file if name != "description"}


def survive(command: list[str], out: Path, kills: int, rng: np.random.Generator) -> bool:
    """Whether the run ends with the very same weights."""
    command, cache = ["causal_jax", *command, "--checkpoint_seconds=0.5"], out / "cache"
    longest = processes.measure([*command, f"--out={out / 'unbroken'}"], cache).seconds / 3
    broken = [*command, f"--out={out / 'broken'}"]
    for kill in range(1, kills + 1):
        process, moment = processes.start(broken, cache), rng.uniform(0.3, 1) * longest
        try:
            process.wait(moment)
            raise SystemExit(f"the run ended before kill {kill}; make it longer")
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        logs = out.glob("broken/unfinished-0/metrics.jsonl")
        saved = sum(len(path.read_text().splitlines()) for path in logs)
        print(f"\nkill {kill} at {moment:.1f} s; chunks saved: {saved}", flush=True)
    processes.measure(broken, cache)
    first, second = weights(out / "unbroken"), weights(out / "broken")
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "An empty folder.", required=True)
    kills = flags.DEFINE_integer("kills", 10, "How many times to kill it.")

    def main(argv: list[str]) -> None:
        same = survive(
            argv[1:] or ["discover"], Path(out.value), kills.value, np.random.default_rng()
        )
        print("The weights are", "identical." if same else "different.")
        raise SystemExit(not same)

    app.run(main)

"""Frames per second of `cj.simulate` and of pymunk with its batch reader, on one core each.

python -m experiments.simulator_speed
"""

import os

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from experiments import pymunk_gas
from experiments.processes import seconds

_REPEATS = flags.DEFINE_integer("repeats", 3, "Timed pairs of runs. The median is reported.")
_SIZES = ((15, 512, 500), (10_000, 1, 100))  # Discs, episodes, steps.


def compare(count: int, episodes: int, steps: int, repeats: int) -> dict[str, float]:
    """Ours returns states and graphs as NumPy arrays. pymunk is asked only for the states."""
    job = cj.HardSpheres(count), jax.random.key(0), episodes, steps
    cold = seconds(cj.simulate, *job)
    pymunk_gas.record(*job[:3], 1, False)  # Compiles the first states, which both share.
    runs = [
        (seconds(cj.simulate, *job), seconds(pymunk_gas.record, *job, False))
        for _ in range(repeats)
    ]
    ours, theirs = episodes * steps / np.median(runs, axis=0)
    return {"ours": ours, "pymunk": theirs, "ratio": ours / theirs, "cold": cold}


def main(_: list[str]) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before JAX starts its threads.
    print(
        "| Discs | Episodes × steps | causal_jax | pymunk | Ratio | First call |\n"
        + "|---" * 6
        + "|"
    )
    for count, episodes, steps in _SIZES:
        row = "{ours:,.0f} | {pymunk:,.0f} | {ratio:.1f} | {cold:.1f} s"
        result = compare(count, episodes, steps, _REPEATS.value)
        print(f"| {count:,} | {episodes} × {steps} | {row.format(**result)} |", flush=True)


if __name__ == "__main__":
    app.run(main)

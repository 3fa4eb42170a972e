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

_REPEATS = flags.DEFINE_integer("repeats", 5, "Timed rounds. The median is reported.")
_SIZES = ((15, 512, 500), (10_000, 1, 100))  # Discs, episodes, steps.


def compare(count: int, episodes: int, steps: int, repeats: int) -> dict[str, float]:
    """Ours returns states and graphs as NumPy arrays. pymunk is asked only for the states."""
    job = cj.HardSpheres(count), jax.random.key(0), episodes, steps
    cold = seconds(cj.simulate, *job)
    pymunk_gas.record(*job[:3], 1, False)  # Compiles the first states, which both share.
    # Memory that has lain idle is slow to get back on a virtual machine, so ours runs twice.
    runs = [
        [seconds(pymunk_gas.record, *job, False), *(seconds(cj.simulate, *job) for _ in range(2))]
        for _ in range(repeats)
    ]
    theirs, idle, ours = episodes * steps / np.median(runs, axis=0)
    ratios = {"ratio": ours / theirs, "idle": idle / theirs}
    return {"ours": ours, "pymunk": theirs, **ratios, "cold": cold}


def main(_: list[str]) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before JAX starts its threads.
    print(
        "| Discs | Episodes × steps | causal_jax | pymunk | Ratio | After a pause | First call |\n"
        + "|---" * 7
        + "|"
    )
    for count, episodes, steps in _SIZES:
        row = "{ours:,.0f} | {pymunk:,.0f} | {ratio:.1f} | {idle:.1f} | {cold:.1f} s"
        result = compare(count, episodes, steps, _REPEATS.value)
        print(f"| {count:,} | {episodes} × {steps} | {row.format(**result)} |", flush=True)


if __name__ == "__main__":
    app.run(main)

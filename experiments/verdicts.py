"""The verdict on recordings without interaction, and the gas under a tracker's faults.

python -m experiments.verdicts --out=DIR
"""

import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax.data import outputs
from experiments import runs, tracks

Fault = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # Of positions [E, T+1, N, 2].


def one_row(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    states[tuple(rng.integers(states.shape[:3]))] = 9999
    return states


def lost_rows(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random((*states.shape[:3], 1)) < 0.005, -1, states)


def central_differences(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([states, np.gradient(states, axis=1)], -1)


def no_fault(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return states


def run_fault(fault: Fault, seed: int) -> dict:
    """On the gas with positions alone. The held-out episodes have the fault too."""
    gas = cj.simulate(cj.HardSpheres(), jax.random.key(seed), episodes=100, steps=200)
    states = fault(gas.states[..., :2].copy(), np.random.default_rng(seed))
    data = gas.replace(states=states, feature_names=("x", "y", "vx", "vy")[: states.shape[-1]])
    return cj.discover(data, jax.random.key(seed)).report


def run_null(make: Callable[[np.random.Generator], cj.Trajectories], seed: int) -> dict:
    return cj.discover(make(np.random.default_rng(seed)), jax.random.key(seed)).report


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    each = flags.DEFINE_integer("recordings", 4, "Of each kind without interaction.", lower_bound=0)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each fault.", lower_bound=0)

    def main(_: list[str]) -> None:
        folder, faults = Path(out.value), (no_fault, one_row, lost_rows, central_differences)
        jobs = {f.__name__: functools.partial(run_null, f) for f in tracks.WITHOUT_INTERACTION}
        nulls = runs.finish(folder, jobs, each.value)
        spoilt = runs.finish(
            folder, {f.__name__: functools.partial(run_fault, f) for f in faults}, seeds.value
        )
        outputs.write_json(folder / "verdicts.json", nulls | spoilt)
        rows = (
            [f"`{name}`", runs.count_verdicts(done), f"{max(map(runs.sigmas, done)):.1f}"]
            for name, done in nulls.items()
            if done
        )
        print(runs.table(["Kind", "Verdicts", "Most sigmas"], rows), end="\n\n")
        scores = (
            [f"`{name}`", runs.count_verdicts(done), min(r["within_one_step"]["f1"] for r in done)]
            for name, done in spoilt.items()
            if done
        )
        print(runs.table(["Fault", "Verdicts", "F1"], scores))

    app.run(main)

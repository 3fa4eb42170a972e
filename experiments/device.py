"""Simulation, training and prediction on whichever device JAX finds, with peers beside them.

python -m experiments.device [--release=DIR]

The peers are pymunk and, given its checkout, an earlier release, which runs first.
"""

import json
import os
import subprocess
import sys
from functools import partial

import jax
from absl import app, flags

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.training.devices import count_cores, tile_size
from experiments import pymunk_gas, runs, speed_public
from experiments.speed_public import CROWD, STEPS, Timing, time_calls

_RELEASE = flags.DEFINE_string("release", None, "A checkout of another release, to time as well.")


def time_release(folder: str) -> dict[str, Timing]:
    # -P keeps the script's own folder off the path.
    command = [sys.executable, "-P", speed_public.__file__]
    path = os.pathsep.join([folder, *filter(None, [os.environ.get("PYTHONPATH")])])
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path})
    return {name: Timing(*values) for name, values in json.loads(printed).items()}


def time_on_device(model: cj.Model) -> dict[str, Timing]:
    """The calls whose results stay on the device."""
    gas, key = cj.HardSpheres(), jax.random.key(1)
    many, some = tile_size(512, 64), tile_size(64, 16)
    fresh = cj.simulate(gas, key, some, STEPS)
    world, states = control.Learned(model, fresh), jax.device_put(fresh.states[:, :-1])

    @jax.jit
    def advance(states: jax.Array) -> object:
        return world.advance(key, world.open(states.reshape(-1, *states.shape[2:])), None)

    simulate = partial(envs.simulate_on_device, gas, key, many, STEPS)
    return {
        "`simulate_on_device`": time_calls(many * STEPS, simulate),
        "g and f on the device": time_calls(some * STEPS, partial(advance, states)),
    }


def time_pymunk(discs: int, episodes: int, steps: int) -> Timing:
    job = cj.HardSpheres(discs), jax.random.key(0), episodes, steps
    return time_calls(episodes * steps, partial(pymunk_gas.record, *job, truth=False))


def main(_: list[str]) -> None:
    if _RELEASE.value and not os.path.isdir(os.path.join(_RELEASE.value, "causal_jax")):
        raise app.UsageError(f"{_RELEASE.value} is not a checkout of causal_jax")
    # Before this process takes the device's memory.
    theirs = time_release(_RELEASE.value) if _RELEASE.value else {}
    print(f"{jax.devices()[0].device_kind}, {count_cores()} CPU cores, jax {jax.__version__}\n")
    models, ours = speed_public.measure()
    scores = ([x.report[name] for name in ("seconds", "f1", "velocity_mse_ratio")] for x in models)
    print(runs.table(["Seconds of `discover`", "F1", "Velocity MSE"], scores), end="\n\n")

    ours |= time_on_device(models[0])
    ours["pymunk, on one core"] = time_pymunk(15, 64, STEPS)
    ours["pymunk, 10,000 discs"] = time_pymunk(CROWD, 1, 100)

    def cells(timing: Timing) -> list[str]:
        return [f"{timing.frames / timing.later:,.0f}", f"{timing.first:.1f} s"]

    header, rows = ["Call", "Frames", "Frames a second", "First call"], []
    for name, timing in ours.items():
        beside = cells(theirs[name]) if name in theirs else [""] * 2 * bool(theirs)
        rows.append([name, f"{timing.frames:,}", *cells(timing), *beside])
    print(runs.table(header + ["The other release", "Its first call"] * bool(theirs), rows))


if __name__ == "__main__":
    app.run(main)

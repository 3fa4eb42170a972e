"""Simulation, training and prediction on whichever device JAX finds, with pymunk beside them.

python -m experiments.device
"""

import statistics
from collections.abc import Callable

import jax
from absl import app

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.training.devices import count_cores, tile_size
from experiments import processes, pymunk_gas, runs

_STEPS, _REPEATS = 200, 3


def time_calls(call: Callable[[], object]) -> tuple[float, float]:
    """Seconds for the first call, and the median of the later ones."""
    first, *later = (processes.seconds(call) for _ in range(1 + _REPEATS))
    return first, statistics.median(later)


def main(_: list[str]) -> None:
    gas, keys = cj.HardSpheres(), jax.random.split(jax.random.key(0), 4)
    print(f"{jax.devices()[0].device_kind}, {count_cores()} CPU cores, jax {jax.__version__}\n")
    data = cj.simulate(gas, keys[0], 256, _STEPS)
    models = [cj.discover(data, key) for key in keys[1:]]
    scores = ([x.report[name] for name in ("seconds", "f1", "velocity_mse_ratio")] for x in models)
    print(runs.table(["Seconds of `discover`", "F1", "Velocity MSE"], scores), end="\n\n")

    many, some = tile_size(512, 64), tile_size(64, 16)
    model, fresh = models[0], cj.simulate(gas, keys[1], some, _STEPS)
    world, states = control.Learned(model, fresh), jax.device_put(fresh.states[:, :-1])

    @jax.jit
    def predict(states: jax.Array) -> object:
        return world.advance(keys[0], world.open(states.reshape(-1, *states.shape[2:])), None)

    cases: dict[str, tuple[int, Callable[[], object]]] = {
        "`simulate_on_device`": (many, lambda: envs.simulate_on_device(gas, keys[0], many, _STEPS)),
        "`simulate`": (8 * some, lambda: cj.simulate(gas, keys[0], 8 * some, _STEPS)),
        "pymunk, on one core": (64, lambda: pymunk_gas.record(gas, keys[0], 64, _STEPS, False)),
        "g and f on the device": (some, lambda: predict(states)),
        "`model.predict`": (some, lambda: model.predict(fresh)),
        "`model.edges`": (some, lambda: list(model.edges(fresh))),
    }
    rows = []
    for name, (episodes, call) in cases.items():
        (first, later), frames = time_calls(call), episodes * _STEPS
        rows.append([name, f"{frames:,}", f"{frames / later:,.0f}", f"{first:.1f} s"])
    print(runs.table(["Call", "Frames", "Frames a second", "First call"], rows))


if __name__ == "__main__":
    app.run(main)

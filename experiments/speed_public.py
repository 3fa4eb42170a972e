"""The timings of `experiments.device` that every release since 0.2.0 can take part in.

Run as a script, with a release's checkout as PYTHONPATH, it prints them as JSON.
"""

import json
import statistics
from collections.abc import Callable
from typing import NamedTuple

import jax

import causal_jax as cj
from experiments import processes

STEPS, CROWD, CROWD_STEPS = 200, 10_000, 24
_REPEATS = 3


class Timing(NamedTuple):
    frames: int
    first: float  # Seconds, with compilation.
    later: float  # The median of the calls after it.


def time_calls(frames: int, call: Callable[[], object], repeats: int = _REPEATS) -> Timing:
    first, *later = (processes.seconds(call) for _ in range(1 + repeats))
    return Timing(frames, first, statistics.median(later))


def measure() -> tuple[list[cj.Model], dict[str, Timing]]:
    """Three default models of the gas, and the timings by name."""
    jax.config.update("jax_enable_compilation_cache", False)
    gas, large = cj.HardSpheres(), cj.HardSpheres(CROWD)
    key, other, *seeds = jax.random.split(jax.random.key(0), 5)
    episodes = 64 if jax.default_backend() == "cpu" else 1024
    data, models = cj.simulate(gas, key, 256, STEPS), list[cj.Model]()

    def discover() -> None:
        models.append(cj.discover(data, seeds[len(models)]))

    timings = {"`discover`": time_calls(256 * STEPS, discover, repeats=len(seeds) - 1)}
    fresh, crowd = cj.simulate(gas, other, episodes, STEPS), cj.simulate(large, key, 1, CROWD_STEPS)
    cases: dict[str, tuple[int, Callable[[], object]]] = {
        "`simulate`": (8 * episodes * STEPS, lambda: cj.simulate(gas, key, 8 * episodes, STEPS)),
        "`model.predict`": (episodes * STEPS, lambda: models[0].predict(fresh)),
        "`model.edges`": (episodes * STEPS, lambda: list(models[0].edges(fresh))),
        "`simulate`, 10,000 discs": (100, lambda: cj.simulate(large, key, 1, 100)),
        "`evaluate`, 10,000 discs": (CROWD_STEPS, lambda: cj.evaluate(models[0], crowd)),
        "`model.edges`, 10,000 discs": (CROWD_STEPS, lambda: list(models[0].edges(crowd))),
    }
    return models, timings | {name: time_calls(*case) for name, case in cases.items()}


if __name__ == "__main__":
    print(json.dumps(measure()[1]))

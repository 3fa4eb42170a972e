"""Every command and public function, cold and warm, on a small and a ten times larger input.

python -m experiments.speed --out=DIR [--cases=discover,...]
python -m experiments.speed --out=DIR --cases=ten_million

Cold is a new process with an empty compilation cache. Warm is a command's second run, with that
cache, and a function's second call.
"""

import csv
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from experiments import processes, runs, speed_cases
from experiments.processes import seconds

_SCALES = (1, 10)
_EPISODES = 20  # Of 200 steps, at scale 1.

# {n} is the scale, and {data} and {model} are made first.
_COMMANDS = {
    "help": "--help",
    "simulate": "simulate --episodes={n}00 --out={out}.npz",
    "discover": "discover --data={data}.npz --out={out}",
    "predict": "predict --model={model} --data={data}.npz --out={out}.npz",
    "predict_csv": "predict --model={model} --data={data}.csv --out={out}.csv",
    "whatif": "whatif --model={model} --data={data}-long.npz --step=10 --set=3.vx=50 --out={out}",
    "quiz": "quiz --episodes={n}0000 --out={out}",
}
_TEN_MILLION = (
    "simulate --episodes=50000 --out={out}/data",
    "discover --data={out}/data --out={out}/model",
    "predict --model={out}/model --data={out}/data --out={out}/edges.csv",
)


def prepare(folder: Path) -> None:
    """The inputs, and a model of the gas and of the pusher task."""
    key = jax.random.key(1)
    for scale in _SCALES:
        data = cj.simulate(cj.HardSpheres(), key, scale * _EPISODES)
        cj.save(data, folder / f"{scale}.npz")
        cj.save(cj.simulate(cj.HardSpheres(), key, 1, 200 * scale), folder / f"{scale}-long.npz")
        with open(folder / f"{scale}.csv", "w", newline="") as file:
            rows = ([*at, *data.states[at]] for at in np.ndindex(data.states.shape[:3]))
            csv.writer(file).writerows(
                [["episode", "frame", "object", "x", "y", "vx", "vy"], *rows]
            )
    for name, world in (("gas", cj.HardSpheres()), ("pusher", cj.envs.Pusher())):
        config = cj.DiscoverConfig(updates=2000, candidates=4)
        cj.save_model(cj.discover(cj.simulate(world, key, 64), key, config), folder / name)


def time_command(name: str, scale: int, inputs: Path, scratch: Path) -> list[float]:
    known = {"n": scale, "data": inputs / str(scale), "model": inputs / "gas"}
    cold, warm = (
        processes.measure(_line(_COMMANDS[name], out=scratch / run, **known), scratch / "cache")
        for run in ("cold", "warm")
    )
    return [cold.seconds, warm.seconds, max(cold.gigabytes, warm.gigabytes)]


def time_function(name: str, scale: int, inputs: Path, scratch: Path) -> list[float]:
    line = ["experiments.speed", f"--out={scratch}", f"--call={name},{scale},{inputs}"]
    cost = processes.measure(line, scratch / "cache")
    return [*json.loads((scratch / "seconds.json").read_text()), cost.gigabytes]


def call_twice(scratch: Path, name: str, scale: int, inputs: Path) -> None:
    function = speed_cases.CASES[name](speed_cases.Inputs(scale, inputs, scratch))
    (scratch / "seconds.json").write_text(json.dumps([seconds(function) for _ in range(2)]))


def _line(template: str, **values: Any) -> list[str]:
    return ["causal_jax", *(word.format(**values) for word in template.split())]


def rows(names: list[str], folder: Path) -> Iterator[list[Any]]:
    def measure(name: str) -> list[float]:
        if not (inputs / "pusher").exists():
            prepare(inputs)
        timer, figures = time_command if name in _COMMANDS else time_function, []
        for scale in _SCALES:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                figures += timer(name, scale, inputs, Path(scratch))
        return figures

    inputs = folder / "inputs"
    jobs: dict[str, runs.Run] = {name: lambda _, name=name: measure(name) for name in names}  # type: ignore
    for name, (figures,) in runs.finish(folder, jobs, 1, parallel=False).items():
        label = f"causal-jax {name}" if name in _COMMANDS else name
        yield [f"`{label}`", *(f"{x:.2f}" for x in figures), f"{figures[4] / figures[1]:.1f}"]


def ten_million(folder: Path) -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory(dir=folder) as out:
        for template in _TEN_MILLION:
            cost = processes.measure(_line(template, out=out), Path(out) / "cache")
            yield [f"`{template.split()[0]}`", round(cost.seconds), f"{cost.gigabytes:.2f}"]


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished cases in it are kept.", required=True)
    cases = flags.DEFINE_list("cases", [*_COMMANDS, *speed_cases.CASES], "Which cases.")
    call = flags.DEFINE_list("call", None, "Internal: time one function in this process.")

    def main(_: list[str]) -> None:
        folder = Path(out.value)
        folder.mkdir(parents=True, exist_ok=True)
        if call.value:
            call_twice(folder, call.value[0], int(call.value[1]), Path(",".join(call.value[2:])))
        elif cases.value == ["ten_million"]:
            print(runs.table(["Command", "Seconds", "Peak GB"], ten_million(folder)))
        else:
            sizes = [
                f"{figure}{times}" for times in ("", " × 10") for figure in ("Cold", "Warm", "GB")
            ]
            print(runs.table(["Case", *sizes, "Growth"], rows(cases.value, folder)))
            print("\n", speed_cases.against_the_floor(folder / "inputs"))

    app.run(main)

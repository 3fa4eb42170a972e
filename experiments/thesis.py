"""Every experiment of Luczkow's thesis, with the default learner beside its own.

python -m experiments.thesis --out=DIR
"""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax.data import outputs
from experiments import runs, static_graphs, thesis_figures
from experiments.thesis_figures import BUFFER_RATES, TURNS

_LOOKS = 25  # At the held-out loss, during a run.


@dataclasses.dataclass(frozen=True)
class Size:
    """Of the data and the training."""

    objects: int = 15
    mixed: tuple[int, ...] = (5, 15, 25)
    episodes: int = 256
    updates: int = 5000
    static_episodes: int = 8192


QUICK = Size(objects=4, mixed=(4,), episodes=8, updates=100, static_episodes=16)


def train(world: cj.envs.World, types: bool, size: Size, settings: dict, seed: int) -> dict:
    """Scores on fresh episodes, and curves. The truth only reaches the `true_graph` learner."""
    data_key, test_key, key = jax.random.split(jax.random.key(seed), 3)
    data, test, glance = (
        cj.simulate(world, *arguments).replace(**{} if types else {"types": None})
        for arguments in ((data_key, size.episodes), (test_key, size.episodes // 4), (test_key, 2))
    )
    every, chunks, looks = max(1, size.updates // (50 * _LOOKS)), itertools.count(1), []

    def look(model: cj.Model) -> None:
        if next(chunks) % every == 0:
            looks.append(scores(cj.evaluate(model, glance, extrapolate=True)))

    config = cj.DiscoverConfig(updates=size.updates, **settings)
    model = cj.discover(data, key, config, observe=look if world.types is None else None)
    last = looks[-(len(model.curves["dynamics_loss"]) // every) :]  # Not a buffer's first run.
    held_out = {name: [one[name] for one in last] for name in ("test_mse", "collision_l2")}
    return {
        **scores(cj.evaluate(model, test, extrapolate=True)),
        "curves": model.curves,
        "held_out": {**held_out, "updates": [50 * every * (i + 1) for i in range(len(last))]},
    }


def scores(report: dict[str, Any]) -> dict[str, Any]:
    """`test_mse` is the thesis's loss: the mean over objects and features, in the world's units."""
    kept = ("f1", "average_precision", "collision_l2", "edge_share", "velocity_mse_ratio")
    return {"test_mse": np.mean([*report["mse"].values()]), **{name: report[name] for name in kept}}


def on_the_gas(size: Size, **settings: Any) -> runs.Run:
    return functools.partial(train, cj.HardSpheres(size.objects), False, size, settings)


def list_runs(size: Size) -> dict[str, runs.Run]:
    """A variant's plain name stands for its default settings: p = 0.5, and turns of 10 and 5."""
    plain = ("default", "weighted", "sampling", "fully_connected", "true_graph")
    found = {name: on_the_gas(size, variant=name) for name in plain}
    found["weighted_no_l1"] = on_the_gas(size, variant="weighted", l1=0)
    found["weighted_strong_l1"] = on_the_gas(size, variant="weighted", l1=10)
    found["weighted_slow"] = on_the_gas(size, variant="weighted", learning_rate=0.01)
    for name, (suffix, rate) in itertools.product(
        ("buffered", "prebuffered"), BUFFER_RATES.items()
    ):
        found[name + suffix] = on_the_gas(size, variant=name, buffer_rate=rate)
    for name in ("iterated", "iterated_prebuffered"):
        for suffix, (g, f) in TURNS.items():
            found[name + suffix] = on_the_gas(size, variant=name, g_turns=g, f_turns=f)
    for count, types, name in itertools.product(size.mixed, (False, True), ("weighted", "default")):
        found[thesis_figures.mixed_name(count, types, name)] = functools.partial(
            train, cj.envs.MixedGas(count), types, size, {"variant": name}
        )
    return found


def reproduce(out: Path, size: Size, seeds: int, parallel: bool = True) -> dict[str, Any]:
    """Writes the figures and report.json."""
    learners = list_runs(size)
    concepts: dict[str, runs.Run] = {
        "time_variance": functools.partial(static_graphs.gases, size.objects, size.static_episodes),
        "switching": functools.partial(static_graphs.switching, size.episodes),
    }
    done = runs.finish(out, {**learners, **concepts}, seeds, parallel=parallel)
    figures = ("f1", "test_mse", "average_precision", "collision_l2", "edge_share")
    report: dict[str, Any] = {
        figure: {name: runs.mean(done[name], figure) for name in learners} for figure in figures
    }
    report["test_mse_by_seed"] = {n: [run["test_mse"] for run in done[n]] for n in learners}
    for name in concepts:
        report[name] = {k: runs.mean(done[name], k) for k in done[name][0] if k != "graphs"}
    for name, figure in thesis_figures.draw(done, cj.HardSpheres(size.objects), size.mixed):
        figure.savefig(out / f"{name}.png", dpi=100)
    outputs.write_json(out / "report.json", {**report, "seeds": seeds})
    rows = ([f"`{name}`", *(report[figure][name] for figure in figures)] for name in learners)
    print(runs.table(["Learner", *figures], rows), *(report[name] for name in concepts), sep="\n")
    return report


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each run.", lower_bound=1)
    quick = flags.DEFINE_boolean("quick", False, "Tiny runs and one seed, in DIR/quick.")

    def main(_: list[str]) -> None:
        if quick.value:
            reproduce(Path(out.value) / "quick", QUICK, seeds=1, parallel=False)
        else:
            reproduce(Path(out.value), Size(), seeds.value)

    app.run(main)

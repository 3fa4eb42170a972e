"""A model of the gas carried to other worlds, beside a fresh model, for more and more data.

python -m experiments.transfer --out=DIR [--data=FOLDER]

The folder holds `billiards.npz`, as docs/results.md describes. Without it that world is left out.
"""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax.data import outputs
from causal_jax.plots.figure import Figure
from experiments import recordings, runs, worlds

# Episodes, or shots. The first is a tenth of the last.
SIZES = {"pymunk": (1, 3, 10), "mixed_gas": (2, 6, 20), "billiards": (9, 27, 90)}
_STARTS = ("fresh", "carried")
_STEPS, _TEST_EPISODES = 200, 32

Results = Mapping[str, Sequence[dict]]


def train_source(folder: Path, seed: int) -> dict:
    model, test = worlds.train(worlds.CASES["hard_spheres"], seed, cj.DiscoverConfig())
    cj.save_model(model, folder / f"source-{seed}", overwrite=True)
    return {"f1": cj.evaluate(model, test)["f1"]}


def run(out: Path, billiards: Path, world: str, size: int, start: str, seed: int) -> dict:
    """Both starts get the same data and key, which are not those of the source."""
    data_key, test_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), 1000), 3)
    source = cj.load_model(out / f"source-{seed}") if start == "carried" else None
    if world == "billiards":
        # It is scored on all shots, as in `recordings`. Training never sees the labels.
        whole = cj.load(billiards)
        shots = np.random.default_rng(seed).permutation(whole.num_episodes)[:size]
        data = cj.Trajectories(
            whole.states[shots], whole.feature_names, present=whole.presence[shots]
        )
        model = cj.discover(data, key, start_from=source)
        scores = recordings.contacts(model, whole, np.load(billiards)["contacts"])
    else:
        case = worlds.CASES[world]
        model = cj.discover(case.record(case.world, data_key, size, _STEPS), key, start_from=source)
        test = case.record(case.world, test_key, _TEST_EPISODES, _STEPS)
        scores = cj.evaluate(model, test, extrapolate=True)
    kept = {name: model.report.get(name) for name in ("verdict", "evidence", "transfer")}
    return {"f1": scores["f1"], **kept}


def plot(done: Results, names: Sequence[str]) -> Figure:
    """A line through the worst seed, and a dot for each."""
    figure = Figure(figsize=(3.6 * len(names), 3.1), layout="constrained")
    for axes, world in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        sizes = SIZES[world]
        for start, style in zip(_STARTS, ("C7--", "C0-"), strict=True):
            dots = [(n, x["f1"]) for n in sizes for x in done.get(f"{world}_{n}_{start}", ())]
            worst = dict(sorted(dots, reverse=True))
            axes.plot(list(worst), list(worst.values()), style, label=f"{start}, worst seed")
            axes.plot(*zip(*dots, strict=True), style[:2] + ("x" if start == "fresh" else "."))
        unit = "shots" if world == "billiards" else f"episodes of {_STEPS} steps"
        axes.set(title=world.replace("_", " "), xlabel=unit, ylabel="F1", xscale="log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return figure


def summarise(done: Results, world: str, size: int) -> list[object]:
    """A row of the table, with the worst seed."""
    fresh, carried = (done[f"{world}_{size}_{start}"] for start in _STARTS)
    used = sum(x["transfer"]["used"] for x in carried)
    scores = (min(x["f1"] for x in seeds) for seeds in (fresh, carried))
    return [f"`{world}`", size, *scores, f"{used} of {len(carried)}"]


if __name__ == "__main__":
    folder = flags.DEFINE_string("data", None, "Folder with billiards.npz.")
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each run.", lower_bound=1)

    def main(_: list[str]) -> None:
        path, billiards = Path(out.value), Path(folder.value or "", "billiards.npz")
        names = [name for name in SIZES if name != "billiards" or folder.value]
        points = [(world, size) for world in names for size in SIZES[world]]
        runs.finish(path, {"source": functools.partial(train_source, path)}, seeds.value)
        jobs = {
            f"{world}_{size}_{start}": functools.partial(run, path, billiards, world, size, start)
            for world, size in points
            for start in _STARTS
        }
        done = runs.finish(path, jobs, seeds.value)
        outputs.write_json(path / "transfer.json", done)
        plot(done, names).savefig(path / "transfer.png", dpi=100)
        header = ["World", "Episodes", "Fresh", "Carried", "Source used"]
        print(runs.table(header, (summarise(done, *point) for point in points)))

    app.run(main)

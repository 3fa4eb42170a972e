"""The network of simulated societies whose links are known, and of real platoons.

python -m experiments.networks --out=DIR --data=FOLDER
"""

import functools
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import causal_jax as cj
from causal_jax.analysis.network import LINKED
from causal_jax.data import outputs
from experiments import runs, tracks

_EPISODES, _LONGER = 4, 10


def measure(data: cj.Trajectories, seed: int) -> dict:
    model = cj.discover(data, jax.random.key(seed))
    pairs = cj.find_network(model, data, jax.random.key(seed)).pairs
    pairs = pairs.astype({"cause": int, "effect": int}).drop(columns="lag")
    pairs["high"] = np.nan_to_num(pairs.high)  # JSON has no infinity.
    if data.links is not None:
        pairs["true"] = data.links[0, pairs.cause, pairs.effect] > 0
    return {"verdict": model.report["verdict"], "pairs": pairs.to_dict("list")}


def run_society(index: int, seed: int) -> dict:
    return measure(tracks.society(np.random.default_rng(index), _EPISODES, noise=seed + 1), seed)


def run_longer(index: int, seed: int) -> dict:
    return measure(tracks.society(np.random.default_rng(index), _LONGER * _EPISODES), seed)


def run_platoon(path: Path, seed: int) -> dict:
    return measure(cj.load(path), seed)


def score_societies(short: dict[str, list[dict]], long: dict[str, list[dict]]) -> list[object]:
    """Over all pairs of all runs."""
    ends = ["society", "cause", "effect"]
    found, later = (
        pd.concat(
            pd.DataFrame(run["pairs"]).assign(society=name.rpartition("_")[2])
            for name, seeds in done.items()
            for run in seeds
        )
        for done in (short, long)
    )
    linked, both = found.q_value < LINKED, found.merge(later, on=ends, suffixes=("", "_long"))
    covers = both.influence_long.between(both.low, both.high)
    shares = ~found.true[linked], linked[found.true], covers, covers[both.true]
    verdicts = runs.count_verdicts(run for seeds in short.values() for run in seeds)
    return [verdicts, *(f"{x.sum()} of {len(x)}, {x.mean():.1%}" for x in shares)]


def score_platoon(run: dict) -> list[str]:
    """Car i follows car i - 1."""
    pairs = pd.DataFrame(run["pairs"])
    linked, ahead = pairs.q_value < LINKED, pairs.effect - pairs.cause
    return [f"{x.sum()} of {len(x)}" for x in (linked[ahead == 1], ahead[linked] < 0)]


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    folder = flags.DEFINE_string("data", None, "Folder with the platoons, `cars_*.npz`.")
    count = flags.DEFINE_integer("societies", 20, "How many.", lower_bound=1)
    longer = flags.DEFINE_integer("longer", 20, "How many get a far longer run.", lower_bound=1)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each recording.", lower_bound=1)

    def main(_: list[str]) -> None:
        finish, first = (
            functools.partial(runs.finish, Path(out.value)),
            100,
        )  # Others were tuned on.
        short, long = (
            finish(
                {
                    f"{run.__name__}_{i}": functools.partial(run, i)
                    for i in range(first, first + size)
                },
                repeats,
            )
            for run, size, repeats in (
                (run_society, count.value, seeds.value),
                (run_longer, longer.value, 1),
            )
        )
        paths = sorted(Path(folder.value).glob("cars_*.npz")) if folder.value else []
        cars = finish({x.stem: functools.partial(run_platoon, x) for x in paths}, seeds.value)
        outputs.write_json(Path(out.value) / "networks.json", short | long | cars)
        header = ["Verdicts", "False links", "True links found", "Covered", "True links covered"]
        print(runs.table(header, [score_societies(short, long)]), end="\n\n")
        rows = (
            [f"`{name}`", seed, *score_platoon(run)]
            for name, done in cars.items()
            for seed, run in enumerate(done)
        )
        print(runs.table(["Platoons", "Seed", "Car ahead found", "Links from behind"], rows))

    app.run(main)

"""What the learned graph is good for: what-if, augmentation and planning.

python -m experiments.control --out=DIR
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

from causal_jax import envs
from causal_jax.data import outputs
from experiments import control_trials as trials
from experiments import runs

_AUGMENTED = (500, 2000, 8000)
_REAL = (500, 2000, 3000, 8000, 12_000, 48_000)
_PLANNERS = ("true", "default", "all_edges")

Done = dict[str, list[Any]]


def list_runs() -> dict[str, runs.Run]:
    found: dict[str, runs.Run] = {
        "whatif_gas": functools.partial(trials.whatif, envs.HardSpheres()),
        "whatif_noisy_pusher": functools.partial(trials.whatif, envs.Pusher(process_noise=5)),
        "augment_gas": functools.partial(trials.augmentation, envs.HardSpheres()),
        "augment_pusher": functools.partial(trials.augmentation, envs.Pusher()),
    }
    for graph, sizes in ((None, _REAL), ("learned", _AUGMENTED), ("true", _AUGMENTED)):
        for size in sizes:
            found[f"mlp_{graph or 'real'}_{size}"] = functools.partial(
                trials.efficiency, size, graph
            )
    for name in _PLANNERS:
        found[f"plan_{name}"] = functools.partial(trials.planning, name)
    return found


def planning_scores(done: Done) -> dict[str, list[float]]:
    """By seed: each planner's return, from 0 for random actions to 1 with the true simulator."""
    returns = {
        name: np.array([np.mean(run[name]) for run in done[f"plan_{planner}"]])
        for planner in _PLANNERS
        for name in done[f"plan_{planner}"][0]
    }
    scores = {}
    for name, values in returns.items():
        low, high = (returns[f"{end}_{name.rpartition('_')[2]}"] for end in ("random", "true"))
        if not name.startswith(("random", "true")):
            scores[name] = ((values - low) / (high - low)).tolist()
    return scores


def plot_efficiency(done: Done) -> Figure:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    lines = (
        ("real", _REAL, "real data alone"),
        ("learned", _AUGMENTED, "augmented by the learned graph"),
        ("true", _AUGMENTED, "augmented by the true graph"),
    )
    for kind, sizes, label in lines:
        values = np.array([[run["error"] for run in done[f"mlp_{kind}_{n}"]] for n in sizes])
        axes.plot(sizes, values.mean(1), "o-", label=label)
        axes.fill_between(sizes, values.min(1), values.max(1), alpha=0.15)
    axes.set(xscale="log", xlabel="real transitions", ylabel="held-out MSE, over that of no change")
    axes.legend()
    return figure


def plot_planning(scores: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    labels = [
        "{0}, {2} bystanders".format(*name.replace("_", " ").rpartition(" ")) for name in scores
    ]
    axes.barh(labels, [np.mean(values) for values in scores.values()], color="#9ecae1")
    axes.plot(list(scores.values()), range(len(scores)), "k.")
    axes.axvline(1, color="grey", ls="--")
    axes.set(xlabel="return: 0 is random, 1 the true simulator")
    axes.invert_yaxis()
    return figure


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each run.", lower_bound=1)

    def main(_: list[str]) -> None:
        folder = Path(out.value)
        done = runs.finish(folder, list_runs(), seeds.value)
        report = {
            name: {figure: [run[figure] for run in results] for figure in results[0]}
            for name, results in done.items()
            if not name.startswith("plan")
        }
        report["planning"] = planning_scores(done)
        outputs.write_json(folder / "report.json", report)
        plot_efficiency(done).savefig(folder / "augmentation.png", dpi=110)
        plot_planning(report["planning"]).savefig(folder / "planning.png", dpi=110)
        rows = (
            [name, figure, *(f"{f(values):.4f}" for f in (np.mean, min, max))]
            for name, figures in report.items()
            for figure, values in figures.items()
        )
        print(runs.table(["Run", "Figure", "Mean", "Least", "Most"], rows))

    app.run(main)

"""The counterparts of the thesis's figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import causal_jax as cj
from causal_jax.training.log import CHUNK
from experiments.runs import mean

Runs = Mapping[str, list[dict[str, Any]]]

# By the suffix of a run's name.
BUFFER_RATES = {"_25": 0.25, "": 0.5, "_75": 0.75}
TURNS = {"": (10, 5), "_15_1": (15, 1), "_30_1": (30, 1)}
_LOSSES = {"test_mse": "held-out state MSE", "collision_l2": "collision L2 loss"}


def mixed_name(count: int, types: bool, learner: str) -> str:
    return f"mixed_{count}_{'with' if types else 'no'}_types_{learner}"


def draw(done: Runs, gas: cj.HardSpheres, mixed: Sequence[int]) -> Iterator[tuple[str, Figure]]:
    """Each figure, with its file's name."""
    yield "figure_4_1", _state(gas)
    yield "figure_4_2", _losses(done, {name: [name] for name in ("weighted", "sampling")})
    yield "figure_4_3", _gradients(done, ["weighted", "weighted_strong_l1", "sampling"])
    models = ["weighted", "sampling", "fully_connected"]
    yield "figure_4_4", _losses(done, {"against a fully connected model": models})
    yield "figure_4_5", _losses(done, {"with the true graph": ["true_graph"]})
    yield "figure_4_6", _bars(done, {"": [*models, "true_graph", "default"]})
    yield "figure_4_7", _losses(done, {"speed of learning": [*models[:2], "true_graph"]})
    panels = {
        f"{count} objects": [
            mixed_name(count, types, name)
            for name in ("weighted", "default")
            for types in (False, True)
        ]
        for count in mixed
    }
    yield "figure_4_8", _bars(done, panels)
    for number, name in ((9, "buffered"), (10, "prebuffered")):
        panels = {f"p = {rate}": [name + suffix] for suffix, rate in BUFFER_RATES.items()}
        yield f"figure_4_{number}", _losses(done, panels)
    for number, name in ((11, "iterated"), (12, "iterated_prebuffered")):
        panels = {f"{g} of g, {f} of f": [name + suffix] for suffix, (g, f) in TURNS.items()}
        yield f"figure_4_{number}", _losses(done, panels)
    yield "figure_4_13", _gradients(done, [f"iterated_prebuffered{suffix}" for suffix in TURNS])
    titles = ["one step of the gas", "static graph of the gas", "static graph of two boxes"]
    yield "time_variance", _graphs(done["time_variance"][0]["graphs"], titles)
    titles = [f"{kind}, action {action}" for kind in ("true", "found") for action in range(3)]
    yield "switching", _graphs(done["switching"][0]["graphs"], titles)


def _panels(rows: int, columns: int, **shared: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(5, 4 * columns), 3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def _state(gas: cj.HardSpheres) -> Figure:
    figure, ((axes,),) = _panels(1, 1)
    state = cj.simulate(gas, jax.random.key(0), 2).states[0, -1]
    for x, y, vx, vy in state:
        axes.add_patch(Circle((x, y), gas.radius, facecolor="#9ecae1", edgecolor="black"))
        axes.plot([x, x + vx / 10], [y, y + vy / 10], color="black")
    axes.set(xlim=(0, gas.side), ylim=(0, gas.side), aspect=1, title="a state, with velocities")
    return figure


def _losses(done: Runs, panels: Mapping[str, Sequence[str]]) -> Figure:
    """Means over seeds, with their range."""
    figure, grid = _panels(2, len(panels), sharex=True, sharey="row")
    for column, (title, names) in zip(grid.T, panels.items(), strict=True):
        for axes, (loss, label) in zip(column, _LOSSES.items(), strict=True):
            for i, name in enumerate([*names, "default"]):
                colour = "black" if name == "default" else f"C{i}"
                updates = done[name][0]["held_out"]["updates"]
                values = np.array([run["held_out"][loss] for run in done[name]])
                axes.plot(updates, values.mean(0), color=colour, label=name.replace("_", " "))
                axes.fill_between(updates, values.min(0), values.max(0), color=colour, alpha=0.15)
            axes.set(ylabel=label)
        column[0].set(title=title, yscale="log")
        column[1].set_yscale("symlog", linthresh=0.01)
        column[1].set(xlabel="updates", ylim=(0, 20))
        column[0].legend(fontsize=8)
    return figure


def _gradients(done: Runs, names: Sequence[str]) -> Figure:
    figure, (row,) = _panels(1, len(names), sharey=True)
    for axes, name in zip(row, names, strict=True):
        for key in sorted(done[name][0]["curves"]):
            if key.startswith("g_gradient"):
                norms = np.median([run["curves"][key] for run in done[name]], 0).clip(1e-12)
                label = key.removeprefix("g_gradient_").replace("_", " ")
                axes.semilogy(CHUNK * np.arange(1, len(norms) + 1), norms, label=label)
        axes.set(title=name.replace("_", " "), xlabel="updates", ylabel="norm of g's gradient")
    row[0].legend(fontsize=8)
    return figure


def _bars(done: Runs, panels: Mapping[str, Sequence[str]]) -> Figure:
    figure, (row,) = _panels(1, len(panels))
    for axes, (title, names) in zip(row, panels.items(), strict=True):
        labels = [" ".join(name.split("_")[2 * name.startswith("mixed") :]) for name in names]
        colours = ["black" if name.endswith("default") else "C0" for name in names]
        bars = axes.barh(labels, [mean(done[name], "test_mse") for name in names], color=colours)
        axes.bar_label(bars, fmt=" %.0f")
        axes.margins(x=0.2)
        axes.set(title=title, xlabel="test MSE")
        axes.invert_yaxis()
    return figure


def _graphs(graphs: Sequence[Any], titles: Sequence[str]) -> Figure:
    figure, grid = _panels(len(graphs) // 3, 3)
    for axes, graph, title in zip(grid.flat, graphs, titles, strict=True):
        axes.imshow(graph, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=title, xlabel="effect", ylabel="cause", xticks=[], yticks=[])
    return figure

"""Figures of quiz reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from causal_jax.plots.figure import Figure


def plot_inside(report: Mapping[str, Any]) -> Figure:
    """Which node an agent tries at each step, and how well its memory then holds the graph."""
    figure = Figure(figsize=(10.5, 3), layout="constrained")
    tries, fresh, graph = figure.subplots(1, 3)
    shares = np.array(report["probe_shares"])
    steps = np.arange(1, len(shares) + 1)
    image = tries.pcolormesh(
        steps, np.arange(shares.shape[1]), shares.T, cmap="Blues", vmin=0, vmax=1
    )
    figure.colorbar(image, label="share of episodes")
    tries.set(title="node tried", ylabel="node", yticks=range(shares.shape[1]))
    fresh.plot(steps, report["new_probe_share"], "o-")
    fresh.set(title="share of tries at a new node", ylim=(-0.05, 1.05))
    graph.plot(steps, report["graph_accuracy"], "o-", label="from memory")
    graph.axhline(report["graph_accuracy_without_memory"], color="grey", ls="--", label="without")
    graph.set(title="edges read right", ylim=(None, 1))
    graph.legend(frameon=False)
    for axes in (tries, fresh, graph):
        axes.set(xlabel="step", xticks=steps[:: -(-len(steps) // 10)])
    return figure

"""Learning curves."""

from collections.abc import Mapping, Sequence

import numpy as np

from causal_jax.plots.figure import Figure
from causal_jax.training.log import CHUNK


def plot_curves(curves: Mapping[str, Sequence[float]]) -> Figure:
    """One panel for each of `Model.curves`."""
    figure = Figure(figsize=(3.6 * len(curves), 2.9), layout="constrained")
    for axes, (name, values) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        axes.plot(CHUNK * np.arange(1, len(values) + 1), values)
        axes.set(title=name.replace("_", " "), xlabel="updates")
        axes.spines[["top", "right"]].set_visible(False)
        if min(values) > 0 and max(values) > 10 * min(values):
            axes.set_yscale("log")
    return figure

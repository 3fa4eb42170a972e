"""Held-out errors as bars."""

from collections.abc import Mapping

import numpy as np

from causal_jax.plots.figure import BLUE, INK, WIDTH, Figure, label

_MOST_BARS, _LOGARITHMIC = 30, 30  # The latter is the ratio of the largest to the smallest.


def plot_errors(errors: Mapping[str, float], title: str, *, ours: str | None = None) -> Figure:
    """A bar for each of the first 30 `errors`. If one is `ours`, the others are grey."""
    names = list(errors)[:_MOST_BARS]
    values, rows = np.array([errors[name] for name in names]), range(len(names))
    figure = Figure(figsize=(WIDTH, 0.7 + 0.24 * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        rows, values, 0.7, color=[BLUE if ours in (x, None) else "#aaa" for x in names]
    )
    axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=3, size=8, color=INK)
    axes.set_yticks(rows, [label(name, 24) for name in names])
    if values.max() > _LOGARITHMIC * values.min() > 0:
        axes.set(xscale="log", xlim=(values.min() / 3, None))
        axes.minorticks_off()
        title += " (log scale)"
    axes.margins(x=0.18)
    axes.autoscale(axis="x")
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xlabel(title, size=9)
    axes.tick_params(labelsize=9, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure

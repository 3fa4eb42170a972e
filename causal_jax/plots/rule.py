"""The learned rule: how a sender moves a receiver, by where it is and which way it heads."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import AsinhNorm
from matplotlib.figure import FigureBase
from matplotlib.patches import Circle, Patch, Rectangle, Wedge

from causal_jax.analysis.network import Network
from causal_jax.plots.figure import BLUE, GREY, INK, NO_DATA, Figure, label, say, type_label

MOST_PANELS = 24
LEAST_STEPS = 10  # A cell with fewer is left blank.
_ANGLES = ("bearing", "heading")
_BOX = 0.18, 0.31, 0.77, 0.55  # Of a panel's axes.
_SECTOR = 45  # Degrees, the widest that a cell can be.


class Panel(NamedTuple):
    """One picture of the rule. Its `view` is bearing, heading, distance or value."""

    title: str
    view: str
    draw: Callable[[FigureBase], None]

    @property
    def size(self) -> tuple[float, float]:
        """In inches. A map has a colour bar beneath it."""
        return 3.5, 3.7 if self.view in _ANGLES else 2.8

    def figure(self) -> Figure:
        figure = Figure(figsize=self.size)
        self.draw(figure)
        return figure


def plot_rule(network: Network, *, most: int = MOST_PANELS) -> Figure:
    """The learned effect of a sender on a receiver, blank where there is next to no data.

    Each pair of types, kind of link and moved quantity gets a map by distance and bearing, and one
    of what the relative heading adds to that. Without angles it gets a curve by distance. A link
    between series gets a curve by the value of its cause.

    Args:
      network: from `find_network`.
      most: the number of panels. Those with the most data, or the strongest links, come first.
    """
    panels = list_panels(network)[:most]
    if not panels:
        return say("There is no rule to draw.")
    columns = min(len(panels), 4 if len(panels) > 4 else 2)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=tuple(np.max([x.size for x in panels], 0) * [columns, rows]))
    for panel, place in zip(
        panels, figure.subfigures(rows, columns, squeeze=False).flat, strict=False
    ):
        panel.draw(place)
    return figure


def list_panels(network: Network) -> list[Panel]:
    rule = network.rule
    if rule.empty:
        return []
    if "value" in rule and "distance" not in rule:
        return _series_panels(rule, network.pairs)
    along = "distance"
    if rule.bearing.notna().any() and (rule.bearing % 180).round(3).nunique() == 1:
        along, side = "distance ahead (+) or behind (−)", np.where(abs(rule.bearing) > 90, -1, 1)
        rule = rule.assign(distance=side * rule.distance, bearing=np.nan, heading=np.nan)
    panels, groups = [], rule.groupby(["cause", "effect", "kind"], sort=False)
    for (cause, effect, kind), cells in sorted(groups, key=lambda x: -x[1].steps.sum()):
        who = [f"{type_label(cause)} → {type_label(effect)}"] * ((cause, effect) != ("all", "all"))
        who += [f"link of kind {kind}"] * bool(kind)
        views = [x for x in _ANGLES if cells[x].notna().any()] or ["distance"]
        for quantity in rule.filter(regex="^change_"):
            for view in views:
                shown = _beyond_bearing(cells, quantity) if view == "heading" else cells
                means = average(shown, list(dict.fromkeys(["distance", view])), quantity)
                if means.empty:
                    continue
                name = label(quantity.replace("_", " "), 30)
                by = "distance" + f" and {view}" * (view != "distance")
                title = "\n".join(filter(None, [", ".join(who), f"{name}, by {by}"]))
                if view == "distance":
                    draw = functools.partial(_draw_curve, means, title, along, name)
                else:
                    draw = functools.partial(_draw_map, means, title, name, _cell_size(rule, view))
                panels.append(Panel(title, view, draw))
    return panels


def average(cells: pd.DataFrame, by: list[str], quantity: str) -> pd.DataFrame:
    """The columns `by`, then `steps` and the `mean` weighted by them, where there are enough."""
    cells = cells.dropna(subset=[*by, quantity])
    sums = cells[by].assign(steps=cells.steps, mean=cells[quantity] * cells.steps).groupby(by).sum()
    sums["mean"] /= sums.steps
    return sums[sums.steps >= LEAST_STEPS].reset_index()


def _beyond_bearing(cells: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """Less the mean at each place, or attraction could pass for alignment."""
    sums = cells.assign(total=cells[quantity] * cells.steps)
    sums = sums.groupby(["distance", "bearing"], dropna=False)[["total", "steps"]].transform("sum")
    return cells.assign(**{quantity: cells[quantity] - sums.total / sums.steps})


def _series_panels(rule: pd.DataFrame, pairs: pd.DataFrame) -> list[Panel]:
    influence, panels = pairs.set_index(["cause", "effect"]).influence.to_dict(), []
    groups = rule.groupby(["cause", "effect"], sort=False)
    for (cause, effect), cells in sorted(groups, key=lambda x: -influence.get(x[0], np.inf)):
        means = cells.loc[cells.steps >= LEAST_STEPS, ["value", "steps", "change"]]
        if len(means):
            means = means.rename(columns={"change": "mean"}).sort_values("value")
            title = f"{label(cause)} → {label(effect)}"
            names = f"value of {label(cause, 24)}", f"change of {label(effect, 24)}"
            panels.append(
                Panel(title, "value", functools.partial(_draw_curve, means, title, *names))
            )
    return panels


def _cell_size(rule: pd.DataFrame, view: str) -> tuple[float, float]:
    """In distance and in degrees. The grid is even, and the table has the middles of some cells."""
    distances, angles = np.unique(rule.distance), np.unique(rule[view].dropna())
    return np.diff(distances).min(initial=2 * distances[0]), np.diff(angles).min(initial=_SECTOR)


def _draw_map(
    means: pd.DataFrame, title: str, quantity: str, cell: tuple[float, float], figure: FigureBase
) -> None:
    (ring, sector), view = cell, means.columns[1]
    inner, outer = (means.distance - ring / 2).clip(0), means.distance + ring / 2
    starts = (means[view] + 180) % 360 - 180 - sector / 2
    cells = zip(starts, inner, outer, strict=True)
    shapes: list[Patch]
    if view == "bearing":
        axes = figure.add_axes((0.05, 0.16, 0.9, 0.72))
        shapes = [Wedge((0, 0), b, 90 + x, 90 + x + sector, width=b - a) for x, a, b in cells]
        _draw_compass(axes, outer.max())
    else:
        axes = figure.add_axes(_BOX)
        # A cell that straddles ±180° shows on both sides.
        cells = zip(np.append(starts, starts + 360), [*inner] * 2, [*outer] * 2, strict=True)
        shapes = [Rectangle((x, a), sector, b - a) for x, a, b in cells]
        # The axis runs leftwards, so that left is left in both maps.
        axes.set(xlim=(180, -180), ylim=(0, outer.max()), facecolor=NO_DATA)
        axes.set_xticks([180, 90, 0, -90, -180], ["180°", "90° left", "same", "90° right", "180°"])
        _name_axes(axes, "sender's heading, from the receiver's", "distance")
    # A few wild cells with little data must not wash out all others.
    size = abs(means["mean"].to_numpy())
    limit = np.quantile(size, 0.995, weights=np.sqrt(means.steps), method="inverted_cdf") or 1
    colours = PatchCollection(shapes, cmap="RdBu_r", edgecolor="face", linewidth=0.3)
    # The scale is stretched near zero, or a strong zone near by would hide a weak one further out.
    norm = AsinhNorm(limit / 5, -limit, limit)
    colours.set(array=np.resize(means["mean"], len(shapes)), norm=norm)
    axes.add_collection(colours, autolim=False)
    bar = figure.add_axes((0.13, 0.115, 0.74, 0.025))
    ticks = limit * np.array([-1, -0.25, 0, 0.25, 1])
    figure.colorbar(colours, bar, orientation="horizontal", ticks=ticks)
    bar.set_xticklabels([f"{float(f'{x:.2g}'):g}".replace("-", "−") for x in ticks])
    bar.tick_params(labelsize=7.5)
    bar.minorticks_off()
    bar.set_xlabel(quantity, size=9, labelpad=2)
    figure.suptitle(title, size=10, y=0.985)


def _draw_compass(axes: Axes, reach: float) -> None:
    """The receiver is in the middle, and faces up."""
    axes.set(xlim=(-1.15 * reach, 1.15 * reach), ylim=(-1.15 * reach, 1.15 * reach), aspect=1)
    axes.set_axis_off()
    axes.add_artist(Circle((0, 0), reach, color=NO_DATA, linewidth=0, zorder=0))
    for radius in ticker.MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, reach):
        if 0 < radius <= 1.001 * reach:
            axes.add_artist(Circle((0, 0), radius, fill=False, ec=GREY, linewidth=0.4, zorder=2))
            axes.text(0, -radius, f"{radius:g}", size=7, ha="center", va="bottom", color=INK)
    axes.text(0.8 * reach, -1.1 * reach, "rings: distance", size=7, color=GREY)
    for text, x, y in (("ahead", 0, 1), ("left", -1, 0), ("behind", 0, -1), ("right", 1, 0)):
        far = 1.08 * reach
        axes.text(
            far * x, far * y, text, size=8, ha="center", va="center", color=GREY, rotation=-90 * x
        )
    axes.plot(0, 0, marker=[(0, 1), (-0.6, -0.8), (0, -0.4), (0.6, -0.8)], color=INK, mew=0, ms=9)


def _draw_curve(means: pd.DataFrame, title: str, x: str, y: str, figure: FigureBase) -> None:
    axes = figure.add_axes((0.22, 0.17, 0.73, 0.67))
    axes.axhline(0, color=GREY, linewidth=0.6)
    points = np.array([means.iloc[:, 0], means["mean"]], float)
    spacing = np.diff(points[0])
    gaps = (spacing > 1.5 * spacing.min(initial=np.inf)) & ("distance" in means)
    axes.plot(*np.insert(points, np.flatnonzero(gaps) + 1, np.nan, 1), color=BLUE, linewidth=1)
    axes.scatter(points[0], points[1], 5 + 25 * means.steps / means.steps.max(), BLUE, linewidths=0)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(scilimits=(-3, 5))
    axes.spines[["top", "right"]].set_visible(False)
    _name_axes(axes, x, y)
    figure.suptitle(title, size=10, y=0.985)


def _name_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, size=9)
    axes.set_ylabel(y, size=9)
    axes.tick_params(labelsize=8)

"""A recording's network: as a graph, as a matrix, and as a ranking of who leads."""

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from causal_jax.analysis.network import LINKED, Network
from causal_jax.plots.figure import (
    BLUE,
    GREY,
    INK,
    NO_DATA,
    RED,
    TYPE_COLOURS,
    WIDTH,
    Figure,
    label,
    natural_order,
    say,
    type_label,
)

MOST_OBJECTS = 30
_MOST_ARROWS, _LETTER = 60, 5.4  # The latter is a width in points.
_SIGNS = {1: (RED, "raises"), -1: (BLUE, "lowers"), 0: (INK, "moves either way")}


class Link(TypedDict):
    cause: str
    effect: str
    sign: int


class Series(TypedDict):
    """What the figures read of `Model.report["series"]`."""

    links: Sequence[Link]
    actions: Sequence[str]
    errors: Mapping[str, float]


def choose_objects(network: Network, q_value: float, most: int) -> list[str]:
    """All names in their natural order or, of over `most`, those with the strongest links."""
    names = network.leaders["name"].tolist()
    if len(names) <= most:
        return sorted(names, key=natural_order)
    pairs = network.pairs.assign(linked=network.pairs.q_value < q_value)
    pairs = pairs.sort_values(["linked", "influence"], ascending=False)
    chosen = pd.unique(pairs[["cause", "effect"]].to_numpy().ravel())[:most].tolist()
    # Linked objects go side by side, which keeps arrows short.
    graph = nx.Graph()
    graph.add_nodes_from(chosen)
    inside = pairs[pairs.linked & pairs.cause.isin(chosen) & pairs.effect.isin(chosen)]
    graph.add_edges_from(zip(inside.cause, inside.effect, strict=True))
    return list(nx.dfs_preorder_nodes(graph))


def plot_network(
    network: Network,
    *,
    q_value: float = LINKED,
    most: int = MOST_OBJECTS,
    series: Series | None = None,
) -> Figure:
    """Each link as an arrow from cause to effect, wider the greater its influence.

    Of more than 60 links, the strongest are drawn.

    Args:
      network: from `find_network`.
      q_value: pairs below it are links.
      most: of more objects than this, those with the strongest links are drawn.
      series: `model.report["series"]`. It adds each link's sign, the actions and the reward.
    """
    names = choose_objects(network, q_value, most)
    kinds = dict(zip(network.leaders["name"], network.leaders["type"], strict=True))
    links = network.pairs[network.pairs.q_value < q_value]
    shown = links[links.cause.isin(names) & links.effect.isin(names)]
    shown = shown.sort_values("influence").tail(_MOST_ARROWS)
    note = f"the {len(shown)} strongest of {len(links):,} links" * (len(shown) < len(links))
    if len(names) < len(kinds):
        note = f"{len(names)} of {len(kinds):,} objects, {len(shown)} of {len(links):,} links"

    signs, untested = {}, []
    if series:
        signs = {(x["cause"], x["effect"]): x["sign"] for x in series["links"]}
        signals = [effect for _, effect in signs if effect not in series["errors"]]
        others = dict.fromkeys(series["actions"][:most], "action")
        others |= dict.fromkeys(signals, "outcome")
        kinds = dict.fromkeys(names, "variable") | others
        names = list(kinds)
        tested = set(zip(network.pairs.cause, network.pairs.effect, strict=True))
        untested = [x for x in signs if {*x} <= kinds.keys() and {*x} & others.keys()]
        untested = [x for x in untested if x not in tested]
    if not names:
        return say("No two objects met.")

    figure = Figure(figsize=(WIDTH, WIDTH + 0.5))
    axes = figure.add_axes((0, 0.5 / (WIDTH + 0.5), 1, WIDTH / (WIDTH + 0.5)))
    groups = sorted(set(kinds.values()))  # As in the player.
    colours = {kind: TYPE_COLOURS[i % len(TYPE_COLOURS)] for i, kind in enumerate(groups)}
    places = _draw_ring(axes, names, [colours[kinds[name]] for name in names])

    def draw(pair: tuple[str, str], share: float, dashes: str = "-") -> str:
        colour, meaning = _SIGNS[signs[pair]] if pair in signs else (INK, "")
        arrow = FancyArrowPatch(
            places[pair[0]],
            places[pair[1]],
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={_bend(*(places[name] for name in pair))}",
            shrinkA=6,
            shrinkB=6,
            mutation_scale=7 + 5 * share,
            color=colour,
            linewidth=0.5 + 1.5 * share,
            linestyle=dashes,
            alpha=0.35 + 0.55 * share,
        )
        axes.add_artist(arrow)
        return meaning

    largest = shown.influence.max() if shown.influence.max() > 0 else 1.0
    used = {draw(pair, 0.2, "--") for pair in untested}
    used |= {draw((x.cause, x.effect), max(0, x.influence / largest)) for x in shown.itertuples()}
    key = {meaning: Line2D([], [], color=c) for c, meaning in _SIGNS.values() if meaning in used}
    if len(shown):
        key[f"influence {largest:.2g}"] = Line2D([], [], color=INK, linewidth=2)
    elif not untested:
        axes.text(0, 0, f"No link at q < {q_value:g}", ha="center", size=9, color=INK)
    for kind in groups[: len(TYPE_COLOURS)] if len(groups) > 1 else ():
        dot = Line2D([], [], color=colours[kind], marker="o", markeredgecolor=INK, linestyle="")
        key[f" {type_label(kind)}"] = dot
    figure.legend(
        key.values(), key, loc="lower center", ncols=4, frameon=False, fontsize=8, columnspacing=1
    )
    figure.text(0.01, 0.99, note, size=8, color=GREY, va="top")
    return figure


def _bend(tail: tuple[float, float], tip: tuple[float, float]) -> float:
    """To the right. Between neighbours on the ring it is a loop inwards, or it would not show."""
    length, clockwise = math.dist(tail, tip), tail[0] * tip[1] < tail[1] * tip[0]
    return 0.16 if length > 60 else (26 if clockwise else -48) / length


def _draw_ring(axes: Axes, names: list[str], colours: list[str]) -> dict[str, tuple[float, float]]:
    """Draws named dots clockwise from the left, and returns where each is, in points."""
    half, texts = 36 * WIDTH, [label(name, 14) for name in names]
    radius = half - 22 - _LETTER * min(14, max(map(len, texts)))
    angles = np.pi - np.linspace(0, 2 * np.pi, len(names), endpoint=False)
    outwards = np.stack([np.cos(angles), np.sin(angles)], 1)
    axes.set(xlim=(-half, half), ylim=(-half, half))
    axes.set_axis_off()
    across, up = radius * outwards.T
    axes.scatter(across, up, 90, colours, edgecolors=INK, linewidths=0.6, zorder=3)
    radial = len(names) > 14 and max(map(len, texts)) > 3
    for text, angle, (x, y) in zip(texts, np.degrees(angles), outwards, strict=True):
        side = "center" if abs(x) < 0.1 and not radial else "left" if x > 0 else "right"
        axes.text(
            (radius + 9) * x,
            (radius + (9 if radial else 13)) * y,
            text,
            size=9,
            ha=side,
            va="center",
            rotation=(angle + 180 * (x <= 0)) * radial,
            rotation_mode="anchor",
        )
    return dict(zip(names, zip(across, up, strict=True), strict=True))


def plot_matrix(network: Network, *, q_value: float = LINKED, most: int = MOST_OBJECTS) -> Figure:
    """The influence of each row on each column. A dot marks a link, and grey a pair that never met.

    The arguments are those of `plot_network`.
    """
    names = choose_objects(network, q_value, most)
    if not names:
        return say("No two objects met.")
    pairs, count = network.pairs, len(names)
    pairs = pairs[pairs.cause.isin(names) & pairs.effect.isin(names)]
    rows, columns = (pd.Index(names).get_indexer(pairs[end]) for end in ("cause", "effect"))
    values = np.full((count, count), np.nan)
    values[rows, columns] = pairs.influence
    largest, texts = np.nanmax(values, initial=0) or 1, [label(name, 14) for name in names]

    size, height = float(np.clip(190 / count, 5, 9)), WIDTH + 0.5
    margin = 0.4 + _LETTER * size / 9 * min(14, max(map(len, texts))) / 72
    side = WIDTH - margin - 0.15
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.add_axes((margin / WIDTH, 0.65 / height, side / WIDTH, side / height))
    edges = np.arange(count + 1) - 0.5
    cells = axes.pcolormesh(edges, edges, values, cmap="Blues", vmin=0, vmax=largest)
    linked = (pairs.q_value < q_value).to_numpy()
    dots = np.where(pairs.influence[linked] > 0.55 * largest, "white", INK)
    axes.scatter(columns[linked], rows[linked], min(24, 220 / count), dots.tolist(), linewidths=0)
    axes.set(facecolor=NO_DATA, xlim=edges[[0, -1]], ylim=edges[[-1, 0]])
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    axes.set_xticks(range(count), texts, size=size, rotation=90 * (max(map(len, texts)) > 2))
    axes.set_yticks(range(count), texts, size=size)
    axes.tick_params(length=0)
    axes.set_xlabel("effect", size=9)
    axes.set_ylabel("cause", size=9)
    bar = figure.add_axes((margin / WIDTH, 0.45 / height, side / WIDTH, 0.1 / height))
    figure.colorbar(cells, bar, orientation="horizontal").ax.tick_params(labelsize=8)
    bar.set_xlabel(f"influence (dots: q < {q_value:g})", size=9)
    if count < len(network.leaders):
        figure.text(
            0.01, 0.99, f"{count} of {len(network.leaders):,}", size=8, color=GREY, va="top"
        )
    return figure


def plot_leaders(network: Network, *, most: int = MOST_OBJECTS) -> Figure:
    """Each object's lead with its 95% interval. Of over `most`, the first and last are drawn."""
    leaders = network.leaders.dropna(subset="lead")
    if leaders.empty:
        return say("No object leads or follows.")
    first, left_out = math.ceil(2 * most / 3), max(0, len(leaders) - most)
    leaders = pd.concat([leaders[:first], leaders[first + left_out :]])
    rows = np.arange(len(leaders))
    rows += (rows >= first) * bool(left_out)
    figure = Figure(figsize=(WIDTH, 1 + 0.17 * (rows[-1] + 2)), layout="constrained")
    axes = figure.subplots()
    colours = np.select([leaders.low > 0, leaders.high < 0], [RED, BLUE], GREY).tolist()
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.hlines(rows, leaders.low, leaders.high, colours, linewidth=1.5)
    axes.scatter(leaders.lead, rows, 22, colours, zorder=3)
    axes.set_yticks(rows, [label(name, 20) for name in leaders["name"]])
    if left_out:
        between = f"{left_out:,} more in between"
        axes.text(0, first, between, size=8, ha="center", va="center", backgroundcolor="white")
    axes.set(xlim=(-1.05, 1.05), ylim=(rows[-1] + 0.8, -0.8))
    axes.set_xticks([-1, -0.5, 0, 0.5, 1], ["−1\nfollows", "−0.5", "0", "0.5", "1\nleads"])
    axes.set_xlabel("lead, with its 95% interval", size=9)
    axes.tick_params(labelsize=9, left=False)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure

"""The report of `discover` as one web page that needs nothing else. Its source is in `web/`."""

import importlib.resources
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from causal_jax.analysis.network import LINKED, Network
from causal_jax.data import outputs
from causal_jax.data.account import Account, account, account_lines
from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories
from causal_jax.model.model import Model
from causal_jax.plots import network as networks
from causal_jax.plots import playback, rule, summary
from causal_jax.plots.curves import plot_curves
from causal_jax.plots.errors import plot_errors
from causal_jax.plots.figure import TYPE_COLOURS

_SCRIPTS = ("dom.js", "tables.js", "stretch.js", "scene.js", "lanes.js", "player.js", "report.js")
_MOST_ROWS = 20_000  # Of a table.
_FORECASTS = {
    "model": "this model",
    "no_edges": "the same without edges",
    "ungated_network": "plain neural network",
}


def write_report(
    path: PathLike,
    model: Model,
    data: Trajectories | Sequence[Trajectories],
    network: Network,
    *,
    reading: Account | None = None,
    y_down: bool = False,
    overwrite: bool = False,
) -> None:
    """Writes the page that `causal-jax discover` calls `report.html`.

    Args:
      path: where it goes.
      model: from `discover`.
      data: what `discover` was given. The player shows its held-out part.
      network: from `find_network`.
      reading: how the data was read, if that is already known.
      y_down: whether positions are a video's pixels, with y from the top.
      overwrite: whether to replace a file at `path`.
    """
    report, files = model.report, [data] if isinstance(data, Trajectories) else data
    require("chosen" in report, "the model's report is lost or of an older release; discover again")
    with outputs.new_file(path, overwrite) as staged:
        stretches, left_out = playback.pack_held_out(model, files, y_down)
        require(stretches, "the data lacks the model's held-out episodes; give what discover had")
        roles = (model.config.position, model.config.velocity) if model.config else ()
        explanation, links, leaders, *details = summary.summarise(report, network)
        signed = [x for x in details if x.startswith(f"{summary.SIGNED}:")]
        content = {
            "verdict": report["verdict"],
            "summary": [explanation, links, *signed, leaders],
            "details": [x for x in details if x not in signed],
            "reading": account_lines(reading or account(files, *roles)),
            "isSeries": "series" in report,
            "mirrored": y_down,
            "leftOut": left_out,
            **_describe_network(network, report.get("series")),
            **_describe_evidence(report.get("evidence", {}), report.get("series")),
        }
        _write(staged, content, model.curves, stretches)


def write_page(
    path: PathLike,
    verdict: str,
    summary: Sequence[str],
    curves: Mapping[str, Sequence[float]],
    data: Trajectories,
    panels: Mapping[str, np.ndarray],
    *,
    position: Sequence[int],
    episode: int,
    steps: range,
) -> None:
    """A page with any text, the learning curves, and a player for one episode.

    The arguments from `data` on are those of `animate`. The first panel gets the timeline.
    """
    view = playback.View(position[:2], np.ones(2), np.zeros(2))
    stretch = playback.pack_stretch(data, episode, steps, view, panels)
    _write(Path(path), {"verdict": verdict, "summary": list(summary)}, curves, [stretch])


def _describe_network(network: Network, series: networks.Series | None) -> dict[str, object]:
    matrix, panels = networks.plot_matrix(network), rule.list_panels(network)
    names = networks.choose_objects(network, LINKED, networks.MOST_OBJECTS)
    pairs = network.pairs.sort_values(["q_value", "influence"], ascending=[True, False])
    return {
        "linked": LINKED,
        "graph": networks.plot_network(network, series=series).to_svg(),
        "matrix": {
            "svg": matrix.to_svg(),
            "names": names,
            "box": matrix.axes[0].get_position().bounds if names else None,
            "pairs": _table(pairs[pairs.cause.isin(names) & pairs.effect.isin(names)]),
        },
        "ranking": networks.plot_leaders(network).to_svg(),
        "pairs": _table(pairs),
        "types": _table(network.types),
        "leaders": _table(network.leaders),
        "rule": [
            {"title": x.title, "view": x.view, "svg": x.figure().to_svg()}
            for x in panels[: rule.MOST_PANELS]
        ],
        "rulePanels": len(panels),
        "leastSteps": rule.LEAST_STEPS,
    }


def _describe_evidence(
    evidence: Mapping[str, Mapping[str, float]], series: networks.Series | None
) -> dict[str, object]:
    prefix = "gain_over_"
    gains = {x.removeprefix(prefix): evidence[x] for x in evidence if x.startswith(prefix)}
    content: dict[str, object] = {"gains": gains}
    if errors := evidence.get("relative_errors"):
        named = {_FORECASTS.get(x, x.replace("_", " ")): errors[x] for x in errors}
        named["no change" if series else "linear, from own state"] = 1.0
        title, ours = "held-out squared error", _FORECASTS["model"]
        content |= {"errors": plot_errors(named, title, ours=ours).to_svg(), "forecasts": [*errors]}
    if series:
        worst = dict(sorted(series["errors"].items(), key=lambda x: -x[1]))
        content["variables"] = plot_errors(worst, "share of the change unexplained").to_svg()
        content["seriesLinks"] = series["links"]
    return content


def _table(rows: pd.DataFrame) -> dict[str, object]:
    """JSON has no NaN, and pandas' own writer would round a small q-value to zero."""
    shown = rows[:_MOST_ROWS].replace([np.inf, -np.inf], np.nan)
    columns = {
        name: [None if pd.isna(x) else float(f"{x:.4g}") if type(x) is float else x for x in column]
        for name, column in shown.to_dict("list").items()
    }
    return {"columns": columns, "total": len(rows)}


def _write(
    path: Path,
    content: Mapping[str, object],
    curves: Mapping[str, Sequence[float]],
    stretches: Sequence[playback.Stretch],
) -> None:
    content = {
        **content,
        "colours": TYPE_COLOURS,
        "curves": plot_curves(curves).to_svg() if curves else None,
        "stretches": [x["title"] for x in stretches],
    }
    source = importlib.resources.files(__package__) / "web"
    parts = {
        "/* STYLE */": (source / "page.css").read_text("utf-8"),
        "/* SCRIPT */": "\n".join((source / name).read_text("utf-8") for name in _SCRIPTS),
        "/* PACKED */": json.dumps([playback.pack(content), *(x["packed"] for x in stretches)]),
    }
    page = (source / "page.html").read_text("utf-8")
    for mark, text in parts.items():
        page = page.replace(mark, text)
    path.write_text(page, "utf-8")

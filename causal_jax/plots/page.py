"""The report of `discover` as one web page that needs nothing else."""

import base64
import importlib.resources
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories
from causal_jax.plots.curves import plot_curves
from causal_jax.plots.stage import MARGIN, SIDE, place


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
    series: Mapping[str, object] | None = None,
) -> None:
    """The arguments from `data` on are those of `animate`. The first panel gets the timeline.

    `series` is that entry of a report, whose links and errors are then drawn too.
    """
    (stage,) = place([data], position, episode, steps)
    names, ids = np.unique(data.names(episode)[steps].astype(str), return_inverse=True)

    def shown(edges: np.ndarray) -> list[list[int]]:
        inside = (edges[:, 0] == episode) & (steps[0] <= edges[:, 1]) & (edges[:, 1] <= steps[-1])
        return (edges[inside, 1:] - [steps[0], 0, 0]).tolist()

    content = {
        "verdict": verdict.replace("_", " "),
        "summary": list(summary),
        "episode": data.episode_names[episode] if data.episode_names else episode,
        "numbers": data.numbers(episode)[steps].tolist(),
        "names": names.tolist(),
        "ids": np.where(stage.present, ids.reshape(stage.present.shape), -1).tolist(),
        "points": np.where(stage.present[..., None], stage.points, 0).round(1).tolist(),
        "colours": stage.colours[0].tolist(),
        "sizes": {"side": SIDE, "margin": MARGIN, "radius": stage.radius},
        "panels": {title: shown(edges) for title, edges in panels.items()},
        "series": series,
        "curves": base64.b64encode(plot_curves(curves).to_png()).decode(),
    }
    # With no "<" left, no name can end the script. The page then shows names only as text.
    text = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")
    template = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    Path(path).write_text(template.replace("CONTENT", text), "utf-8")

"""An episode as a GIF, with edges as arrows from cause to effect."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories
from causal_jax.plots.stage import MARGIN, SIDE, Stage, name_steps, place

if TYPE_CHECKING:
    from causal_jax.control import WhatIf

_HEADING, _FINE = 24, 2  # Pixels. Frames are drawn `_FINE` times larger.
_EDGE, _INK, _GHOST, _AFFECTED = "#d62728", "#333333", "#f4b6b6", "#ffb000"
_LINGER = 3  # Frames for which an edge's trace stays, or a collision would be a flicker.


def animate(
    path: PathLike,
    data: Trajectories,
    panels: Mapping[str, np.ndarray],
    *,
    position: Sequence[int] = (0, 1),
    episode: int = 0,
    steps: range | None = None,
) -> None:
    """Draws one episode once for each set of edges, side by side.

    Args:
      path: where the GIF goes.
      data: the trajectories.
      panels: a title and (episode, step, cause, effect) `[K, 4]` for each panel.
      position: the features to draw by; the first two are used. With none, objects sit on a ring.
      episode: which episode.
      steps: which of its steps, or all.
    """
    steps = steps or range(data.num_steps)
    (stage,) = place([data], position, episode, steps)
    shown = {title: (stage, edges[edges[:, 0] == episode, 1:]) for title, edges in panels.items()}
    _write(path, shown, steps, name_steps(data, episode, steps))


def animate_whatif(
    path: PathLike,
    result: "WhatIf",
    *,
    position: Sequence[int] = (0, 1),
    steps: range | None = None,
) -> None:
    """Draws fact and counterfactual side by side. An object turns amber once it is affected."""
    steps = steps or range(result.fact.num_steps)
    fact, other = (
        stage._replace(colours=np.where(result.differs[steps], _AFFECTED, stage.colours))
        for stage in place([result.fact, result.counterfactual], position, 0, steps)
    )
    panels = {"fact": (fact, result.factual_edges), "counterfactual": (other, result.edges)}
    _write(path, panels, steps, name_steps(result.fact, 0, steps))


def _write(
    path: PathLike,
    panels: Mapping[str, tuple[Stage, np.ndarray]],
    steps: range,
    names: Sequence[str],
) -> None:
    """Each panel has a stage, and edges as (step, cause, effect)."""
    font, frames = ImageFont.load_default(14 * _FINE), []
    small = ImageFont.load_default(10 * _FINE)
    for index, step in enumerate(steps):
        if not any(stage.present[index].any() for stage, _ in panels.values()):
            continue
        image = Image.new("RGB", (SIDE * len(panels) * _FINE, (SIDE + _HEADING) * _FINE), "white")
        draw = ImageDraw.Draw(image)
        for column, (title, (stage, edges)) in enumerate(panels.items()):
            corner, radius = np.array([column * SIDE, _HEADING]), _FINE * stage.radius
            box = _FINE * np.append(corner + MARGIN, corner + SIDE - MARGIN)
            draw.rectangle(box.tolist(), outline=_INK, width=_FINE)
            draw.text((box[0], 8 * _FINE), f"{title}, step {names[index]}", _INK, font)
            centres, here = _FINE * (stage.points[index] + corner), stage.present[index]
            for centre, colour in zip(centres[here], stage.colours[index, here], strict=True):
                draw.circle(centre.tolist(), radius, colour, _INK)
            is_labelled = bool(stage.labels[index, 0])
            for i in np.flatnonzero(here & is_labelled):
                draw.text(
                    centres[i].tolist(), stage.labels[index, i], _INK, small, "mm", align="center"
                )
            now = edges[edges[:, 0] == step]
            recent = edges[(edges[:, 0] < step) & (edges[:, 0] >= step - _LINGER)]
            for shown, colour in ((recent, _GHOST), (now, _EDGE)):
                for cause, effect in shown[here[shown[:, 1:]].all(1), 1:]:
                    _arrow(draw, centres[cause], centres[effect], radius, colour, is_labelled)
        frames.append(image.reduce(_FINE).quantize(32, Image.Quantize.FASTOCTREE))
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=70, loop=0)


def _arrow(
    draw: ImageDraw.ImageDraw,
    tail: np.ndarray,
    tip: np.ndarray,
    radius: float,
    colour: str,
    to_rims: bool,
) -> None:
    unit = (tip - tail) / (np.linalg.norm(tip - tail) or 1)
    along, rim = unit * np.clip(0.6 * radius, 8, 18), unit * radius * to_rims
    tail, tip = tail + rim, tip - rim
    across = np.array([-along[1], along[0]]) / 2
    draw.line([*tail, *(tip - along)], colour, round(np.clip(radius / 7, 2, 5)))
    draw.polygon([*tip, *(tip - along + across), *(tip - along - across)], colour)

"""An episode as a GIF, with edges as arrows from cause to effect."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import spatial

from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories

_SIDE, _MARGIN, _HEADING, _FINE = 320, 10, 24, 2  # Pixels. Frames are drawn `_FINE` times larger.
_TYPES = ("#9ecae1", "#a1d99b", "#bcbddc", "#fdd0a2", "#d9d9d9", "#c49c94")
_EDGE, _INK, _GHOST = "#d62728", "#333333", "#f4b6b6"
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
    present = data.presence[episode, steps]
    points = _to_pixels(data.states[episode, steps][..., list(position[:2])], present)
    radius = _radius(points, present)
    points = _MARGIN + radius + points * (1 - 2 * (_MARGIN + radius) / _SIDE)
    types = np.zeros(1, int) if data.types is None else data.types
    types = np.broadcast_to(types, (data.num_episodes, data.num_objects))[episode]
    colours = np.take(_TYPES, types, mode="wrap")
    font = ImageFont.load_default(14 * _FINE)
    panels = {title: edges[edges[:, 0] == episode] for title, edges in panels.items()}

    frames = []
    for index, step in enumerate(steps):
        size = (_SIDE * len(panels), _SIDE + _HEADING)
        image = Image.new("RGB", (size[0] * _FINE, size[1] * _FINE), "white")
        draw = ImageDraw.Draw(image)
        number = step if data.frame_numbers is None else data.frame_numbers[episode, step]
        for column, (title, edges) in enumerate(panels.items()):
            corner = np.array([column * _SIDE, _HEADING])
            box = _FINE * np.append(corner + _MARGIN, corner + _SIDE - _MARGIN)
            draw.rectangle(box.tolist(), outline=_INK, width=_FINE)
            draw.text((box[0], 8 * _FINE), f"{title}, step {number}", _INK, font)
            centres, here = _FINE * (points[index] + corner), present[index]
            for centre, colour in zip(centres[here], colours[here], strict=True):
                draw.circle(centre.tolist(), _FINE * radius, colour, _INK)
            now = edges[edges[:, 1] == step]
            recent = edges[(edges[:, 1] < step) & (edges[:, 1] >= step - _LINGER)]
            for shown, colour in ((recent, _GHOST), (now, _EDGE)):
                for cause, effect in shown[here[shown[:, 2:]].all(1), 2:]:
                    _arrow(draw, centres[cause], centres[effect], _FINE * radius, colour)
        frames.append(image.reduce(_FINE).quantize(32, Image.Quantize.FASTOCTREE))
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=70, loop=0)


def _to_pixels(position: np.ndarray, present: np.ndarray) -> np.ndarray:
    """`[T, N, 2]` within `[0, _SIDE]`, at one scale for both axes and with y upwards."""
    steps, count, axes = position.shape
    if not axes:
        angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
        position = np.broadcast_to(np.stack([np.sin(angle), np.cos(angle)], -1), (steps, count, 2))
    elif axes == 1:
        position = np.pad(position, ((0, 0), (0, 0), (0, 1)))
    low, high = position[present].min(0), position[present].max(0)
    return _SIDE * (0.5 + (position - (low + high) / 2) * [1, -1] / ((high - low).max() or 1))


def _radius(points: np.ndarray, present: np.ndarray) -> float:
    """Sizes are not in the data, so objects are drawn just small enough to rarely overlap."""
    crowds = (frame[here] for frame, here in zip(points, present, strict=True) if here.sum() > 1)
    gaps = [spatial.KDTree(crowd).query(crowd, [2])[0] for crowd in crowds]
    half = np.quantile(np.concatenate(gaps), 0.02) / 2 if gaps else 10
    smallest = min(5, 60 / present.sum(1).max() ** 0.5)
    return float(np.clip(half * (_SIDE - 2 * _MARGIN) / (_SIDE + 2 * half), smallest, 22))


def _arrow(
    draw: ImageDraw.ImageDraw, tail: np.ndarray, tip: np.ndarray, radius: float, colour: str
) -> None:
    along = (tip - tail) / (np.linalg.norm(tip - tail) or 1) * np.clip(0.6 * radius, 8, 18)
    across = np.array([-along[1], along[0]]) / 2
    draw.line([*tail, *(tip - along)], colour, round(np.clip(radius / 7, 2, 5)))
    draw.polygon([*tip, *(tip - along + across), *(tip - along - across)], colour)

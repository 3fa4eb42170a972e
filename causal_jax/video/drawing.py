"""Tracks and edges, drawn over the user's own frames."""

import collections
import csv
import fractions
import itertools
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories
from causal_jax.video.footage import Footage

PREVIEW_FRAMES = 300
_PREVIEW_SIDE, _GIF_SIDE = 640, 560  # The longer one, in pixels.
_TRAIL, _LINGER = 15, 4  # Frames. An edge's trace stays, or a collision would be a flicker.
_COLOURS = ((255, 215, 0), (0, 229, 255), (255, 64, 255), (118, 255, 3), (255, 145, 0))
_EDGE, _TRACE, _WHITE, _BLACK = (255, 30, 30), (255, 170, 170), (255, 255, 255), (0, 0, 0)

type Colour = tuple[int, int, int]


class Canvas:
    """A frame at the size that it is shown in. Marks have a rim, to stand out on any picture."""

    def __init__(self, footage: Footage, picture: np.ndarray, side: int) -> None:
        size = np.maximum(1, np.array(footage.size) * side / max(footage.size) // 2).astype(int) * 2
        self._scale = size / footage.size
        self.pixels = cv2.resize(picture, size.tolist(), interpolation=cv2.INTER_AREA)

    def _at(self, points: np.ndarray) -> np.ndarray:
        return ((points + 0.5) * self._scale).astype(np.int32)

    def trail(self, points: np.ndarray, colour: Colour, label: str) -> None:
        """An object at the last of `points [S, 2]`."""
        path = self._at(points)
        for ink, width in ((_BLACK, 3), (colour, 1)):
            cv2.polylines(self.pixels, [path], False, ink, width, cv2.LINE_AA)
            cv2.circle(self.pixels, path[-1].tolist(), 1 + (width + 1) // 2, ink, -1, cv2.LINE_AA)
        self.text(label, (path[-1] + [6, -6]).tolist(), colour)

    def arrow(self, ends: np.ndarray, colour: Colour) -> None:
        """From the first of `ends [2, 2]` to the second."""
        tail, tip = self._at(ends)
        head = min(0.4, 10 / (float(np.linalg.norm(tip - tail)) or 1))
        for ink, width in ((_WHITE, 4), (colour, 2)):
            cv2.arrowedLine(
                self.pixels, tail.tolist(), tip.tolist(), ink, width, cv2.LINE_AA, 0, head
            )

    def text(self, text: str, corner: list[int], colour: Colour) -> None:
        (x, y), font = corner, cv2.FONT_HERSHEY_SIMPLEX
        for dx, dy, ink in ((-1, -1, _BLACK), (1, 1, _BLACK), (0, 0, colour)):
            cv2.putText(self.pixels, text, (x + dx, y + dy), font, 0.5, ink, 1, cv2.LINE_AA)


def write_preview(path: Path, footage: Footage, tracks: Path, interval: float | None) -> None:
    """An MP4 of the first frames with a row in the table `tracks`, `interval` seconds apart."""
    rate = fractions.Fraction(np.clip(1 / (interval or 1 / 30), 5, 60)).limit_denominator(1001)
    with av.open(path, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate, options={"preset": "superfast"})
        for i, pixels in enumerate(_with_trails(footage, tracks)):
            if not i:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())


def _with_trails(footage: Footage, tracks: Path) -> Iterator[np.ndarray]:
    shown: dict[int, list[list[str]]] = {}
    with tracks.open(newline="", encoding="utf-8") as file:
        for number, *row in itertools.islice(csv.reader(file), 1, None):
            if int(number) >= next(iter(shown), int(number)) + PREVIEW_FRAMES:
                break
            shown.setdefault(int(number), []).append(row)
    trails = collections.defaultdict[str, list[list[float]]](list)
    colours = collections.defaultdict[str, Colour](itertools.cycle(_COLOURS).__next__)
    first, last = min(shown), max(shown)
    started = itertools.dropwhile(lambda frame: frame.number < first, footage)
    for frame in itertools.takewhile(lambda frame: frame.number <= last, started):
        canvas = Canvas(footage, frame.read(), _PREVIEW_SIDE)
        for name, x, y, kind, *_ in shown.get(frame.number, []):
            trails[name].append([float(x), float(y)])
            canvas.trail(np.array(trails[name][-_TRAIL:]), colours[kind], name)
        canvas.text(f"frame {frame.number}", [8, 18], _WHITE)
        yield canvas.pixels


def draw_edges(
    path: PathLike,
    footage: Footage,
    data: Trajectories,
    edges: np.ndarray,
    *,
    episode: int,
    steps: range,
) -> None:
    """Writes a GIF of the video's own frames, with an arrow from each cause to its effect.

    Args:
      path: where the GIF goes.
      footage: the video.
      data: its tracks, as they were read from the table.
      edges: (episode, step, cause, effect) `[K, 4]`.
      episode: which episode.
      steps: which of its steps.
    """
    assert data.feature_names is not None
    points = data.states[episode][..., [data.feature_names.index(axis) for axis in "xy"]]
    edges, names = edges[edges[:, 0] == episode, 1:], data.names(episode)
    clock, by_time = data.numbers(episode), data.source.roles.get("time") == "time"
    pictures, frames = [], iter(footage)
    frame, later = next(frames), next(frames, None)
    for step in steps:
        while later and ((later.time or 0) if by_time else later.number) <= clock[step] + 1e-6:
            frame, later = later, next(frames, None)
        canvas, here = Canvas(footage, frame.read(), _GIF_SIDE), data.presence[episode, step]
        for i in np.flatnonzero(here):
            canvas.trail(points[step, i, None], _WHITE, names[step, i])
        recent = edges[(step - _LINGER <= edges[:, 0]) & (edges[:, 0] <= step)]
        for when, *pair in recent[here[recent[:, 1:]].all(1)]:
            canvas.arrow(points[step, pair], _EDGE if when == step else _TRACE)
        canvas.text(f"frame {frame.number}", [8, 18], _WHITE)
        pictures.append(Image.fromarray(canvas.pixels).quantize(128, Image.Quantize.FASTOCTREE))
    pictures[0].save(path, "GIF", save_all=True, append_images=pictures[1:], duration=70, loop=0)

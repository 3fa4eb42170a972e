"""Where objects go in a picture, for the GIFs and for the report's page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import spatial

from causal_jax.data import dates
from causal_jax.data.account import printable
from causal_jax.data.trajectories import Trajectories
from causal_jax.plots.figure import TYPE_COLOURS

SIDE, MARGIN = 320, 10  # Pixels.
_LONGEST_CLOCK = 1e7  # Seconds. Times of day stay below it, even over many days.
_MOST_LABELS, _LETTERS = 16, 9


class Stage(NamedTuple):
    """S steps of one episode."""

    points: np.ndarray  # [S, N, 2], in pixels
    present: np.ndarray  # [S, N]
    colours: np.ndarray  # [S, N]
    radius: float
    labels: np.ndarray  # [S, N]. Series get their name and value.


def place(
    versions: Sequence[Trajectories], position: Sequence[int], episode: int, steps: range
) -> list[Stage]:
    """Each version of an episode, at one scale. The first sets the size of the objects."""
    present = np.stack([data.presence[episode, steps] for data in versions])
    where = np.stack([data.states[episode, steps][..., list(position[:2])] for data in versions])
    points = _to_pixels(where, present)
    radius, data = _radius(points[0], present[0]), versions[0]
    points = MARGIN + radius + points * (1 - 2 * (MARGIN + radius) / SIDE)
    types = np.zeros(1, int) if data.types is None else data.types
    types = np.broadcast_to(types, (data.num_episodes, data.num_objects))[episode]
    colours = np.broadcast_to(np.take(TYPE_COLOURS, types, mode="wrap"), present.shape[1:])
    each = zip(points, present, versions, strict=True)
    return [Stage(at, here, colours, radius, _label(x, episode, steps)) for at, here, x in each]


def name_steps(data: Trajectories, episode: int, steps: range) -> list[str]:
    """As the file had them: numbers or dates."""
    numbers = data.numbers(episode)
    dated = data.source.in_seconds and np.nanmax(abs(numbers)) > _LONGEST_CLOCK
    return [dates.spell(x) if dated and np.isfinite(x) else f"{x:.15g}" for x in numbers[steps]]


def to_plane(position: np.ndarray) -> np.ndarray:
    """From `[..., N, P]` to `[..., N, 2]`. Without a position, objects sit on a ring."""
    *leading, count, axes = position.shape
    if not axes:
        angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
        ring = np.stack([np.sin(angle), np.cos(angle)], -1)
        return np.broadcast_to(ring, (*leading, count, 2))
    return np.concatenate([position, np.zeros_like(position)], -1)[..., :2]


def find_half_gap(points: np.ndarray, present: np.ndarray) -> float | None:
    """The radius at which `points [S, N, 2]` would rarely overlap. None if each is always alone."""
    crowds = (frame[here] for frame, here in zip(points, present, strict=True) if here.sum() > 1)
    gaps = [spatial.KDTree(crowd).query(crowd, [2])[0] for crowd in crowds]
    return float(np.quantile(np.concatenate(gaps), 0.02) / 2) if gaps else None


def _label(data: Trajectories, episode: int, steps: range) -> np.ndarray:
    if not data.is_series or data.num_objects > _MOST_LABELS:
        return np.broadcast_to("", (len(steps), data.num_objects))
    names = [f"{printable(name)[:_LETTERS]}\n" for name in data.names(episode)[0]]
    return np.strings.add(names, np.strings.mod("%.4g", data.states[episode, steps, :, 0]))


def _to_pixels(position: np.ndarray, present: np.ndarray) -> np.ndarray:
    """`[..., N, 2]` within `[0, SIDE]`, at one scale for both axes and with y upwards."""
    position = to_plane(position)
    low, high = position[present].min(0), position[present].max(0)
    return SIDE * (0.5 + (position - (low + high) / 2) * [1, -1] / ((high - low).max() or 1))


def _radius(points: np.ndarray, present: np.ndarray) -> float:
    """Sizes are not in the data, so objects are drawn just small enough to rarely overlap."""
    half = find_half_gap(points, present)
    half, smallest = 10 if half is None else half, min(5, 60 / present.sum(1).max() ** 0.5)
    return float(np.clip(half * (SIDE - 2 * MARGIN) / (SIDE + 2 * half), smallest, 22))

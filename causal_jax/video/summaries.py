"""What is known of each track once it has ended: whether it moved, and its type."""

import collections
import colorsys
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from causal_jax.video.blobs import Blob

_LEAST_MOVES = 4  # Each of an eighth of its radius or more.
_EVERY = 8  # Of a long track's sightings, one in so many adds to its look.
_MOST_TYPES = 16
# By how much look-alikes may differ: in log area, log elongation, squareness, log brightness,
# and the shares of red and blue. Brightness gets much room, since light is uneven.
_ALIKE = np.array([0.3, 0.3, 0.2, 0.6, 0.07, 0.07])
_HUES = {15: "red", 45: "orange", 70: "yellow", 165: "green", 195: "cyan", 260: "blue"}
_HUES |= {340: "purple", 361: "red"}  # Each by the degree at which it ends.


@dataclasses.dataclass
class Summary:
    """Running figures of one track, in memory that does not grow with it."""

    start: complex
    last: tuple[complex, int]  # Where, and in which frame.
    sightings: int = 0
    moves: int = 0
    waypoint: complex = 0j  # Where the last move ended.
    farthest: float = 0.0  # From its start.
    longest_step: float = 0.0
    radius: float = 0.0
    largest: float = 0.0  # Area.
    full: int = 0  # Sightings at about that area.
    looks: int = 0
    _sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(6))

    def add(self, frame: int, blob: Blob, is_clear: bool) -> None:
        """`is_clear` says that it is seen whole, and touches no other object."""
        step = abs(blob.centre - self.last[0])
        self.longest_step = max(self.longest_step, step / min(max(1, frame - self.last[1]), 2))
        self.farthest = max(self.farthest, abs(blob.centre - self.start))
        self.full = self.full * (blob.area < 1.05 * self.largest) + (blob.area > 0.9 * self.largest)
        self.radius, self.largest = max(self.radius, blob.radius), max(self.largest, blob.area)
        if (is_clear and (self.looks < _EVERY or self.sightings % _EVERY == 0)) or not self.looks:
            # An unclear look stands in until there is a clear one.
            look = [*blob.form, abs(blob.harmonic(4)), *blob.colour]
            self._sums = self._sums * bool(self.looks) + look
            self.looks += is_clear
        if abs(blob.centre - self.waypoint) > blob.radius / 8:
            self.waypoint, self.moves = blob.centre, self.moves + bool(self.sightings)
        self.last, self.sightings = (blob.centre, frame), self.sightings + 1

    @property
    def has_moved(self) -> bool:
        """A score or a lamp changes in one place, and its centre only jumps."""
        far = self.farthest > max(self.radius / 2, 2 * self.longest_step)
        return far and self.moves >= _LEAST_MOVES and (self.looks > 0 or self.full >= _LEAST_MOVES)

    @property
    def area(self) -> float:
        return math.exp(self._sums[0] / self.looks) if self.looks else self.largest

    @property
    def colour(self) -> np.ndarray:
        return self._sums[3:] / max(1, self.looks)

    @property
    def look(self) -> np.ndarray:
        """`[6]`, as in `_ALIKE`."""
        red, _, blue = lifted = self.colour + 20  # Near black, hue is noise.
        shape, total = self._sums[:3] / max(1, self.looks), lifted.sum()
        return np.array([*shape, math.log(total), red / total, blue / total])


def assign_types(tracks: Sequence[Summary]) -> list[str]:
    """A type for each track, named by colour, so that another clip gets the same names.

    The longest tracks found the types, and each other track joins the one it looks most like.
    Types of one colour are numbered from the largest: `red`, `red 2`.
    """
    looks = np.zeros((0, len(_ALIKE)))
    for track in sorted(tracks, key=lambda track: -track.looks):
        is_new = (abs(looks - track.look) > _ALIKE).any(1).all()
        if is_new and len(looks) < _MOST_TYPES and (track.looks or not len(looks)):
            looks = np.vstack([looks, track.look])
    kinds = np.array([np.square((looks - x.look) / _ALIKE).sum(1).argmin() for x in tracks])
    colours, weights = np.array([x.colour for x in tracks]), np.array([x.sightings for x in tracks])
    names, counts = {}, collections.Counter[str]()
    for kind in np.argsort(-looks[:, 0], kind="stable"):
        colour = _name_colour(np.average(colours, 0, weights * (kinds == kind)))
        counts[colour] += 1
        names[kind] = f"{colour} {counts[colour]}".removesuffix(" 1")
    return [names[kind] for kind in kinds]


def _name_colour(colour: np.ndarray) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*colour / 255)
    if saturation < 0.25 or value < 0.2:
        return "black" if value < 0.3 else "grey" if value < 0.65 else "white"
    return next(name for end, name in _HUES.items() if 360 * hue < end)

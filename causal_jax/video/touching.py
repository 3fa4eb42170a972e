"""Where objects are while they touch or overlap, from the outline that each had alone."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from causal_jax.video.blobs import Blob, Box, measure

_ROUNDS, _SETTLED = 12, 0.02  # The latter in pixels.
_ROUND = 0.15  # An outline with no stronger harmonic has no angle to follow.
_EXPLAINED = 1.1
_PIXELS = 2**18  # In the boxes of a group's outlines together, unless their sizes need more.
_UNLIKE = 50.0  # A distance between colours, beyond which they tell objects apart.


class Outline:
    """An object's shape, as the signed distance to its edge in pixels, below zero inside."""

    def __init__(self, blob: Blob) -> None:
        self.blob, self.margin = blob, 2 + blob.radius / 2
        self.reach = 2 * blob.radius + self.margin  # From its centre, with room to move.
        pad = int(self.margin) + 2
        alpha = cv2.copyMakeBorder(blob.alpha, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
        outside, inside = (
            cv2.distanceTransform(x.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
            for x in (alpha < 0.5, alpha >= 0.5)
        )
        whole_pixels = np.where(alpha < 0.5, outside - 0.5, 0.5 - inside)
        self._distance = np.where(abs(whole_pixels) < 0.6, 0.5 - alpha, whole_pixels)
        self._centre = blob.centre - complex(blob.left - pad, blob.top - pad)
        harmonics = {order: blob.harmonic(order) for order in (2, 3, 4)}
        self._order = max(harmonics, key=lambda order: abs(harmonics[order]) / order**0.5)
        self._phase = harmonics[self._order]

    def distances(self, centre: complex, angle: float, shape: tuple[int, ...]) -> np.ndarray:
        """`[h, w]`, for the outline at `centre`, turned by `angle`."""
        turn = cmath.rect(1, -angle)
        start = self._centre - turn * centre
        back = np.array([[turn.real, -turn.imag, start.real], [turn.imag, turn.real, start.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        near = cv2.warpAffine(self._distance, back, shape[::-1], flags=flags, borderValue=(1e4,))
        # Further out, the distance from the centre will do.
        y, x = (np.arange(size, dtype=np.float32) for size in shape)
        far = np.sqrt((x - centre.real) ** 2 + (y[:, None] - centre.imag) ** 2)
        return np.minimum(near, np.maximum(far, self.margin))

    def angle(self, part: Blob, near: float) -> float:
        """By how much `part` is turned. Of angles that look the same, the one `near` this."""
        if abs(self._phase) < _ROUND:
            return near
        due = self._phase * cmath.rect(1, self._order * near)
        return near + cmath.phase(part.harmonic(self._order) / due) / self._order


class Placement(NamedTuple):
    part: Blob | None  # The object, with what others hide of it.
    angle: float
    visible: float  # The area that can only be this object's.


def separate(
    blobs: Sequence[Blob],
    outlines: Sequence[Outline],
    centres: Sequence[complex],
    angles: Sequence[float],
    picture: np.ndarray,
) -> list[Placement]:
    """Shares out the pixels of `blobs` among objects that are expected at these poses.

    This is k-means with shapes: a pixel goes to the nearest outline of its colour, and each
    outline moves to the centroid of its pixels. But an outline also keeps all pixels inside it.
    Otherwise objects that pass over each other would seem to push each other apart.
    """
    left, top = min(blob.left for blob in blobs), min(blob.top for blob in blobs)
    bottom, right = (max(blob.box[axis].stop for blob in blobs) for axis in (0, 1))
    alpha = np.zeros((bottom - top, right - left), np.float32)
    for blob in blobs:
        height, width = blob.alpha.shape
        alpha[blob.top - top :, blob.left - left :][:height, :width] += blob.alpha
    centres, angles, pixels = list(centres), list(angles), picture[top:bottom, left:right]
    # Each outline works in a box of its own, or memory would be their number times the whole area.
    share = math.sqrt(_PIXELS / len(outlines)) / 2
    boxes = [
        _around(at - complex(left, top), max(share, outline.reach), alpha.shape)
        for outline, at in zip(outlines, centres, strict=True)
    ]
    corners = [(left + columns.start, top + rows.start) for rows, columns in boxes]
    mismatch = _mismatch(pixels, outlines, boxes)
    # If no stranger is among them, even a far pixel is theirs.
    is_theirs = alpha.sum() < _EXPLAINED * sum(outline.blob.area for outline in outlines)
    for _ in range(_ROUNDS):
        distances = [
            outline.distances(centres[i] - complex(*corners[i]), angles[i], alpha[boxes[i]].shape)
            for i, outline in enumerate(outlines)
        ]
        costs = list(map(np.add, distances, mismatch))
        parts, shares, taken, moved = [], [], [], 0.0
        for i, rival in enumerate(_least_of_others(costs, boxes)):
            is_near = is_theirs or distances[i] < outlines[i].margin
            nearest = (0.5 + (rival - costs[i]) / 2).clip(0, 1) * is_near
            inside = (0.5 - distances[i]).clip(0, 1)
            shares.append(alpha[boxes[i]] * np.maximum(nearest, inside))
            taken.append(inside * (mismatch[i] < 1))
            parts.append(part := measure(shares[i], *corners[i], picture))
            if part:
                moved = max(moved, abs(part.centre - centres[i]))
                centres[i], angles[i] = part.centre, outlines[i].angle(part, angles[i])
        if moved < _SETTLED:
            break
    # A pixel inside another outline may be that object's, unless it has the wrong colour for it.
    visible = [
        float((shares[i] * free.clip(0, 1) * (mismatch[i] < 1)).sum())
        for i, free in enumerate(_least_of_others([1 - x for x in taken], boxes))
    ]
    return list(map(Placement, parts, angles, visible))


def _around(centre: complex, reach: float, shape: tuple[int, ...]) -> Box:
    """The pixels within `reach` along each axis of the one that is nearest to `centre`."""

    def span(at: float, size: int) -> slice:
        at = min(max(at, 0), size - 1)
        return slice(max(0, int(at - reach)), min(size, int(at + reach) + 1))

    return span(centre.imag, shape[0]), span(centre.real, shape[1])


def _mismatch(
    pixels: np.ndarray, outlines: Sequence[Outline], boxes: Sequence[Box]
) -> list[np.ndarray]:
    """In each outline's box, a cost in pixels where another object's colour clearly fits better."""
    colours = np.array([outline.blob.colour for outline in outlines], np.float32)
    if np.linalg.norm(np.ptp(colours, axis=0)) < _UNLIKE:
        return [np.zeros((1, 1), np.float32)] * len(outlines)
    offsets = (pixels[box] - colour for box, colour in zip(boxes, colours, strict=True))
    apart = [np.sqrt(np.einsum("...i,...i->...", x, x)) for x in offsets]
    size = max(outline.blob.radius for outline in outlines)
    return [
        2 * size * ((own - best) / _UNLIKE - 0.5).clip(0, 1)
        for own, best in zip(apart, _least_of_others(apart, boxes), strict=True)
    ]


def _least_of_others(values: Sequence[np.ndarray], boxes: Sequence[Box]) -> list[np.ndarray]:
    """For each of `values` in its box, the least of the others there, or infinity."""
    shape = (max(box[axis].stop for box in boxes) for axis in (0, 1))
    least, second = np.full((2, *shape), np.inf, np.float32)
    pairs = list(zip(values, boxes, strict=True))
    for value, box in pairs:
        second[box] = np.minimum(second[box], np.maximum(least[box], value))
        least[box] = np.minimum(least[box], value)
    return [np.where(value == least[box], second[box], least[box]) for value, box in pairs]

"""Where objects are while they touch or overlap, from the outline that each had alone."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from causal_jax.video.blobs import Blob, measure

_ROUNDS, _SETTLED = 12, 0.02  # The latter in pixels.
_ROUND = 0.15  # An outline with no stronger harmonic has no angle to follow.
_EXPLAINED = 1.1
_UNLIKE = 50.0  # A distance between colours, beyond which they tell objects apart.


class Outline:
    """An object's shape, as the signed distance to its edge in pixels, below zero inside."""

    def __init__(self, blob: Blob) -> None:
        self.blob, self.margin = blob, 2 + blob.radius / 2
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
    mismatch = _mismatch(picture[top:bottom, left:right], outlines)
    margins = np.array([outline.margin for outline in outlines], np.float32)[:, None, None]
    if alpha.sum() < _EXPLAINED * sum(outline.blob.area for outline in outlines):
        margins += np.inf  # No stranger is among them, so even a far pixel is theirs.
    centres, angles, corner = list(centres), list(angles), complex(left, top)
    for _ in range(_ROUNDS):
        poses = zip(outlines, centres, angles, strict=True)
        distances = np.stack([x.distances(at - corner, turn, alpha.shape) for x, at, turn in poses])
        costs = distances + mismatch
        nearest = (0.5 + (_least_of_others(costs) - costs) / 2).clip(0, 1) * (distances < margins)
        inside = (0.5 - distances).clip(0, 1)
        parts = [measure(x, left, top, picture) for x in alpha * np.maximum(nearest, inside)]
        moved = 0.0
        for i, part in enumerate(parts):
            if part:
                moved = max(moved, abs(part.centre - centres[i]))
                centres[i], angles[i] = part.centre, outlines[i].angle(part, angles[i])
        if moved < _SETTLED:
            break
    # A pixel inside another outline may be that object's, unless it has the wrong colour for it.
    free = _least_of_others(1 - inside * (mismatch < 1)).clip(0, 1)
    visible = (alpha * np.maximum(nearest, inside) * free * (mismatch < 1)).sum((1, 2))
    return list(map(Placement, parts, angles, visible.tolist()))


def _mismatch(pixels: np.ndarray, outlines: Sequence[Outline]) -> np.ndarray:
    """`[K, h, w]`, a cost in pixels where another object's colour clearly fits better."""
    colours = np.array([outline.blob.colour for outline in outlines], np.float32)
    if np.linalg.norm(np.ptp(colours, axis=0)) < _UNLIKE:
        return np.zeros((len(outlines), 1, 1), np.float32)
    offsets = pixels - colours[:, None, None]
    apart = np.sqrt(np.einsum("...i,...i->...", offsets, offsets))
    size = max(outline.blob.radius for outline in outlines)
    return 2 * size * ((apart - apart.min(0)) / _UNLIKE - 0.5).clip(0, 1)


def _least_of_others(values: np.ndarray) -> np.ndarray:
    """For each of `values [K, ...]`, the least of the other K - 1, or infinity."""
    least, second = np.full((2, *values.shape[1:]), np.inf, np.float32)
    for value in values:
        least, second = np.minimum(least, value), np.minimum(second, np.maximum(least, value))
    return np.where(values == least, second, least)

"""Connected patches of foreground, and their shapes. A point is the complex number x + iy."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage

_LEAST_AREA = 3.0  # Pixels.
_ALIKE = np.array([0.15, 0.2])  # In the logarithms of area and elongation.
_LEAST_SEEN = 3

type Box = tuple[slice, slice]


@dataclasses.dataclass(eq=False)
class Blob:
    """One object, or several that touch.

    Attributes:
      left, top: the corner of its box in the picture.
      alpha: `[h, w]`, how much of each pixel in that box it covers, from 0 to 1.
      colour: `[3]`, its mean.
      area, centre: the sum and the centroid of `alpha`.
      radius: half its length, if it were an ellipse.
      elongation: its length over its width.
    """

    left: int
    top: int
    alpha: np.ndarray
    colour: np.ndarray
    area: float
    centre: complex
    radius: float
    elongation: float

    @property
    def box(self) -> Box:
        height, width = self.alpha.shape
        return np.s_[self.top : self.top + height, self.left : self.left + width]

    @property
    def form(self) -> np.ndarray:
        """`[2]`, the logarithms of area and elongation."""
        return np.log([self.area, self.elongation])

    @functools.cached_property
    def points(self) -> np.ndarray:
        """`[R]`, the pixels that it covers at all."""
        y, x = np.nonzero(self.alpha > 0)
        return (x + self.left) + 1j * (y + self.top)

    def harmonic(self, order: int) -> complex:
        """How strongly its outline repeats `order` times in a turn, and at what phase.

        A rod has order 2, a triangle 3 and a square 4. For a disc, all are zero.
        """
        powers = math.prod([self.points - self.centre] * order, start=self.alpha[self.alpha > 0])
        return complex(powers.sum() / (abs(powers).sum() or 1))

    def count_alike(self, forms: np.ndarray) -> int:
        """How many of `forms [F, 2]` are like its own."""
        return int((abs(forms - self.form) < _ALIKE).all(1).sum())

    def at_border(self, picture: np.ndarray) -> bool:
        rows, columns = self.box
        height, width = picture.shape[:2]
        return not (self.left and self.top and rows.stop < height and columns.stop < width)


def measure(alpha: np.ndarray, left: int, top: int, picture: np.ndarray) -> Blob | None:
    """The blob with this `alpha [h, w]` at this place in the `picture`, unless it is a speck."""
    # OpenCV takes an array that is two wide for a list of points.
    moments = cv2.moments(np.pad(alpha, (0, 1)) if alpha.shape[1] == 2 else alpha)
    if (area := moments["m00"]) < _LEAST_AREA:
        return None
    mean = (moments["mu20"] + moments["mu02"]) / (2 * area) + 1 / 12  # A pixel's own variance.
    spread = math.hypot(moments["mu20"] - moments["mu02"], 2 * moments["mu11"]) / (2 * area)
    pixels = picture[top : top + alpha.shape[0], left : left + alpha.shape[1]]
    return Blob(
        left=left,
        top=top,
        alpha=alpha,
        colour=np.array(cv2.mean(pixels, (alpha >= 0.9 * alpha.max()).view(np.uint8))[:3]),
        area=area,
        centre=complex(left + moments["m10"] / area, top + moments["m01"] / area),
        radius=2 * math.sqrt(mean + spread),
        elongation=math.sqrt((mean + spread) / (mean - spread)),
    )


def connected_parts(image: np.ndarray, margin: int = 0) -> Iterator[tuple[np.ndarray, Box]]:
    """Each connected part of the bytes `image [H, W]` that are not zero, as a mask in its box.

    Tracing outlines takes a fifth of the time of labelling the whole image.
    """
    contours, tree = cv2.findContours(image, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for i, contour in enumerate(contours):
        left, top, width, height = cv2.boundingRect(contour)
        if tree[0, i, 3] < 0 and width * height >= _LEAST_AREA:  # Else a hole or a speck.
            rows = slice(max(0, top - margin), top + height + margin)
            columns = slice(max(0, left - margin), left + width + margin)
            _, labels = cv2.connectedComponents(image[rows, columns])
            x, y = contour[0, 0]
            yield labels == labels[y - rows.start, x - columns.start], (rows, columns)


def split_at_necks(blob: Blob, forms: np.ndarray, picture: np.ndarray) -> list[Blob]:
    """The objects in a blob that has no past to tell them apart.

    It is cut where it is narrow, if each part has one of the `forms [F, 2]` that are often seen
    alone. So touching discs are parted, and an ant is not.
    """

    def seen(part: Blob | None) -> int:
        return part.count_alike(forms) if part else 0

    inside = np.pad(blob.alpha > 0.5, 1).view(np.uint8)
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    best = [blob]
    for level in np.linspace(0.2, 0.9, 8) * depth.max():
        count, cores = cv2.connectedComponents((depth > level).view(np.uint8))
        if count - 1 > len(best):
            _, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
            cells, parts = cores[*nearest], []
            for core, (rows, columns) in enumerate(ndimage.find_objects(cells), 1):
                alpha = blob.alpha[rows, columns] * (cells[rows, columns] == core)
                left, top = blob.left + columns.start, blob.top + rows.start
                parts.append(measure(alpha, left, top, picture))
            if min(map(seen, parts)) >= max(_LEAST_SEEN, seen(blob) / 4):
                best = [part for part in parts if part]
    return best

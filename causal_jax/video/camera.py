"""Whether the camera moves."""

import cv2
import numpy as np

from causal_jax.data.errors import require

_WIDTH = 320  # Of the pictures that are compared.
_MOST_SHIFT = 1 / 320  # Of the longer side.
_LEAST_POINTS, _AGREEING = 12, 0.5
_CELLS, _LEAST_CELLS = 4, 8  # Points that agree must lie in 8 cells of a 4 by 4 grid.


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """A small grey copy, with its brightness evened out so that flicker is no motion."""
    scale = min(1.0, _WIDTH / max(picture.shape))
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(small, alpha=100 / max(50.0, float(np.median(small))))


def require_still(distance: float, name: str, frame: int) -> None:
    """`distance` is a `shift`, up to this frame of the recording called `name`."""
    require(
        distance < _MOST_SHIFT,
        f"the camera moves in {name}, by frame {frame}, and tracking needs a fixed one; "
        "stabilise the video, or cut out a part in which it is still",
    )


def shift(before: np.ndarray, after: np.ndarray, levels: int) -> float:
    """How far the whole view moves between two thumbnails, as a share of its longer side.

    It is zero unless most corners, all over the picture, follow one pan, turn or zoom. Objects
    that move on a plain background do not. Each of `levels` doubles the motion that can be
    found, but lets large objects mislead the search.
    """
    corners = cv2.goodFeaturesToTrack(before, 80, 0.001, max(before.shape) / 20)
    if corners is None or len(corners) < _LEAST_POINTS:
        return 0.0
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        before,
        after,
        corners,
        corners.copy(),
        winSize=(11, 11),
        maxLevel=levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
    )
    start, end = corners[found == 1], moved[found == 1]
    if len(start) < _LEAST_POINTS:
        return 0.0
    _, inliers = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=0.7, maxIters=100)
    agree = inliers[:, 0] == 1
    cells = np.unique((start[agree] * _CELLS / before.shape[::-1]).astype(int), axis=0)
    if agree.mean() < _AGREEING or len(cells) < _LEAST_CELLS:
        return 0.0
    return float(np.median(np.linalg.norm(end - start, axis=1)[agree]) / max(before.shape))

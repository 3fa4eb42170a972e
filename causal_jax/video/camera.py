"""Whether the camera moves."""

import cv2
import numpy as np

from causal_jax.data.errors import require

_WIDTH = 320  # Of the pictures that are compared.
_MOST_SHIFT = 1 / 320  # Of the longer side.
_LEFT = 0.7  # Of the difference at a corner, once a real motion is undone.
_LEAST_POINTS, _AGREEING = 12, 0.5
_LEAST_SPREAD = 1 / 3  # More than a few objects cover, if by chance they move alike.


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
    motion, inliers = cv2.estimateAffinePartial2D(
        start, end, ransacReprojThreshold=0.7, maxIters=100
    )
    if (agree := inliers[:, 0] == 1).mean() < _AGREEING:
        return 0.0
    agree &= _explains(motion, before, after, start)
    if not agree.any() or _spread(start[agree] / before.shape[::-1]) < _LEAST_SPREAD:
        return 0.0
    return float(np.median(np.linalg.norm(end - start, axis=1)[agree]) / max(before.shape))


def _explains(
    motion: np.ndarray, before: np.ndarray, after: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """Whether the affine `motion` matches the pictures clearly better at each of `corners [C, 2]`.

    On a plain background the corners are only noise, and seem to move by chance or with an object
    beside them. The blur keeps a shift from gaining just by smoothing that noise.
    """
    before, after = (cv2.GaussianBlur(x.astype(np.float32), (0, 0), 1) for x in (before, after))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    undone = cv2.warpAffine(after, motion, after.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    columns, rows = corners.astype(int).T
    moved, still = (cv2.blur(abs(x - before), (3, 3))[rows, columns] for x in (undone, after))
    return np.asarray(moved < _LEFT * still)


def _spread(corners: np.ndarray) -> float:
    """The share of the unit square that is within an eighth of one of `corners [C, 2]`."""
    grid = (np.indices((16, 16)).reshape(2, -1).T + 0.5) / 16
    return float(np.mean(np.linalg.norm(grid[:, None] - corners, axis=2).min(1) < 1 / 8))

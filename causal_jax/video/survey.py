"""The first pass over a recording: its clock, its camera and its background."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from causal_jax.data.errors import require
from causal_jax.video import camera
from causal_jax.video.background import Background, learn_background
from causal_jax.video.blobs import Blob
from causal_jax.video.footage import Footage

_SAMPLES = 64
_TIMED = 1000  # The first intervals, whose median is the usual one.
_JUMP = 1.1  # Times what is usual.
_UNEVEN = 0.25  # Of the usual interval. Less than this is the rounding of timestamps.


class Survey(NamedTuple):
    """What the second pass needs to know in advance.

    Attributes:
      background: the empty scene.
      forms: `[F, 2]`, those of blobs from all over the recording.
      usual_blobs, usual_distance: a frame's median number of blobs, and `Background.distance`.
      length: the number of frames, with any that are missing.
      interval: the usual seconds between frames, or None if they have no times.
      is_uneven: whether some intervals are clearly not the usual one.
    """

    background: Background
    forms: np.ndarray
    usual_blobs: float
    usual_distance: float
    length: int
    interval: float | None
    is_uneven: bool

    def is_unusual(self, picture: np.ndarray, blobs: Sequence[Blob]) -> bool:
        """Whether a prepared frame differs from the background so much that it may be a shake."""
        return (
            len(blobs) > _JUMP * self.usual_blobs
            or self.background.distance(picture) > _JUMP * self.usual_distance
        )


def survey(footage: Footage, progress: bool) -> Survey:
    """Raises if the recording is damaged or the camera moves."""
    # Uneven steps, so that no periodic motion is always caught in one phase.
    steps = np.arange(_SAMPLES) + np.arange(_SAMPLES) * 0.618 % 1
    chosen = set((steps * footage.count / _SAMPLES).astype(int).tolist())
    pictures, views, intervals = [], [], list[float]()
    shortest, longest, before, index = math.inf, 0.0, None, -1
    frames = tqdm(footage, "Surveying", footage.count, unit="frame", disable=not progress)
    for index, frame in enumerate(frames):
        if index:
            interval = 0.0 if frame.time is None or before is None else frame.time - before
            shortest, longest = min(shortest, interval), max(longest, interval)
            intervals += [interval] * (len(intervals) < _TIMED)
        before = frame.time
        if index in chosen or index - 1 in chosen:
            view = camera.thumbnail(picture := frame.read())
            if index in chosen:
                pictures.append(picture)
                views.append(view)
            # The frame before shows fast motion, the sample before a knock, and the first a drift.
            earlier = [(views[-1], 3)]
            if views[-1] is view:
                earlier = [(views[0], 0), (views[max(0, len(views) - 2)], 2)]
            for before_view, levels in earlier:
                distance = camera.shift(before_view, view, levels)
                camera.require_still(distance, footage.name, frame.number)
    count = index + 1
    require(count > 2, f"{footage.name} is damaged: only {count} of its frames can be decoded")
    background = learn_background(pictures)
    forms = [[blob.form for blob in background.find_blobs(picture)] for picture in pictures]
    usual = float(np.median(intervals)) if shortest > 0 else None
    return Survey(
        background=background,
        forms=np.concatenate([np.reshape(x, (-1, 2)) for x in forms]),
        usual_blobs=float(np.median([len(x) for x in forms])),
        usual_distance=float(np.median([background.distance(x) for x in pictures])),
        length=count + footage.missing,
        interval=usual,
        is_uneven=bool(usual and max(longest - usual, usual - shortest) > _UNEVEN * usual),
    )

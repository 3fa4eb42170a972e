"""The first pass over a recording: its clock, its camera and its background."""

import math
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from causal_jax.data.errors import require
from causal_jax.video import camera
from causal_jax.video.background import Background, learn_background
from causal_jax.video.footage import Footage

_SAMPLES = 64
_TIMED = 1000  # The first intervals, whose median is the usual one.
_UNEVEN = 0.25  # Of the usual interval. Less than this is the rounding of timestamps.


class Survey(NamedTuple):
    """What the second pass needs to know in advance.

    Attributes:
      background: the empty scene.
      forms: `[F, 2]`, those of blobs from all over the recording.
      usual_blobs, usual_distance: a frame's median number of blobs, and `Background.distance`.
      length: the number of frames.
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


def survey(footage: Footage, progress: bool) -> Survey:
    """Raises if the recording is damaged or the camera moves."""
    # Uneven steps, so that no periodic motion is always caught in one phase.
    steps = np.arange(_SAMPLES) + np.arange(_SAMPLES) * 0.618 % 1
    chosen = set((steps * footage.count / _SAMPLES).astype(int).tolist())
    pictures, views, intervals = [], [], list[float]()
    shortest, longest, before, count = math.inf, 0.0, None, 0
    for frame in tqdm(footage, "Surveying", footage.count, unit="frame", disable=not progress):
        if frame.number:
            interval = 0.0 if frame.time is None or before is None else frame.time - before
            shortest, longest = min(shortest, interval), max(longest, interval)
            intervals += [interval] * (len(intervals) < _TIMED)
        before, count = frame.time, count + 1
        if frame.number in chosen or frame.number - 1 in chosen:
            view = camera.thumbnail(picture := frame.read())
            if frame.number in chosen:
                pictures.append(picture)
                views.append(view)
            # The frame before shows fast motion, the sample before a knock, and the first a drift.
            earlier = [(views[-1], 3)]
            if views[-1] is view:
                earlier = [(views[0], 0), (views[max(0, len(views) - 2)], 2)]
            for before_view, levels in earlier:
                distance = camera.shift(before_view, view, levels)
                camera.require_still(distance, footage.name, frame.number)
    require(count > 2, f"{footage.name} is damaged: only {count} of its frames can be decoded")
    background = learn_background(pictures)
    forms, loads = [], []
    for picture in pictures:
        blobs = background.find_blobs(picture)
        forms += [blob.form for blob in blobs]
        loads.append((len(blobs), background.distance(picture)))
    number, apart = np.median(loads, 0)
    usual = float(np.median(intervals)) if shortest > 0 else None
    is_uneven = bool(usual and max(longest - usual, usual - shortest) > _UNEVEN * usual)
    return Survey(background, np.reshape(forms, (-1, 2)), number, apart, count, usual, is_uneven)

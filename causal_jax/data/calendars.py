"""The frame of each row in a table of series. No value is ever carried into a gap."""

from typing import NamedTuple

import numpy as np

from causal_jax.data.errors import require

_DAY = 86_400
_MONTH = 365.25 / 12 * _DAY
_LONGEST_GAP = 64  # Frames. Shorter gaps keep their length, so that lags across them stay true.


class Clock(NamedTuple):
    """Each row's `frame [R]`, the time between frames, and the kind of clock in words."""

    frame: np.ndarray
    step: float
    method: str


def count_frames(
    episode: np.ndarray, time: np.ndarray, in_seconds: bool, in_days: bool, step: float | None
) -> Clock:
    """Puts rows on a regular clock. Only under the user's `step` may several share a frame.

    Args:
      episode: `[R]`, in increasing order.
      time: `[R]`, rising within each episode.
      in_seconds: the times are dates, so weekends and months mean something.
      in_days: the times are numbers of days, as a spreadsheet's dates are.
      step: the user's own step.
    """
    follows = np.diff(episode) == 0
    require(follows.any(), "each episode has one frame, and a transition needs two")
    first = np.searchsorted(episode, episode)
    intervals = np.diff(time)[follows]
    usual = float(intervals[intervals < 1.6 * np.quantile(intervals, 0.15, method="lower")].mean())
    steps, method = np.round(intervals / usual), "a regular clock"
    near = abs(intervals / usual - steps)[steps < 5] < 0.3
    regular = steps.min() >= 1 and near.mean() >= 0.95 and np.mean(steps == 1) >= 0.3
    if step is not None and not (regular and abs(step / usual - 1) < 0.01):
        # A frame holds nothing that was recorded after its own time.
        steps = np.diff(np.ceil((time - time[first]) / step - 1e-3))[follows]
        usual, method = step, "each frame has the latest row of its step"
    else:
        require(
            regular,
            f"the times are uneven, from {intervals.min():.6g} to {intervals.max():.6g}"
            f"{' s' * in_seconds} apart; choose a step, as in "
            f"--time_step={np.quantile(intervals, 0.9):.6g}, and each frame gets its latest row",
        )
        day = _DAY if in_seconds else 1
        if (in_seconds or in_days) and abs(usual / day - 1) < 0.05:
            days = np.round((time - time[0]) / day).astype(int)
            worked = np.bincount(days % 7, minlength=7) > 0
            if worked.sum() == 5 and (steps == 3).any() and len(days) >= 10:
                steps = np.diff(days // 7 * 5 + np.cumsum(worked)[days % 7])[follows]
                method = "business days"
        elif in_seconds and (months := round(usual / _MONTH)) and np.ptp(intervals[steps == 1]):
            method = "monthly" if months == 1 else f"every {months} months"
    ticks = np.zeros(len(time), int)
    ticks[1:][follows] = np.minimum(steps, _LONGEST_GAP + 1)
    ticks = np.cumsum(ticks)
    return Clock(ticks - ticks[first], usual, method)

"""Puts the times of a table's rows on a grid of frames, with no look ahead.

A track is one object in one episode. Rows come sorted by track, and then by time. Every frame
holds only what was recorded at or before the frame's own time.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from causal_jax.data.errors import require
from causal_jax.data.trajectories import require_room

_SAMPLE = 200_000  # Intervals that the step is estimated from.
_LONGEST_PAUSE = 250  # Steps without a row for any object. More is a gap.
_ADVICE = "choose a longer --time_step, or split the table into a folder of files"


class Grid(NamedTuple):
    """S object-frames, each taken from one row.

    Attributes:
      row: `[S]`, the latest row at or before the frame. None if each row is one object-frame.
      lead: `[S]`, how many times its last displacement the object has moved since that row.
      frame: `[S]`, the index in time. A gap of any length is one empty frame.
      times: `[E, T+1]`, the time of each frame.
      step: the usual time between frames.
      method: how the rows were placed, in words.
    """

    row: np.ndarray | None
    lead: np.ndarray | None
    frame: np.ndarray
    times: np.ndarray
    step: float
    method: str


def place_on_grid(
    episode: np.ndarray,
    follows: np.ndarray,
    time: np.ndarray,
    travel: np.ndarray,
    *,
    counts_frames: bool,
    step: float | None = None,
) -> Grid:
    """Finds the step, and each row's frame.

    Args:
      episode: `[R]`, in increasing order.
      follows: `[R-1]`, true where the next row is of the same track.
      time: `[R]`.
      travel: `[R-1]`, the distance to the next row. NaN where it is not known.
      counts_frames: the times are frame numbers, so a missing row is an absent object.
      step: the user's own step.
    """
    require(follows.any(), "each object is in one frame only, and a transition needs two")
    intervals = np.diff(time)
    sample = np.flatnonzero(follows)
    sample = sample[np.arange(len(sample)) // 1000 % -(-len(sample) // _SAMPLE) == 0]
    usual, regular = _find_step(intervals[sample], travel[sample], counts_frames)
    require(
        np.abs(time).max() < 2**50 * min(usual, step or usual),
        "the times are too large for their steps to be told apart; subtract the first",
    )
    rests = not counts_frames and _rests(follows, intervals / usual, travel)
    if step is not None and abs(step / usual - 1) > 0.01:
        return _resample(episode, follows, time, step, rests, None)

    starts, moment = _moments(episode, time)
    # On one clock, no other object has a row between two rows that are one step apart.
    shared = not (follows & (intervals < 1.25 * usual) & (np.diff(moment) > 1)).any()
    single = follows & (intervals < 1.5 * usual)
    sparse = not counts_frames and 2 * single.sum() < follows.sum()
    if not regular or rests or sparse or _has_other_rates(follows, single, intervals / usual):
        spans = np.diff(time[starts])[np.diff(episode[starts]) == 0] / usual
        on_beat = shared and np.mean(abs(spans - np.maximum(spans.round(), 1)) < 0.15) > 0.99
        return _resample(episode, follows, time, usual, rests, starts if on_beat else None)
    if not shared:
        grid = _align(episode, follows, time, usual, counts_frames)
        return grid or _resample(episode, follows, time, usual, rests, None)

    episodes, times = episode[starts], time[starts]
    linked = _links(np.diff(times), np.diff(episodes) == 0, usual, counts_frames)
    frame, table = _number_frames(episodes, times, linked)
    step = float(np.diff(times)[linked].mean()) if linked.any() else usual
    return Grid(None, None, frame[moment], table, step, "one clock for all objects")


def _find_step(
    intervals: np.ndarray, travel: np.ndarray, counts_frames: bool
) -> tuple[float, bool]:
    """The step, and whether intervals are whole numbers of it but for rounding and jitter."""
    low, middle = np.quantile(intervals, [0.15, 0.5], method="lower")
    for most in (2.2, 1.45)[counts_frames:]:
        near = intervals <= most * middle
        if _keeps_time(intervals[near], travel[near]):
            # A rare lost frame does not break the beat, and must not stretch the step.
            return float(intervals[intervals < 1.9 * intervals[near].mean()].mean()), True
    for guess, error, share in ((low, 0.15, 0.9), (middle, 0.25, 0.7)):
        step = intervals[abs(intervals / guess - 1) < 0.45].mean()
        steps = intervals[intervals < 4.5 * step] / step
        if np.mean(abs(steps - np.maximum(steps.round(), 1)) <= error) >= share:
            return float(step), True
    if counts_frames:
        values, counts = np.unique(intervals, return_counts=True)
        return float(values[counts.argmax()]), bool(counts.max() >= 0.5 * len(intervals))
    return float(middle), False


def _keeps_time(intervals: np.ndarray, travel: np.ndarray) -> bool:
    """Whether the errors cancel, as those of rounded or jittered stamps on a steady clock do."""
    span, step = min(16, len(intervals) // 2), intervals.mean()
    if span < 2:
        return False
    drift = np.cumsum(intervals - step)
    if np.quantile(abs(drift[span:] - drift[:-span]), 0.75) > 0.6 * step:
        return False
    # Frames that are dropped at a steady rate cancel too, but objects go farther across them.
    long = (intervals[1:] >= 1.75 * intervals[:-1]) & (travel[:-1] > 0)
    return not _median(travel[1:][long] / travel[:-1][long].astype(float)) > 1.5


def _rests(follows: np.ndarray, steps: np.ndarray, travel: np.ndarray) -> bool:
    """Whether the tracker writes no rows for an object at rest, so that a gap is no absence."""
    known = follows & ~np.isnan(travel)
    single, gaps = known & (steps < 1.5), known & (steps > 3.5)
    if not (single.any() and gaps.any()):
        return False
    track, moves = np.cumsum(~follows, dtype=np.int32), travel[single]
    counts, totals = (np.bincount(track[single], x, track[-1] + 1) for x in (None, moves))
    strides = np.where(counts, totals / np.maximum(counts, 1), _median(moves))
    # Noise also ends near where it began. Motion has strides that resemble their neighbours.
    smooth = _median(abs(np.diff(moves))) < 0.25 * _median(moves)
    return bool(smooth and np.mean(travel[gaps] < 2 * strides[track[gaps]]) >= 0.75)


def _has_other_rates(follows: np.ndarray, single: np.ndarray, steps: np.ndarray) -> bool:
    """Whether some objects or episodes are recorded at a rate of their own."""
    track = np.cumsum(~follows, dtype=np.int32)
    count, singles, total = (
        np.bincount(track, weights) for weights in (follows, single, steps * single)
    )
    slow = (count >= 10) & (singles < 0.1 * count)
    expected = singles * total.sum() / max(1, singles.sum())
    off = (singles >= 20) & (abs(total - expected) > 0.08 * expected)
    return bool(count[slow | off].sum() > 0.01 * len(track))


def _moments(episode: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row for each distinct (episode, time) in order `[M]`, and each row's moment `[R]`."""
    values = np.unique(time)
    keys = np.searchsorted(values, time)
    keys += episode * np.int64(len(values))
    moments = np.unique(keys)
    moment = np.searchsorted(moments, keys).astype(np.int32)
    rows = np.empty(len(moments), int)
    rows[moment] = np.arange(len(moment))
    return rows, moment


def _links(
    intervals: np.ndarray, follows: np.ndarray, step: float, counts_frames: bool
) -> np.ndarray:
    """Which intervals are one step. A gap delays all later times, and a late stamp only itself."""
    excess = np.where(follows, intervals / step - 1, 0)
    if counts_frames:
        return follows & (abs(excess) * step < max(1, 0.1 * step)) & (abs(excess) < 0.5)
    (long,) = np.nonzero(excess > 0.5)
    delay = np.append(0, np.cumsum(np.minimum(excess, 2)))
    before, after = (
        np.median(delay.take(long[:, None] + offsets, mode="clip"), axis=1)
        for offsets in (-np.arange(5), 1 + np.arange(5))
    )
    linked = follows.copy()
    linked[long[(after - before > 0.5) | (excess[long] > 1.5)]] = False
    return linked


def _align(
    episode: np.ndarray, follows: np.ndarray, time: np.ndarray, step: float, counts_frames: bool
) -> Grid | None:
    """Joins rows less than a step apart into frames. None if the objects' clocks drift apart."""
    linked = _links(np.diff(time), follows, step, counts_frames)
    if not linked.any():
        return None
    step = float(np.diff(time)[linked].mean())
    firsts = np.flatnonzero(np.append(True, ~linked))  # Of each run of rows without a gap.
    lengths = np.diff(firsts, append=len(time))
    tick = np.arange(len(time)) - np.repeat(firsts, lengths)
    start = (time - _earliest(episode, time)) / step - tick
    offsets = np.add.reduceat(start, firsts) / lengths
    if np.quantile(abs(start - np.repeat(offsets, lengths)), 0.99) > 0.6:
        return None
    for part in np.split(offsets, np.flatnonzero(np.diff(episode[firsts])) + 1):
        # Frames are cut where no clock ticks, and rather just before the one that starts first.
        phases = np.sort((part - part.min()) % 1)
        lulls = np.diff(phases, append=1)
        lull = np.argmax(lulls * np.append(np.ones(len(part) - 1), 4))
        part[:] = np.floor(part - part.min() - phases[lull] - lulls[lull] / 2)
    tick += np.repeat(offsets.astype(int), lengths)
    if (follows & (np.diff(tick) <= 0)).any():
        return None

    starts, moment = _moments(episode, tick)
    times = time[starts]
    np.maximum.at(times, moment, time)
    if ((np.diff(times) <= 0) & (np.diff(episode[starts]) == 0)).any():
        return None
    frame, table = _number_frames(episode[starts], times, np.diff(tick[starts]) == 1)
    method = "a clock per object; each frame has the time of its latest row"
    return Grid(None, None, frame[moment], table, step, method)


def _resample(
    episode: np.ndarray,
    follows: np.ndarray,
    time: np.ndarray,
    step: float,
    rests: bool,
    knots: np.ndarray | None,
) -> Grid:
    """Gives each frame the latest row of each track, moved on at its last velocity.

    `knots` has a row for each time that must be a frame. If None, frames are evenly spaced.
    """
    due = time  # The time of the first frame that may know of each row.
    if knots is None:
        earliest = _earliest(episode, time)
        due = np.maximum(time - 1e-3 * step, earliest)
        due = earliest + step * np.ceil((due - earliest) / step)
    knots, moment = _moments(episode, due)
    spans = np.append(np.diff(due[knots]), step)
    linked = np.append((np.diff(episode[knots]) == 0) & (spans[:-1] < _LONGEST_PAUSE * step), False)
    counts = np.where(linked, np.maximum(1, np.round(spans / step)), 1).astype(int)
    knot, part = _runs(counts)
    times = due[knots][knot] + part * (spans / counts)[knot]
    frame, table = _number_frames(episode[knots][knot], times, linked[knot][:-1])

    first = (np.cumsum(counts) - counts)[moment]
    # That a row is its track's last is knowledge of the future, so it is held like any other.
    ends = np.searchsorted(episode[knots][knot], episode, side="right")
    held = np.where(np.append(follows, False), np.roll(first, -1), ends) - first
    before = np.append(np.inf, np.where(follows, np.diff(time), np.inf))
    if not rests:
        # An object is lost once it has been silent for longer than objects usually are.
        track = np.append(0, np.cumsum(~follows))
        sizes = np.bincount(track)
        own = np.where(sizes > 5, ndimage.median(before, track, np.arange(len(sizes))), 0)
        common = min(np.quantile(before[np.isfinite(before)], 0.95), 6 * step)
        longest = np.ceil(1.5 * np.maximum(own, common) / step).clip(2, 2**31)
        pauses = np.flatnonzero(~linked[knot])
        until_pause = pauses[np.searchsorted(pauses, first)] + 1 - first
        held = np.minimum.reduce([held, until_pause, longest[track].astype(int)])
    require_room([int(held.sum())], 64, "the frames of these uneven times", _ADVICE)
    row, age = _runs(held)
    at = first[row] + age
    # Beyond its last interval, an object that still moved would have had another row.
    lead = np.clip((times[at] - time[row]) / before[row], 0, 1 if rests else 3)
    method = "uneven times; each frame has the latest row, moved on at its last velocity"
    method += "; an object without rows is at rest" * rests
    return Grid(row, lead, frame[at], table, step, method)


def _number_frames(
    episodes: np.ndarray, times: np.ndarray, linked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each moment's frame `[M]` and each frame's time, with an empty frame where not `linked`."""
    frame = np.cumsum(np.append(0, 2 - linked))
    frame -= frame[np.searchsorted(episodes, episodes)]
    shape = (int(episodes[-1]) + 1, int(frame.max()) + 1)
    require_room(shape, 8, "the padded episodes", "split the table into a folder of files")
    table = np.zeros(shape)
    table[episodes, frame] = times
    whole = (times % 1 == 0).all() and abs(times).max() < 2**63
    return frame.astype(np.int32), table.astype(np.int64) if whole else table


def _earliest(episode: np.ndarray, time: np.ndarray) -> np.ndarray:
    """`[R]`, the first time of each row's episode."""
    earliest = np.full(episode[-1] + 1, np.inf)
    np.minimum.at(earliest, episode, time)
    return earliest[episode]


def _runs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts 2, 3: the owners 0 0 1 1 1, and the places 0 1 0 1 2."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan

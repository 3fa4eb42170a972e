"""From a recording to a tracker's table, in two passes over its frames."""

import bisect
import collections
import csv
import itertools
import tempfile
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from causal_jax.data import files
from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories
from causal_jax.video import camera
from causal_jax.video.background import UNSTEADY, Background
from causal_jax.video.footage import Footage, Frame
from causal_jax.video.steps import Steps, read_steps
from causal_jax.video.summaries import Summary, assign_types
from causal_jax.video.survey import Survey, survey
from causal_jax.video.tracker import Tracker

MAX_BLOBS = 2000  # In one frame.
_MOST_COVERED = 0.6  # Of a frame. More is a flash, a cut or a knock, and no crowd.
_MOST_SKIPPED = 0.2  # Of the frames.
_CUT_OFF = 0.95  # Of its usual area. With less, an object that is new or at the border is cut off.


class Tracked(NamedTuple):
    """What was found.

    Attributes:
      survey: what the first pass learned.
      rows: in the table.
      types: how many objects have each type.
      missing: frames that the numbering of the images leaves out.
      skipped: frames in which too much differed from the background.
      dropped: frames whose reward or terminal flag has no row to be in.
    """

    survey: Survey
    rows: int
    types: dict[str, int]
    missing: int
    skipped: int
    dropped: int

    def describe(self) -> list[str]:
        types = ", ".join(f"{count} {name}" for name, count in self.types.items())
        lines = [f"Tracked {self.survey.length - self.missing:,} frames. Objects by type: {types}."]
        if self.missing:
            lines.append(f"Images missing from the numbering, and left as gaps: {self.missing:,}.")
        if self.survey.background.shadow < 1:
            lines.append("Shadows were found, and left out.")
        if self.skipped:
            lines.append(f"Frames skipped because most of the picture changed: {self.skipped:,}.")
        if self.dropped:
            lines.append(
                "Frames whose reward or terminal flag is dropped because no object is located in "
                f"them: {self.dropped:,}."
            )
        if self.survey.is_uneven:
            lines.append("The frames are unevenly spaced, so the table has their times too.")
        return lines


def track(
    video: PathLike | np.ndarray,
    actions: PathLike | np.ndarray | None = None,
    *,
    progress: bool = False,
) -> Trajectories:
    """Finds and follows the moving objects in the pictures of a fixed camera.

    Args:
      video: a video file, a folder of images, an `.npz` file of transitions whose observations
        are frames, or frames `[T, H, W, 3]` or `[T, H, W]` as bytes.
      actions: `[T]` or `[T, A]`, the action taken at each frame, or a `.npy` or `.csv` file of
        them. Integers are choices.
      progress: whether to show progress bars.

    Returns:
      The objects' `x` and `y` in pixels from the top left, with their types.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_tracks(path := Path(folder, "tracks.csv"), Footage(video), actions, progress=progress)
        return files.load(path).replace()  # Without the name of a file that is gone.


def write_tracks(
    path: Path,
    footage: Footage,
    actions: PathLike | np.ndarray | None = None,
    *,
    progress: bool = False,
) -> Tracked:
    """Writes a row for each object in each frame that shows where it is."""
    found = survey(footage, progress)
    steps = read_steps(footage.source, actions, found.length)
    # Types are known only at the end, so the rows wait on the disk.
    with tempfile.TemporaryFile("w+", newline="", dir=path.parent) as spool:
        moved, skipped = _follow(footage, found, steps, csv.writer(spool).writerow, progress)
        require(moved, f"nothing moves in {footage.name}, or too little to tell from its noise")
        types = dict(zip(moved, assign_types(list(moved.values())), strict=True))
        spool.seek(0)
        rows, dropped = _write(path, csv.reader(spool), moved, types, found.is_uneven, steps)
    counts = collections.Counter(sorted(types.values()))
    return Tracked(found, rows, counts, footage.missing, skipped, dropped)


def _prepare_ahead(footage: Footage, background: Background) -> Iterator[tuple[Frame, np.ndarray]]:
    """Each frame with its prepared picture. A second core works one frame ahead."""
    items = ((frame, background.prepare(frame.read())) for frame in footage)
    with futures.ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(lambda: next(items, None))
        while item := ahead.result():
            ahead = pool.submit(lambda: next(items, None))
            yield item


def _follow(
    footage: Footage, found: Survey, steps: Steps, spool: Callable[[list], object], progress: bool
) -> tuple[dict[int, Summary], int]:
    """Spools every sighting. Returns the tracks that moved, in order, and the frames skipped."""
    names, shrink = itertools.count(), footage.shrink
    tracker, summaries, episode, skipped = Tracker(found.forms, names), dict[int, Summary](), 0, 0
    moved: dict[int, Summary] = {}
    frames = _prepare_ahead(footage, found.background)
    empty = camera.thumbnail(found.background.picture)
    count, ends = found.length - footage.missing, sorted(steps.ends)
    for frame, picture in tqdm(frames, "Tracking", count, unit="frame", disable=not progress):
        if (ended := bisect.bisect_left(ends, frame.number)) > episode:
            tracker, episode = Tracker(found.forms, names), ended
        blobs = found.background.find_blobs(picture)
        covered = sum(blob.area for blob in blobs) / picture[..., 0].size
        if len(blobs) > MAX_BLOBS or covered > _MOST_COVERED:
            blobs, skipped = [], skipped + 1
            crowded = f"{footage.name} shows over {MAX_BLOBS} objects at once, which is the limit"
            require(
                skipped <= _MOST_SKIPPED * count,
                UNSTEADY if covered > _MOST_COVERED else crowded,
            )
        elif found.is_unusual(picture, blobs):
            # A short shake can fall between the frames that the survey compares.
            distance = camera.shift(empty, camera.thumbnail(picture), 2)
            camera.require_still(distance, footage.name, frame.number)
        time = frame.time / found.interval if frame.time and found.interval else frame.number
        for name, blob, alone, may_be_cut in tracker.step(blobs, picture, time):
            if name not in summaries:
                summaries[name] = Summary(blob.centre, (blob.centre, frame.number))
            summaries[name].add(frame.number, blob, alone and not may_be_cut)
            point = shrink * blob.centre + (shrink - 1) * (0.5 + 0.5j)
            place = f"{point.real:.3f}", f"{point.imag:.3f}"
            spool(
                [frame.number, name, *place, frame.time, episode, blob.area if may_be_cut else ""]
            )
        for name in summaries.keys() - {track.name for track in tracker.tracks}:
            if (summary := summaries.pop(name)).has_moved:
                moved[name] = summary
    moved |= {name: summary for name, summary in summaries.items() if summary.has_moved}
    return dict(sorted(moved.items())), skipped


def _write(
    path: Path,
    sightings: Iterator[list[str]],
    moved: dict[int, Summary],
    types: dict[int, str],
    with_time: bool,
    steps: Steps,
) -> tuple[int, int]:
    """Returns the number of rows, and of frames whose outcome is in none of them."""
    unwritten = steps.outcomes
    numbers, rows = {name: number for number, name in enumerate(moved)}, 0
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        clocks = ["time"] * with_time + ["episode"] * bool(steps.ends)
        writer.writerow([*files.TRACKED, *clocks, *steps.columns])
        for frame, track, x, y, time, episode, area in sightings:
            name = int(track)
            if name in moved and not (area and float(area) < _CUT_OFF * moved[name].area):
                clocks = [time] * with_time + [episode] * bool(steps.ends)
                more = (values[int(frame)] for values in steps.columns.values())
                writer.writerow([frame, numbers[name], x, y, types[name], *clocks, *more])
                unwritten.discard(int(frame))
                rows += 1
    return rows, len(unwritten)

"""The cells of a table as tracks: checked numbers and labels, in order of object and time."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causal_jax.data import dates, names
from causal_jax.data.columns import SECOND_CLOCK, Columns, Roles
from causal_jax.data.errors import InputError, require
from causal_jax.data.sheets import Sheet
from causal_jax.data.trajectories import Source

_MOST_UNDERIVED = 0.25  # Share of rows that may lack a velocity or heading.
_ROUNDED = (
    "; the times look rounded to less than the frame rate needs, so save them with more digits, "
    "or add a column of frame numbers"
)


class Labels(NamedTuple):
    """Each row's index `[R]` into the names, which are None if the table has no such column."""

    codes: np.ndarray
    names: tuple[str, ...] | None


@dataclasses.dataclass
class Tracks:
    """R rows, sorted by episode, object and time. Every array is `[R]`.

    Attributes:
      rows: each row's number in the file.
      seen: false where the row says that its object is absent. Its features are then zero.
      features, actions, rewards, terminals: an array for each column. But for features, an empty
        cell is NaN.
    """

    rows: np.ndarray
    time: np.ndarray
    episodes: Labels
    objects: Labels
    types: Labels
    seen: np.ndarray
    feature_names: list[str]
    features: list[np.ndarray]
    actions: list[np.ndarray]
    rewards: list[np.ndarray]
    terminals: list[np.ndarray]

    @property
    def follows(self) -> np.ndarray:
        """`[R-1]`, true where the next row is of the same object in the same episode."""
        return (np.diff(self.episodes.codes) == 0) & (np.diff(self.objects.codes) == 0)

    @property
    def position(self) -> list[int]:
        """The features whose names say that they are the position."""
        return [*next(iter(names.vectors(self.feature_names, velocity=False)), {}).values()]

    def take(self, rows: np.ndarray) -> None:
        """Keeps these rows, in this order. It works in place, so no column is held twice."""
        self.rows, self.time, self.seen = self.rows[rows], self.time[rows], self.seen[rows]
        self.episodes, self.objects, self.types = (
            Labels(codes[rows], known) for codes, known in (self.episodes, self.objects, self.types)
        )
        for columns in (self.features, self.actions, self.rewards, self.terminals):
            for i in range(len(columns)):
                columns[i] = columns[i][rows]

    def refuse(self, clash: np.ndarray, problem: str, advice: str = "") -> None:
        """Names the first two rows of one track between which `clash [R-1]` is true."""
        if (clash := clash & self.follows).any():
            i = int(clash.argmax())
            name = (self.objects.names or ())[self.objects.codes[i]]
            raise InputError(
                f"rows {self.rows[i]} and {self.rows[i + 1]} {problem} object {name!r} in frame "
                f"{self.time[i + 1]:.15g}{advice}"
            )


def read_tracks(sheet: Sheet, roles: Roles, columns: Columns, source: Source) -> Tracks:
    """Reads each column in its role, frees it, and notes in `source` what was not used."""
    if roles.tracker == "TrackMate":
        tracked = ~sheet.is_empty(roles.object, ("", "none"))
        require(tracked.any(), "no spot belongs to a track")
        source.skip("in no track", int((~tracked).sum()))
        sheet.keep(tracked)
    clocks = {i: sheet.sample(i) for i, why in roles.set_aside.items() if why == SECOND_CLOCK}
    for column in roles.set_aside.keys() - {*roles.lost}:
        sheet.release(column)

    numeric = [*roles.frame, *roles.box, *roles.features, *roles.actions, *roles.reward]
    comma = columns.decimal_mark == "comma"
    if not columns.decimal_mark:
        comma = sheet.has_decimal_comma([i for i in numeric if sheet.holds(i) == "numbers"])
    feature_names, features, seen = _features(sheet, roles, comma, source)
    time, source.in_seconds, period = sheet.times(
        roles.frame, comma, columns.date_format, columns.time_step
    )
    episodes, objects = read_labels(sheet, roles.episode), read_labels(sheet, [roles.object])
    for column in (*roles.frame, *roles.episode, roles.object):
        sheet.release(column)
    if period:
        ends = np.cumsum(np.bincount(episodes.codes))
        for rows in np.split(np.argsort(episodes.codes, kind="stable"), ends[:-1]):
            time[rows] = dates.unwrap(time[rows], objects.codes[rows], period)
    _refuse_misspellings(episodes, time, objects.codes)
    _refuse_misspellings(objects, time, episodes.codes)

    order = np.lexsort((time, episodes.codes * np.int64(objects.codes.max() + 1) + objects.codes))
    tracks = Tracks(
        rows=sheet.rows,
        time=time,
        episodes=episodes,
        objects=objects,
        types=read_labels(sheet, []),
        seen=seen,
        feature_names=feature_names,
        features=features,
        actions=[sheet.numbers(i, comma) for i in roles.actions],
        rewards=[sheet.numbers(i, comma) for i in roles.reward],
        terminals=[sheet.numbers(i, comma) for i in roles.terminal],
    )
    tracks.take(order)
    hint = "; if these are different episodes, name --episode_column" * (not roles.episode)
    repeats = tracks.time[1:] == tracks.time[:-1]
    rounded = (repeats & tracks.follows).any() and _is_rounded(tracks, repeats)
    tracks.refuse(repeats, "both give", _ROUNDED if rounded else hint)
    for column, sample in clocks.items():
        if len(sample) and not columns.frame_column and _disagrees(tracks, sample, order):
            frame, other = sheet.header[roles.frame[-1]], sheet.header[column]
            raise InputError(
                f"rows with the same {frame!r} differ in {other!r}; say which clock the objects "
                f"share with --frame_column={frame!r} or --frame_column={other!r}{hint}"
            )
    tracks.types = _types(sheet, roles, order, tracks.follows)
    tracks.refuse(np.diff(tracks.types.codes) != 0, "differ in type:")
    return tracks


def _is_rounded(tracks: Tracks, repeats: np.ndarray) -> bool:
    """Whether times only repeat in passing. Another episode would take an object's clock back."""
    onward = (np.diff(tracks.rows) > 0)[tracks.follows].all()
    return bool(onward and (repeats & tracks.follows).sum() > 2 and (tracks.time % 1).any())


def _disagrees(tracks: Tracks, clock: np.ndarray, order: np.ndarray) -> bool:
    """Whether a second clock shows that the frames are counted from each object's own start.

    `clock` has the first rows of the file, and `order [R]` each row's place in the file.
    """
    (rows,) = np.nonzero(order < len(clock))
    clock, time, episode = clock[order[rows]], tracks.time[rows], tracks.episodes.codes[rows]
    by_frame = np.lexsort((time, episode))
    together = (time[by_frame][1:] == time[by_frame][:-1]) & (np.diff(episode[by_frame]) == 0)
    clock = np.nan_to_num(clock).clip(-1e30, 1e30)
    steps = abs(np.diff(clock))[tracks.follows[rows[:-1]]]
    apart = abs(np.diff(clock[by_frame]))[together]
    return bool(len(steps) and len(apart) and np.median(apart) > 2 * np.median(steps) > 0)


def read_labels(sheet: Sheet, columns: Sequence[int]) -> Labels:
    """Several columns, such as a game and a play, make one label."""
    if not columns:
        return Labels(np.zeros(len(sheet.rows), np.int32), None)
    index, found = sheet.labels(columns[0])
    for column in columns[1:]:
        inner, more = sheet.labels(column)
        pairs, index = np.unique(index * np.int64(len(more)) + inner, return_inverse=True)
        found = [f"{found[pair // len(more)]} / {more[pair % len(more)]}" for pair in pairs]
    return Labels(index, tuple(found))


def _types(sheet: Sheet, roles: Roles, order: np.ndarray, follows: np.ndarray) -> Labels:
    """The types of the rows in `order`. A column like `label` is one only if it acts like one."""
    found = read_labels(sheet, [])
    for column in roles.types:
        if roles.sure_type or not (found.names or sheet.is_empty(column).any()):
            index, kinds = sheet.labels(column)
            index = index[order]
            fixed = not (follows & (np.diff(index) != 0)).any()
            is_name = names.key(sheet.header[column]) == "label" and len(kinds) > (~follows).sum()
            if roles.sure_type or (fixed and not is_name):
                found = Labels(index, tuple(kinds))
                continue
        roles.set_aside[column] = "a label that is no fixed kind of object"
    if roles.sure_type:
        _refuse_misspellings(found)
    return found


def _features(
    sheet: Sheet, roles: Roles, comma: bool, source: Source
) -> tuple[list[str], list[np.ndarray], np.ndarray]:
    """The features' names, their values `[R]`, and whether each row's object was seen `[R]`."""
    lost = np.zeros(len(sheet.rows), bool)
    for column in roles.lost:
        lost |= sheet.numbers(column, comma) > 0
    source.skip("marked as lost", int(lost.sum()))
    header, values = [sheet.header[i] for i in (*roles.box, *roles.features)], []
    for column in (*roles.box, *roles.features):
        # TRex writes infinity for what it could not measure.
        numbers = sheet.numbers(column, comma, bool(roles.lost) or roles.tracker == "TRex")
        numbers[np.isinf(numbers)] = np.nan
        values.append(numbers)
        sheet.release(column)

    vectors = names.vectors(header, velocity=False)
    position = range(4) if roles.box else vectors[0].values() if vectors else range(len(header))
    empty = ~lost & np.logical_and.reduce([np.isnan(values[i]) for i in position])
    source.skip("without a position" if vectors else "without features", int(empty.sum()))
    seen = ~lost & ~empty
    require(seen.any(), "no row has any features")
    for i, name in enumerate(header):
        missing = seen & np.isnan(values[i])
        derived = names.is_motion(name) and missing.sum() <= _MOST_UNDERIVED * seen.sum()
        if missing.any() and not (derived and i not in position):
            raise InputError(
                f"row {sheet.rows[missing.argmax()]}, column {name!r}: the cell is empty or NaN; "
                "fill it, remove the row if the object was not seen, or leave the column out with "
                "--ignore_columns"
            )
        source.skip(f"without {name}", int(missing.sum()))
        seen &= ~missing
    for column_values in values:
        column_values[~seen] = 0
    if roles.box:
        corners = names.key(header[2]) in ("xmax", "x2")
        centre = [(values[i] * (2 - corners) + values[i + 2]) / 2 for i in (0, 1)]
        header, values = ["x", "y", *header[4:]], centre + values[4:]
    return header, values, seen


def _refuse_misspellings(labels: Labels, *slot: np.ndarray) -> None:
    """Names that look alike are two things only if they ever fill the same `slot`, each `[R]`."""
    seen: dict[str, int] = {}
    for i, name in enumerate(labels.names or ()):
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), i)
        if twin != i and labels.names:
            both = (labels.codes == i) | (labels.codes == twin)
            require(
                slot and len(np.unique([part[both] for part in slot], axis=1).T) < both.sum(),
                f"{labels.names[twin]!r} and {name!r} may be one name; spell them alike, or more "
                "apart",
            )

"""The role of each column in a tracker table."""

import codecs
import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from causal_jax.data import names
from causal_jax.data.errors import InputError, require
from causal_jax.data.names import fold
from causal_jax.data.settings import check_settings, setting

if TYPE_CHECKING:
    from causal_jax.data.sheets import Sheet

SECOND_CLOCK = "a second clock"
_TIME_OF_DAY = re.compile(r"\s*\d\d?:\d\d")
_ACTION = re.compile(r"action(_.+|\d*)")
# A box as (left, top, width, height), or as (left, top, right, bottom).
_BOXES = (
    (
        "(bb|bbox|box)?left",
        "(bb|bbox|box)?top",
        "(bb|bbox|box)?w(idth)?",
        "(bb|bbox|box)?h(eight)?",
    ),
    ("xmin|x1", "ymin|y1", "xmax|x2", "ymax|y2"),
)
# Trackers that write many measures of the image, and the columns that give each away.
_TRACKERS = {
    "TrackMate": ("trackid", "positionx", "quality|positiont"),
    "trackpy": ("particle", "ecc|rawmass|ep|signal"),
    "TRex": ("xwcentroid|numpixels|midlinelength|midlineoffset",),
    "Movebank": ("locationlong", "individuallocalidentifier"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a table. Names may be in any letter case, and the usual ones need no setting."""

    series: bool | None = setting(
        None, "Each row is a time and each column a series. The names decide if unset."
    )
    episode_column: str | None = setting(None, "Column of episodes, if its name is unusual.")
    frame_column: str | None = setting(None, "Column of frame numbers, times or dates.")
    object_column: str | None = setting(None, "Column of object names.")
    type_column: str | None = setting(None, "Column of kinds of object.")
    action_columns: tuple[str, ...] = setting((), "Columns of actions, if not 'action_*'.")
    reward_column: str | None = setting(None, "Column of rewards, if not 'reward'.")
    feature_columns: tuple[str, ...] = setting((), "Columns of features. Other numbers if unset.")
    ignore_columns: tuple[str, ...] = setting((), "Columns to leave out.")
    column_names: tuple[str, ...] = setting(
        (),
        "A header for a file without one, where _ leaves out, or names for an array's variables.",
    )
    groups: tuple[str, ...] = setting((), "Objects made of variables, like ann=0:2,bob=x2+y2.")
    action_names: tuple[str, ...] = setting((), "A name for each column of the action.")
    discrete_actions: bool | None = setting(
        None, "Actions are choices, counted from 0. If unset, arrays of integer transitions are."
    )
    date_format: str | None = setting(None, "Form of the dates, like '%d/%m/%Y %H:%M'.")
    decimal_mark: str | None = setting(
        None, "'point' or 'comma', if the numbers could have either."
    )
    time_step: float | None = setting(None, "Time between frames, if not the usual one.", above=0)
    encoding: str = setting("utf-8", "Encoding of a text file.")
    sheet: str | None = setting(None, "Sheet of a spreadsheet that has several tables.")
    keypoint: str | None = setting(None, "Body part that is the position, in a file of poses.")

    def __post_init__(self) -> None:
        check_settings(self)
        require(
            self.decimal_mark in (None, "point", "comma"),
            f"--decimal_mark must be point or comma, not {self.decimal_mark!r}",
        )
        require(
            not (self.series and (self.object_column or self.type_column)),
            "series have no --object_column or --type_column; leave out --series",
        )
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(f"there is no encoding called {self.encoding!r}") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def header(self) -> list[str]:
        return ["" if name.strip() == "_" else name.strip() for name in self.column_names]

    @property
    def given_names(self) -> list[str]:
        single = (self.episode_column, self.frame_column, self.object_column, self.type_column)
        several = (*self.action_columns, *self.feature_columns, *self.ignore_columns)
        return [name for name in (*single, self.reward_column, *several) if name]


class Roles(NamedTuple):
    """Positions in the header.

    Attributes:
      episode: the columns that together name an episode.
      frame: one column, or a date and a time of day.
      types: columns that may hold the kind of object, the surest first.
      sure_type: the user called the first of these the type, so it is an error if it changes.
      terminal: a column that is 1 where the step after the frame terminates the episode.
      box: a bounding box, whose centre is the position.
      lost: a column that is not zero where the tracker lost the object.
      tracker: the program that wrote the table, if its columns show it.
      set_aside: why each of the other columns is left out.
    """

    episode: list[int]
    frame: list[int]
    object: int
    types: list[int]
    sure_type: bool
    reward: list[int]
    terminal: list[int]
    actions: list[int]
    features: list[int]
    box: list[int]
    lost: list[int]
    tracker: str | None
    set_aside: dict[int, str]


def find_role(header: Sequence[str], role: str) -> list[int]:
    """The columns whose names mean `role` most surely."""
    ranks = [names.rank(name, role) for name in header]
    best = min((rank for rank in ranks if rank is not None), default=-1)
    return [i for i, rank in enumerate(ranks) if rank == best]


def find_given(header: Sequence[str], columns: Columns, flag: str) -> list[int]:
    """The columns that the user names with `flag`."""
    value, found = getattr(columns, flag), []
    shown = str([name for name in header if name][:40])
    for name in (value,) if isinstance(value, str) else value or ():
        exact = [i for i, known in enumerate(header) if known and fold(known) == fold(name)]
        loose = [i for i, known in enumerate(header) if names.key(known) == names.key(name)]
        require(
            exact or len(loose) == 1,
            f"there is no column {name!r} among {shown}; name it with --{flag}",
        )
        found += exact or loose
    return found


def find_tracker(header: Sequence[str]) -> str | None:
    """The program that wrote a table, if its columns show it."""
    keys = [names.key(name) for name in header]
    return next((name for name, marks in _TRACKERS.items() if _find_all(keys, marks)), None)


def is_action(name: str) -> bool:
    return bool(_ACTION.fullmatch(fold(name)))


def is_time_of_day(sheet: "Sheet", column: int) -> bool:
    return bool(_TIME_OF_DAY.match(str(sheet.columns[column][0].as_py())))


def assign_roles(sheet: "Sheet", columns: Columns) -> Roles:
    """Gives columns the roles that the user names, and then those that their own names mean."""
    header, holds = sheet.header, sheet.holds
    free = list(header)  # A column's name is blanked once it has a role.
    shown = str([name for name in header if name][:40])

    def take(found: Sequence[int]) -> list[int]:
        for i in found:
            twins = sum(fold(name) == fold(header[i]) for name in header)
            require(twins == 1, f"there are two columns called {header[i]!r}; rename one")
            require(free[i], f"column {header[i]!r} is given two roles")
            free[i] = ""
        return list(found)

    def given(flag: str) -> list[int]:
        return find_given(header, columns, flag)

    def usual(role: str) -> list[int]:
        while (found := find_role(free, role)) and (empty := [i for i in found if is_empty(i)]):
            put_aside(empty, "empty")
        return found

    def only(role: str) -> list[int]:
        found = usual(role)
        require(found, f"there is no column {role!r} among {shown}; name it with --{role}_column")
        # `time (s)` and `time (ms)` say the same.
        rivals = {fold(header[i]) if role == "object" else "" for i in found}
        require(
            len(rivals) == 1,
            f"the {role} may be in several columns; choose "
            + " or ".join(f"--{role}_column={header[i]!r}" for i in found),
        )
        return take(found[:1])

    def is_empty(i: int) -> bool:
        return holds(i) == "nothing"

    def put_aside(found: Sequence[int], reason: str) -> None:
        for i in found:
            set_aside[i], free[i] = reason, ""

    set_aside = {i: "no name" for i, name in enumerate(header) if not name}
    frame, subject, episode, types, reward = (
        take(given(f"{role}_column")) for role in ("frame", "object", "episode", "type", "reward")
    )
    actions, features = take(given("action_columns")), take(given("feature_columns"))
    for i in (ignored := given("ignore_columns")):
        require(free[i], f"column {header[i]!r} is given two roles")
    put_aside(ignored, "--ignore_columns")

    frame = frame or only("frame")
    if is_time_of_day(sheet, frame[0]):
        frame = take([i for i, name in enumerate(free) if names.key(name) == "date"][:1]) + frame
    subject = subject or only("object")
    # A `period` of 2.5 is a feature.
    episode = episode or take(
        [i for i in usual("episode") if fold(header[i]) == "episode" or not has_fractions(sheet, i)]
    )
    reward = reward or take(usual("reward")[:1])
    terminal = take(
        [i for i, name in enumerate(free) if fold(name) == "terminal" and _is_flag(sheet, i)]
    )
    actions = actions or take([i for i, name in enumerate(free) if is_action(name)])
    types = types or take([i for i, name in enumerate(free) if fold(name) == "type"])
    sure_type = bool(types)
    # Beside `object`, which no tracker writes, a numeric `class` or `x1` is the user's feature.
    is_own = fold(header[subject[0]]) == "object"
    if not types and not (is_own and features):
        types = take([i for i in usual("type") if not is_own or holds(i) == "text"])

    keys = [names.key(name) for name in header]
    tracker = find_tracker(header)
    lost = [i for i, key in enumerate(keys) if key in ("missing", "lost") and free[i]]
    lost = [i for i in lost if holds(i) == "numbers"]
    box: list[int] = []
    if not features:
        box = next(filter(None, (_find_all(list(map(names.key, free)), m) for m in _BOXES)), [])
        # MOT files have x, y and z beside the box, and leave them at -1.
        is_mot = bool(box) and keys[box[0]].startswith("bb")
        if not is_mot and (is_own or names.vectors(free, velocity=False)):
            box = []
        take(box)
        for i, reason in _not_features(sheet, free, frame[-1], tracker, bool(box)).items():
            put_aside([i], reason)
        features = take([i for i, name in enumerate(free) if name])
    put_aside([i for i, name in enumerate(free) if name], "not in --feature_columns")
    require(features or box, f"there is no column of numbers left for features among {shown}")
    return Roles(
        episode, frame, subject[0], types, sure_type, reward, terminal, actions, features, box,
        lost, tracker, set_aside,
    )  # fmt: skip


def _not_features(
    sheet: "Sheet", free: Sequence[str], frame: int, tracker: str | None, has_box: bool
) -> dict[int, str]:
    """Why each of the columns without a role is no feature, if it is none."""
    holds = sheet.holds
    free = [name if name and holds(i) != "nothing" else name and " " for i, name in enumerate(free)]
    positions, velocities = (names.vectors(free, velocity=kind) for kind in (False, True))
    motion = {i for vectors in (positions, velocities) for v in vectors[:1] for i in v.values()}
    planar = bool(positions) and "lon" not in positions[0]
    on_map = {i for vector in positions if planar and "lon" in vector for i in vector.values()}
    reasons = {}
    for i, name in enumerate(free):
        if not name or (i in motion and not has_box):
            continue
        if name == " ":
            reasons[i] = "empty"
        elif holds(i) == "text":
            reasons[i] = "text"
        elif names.rank(name, "frame") in (0, 1, *names.TIMES) and (
            names.key(name) != "t" or _keeps_pace(sheet, i, frame)
        ):
            reasons[i] = SECOND_CLOCK
        elif names.is_bookkeeping(name):
            reasons[i] = "bookkeeping"
        elif i in on_map or (on_map and names.key(name) in ("alt", "altitude")):
            reasons[i] = "a second position"
        elif (tracker or has_box) and not names.is_heading(name):
            reasons[i] = f"{tracker or 'the tracker'}'s bookkeeping"
    return reasons


def has_fractions(sheet: "Sheet", column: int) -> bool:
    values = sheet.sample(column)
    return bool((values[np.isfinite(values)] % 1).any())


def _is_flag(sheet: "Sheet", column: int) -> bool:
    values = np.nan_to_num(sheet.sample(column))
    return sheet.holds(column) == "numbers" and bool(np.isin(values, (0, 1)).all())


def _keeps_pace(sheet: "Sheet", column: int, frame: int) -> bool:
    """Whether a column rises and falls with the frame, as a time does and a temperature `T` not."""
    own, frames = sheet.sample(column), sheet.sample(frame)
    if len(own) != len(frames):
        return True
    later, earlier = frames[1:] > frames[:-1], frames[1:] < frames[:-1]
    against = (later & (own[1:] < own[:-1])) | (earlier & (own[1:] > own[:-1]))
    return bool(against.sum() <= 0.1 * (later | earlier).sum())


def _find_all(keys: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The first key that matches each pattern, or nothing unless all are matched."""
    found = [[i for i, key in enumerate(keys) if re.fullmatch(p, key)] for p in patterns]
    return [matches[0] for matches in found] if all(found) else []

"""Whether a table has a row per time and a column per series, and the role of each column."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_jax.data import names
from causal_jax.data.columns import (
    SECOND_CLOCK,
    Columns,
    find_given,
    find_role,
    find_tracker,
    has_fractions,
    is_action,
    is_time_of_day,
)
from causal_jax.data.errors import InputError, require
from causal_jax.data.headless import suggest_names
from causal_jax.data.sheets import Sheet

CALENDAR = ("year", "quarter", "month", "day", "hour", "minute")
_SURE_CLOCK = re.compile(r"frame|time|timestamp|date|datetime")
_OTHER_CLOCK = re.compile(rf"({'|'.join(CALENDAR)}|week|sample)s?")
_SUBJECT = re.compile(r"(subject|subj|participant|patient)(id|no|nr|number)?")
_INDEX = re.compile(r"|index|row|level0|unnamed\d+")
_DATE = re.compile(
    r"\s*(\d+[-/:]\d|\d+\.\d+\.\d|\d{4}-?Q\d|(\d\d?[- ])?[A-Z][a-z]{2,8}[- ]\d{2,4}\b)"
)
_WITH_UNIT = re.compile(r"\s*[-+(]?[$€£]? ?\d[\d.,]*\s?(%|[^\W\d]{0,4}|[°$€£)].?)\s*")
_OR_SERIES = "if each row is one time and each column a series, pass --series"


class SeriesRoles(NamedTuple):
    """Positions in the header. `time` is empty if rows are counted, or has the parts of a date."""

    episode: list[int]
    time: list[int]
    actions: list[int]
    reward: list[int]
    series: list[int]
    set_aside: dict[int, str]


def holds_series(sheet: Sheet, columns: Columns) -> bool:
    """Whether a table that is not wide lacks a column of objects, as series do."""
    if columns.series is not None:
        return columns.series
    if columns.object_column or columns.type_column or find_tracker(sheet.header):
        return False
    given = {names.key(name) for name in columns.given_names}
    has_position = bool(names.vectors(sheet.header, velocity=False))
    has_time = columns.frame_column or find_role(sheet.header, "frame")
    for i, name in enumerate(sheet.header):
        rank = names.rank(name, "object")
        if rank is None or names.key(name) in given or sheet.holds(i) == "nothing":
            continue
        if _SUBJECT.fullmatch(names.key(name)) and not (has_position and has_time):
            continue
        # A `target` or `fish` that seldom repeats is a measurement, and names nobody.
        if rank < 2 or _count(sheet, i) <= max(5, len(sheet.rows) / 2):
            return False
    return True


def promote_header(sheet: Sheet) -> None:
    """Makes a header of a first row that numbers the columns, such as pandas' `,0,1,2`."""
    if any(sheet.header) or not all(pa.types.is_string(cells.type) for cells in sheet.columns):
        return
    first = [str(cells[0].as_py() or "").strip() for cells in sheet.columns]
    above_clock = not first[0] or names.rank(first[0], "frame") is not None
    numbers = first[above_clock:]
    counts = any(numbers == [str(i + one) for i in range(len(numbers))] for one in (0, 1))
    above_dates = above_clock and sheet.holds(0) == "text" and all(map(str.isdigit, numbers))
    if len(numbers) > 1 and len(sheet.rows) > 1 and (counts or above_dates):
        sheet.header = first
        sheet.keep(np.arange(len(sheet.rows)) > 0)
        sheet.other_rows["header and titles"] = sheet.other_rows.get("header and titles", 0) + 1


def assign_series_roles(sheet: Sheet, columns: Columns) -> SeriesRoles:
    """Gives columns the roles that the user names, and then those that names and values show."""
    header, keys = sheet.header, [names.key(name) for name in sheet.header]
    flags = ("episode_column", "frame_column", "action_columns", "reward_column", "feature_columns")
    given = [find_given(header, columns, flag) for flag in (*flags, "ignore_columns")]
    episode, time, actions, reward, series, ignored = given
    named = [i for part in given for i in part]
    for i in named:
        require(named.count(i) == 1, f"column {header[i]!r} is given two roles")
    aside = dict.fromkeys(ignored, "--ignore_columns")
    aside |= {i: "empty" for i in range(len(header)) if sheet.holds(i) == "nothing"}

    def free() -> list[int]:
        used = {*episode, *time, *actions, *reward, *series, *aside}
        return [i for i in range(len(header)) if i not in used]

    episode = episode or [
        i
        for i in free()
        if keys[i] == "episode"
        or _SUBJECT.fullmatch(keys[i])
        or (names.rank(header[i], "episode") is not None and _is_label(sheet, i))
    ]
    time = time or _find_time(sheet, free())
    if time and is_time_of_day(sheet, time[0]):
        time = [i for i in free() if keys[i] == "date"][:1] + time
    actions = actions or [i for i in free() if is_action(header[i])]
    reward = reward or [i for i in free() if keys[i] == "reward"][:1]
    if not columns.series:
        _refuse_tracks(sheet, free(), bool(time))
    for i in free():
        identifies = _INDEX.fullmatch(keys[i]) or names.words(header[i])[-1:] == ("id",)
        if series:
            aside[i] = "not in --feature_columns"
        elif time and (keys[i] in CALENDAR or _is_clock(sheet, i)):
            aside[i] = SECOND_CLOCK
        elif sheet.holds(i) == "text" and not _has_units(sheet, i):
            aside[i] = "text"
        elif not header[i] and any(header):
            aside[i] = "no name"
        elif header[i] and identifies and not has_fractions(sheet, i):
            aside[i] = "bookkeeping"
    series = [i for i in series or free() if i not in aside]
    require(series, f"there is no column of numbers left for series among {header[:40]}")
    return SeriesRoles(episode, time, actions, reward, series, aside)


def _find_time(sheet: Sheet, free: list[int]) -> list[int]:
    """The column of times, or a year and the columns that divide it. Empty if there is none."""
    keys = {names.key(sheet.header[i]): i for i in free}
    clocks = [i for i in free if _is_clock(sheet, i)]
    ranked = [(r, i) for i in clocks if (r := names.rank(sheet.header[i], "frame")) is not None]
    if ranked:
        return [min(ranked)[1]]
    if "year" in keys and keys.keys() & {"quarter", "month"}:
        parts = [keys[part] for part in CALENDAR if part in keys]
        if all(sheet.holds(i) == "numbers" for i in parts):
            return parts
    if clocks or not free:
        return clocks[:1]
    # A first column of any name is a clock if it rises evenly, and a saved index if it rises.
    steps = np.diff(_sample(sheet, free[0]))
    is_index = any(sheet.header) and _INDEX.fullmatch(names.key(sheet.header[free[0]]))
    if len(steps) < 3 or not (steps > 0).all():
        return []
    usual = steps.min() if is_index else np.median(steps)
    even = np.isclose(steps / usual, np.round(steps / usual) if is_index else 1, atol=0.05)
    return free[:1] if even.mean() > 0.8 else []


def _is_clock(sheet: Sheet, column: int) -> bool:
    """By its dates or its name. `T` and `hours` are clocks only if they run like one."""
    name, cells = sheet.header[column], sheet.columns[column]
    if pa.types.is_temporal(cells.type) or _SURE_CLOCK.fullmatch(names.key(name)):
        return True
    is_named = names.rank(name, "frame") is not None or _OTHER_CLOCK.fullmatch(names.key(name))
    if sheet.holds(column) == "text":
        return bool(_DATE.match(str(cells[0].as_py()))) and (
            bool(is_named) or not _is_label(sheet, column) or column == 0
        )
    if not is_named:
        return False
    values = _sample(sheet, column)
    steps, spacing = np.diff(values), np.diff(np.unique(values))
    if len(spacing) < 2:
        return not len(values)  # Reading it as times names the cell that is no number.
    runs = max(np.mean(steps > 0), np.mean(steps < 0)) > 0.8 or (steps >= 0).all()
    shuffled = len(spacing) == len(steps) and np.ptp(spacing) < 0.1 * spacing.min()
    return bool(runs or shuffled)


def _refuse_tracks(sheet: Sheet, free: list[int], has_time: bool) -> None:
    """Stops at a column that may name objects, episodes or frames under a name that is unknown."""
    labels = [i for i in free if _is_label(sheet, i) and _count(sheet, i) > 1]
    counters = [i for i in labels if i < 3 and not (np.diff(_sample(sheet, i)) < 0).any()]
    if not any(sheet.header):
        if counters or labels[:2] == [0, 1] or (labels[:1] == [1] and has_time):
            raise InputError(f"the table has no header; {suggest_names(sheet)}; or {_OR_SERIES}")
        return
    has_position = any(len(axes) > 1 for axes in names.vectors(sheet.header, velocity=False))
    texts = [i for i in labels if sheet.holds(i) == "text"]
    doubtful = labels if has_position else [] if has_time else counters + texts
    if doubtful:
        name = sheet.header[doubtful[0]]
        raise InputError(
            f"there is no column 'object' among {sheet.header[:40]}, but {name!r} repeats as "
            "labels do; name the columns with --object_column, --episode_column or "
            f"--frame_column, or {_OR_SERIES}"
        )


def _has_units(sheet: Sheet, column: int) -> bool:
    """Whether the cells are like `12 kg` or `5%`. Such a series is refused, not passed over."""
    cells = [str(cell) for cell in sheet.columns[column][:20].to_pylist() if cell]
    return bool(cells) and all(map(_WITH_UNIT.fullmatch, cells))


def _is_label(sheet: Sheet, column: int) -> bool:
    """Whether a column holds text or whole numbers that repeat."""
    return not has_fractions(sheet, column) and 2 * _count(sheet, column) <= len(sheet.rows)


def _count(sheet: Sheet, column: int) -> int:
    """How many distinct values a column has."""
    try:
        return int(pc.count_distinct(sheet.columns[column]).as_py())
    except pa.ArrowNotImplementedError:  # Lists and the like, which are set aside.
        return len(sheet.rows)


def _sample(sheet: Sheet, column: int) -> np.ndarray:
    """The first numbers, bounded so that they can be subtracted."""
    return sheet.sample(column).clip(-1e30, 1e30)

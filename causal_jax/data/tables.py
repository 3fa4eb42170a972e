"""Tracker tables, with a row per object per frame, as trajectories."""

import collections
import heapq
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causal_jax.data import clocks, names, wide
from causal_jax.data.columns import Columns, Roles, assign_roles
from causal_jax.data.errors import InputError, require
from causal_jax.data.headless import suggest_names
from causal_jax.data.sheets import Sheet
from causal_jax.data.trajectories import MAX_DENSE_OBJECTS, Source, Trajectories, require_room

_MOST_UNDERIVED = 0.25  # Share of rows that may lack a velocity or heading.


class _Labels(NamedTuple):
    """Each row's index `[R]` into the names, which are None if the table has no such column."""

    codes: np.ndarray
    names: list[str] | None


def read_table(sheet: Sheet, columns: Columns) -> Trajectories:
    """Interprets a table, and uses it up. A row without a position is an absent object."""
    sheet.drop_empty_rows()
    if not any(sheet.header):
        raise InputError(f"the table has no header; {suggest_names(sheet)}")
    source = Source(rows=len(sheet.rows), other_rows=sheet.other_rows)
    if long := wide.to_long(sheet, columns):
        source.objects_per_row = len(long.rows) // len(sheet.rows)
        sheet, columns = long, wide.long_columns(columns)
    roles = assign_roles(sheet, columns)
    if roles.tracker == "TrackMate":
        tracked = ~sheet.is_empty(roles.object, ("", "none"))
        require(tracked.any(), "no spot belongs to a track")
        source.skip("in no track", int((~tracked).sum()))
        sheet.keep(tracked)
    for column in roles.set_aside.keys() - {*roles.lost}:
        sheet.release(column)

    numeric = [*roles.frame, *roles.box, *roles.features, *roles.actions, *roles.reward]
    comma = sheet.has_decimal_comma([i for i in numeric if sheet.holds(i) == "numbers"])
    time, source.in_seconds = sheet.times(roles.frame, comma, columns.date_format)
    episodes, objects = _labels(sheet, roles.episode), _labels(sheet, [roles.object])
    for column in (*roles.frame, *roles.episode, roles.object):
        sheet.release(column)
    feature_names, features, seen = _features(sheet, roles, comma, source)
    actions, rewards = (
        [sheet.numbers(i, comma) for i in part] for part in (roles.actions, roles.reward)
    )
    _refuse_misspellings(episodes, time, objects.codes)
    _refuse_misspellings(objects, time, episodes.codes)

    order = np.lexsort((time, episodes.codes * np.int64(objects.codes.max() + 1) + objects.codes))
    episode, name, time, seen = (x[order] for x in (episodes.codes, objects.codes, time, seen))
    for part in (features, actions, rewards):
        for i, values in enumerate(part):
            part[i] = values[order]
    rows, follows = sheet.rows[order], (np.diff(episode) == 0) & (np.diff(name) == 0)

    def refuse(clash: np.ndarray, problem: str, advice: str = "") -> None:
        if (follows & clash).any():
            i = int((follows & clash).argmax())
            what = f"object {(objects.names or [])[name[i]]!r} in frame {time[i + 1]:.15g}"
            raise InputError(f"rows {rows[i]} and {rows[i + 1]} {problem} {what}{advice}")

    hint = "; if these are different episodes, name --episode_column" * (not roles.episode)
    refuse(np.diff(time) == 0, "both give", hint)
    kinds = _types(sheet, roles, order, follows)
    refuse(np.diff(kinds.codes) != 0, "differ in type:")
    del order

    position = [*next(iter(names.vectors(feature_names, velocity=False)), {}).values()]
    counts_frames = names.rank(sheet.header[roles.frame[-1]], "frame") not in names.TIMES
    grid = clocks.place_on_grid(
        episode,
        follows,
        time,
        _travel([features[i] for i in position], seen),
        counts_frames=counts_frames and not (time % 1).any(),
        step=columns.time_step,
    )
    kind = kinds.codes
    if grid.row is not None:
        require(
            not rewards,
            "the times are uneven, so no reward belongs to one step; leave the rewards out with "
            "--ignore_columns",
        )
        superseded = seen & (np.bincount(grid.row, minlength=len(seen)) == 0)
        source.skip("followed by another within one step", int(superseded.sum()))
        for i, values in enumerate(features):
            moved = np.append(0, np.where(seen[:-1] & seen[1:], np.diff(values), 0))
            features[i] = values[grid.row] + (grid.lead * moved[grid.row] if i in position else 0)
        episode, name, kind, seen, rows = (x[grid.row] for x in (episode, name, kind, seen, rows))
        actions = [values[grid.row] for values in actions]
    require(grid.times.shape[1] > 1, "each episode has one frame, and a transition needs two")
    _record(source, sheet, roles, grid)

    place = _places(episode, name, grid.frame, kind)
    shape = (*grid.times.shape, int(place.max()) + 1)
    require_room(
        (*shape, len(features) + len(actions)),
        8,
        f"{shape[0]} episodes, padded to {shape[1]} frames of {shape[2]} objects,",
        "split the table into a folder of files",
    )

    def spread(columns: list[np.ndarray]) -> np.ndarray:
        """`[E, T+1, N, C]`. Empties the list, to free each column as it is copied."""
        array = np.zeros((*shape, len(columns)), columns[0].dtype)
        for i in range(len(columns)):
            array[episode, grid.frame, place, i] = columns.pop(0)
        return array

    def per_frame(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[E, T]`, the last value given in each frame, and the rows `[K]` that disagree."""
        given, table = ~np.isnan(values), np.zeros(shape[:2])
        table[episode[given], grid.frame[given]] = values[given]
        return table[:, :-1], rows[given & (table[episode, grid.frame] != values)]

    action = reward = None
    if actions:
        actions = [np.nan_to_num(values) for values in actions]
        shared, differ = zip(*map(per_frame, actions), strict=True)
        action = spread(actions)[:, :-1] if any(map(len, differ)) else np.stack(shared, -1)
    if rewards:
        reward, others = per_frame(rewards[0])
        require(not len(others), f"row {others[:1].sum()} and another give one frame two rewards")
    types = np.zeros(shape[::2], int)
    types[episode, place] = kind
    data = Trajectories(
        states=spread(features),
        feature_names=tuple(feature_names),
        types=None if kinds.names is None else types,
        present=spread([seen])[..., 0],
        actions=action,
        rewards=reward,
        object_names=_as_tuple(objects.names),
        object_ids=None if place is name else spread([name])[..., 0],
        episode_names=_as_tuple(episodes.names),
        type_names=_as_tuple(kinds.names),
        frame_numbers=grid.times,
    )
    return data.read_from(source)


def _as_tuple(labels: list[str] | None) -> tuple[str, ...] | None:
    return None if labels is None else tuple(labels)


def _labels(sheet: Sheet, columns: Sequence[int]) -> _Labels:
    """Several columns, such as a game and a play, make one label."""
    if not columns:
        return _Labels(np.zeros(len(sheet.rows), np.int32), None)
    index, found = sheet.labels(columns[0])
    for column in columns[1:]:
        inner, more = sheet.labels(column)
        pairs, index = np.unique(index * np.int64(len(more)) + inner, return_inverse=True)
        found = [f"{found[pair // len(more)]} / {more[pair % len(more)]}" for pair in pairs]
    return _Labels(index, found)


def _types(sheet: Sheet, roles: Roles, order: np.ndarray, follows: np.ndarray) -> _Labels:
    """The types of the rows in `order`. A column like `label` is one only if it acts like one."""
    found = _labels(sheet, [])
    for column in roles.types:
        if roles.sure_type or not (found.names or sheet.is_empty(column).any()):
            index, kinds = sheet.labels(column)
            index = index[order]
            fixed = not (follows & (np.diff(index) != 0)).any()
            if roles.sure_type or (fixed and len(kinds) <= max(2, (~follows).sum() // 2 + 1)):
                found = _Labels(index, kinds)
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
        corners = names.key(header[2]) == "xmax"
        centre = [(values[i] * (2 - corners) + values[i + 2]) / 2 for i in (0, 1)]
        header, values = ["x", "y", *header[4:]], centre + values[4:]
    return header, values, seen


def _travel(position: Sequence[np.ndarray], seen: np.ndarray) -> np.ndarray:
    """`[R-1]`, the distance from each row to the next. NaN where it is not known."""
    travel = np.where(seen[1:] & seen[:-1] & bool(position), np.float32(0), np.float32(np.nan))
    for values in position:
        np.hypot(travel, np.diff(values.clip(-1e30, 1e30)), out=travel)
    return travel


def _record(source: Source, sheet: Sheet, roles: Roles, grid: clocks.Grid) -> None:
    parts = {
        "episode": roles.episode,
        "time": roles.frame,
        "object": [roles.object],
        "type": roles.types,
        "action": roles.actions,
        "reward": roles.reward,
        "box, whose centre is x and y": roles.box,
        "feature": roles.features,
    }
    role = {i: role for role, part in parts.items() for i in part if i not in roles.set_aside}
    source.roles = {sheet.header[i]: role[i] for i in sorted(role)}
    aside = {
        sheet.header[i] or f"column {i + 1}": why for i, why in sorted(roles.set_aside.items())
    }
    source.set_aside = {**sheet.set_aside, **aside}
    source.step, source.clock = grid.step, grid.method


def _places(
    episode: np.ndarray, name: np.ndarray, frame: np.ndarray, kind: np.ndarray
) -> np.ndarray:
    """Each row's place on the N axis: its name, unless many objects pass and few are present.

    Then objects of one type that never meet take turns in a place, so that memory follows the
    crowd in a frame. Rows come sorted by episode, name and frame.
    """
    count = name.max() + 1
    if count <= MAX_DENSE_OBJECTS:
        return name
    if count <= 1.5 * np.bincount(episode * np.int64(frame.max() + 1) + frame).max():
        return name
    firsts = np.flatnonzero(np.append(True, (np.diff(episode) != 0) | (np.diff(name) != 0)))
    lengths = np.diff(firsts, append=len(name))
    places, opened = np.zeros(len(firsts), np.int32), collections.Counter[int]()
    occupied: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for track in np.argsort(frame[firsts], kind="stable"):
        row = firsts[track]
        heap = occupied.setdefault((episode[row], kind[row]), [])
        # An empty frame between two holders keeps them from looking like one object.
        if heap and heap[0][0] + 1 < frame[row]:
            places[track] = heapq.heappop(heap)[1]
        else:
            places[track] = opened[episode[row]]
            opened[episode[row]] += 1
        heapq.heappush(heap, (frame[row + lengths[track] - 1], places[track]))
    return np.repeat(places, lengths)


def _refuse_misspellings(labels: _Labels, *slot: np.ndarray) -> None:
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

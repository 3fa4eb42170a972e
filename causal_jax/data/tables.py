"""Tracker tables, with a row per object per frame, as trajectories."""

import collections
import dataclasses
import heapq

import numpy as np

from causal_jax.data import clocks, names, wide
from causal_jax.data.columns import Columns, Roles, assign_roles
from causal_jax.data.errors import InputError, require
from causal_jax.data.headless import suggest_names
from causal_jax.data.series import read_series
from causal_jax.data.series_columns import holds_series, promote_header
from causal_jax.data.sheets import Sheet
from causal_jax.data.tracks import Tracks, read_tracks
from causal_jax.data.trajectories import MAX_DENSE_OBJECTS, Source, Trajectories, require_room


def read_table(sheet: Sheet, columns: Columns) -> Trajectories:
    """Interprets a table, and uses it up. A row without a position is an absent object."""
    if columns.groups:
        columns = dataclasses.replace(columns, series=True)
    sheet.drop_empty_rows()
    promote_header(sheet)
    source = Source(rows=len(sheet.rows), other_rows=sheet.other_rows)
    long = None if columns.series else wide.to_long(sheet, columns)
    if not long and holds_series(sheet, columns):
        return read_series(sheet, columns, source)
    if not any(sheet.header):
        raise InputError(f"the table has no header; {suggest_names(sheet)}")
    if long:
        source.objects_per_row = len(long.rows) // len(sheet.rows)
        sheet.columns.clear()
        sheet, columns = long, dataclasses.replace(columns, ignore_columns=())
    roles = assign_roles(sheet, columns)
    tracks = read_tracks(sheet, roles, columns, source)

    is_time = source.in_seconds or names.rank(sheet.header[roles.frame[-1]], "frame") in names.TIMES
    grid = clocks.place_on_grid(
        tracks.episodes.codes,
        tracks.follows,
        tracks.time,
        _travel(tracks),
        counts_frames=not (is_time or (tracks.time % 1).any()),
        step=columns.time_step,
    )
    require(grid.times.shape[1] > 1, "each episode has one frame, and a transition needs two")
    if grid.row is not None and grid.lead is not None:
        _resample(tracks, grid.row, grid.lead, source)
    if tracks.terminals:  # An episode's last frame then has a step too, to an absent state.
        grid = grid._replace(times=np.pad(grid.times, [(0, 0), (0, 1)]))
    _record(source, sheet, roles, grid)
    return _to_trajectories(tracks, grid).read_from(source)


def _travel(tracks: Tracks) -> np.ndarray:
    """`[R-1]`, the distance from each row to the next. NaN where it is not known."""
    known = tracks.seen[1:] & tracks.seen[:-1] & bool(tracks.position)
    travel = np.where(known, np.float32(0), np.float32(np.nan))
    for i in tracks.position:
        np.hypot(travel, np.diff(tracks.features[i].clip(-1e30, 1e30)), out=travel)
    return travel


def _resample(tracks: Tracks, row: np.ndarray, lead: np.ndarray, source: Source) -> None:
    """Makes a row for each frame, as `clocks.Grid` says. Only the position is moved on."""
    require(
        not (tracks.rewards or tracks.terminals),
        "the times are uneven, so no reward belongs to one step; leave the rewards and terminals "
        "out with --ignore_columns",
    )
    superseded = tracks.seen & (np.bincount(row, minlength=len(tracks.seen)) == 0)
    source.skip("followed by another within one step", int(superseded.sum()))
    moved = lead * (tracks.seen[row] & tracks.seen[row - 1])
    before = {i: tracks.features[i][row - 1] for i in tracks.position}
    tracks.take(row)
    with np.errstate(over="ignore", invalid="ignore"):  # `Trajectories` refuses what overflows.
        for i, values in before.items():
            tracks.features[i] += moved * (tracks.features[i] - values)


def _to_trajectories(tracks: Tracks, grid: clocks.Grid) -> Trajectories:
    episode, name, kind = tracks.episodes.codes, tracks.objects.codes, tracks.types.codes
    place = _places(episode, name, grid.frame, kind)
    shape = (*grid.times.shape, int(place.max()) + 1)
    require_room(
        (*shape, len(tracks.features) + len(tracks.actions)),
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
        """`[E, T]`, one of the values given in each frame, and the rows that give another."""
        given, table = ~np.isnan(values), np.zeros(shape[:2])
        table[episode[given], grid.frame[given]] = values[given]
        return table[:, :-1], tracks.rows[given & (table[episode, grid.frame] != values)]

    actions = rewards = terminals = None
    if columns := [np.nan_to_num(values) for values in tracks.actions]:
        shared, differing = zip(*map(per_frame, columns), strict=True)
        actions = spread(columns)[:, :-1] if any(map(len, differing)) else np.stack(shared, -1)
    if tracks.rewards:
        rewards, others = per_frame(tracks.rewards[0])
        if len(others):
            raise InputError(f"row {others.min()} and another give one frame different rewards")
    if tracks.terminals:
        terminals, _ = per_frame(np.where(tracks.terminals[0] > 0, 1, np.nan))
    types = np.zeros(shape[::2], int)
    types[episode, place] = kind
    return Trajectories(
        states=spread(tracks.features),
        feature_names=tuple(tracks.feature_names),
        types=None if tracks.types.names is None else types,
        present=spread([tracks.seen])[..., 0],
        actions=actions,
        rewards=rewards,
        terminals=terminals,
        object_names=tracks.objects.names,
        object_ids=None if place is name else spread([name])[..., 0],
        episode_names=tracks.episodes.names,
        type_names=tracks.types.names,
        frame_numbers=grid.times,
    )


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


def _record(source: Source, sheet: Sheet, roles: Roles, grid: clocks.Grid) -> None:
    parts = {
        "episode": roles.episode,
        "time": roles.frame,
        "object": [roles.object],
        "type": roles.types,
        "action": roles.actions,
        "reward": roles.reward,
        "terminal": roles.terminal,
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

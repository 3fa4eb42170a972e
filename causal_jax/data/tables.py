"""Tracker tables, with a row per object per frame, as trajectories."""

import heapq
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from causal_jax.data.columns import Columns, assign_roles
from causal_jax.data.errors import InputError, require
from causal_jax.data.sheets import Sheet
from causal_jax.data.trajectories import MAX_DENSE_OBJECTS, Trajectories, require_room

_JITTER = 0.1  # Of the usual interval between frames. A longer or shorter one is a gap.


def read_table(path: Path, columns: Columns) -> Trajectories:
    """Reads a CSV or Parquet table. A row whose features are all empty is an absent object."""
    sheet = Sheet(path, (columns.frame_column, columns.object_column))
    roles = assign_roles(sheet.header, columns)
    numeric = [roles.frame, *roles.features, *roles.actions]
    numbers = sheet.numbers(numeric + [roles.reward] * (roles.reward is not None))  # type: ignore
    ends = [1, 1 + len(roles.features), len(numeric)]
    frame, features, actions, rewards = np.split(numbers, ends, axis=1)
    seen = ~np.isnan(features).all(1)
    empty = np.isnan(numbers[:, : ends[1]])
    empty[~seen, 1:] = False
    if empty.any():
        row, column = np.argwhere(empty)[0]
        raise InputError(
            f"row {sheet.rows[row]}, column {sheet.header[numeric[column]]!r}: the cell is empty "
            "or NaN; fill it, or remove the row if the object was not seen"
        )
    require(seen.any(), "no row has any features")

    def labels(column: int | None) -> tuple[np.ndarray, Any]:
        return (np.zeros(len(frame), int), None) if column is None else sheet.labels(column)

    (episode, episode_names), (kind, type_names) = labels(roles.episode), labels(roles.type)
    name, object_names = labels(roles.object)

    def describe(row: int) -> str:
        return f"object {object_names[name[row]]!r} in frame {frame[row, 0]:.15g}"

    time, frame_numbers = _timeline(episode, frame[:, 0])
    _refuse_misspellings(episode_names, episode, np.stack([frame[:, 0], name], 1))
    _refuse_misspellings(object_names, name, np.stack([episode, time], 1))
    tracks, track = np.unique(episode * len(object_names) + name, return_inverse=True)
    if clash := _first_clash(track * frame_numbers.shape[1] + time, sheet.rows):
        hint = "; if these are different episodes, name --episode_column" * (roles.episode is None)
        raise InputError(f"{_rows(sheet, clash)} both give {describe(clash[1])}{hint}")
    if clash := _first_clash(track, kind):
        raise InputError(f"{_rows(sheet, clash)} differ in type: {describe(clash[1])}")

    place = name
    if len(object_names) > max(
        MAX_DENSE_OBJECTS, 1.5 * np.bincount(time * len(frame_numbers) + episode).max()
    ):
        place = _share_places(tracks // len(object_names), track, time, kind)
    shape = (*frame_numbers.shape, place.max() + 1)
    require_room(
        (*shape, numbers.shape[1]),
        8,
        f"{shape[0]} episodes, padded to {shape[1]} frames of {shape[2]} objects,",
        "split the table into a folder of files",
    )

    def spread(values: np.ndarray) -> np.ndarray:
        array = np.zeros(shape + values.shape[1:], values.dtype)
        array[episode, time, place] = values
        return array

    present, types = spread(seen), np.zeros(shape[::2], int)
    types[episode, place] = kind
    fields: dict[str, Any] = {}
    moment = episode * shape[1] + time
    if roles.actions:
        actions = np.nan_to_num(actions)
        shared = not any(_first_clash(moment, column) for column in actions.T)
        fields["actions"] = (_per_frame(moment, actions, shape) if shared else spread(actions))[
            :, :-1
        ]
    if roles.reward is not None:
        (given,) = np.nonzero(~np.isnan(rewards[:, 0]))
        if clash := _first_clash(moment[given], rewards[given, 0]):
            raise InputError(f"{_rows(sheet, given[list(clash)])} give one frame different rewards")
        fields["rewards"] = _per_frame(moment[given], rewards[given], shape)[:, :-1, 0]
    return Trajectories(
        states=spread(np.nan_to_num(features)),
        feature_names=tuple(sheet.header[column] for column in roles.features),
        types=None if roles.type is None else types,
        present=present,
        object_names=object_names,
        object_ids=None if place is name else spread(name),
        episode_names=episode_names,
        type_names=type_names,
        frame_numbers=frame_numbers,
        **fields,
    )


def _timeline(episode: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index in time, and the frame number at each index `[E, T+1]`.

    A gap of any length becomes one empty frame, so no transition spans it.
    """
    values, rank = np.unique(frame, return_inverse=True)
    moments, moment = np.unique(episode * len(values) + rank, return_inverse=True)
    episodes, frames = moments // len(values), values[moments % len(values)]
    intervals, continues = np.diff(frames), np.diff(episodes) == 0
    require(continues.any(), "each episode has one frame, and a transition needs two")
    bins = np.round(np.log(intervals[continues]) / _JITTER)
    kinds, counts = np.unique(bins, return_counts=True)
    usual = np.median(intervals[continues][bins == kinds[counts.argmax()]])
    ticks = np.cumsum(np.append(0, 1 + (np.abs(intervals - usual) > _JITTER * usual)))
    ticks -= ticks[np.searchsorted(episodes, episodes)]
    shape = (episodes[-1] + 1, ticks.max() + 1)
    require_room(shape, 8, "the padded episodes", "split the table into a folder of files")
    numbers = np.zeros(shape)
    numbers[episodes, ticks] = frames
    return ticks[moment], numbers.astype(np.int64) if (values % 1 == 0).all() else numbers


def _share_places(
    episode: np.ndarray, track: np.ndarray, time: np.ndarray, kind: np.ndarray
) -> np.ndarray:
    """Each row's place, where objects of one type that never meet take turns in a place.

    Memory then follows the crowd in a frame, not all who ever passed. `episode` is per track.
    """
    first, last, kinds = np.full(len(episode), time.max()), *np.zeros((2, len(episode)), int)
    np.minimum.at(first, track, time)
    np.maximum.at(last, track, time)
    kinds[track] = kind
    places, opened = np.zeros(len(episode), int), np.zeros(episode.max() + 1, int)
    occupied: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for i in np.argsort(first, kind="stable"):
        heap = occupied.setdefault((episode[i], kinds[i]), [])
        # An empty frame between two holders keeps them from looking like one object.
        if heap and heap[0][0] + 1 < first[i]:
            places[i] = heapq.heappop(heap)[1]
        else:
            places[i] = opened[episode[i]]
            opened[episode[i]] += 1
        heapq.heappush(heap, (last[i], places[i]))
    return places[track]


def _refuse_misspellings(names: list[str] | None, label: np.ndarray, slot: np.ndarray) -> None:
    """Names that look alike are two things only if they ever fill the same `slot [R, 2]`."""
    seen: dict[str, int] = {}
    for i, name in enumerate(names or ()):
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), i)
        if twin != i and names:
            both = slot[(label == i) | (label == twin)]
            require(
                len(np.unique(both, axis=0)) < len(both),
                f"{names[twin]!r} and {name!r} may be one name; spell them alike, or more apart",
            )


def _first_clash(key: np.ndarray, value: np.ndarray) -> tuple[int, int] | None:
    """The first two rows that have the same key but not the same value."""
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    (differs,) = np.nonzero(value != value[first[group]])
    return (first[group[differs[0]]], differs[0]) if len(differs) else None


def _rows(sheet: Sheet, pair: Any) -> str:
    return f"rows {sheet.rows[pair[0]]} and {sheet.rows[pair[1]]}"


def _per_frame(moment: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    array = np.zeros((shape[0] * shape[1], values.shape[1]))
    array[moment] = values
    return array.reshape(*shape[:2], -1)

"""Tables with a row per time and a column per series, as trajectories."""

import re

import numpy as np

from causal_jax.data import calendars, dates, names
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError
from causal_jax.data.series_columns import SeriesRoles, assign_series_roles
from causal_jax.data.sheets import Sheet
from causal_jax.data.tracks import read_labels
from causal_jax.data.trajectories import Source, Trajectories, require_room


def read_series(sheet: Sheet, columns: Columns, source: Source) -> Trajectories:
    """An empty cell is a gap in its series, and a missing row a gap in all."""
    roles = assign_series_roles(sheet, columns)
    numeric = [*roles.time, *roles.series, *roles.actions, *roles.reward]
    comma = columns.decimal_mark == "comma"
    if not columns.decimal_mark:
        comma = sheet.has_decimal_comma([i for i in numeric if sheet.holds(i) == "numbers"])
    episodes = read_labels(sheet, roles.episode)
    time, source.in_seconds = _read_time(sheet, roles.time, episodes.codes, comma, columns)
    order = np.lexsort((time, episodes.codes))
    episode, time = episodes.codes[order], time[order]
    if len(twice := np.flatnonzero((np.diff(time) == 0) & (np.diff(episode) == 0))):
        first, second = sheet.rows[order[twice[0] : twice[0] + 2]]
        raise InputError(
            f"rows {first} and {second} have the same {sheet.header[roles.time[-1]]!r}, and there "
            f"is no column 'object' among {sheet.header[:40]}; remove a duplicate row, or name "
            "what tells them apart with --object_column or --episode_column"
        )
    in_days = any(names.key(sheet.header[i]) in ("date", "day") for i in roles.time)
    clock = calendars.count_frames(episode, time, source.in_seconds, in_days, columns.time_step)
    last = np.append((np.diff(clock.frame) != 0) | (np.diff(episode) != 0), True)
    source.skip("followed by another within one step", int((~last).sum()))
    shape, at = (episode[-1] + 1, clock.frame.max() + 1), (episode[last], clock.frame[last])
    require_room((*shape, len(numeric)), 8, "the padded series", "split it into a folder of files")

    def spread(part: list[int]) -> np.ndarray:
        """`[E, T+1, C]`, with NaN in the gaps."""
        array = np.full((*shape, len(part)), np.nan)
        for i, column in enumerate(part):
            array[*at, i] = sheet.numbers(column, comma)[order[last]]
        return array

    states, times = spread(roles.series), np.zeros(shape)
    times[at] = time[last]
    source.skip("without values", int(np.isnan(states).all(-1)[at].sum()))
    _record(source, sheet, roles, clock)
    whole = not (times % 1).any() and abs(times).max() < 2**63
    return Trajectories(
        states=states,
        object_names=tuple(sheet.header[i] for i in roles.series) if any(sheet.header) else None,
        episode_names=episodes.names,
        frame_numbers=(times.astype(np.int64) if whole else times) if roles.time else None,
        actions=np.nan_to_num(spread(roles.actions)[:, :-1]) if roles.actions else None,
        action_names=tuple(sheet.header[i] for i in roles.actions) or None,
        rewards=np.nan_to_num(spread(roles.reward)[:, :-1, 0]) if roles.reward else None,
    ).read_from(source)


def _read_time(
    sheet: Sheet, parts: list[int], episode: np.ndarray, comma: bool, columns: Columns
) -> tuple[np.ndarray, bool]:
    """Each row's time `[R]`, and whether it is in seconds."""
    if not parts:  # Rows are counted within each episode, and an empty one is a gap.
        order = np.argsort(episode, kind="stable")
        ticks = sheet.rows[order] if (np.diff(episode) != 0).sum() == episode.max() else None
        time = np.empty(len(order))
        time[order] = np.arange(len(order)) if ticks is None else ticks
        return time, False
    keys = [names.key(sheet.header[i]) for i in parts]
    if keys[0] == "year" and len(parts) > 1:
        seconds = dates.from_parts(
            {key: sheet.numbers(i, comma) for key, i in zip(keys, parts, strict=True)}
        )
        sheet.refuse(np.isnan(seconds), parts[-1], "makes no date with its year")
        return seconds, True
    form, sample = columns.date_format, sheet.sample(parts[0]).clip(0, 1e9)
    months = (sample // 100 >= 1800) & (sample // 100 < 2200) & np.isin(sample % 100, range(1, 13))
    if not form and re.search("date|month", keys[0]) and len(sample) and months.all():
        form = "%Y%m"
    time, in_seconds, period = sheet.times(parts, comma, form, columns.time_step)
    for number in range(episode.max() + 1) if period else ():
        rows = episode == number
        time[rows] = dates.unwrap(time[rows], episode[rows], period or 0)
    return time, in_seconds


def _record(source: Source, sheet: Sheet, roles: SeriesRoles, clock: calendars.Clock) -> None:
    header = [name or f"column {i + 1}" for i, name in enumerate(sheet.header)]
    parts = {"episode": roles.episode, "time": roles.time, "reward": roles.reward}
    source.roles = {header[i]: role for role, part in parts.items() for i in part}
    source.set_aside = sheet.set_aside | {header[i]: why for i, why in roles.set_aside.items()}
    source.step, source.clock = (clock.step, clock.method) if roles.time else (1, "a frame per row")

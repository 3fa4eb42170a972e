"""An account of how data was read, for a report and for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

import numpy as np

from causal_jax.data.errors import InputError
from causal_jax.data.files import Folder
from causal_jax.data.layout import Layout, infer_layout, is_heading
from causal_jax.data.trajectories import Trajectories

_FILES_SHOWN, _NAMES_SHOWN = 3, 12


class FileAccount(TypedDict):
    """One file. The fields that it shares with `Source` are described there."""

    name: str | None
    rows: int | None
    other_rows: dict[str, int]
    objects_per_row: int
    skipped: dict[str, int]
    episodes: int
    objects: int
    is_series: bool
    frames: int
    transitions: int
    gaps: int
    missing: int
    terminations: int | None
    step: float | None
    in_seconds: bool
    clock: str | None
    roles: dict[str, str]
    set_aside: dict[str, str]


class Account(TypedDict):
    """Each file that was read, and why each other file of a folder was not."""

    files: list[FileAccount]
    set_aside: dict[str, str]


def account(
    data: Trajectories | Sequence[Trajectories],
    position: Sequence[str] = (),
    velocity: Sequence[str] = (),
) -> Account:
    """How `data` was read, in values that JSON can hold. A folder's files are each read once.

    `position` and `velocity` are as for `infer_layout`. Where that fails, no feature is called
    either, and the error is left to whoever needs the layout.
    """
    files = []
    for part in [data] if isinstance(data, Trajectories) else data:
        try:
            layout = infer_layout(part, position, velocity)
        except InputError:
            layout = Layout((), (), ())
        files.append(_file_account(part, layout))
    return {"files": files, "set_aside": dict(data.set_aside) if isinstance(data, Folder) else {}}


def account_lines(account: Account) -> list[str]:
    """The account in a few lines. A large folder gets its first files, and totals."""
    files = account["files"]
    lines = [line for file in files[:_FILES_SHOWN] for line in _file_lines(file)]
    if len(files) > 1:
        totals = {
            "row": sum(file["rows"] or 0 for file in files),
            "episode": sum(file["episodes"] for file in files),
            "transition": sum(file["transitions"] for file in files),
        }
        counts = ", ".join(_count(total, noun) for noun, total in totals.items() if total)
        lines.append(f"In all, {len(files)} files: {counts}.")
    if account["set_aside"]:
        lines.append(f"Files set aside: {_grouped(account['set_aside'])}.")
    # Names come from the file, and must not move the cursor or colour the terminal.
    return list(map(printable, lines))


def printable(text: str) -> str:
    """Names come from a file, and must not move a terminal's cursor or break an SVG."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _file_account(data: Trajectories, layout: Layout) -> FileAccount:
    source, filled = data.source, np.asarray(data.presence.any(-1))
    features = data.feature_names or [f"feature {i}" for i in range(data.states.shape[-1])]
    meanings = {
        name: "position" if i in layout.position
        else "velocity" if i in layout.velocity
        else "heading" if is_heading(name)
        else "feature"
        for i, name in enumerate(features)
    }  # fmt: skip
    if data.is_series:
        meanings = dict.fromkeys(data.object_names or map(str, range(data.num_objects)), "series")
    if data.action_names or "action" not in source.roles.values():
        for i, choices in enumerate(data.action_choices):
            name = data.action_names[i] if data.action_names else f"action {i}"
            name += " " * (name in meanings)  # A variable may have the same name.
            meanings[name] = f"action with {choices} choices" if choices else "action"
    step = source.step
    if step is None and data.frame_numbers is not None and data.live.any():
        step = float(np.median(np.diff(data.frame_numbers)[data.live]))
    stretches = filled[:, 0].sum() + (filled[:, 1:] & ~filled[:, :-1]).sum()
    return {
        "name": source.name,
        "rows": source.rows,
        "other_rows": dict(source.other_rows),
        "objects_per_row": source.objects_per_row,
        "skipped": dict(source.skipped),
        "episodes": data.num_episodes,
        "objects": len(data.object_names or range(data.num_objects)),
        "is_series": data.is_series,
        "frames": int(filled.sum()),
        "transitions": int((data.live if data.is_series else data.observed).sum()),
        "gaps": int(stretches - filled.any(-1).sum()),
        "missing": int((~data.presence[filled]).sum()) if data.is_series else 0,
        "terminations": None if data.terminals is None else int(data.terminals.sum()),
        "step": step if step is None or np.isfinite(step) else None,
        "in_seconds": source.in_seconds,
        "clock": source.clock,
        "roles": source.roles | meanings,
        "set_aside": dict(source.set_aside),
    }


def _file_lines(file: FileAccount) -> list[str]:
    counts = {
        "row": file["rows"],
        "variable" if file["is_series"] else "object": file["objects"],
        "episode": file["episodes"],
        "frame": file["frames"],
        "transition": file["transitions"],
        "termination": file["terminations"],
    }
    sizes = ", ".join(_count(count, noun) for noun, count in counts.items() if count is not None)
    lines = [f"Read {file['name'] or 'the data'}: {sizes}."]
    if file["step"] is not None:
        clock = f" ({file['clock']})" if file["clock"] else ""
        gaps = f", with {_count(file['gaps'], 'gap')}" * bool(file["gaps"])
        step = f"{file['step']:.6g}{' s' * file['in_seconds']}"
        if file["in_seconds"] and (days := round(file["step"] / 86_400, 1)) >= 1:
            step = f"{days:g} day{'s' * (days != 1)}"
        lines.append(f"  Step: {step}{clock}{gaps}.")
    wide = f" of each of {file['objects_per_row']} objects" * (file["objects_per_row"] > 1)
    lines.append(f"  Columns{wide}: {_grouped(file['roles'])}.")
    if file["missing"]:
        lines.append(f"  Missing within frames: {_count(file['missing'], 'value')}.")
    if file["set_aside"]:
        lines.append(f"  Set aside: {_grouped(file['set_aside'])}.")
    unit = "Parts of rows" if wide else "Rows"
    for title, part in ((f"{unit} unused", file["skipped"]), ("Other rows", file["other_rows"])):
        if part:
            lines.append(f"  {title}: {', '.join(f'{n:,} {why}' for why, n in part.items())}.")
    return lines


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _grouped(reasons: Mapping[str, str]) -> str:
    """`x, y (position); note (text)`."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return "; ".join(f"{_some(group)} ({reason})" for reason, group in groups.items())


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)

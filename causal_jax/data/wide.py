"""Tables with a row per time and columns per object, such as `time, x1, y1, x2, y2`."""

import collections
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from causal_jax.data import names
from causal_jax.data.columns import Columns, find_role
from causal_jax.data.errors import require
from causal_jax.data.sheets import Sheet

_TOKEN = re.compile(r"[(\[][^()\[\]]*[)\]]|\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_NUMBERED = re.compile(r"(?i)[xyz][_. ]?\d+( ?\(.*\))?")
_MOST_TOKENS = 8
_QUANTITIES = {"a", "acc", "accel", "acceleration", "force", "min", "max", "std", "err", "error"}
_RATES = {"v", "vel", "velocity", "speed"}


def to_long(sheet: Sheet, columns: Columns) -> Sheet | None:
    """The same table with a row per object per time. None if it is not wide."""
    ignored = {names.fold(name) for name in columns.ignore_columns}
    header = ["" if names.fold(name) in ignored else name for name in sheet.header]
    if columns.object_column or any(names.rank(name, "object") in (0, 1) for name in header):
        return None
    header = _number_repeats(header)
    objects = _find_objects(header)
    if not objects:
        return None
    # `id, head_x, tail_x` has a row per object, unless the id only numbers the rows.
    for i in find_role(header, "object"):
        ids = sheet.sample(i)
        numbers_rows = len(ids) and (ids[1:] > ids[:-1]).all()
        if not numbers_rows:
            return None

    # For each feature, its name and its column for each object.
    features: dict[str, tuple[str, dict[str, int]]] = {}
    shared = []
    for i, name in enumerate(header):
        splits = [split for split in _splits(name) if split[0].lower() in objects]
        if not splits or names.fold(name).startswith("action"):
            shared += [i] * bool(name)
            continue
        owner, feature = max(splits, key=lambda split: len(split[0]))
        owners = features.setdefault(names.fold(feature), (feature, {}))[1]
        require(owner.lower() not in owners, f"there are two columns called {name!r}; rename one")
        owners[owner.lower()] = i
    # `x1, x2, x3` are series, unless each has another column, as in `x1, v1, x2, v2`.
    common = [at.values() for _, at in features.values() if len(at) == len(objects)]
    numbered = all(_NUMBERED.fullmatch(sheet.header[i]) for at in common for i in at)
    if len(common) == 1 and numbered and columns.series is None:
        return None
    for feature, owners in features.values():
        require(
            not names.is_position(feature) or len(owners) > 1 or feature[-1:] in "zZ",
            f"only {objects[next(iter(owners))]!r} has a column for {feature!r}; name every "
            "object's columns alike, or leave it out with --ignore_columns",
        )

    count, rows = len(objects), len(sheet.rows)
    long = Sheet(["object"], [], np.tile(sheet.rows, count), dots_may_group=sheet.dots_may_group)
    long.columns.append(pa.chunked_array([pa.repeat(name, rows) for name in objects.values()]))
    long.set_aside = {
        name: "--ignore_columns" for name in sheet.header if names.fold(name) in ignored
    }

    def add(name: str, parts: Sequence[pa.ChunkedArray]) -> None:
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.string()) for part in parts]
        long.header.append(name)
        chunks = [chunk for part in parts for chunk in part.chunks]
        long.columns.append(pa.chunked_array(chunks, parts[0].type))

    # An object whose columns are all empty was not there, and takes no feature from the others.
    empty = {i for _, at in features.values() for i in at.values() if sheet.holds(i) == "nothing"}
    present = {who for _, at in features.values() for who, i in at.items() if i not in empty}
    for key, (feature, owners) in features.items():
        filled = {owner for owner, i in owners.items() if i not in empty}
        if key in ignored:
            long.set_aside[feature] = "--ignore_columns"
        elif filled >= present and len(owners) == count and not find_role([feature], "object"):
            add(feature, [sheet.columns[owners[owner]] for owner in objects])
        else:
            long.set_aside |= {header[i]: "not given for every object" for i in owners.values()}
    given = {names.fold(name) for name in columns.given_names}
    for i in shared:
        has_role = any(find_role([header[i]], role) for role in ("frame", "episode", "reward"))
        if has_role or names.fold(header[i]) in given or names.fold(header[i]).startswith("action"):
            add(header[i], [sheet.columns[i]] * count)
        else:
            long.set_aside[header[i]] = "belongs to no object"
    unknown = any(sheet.holds(i) != "nothing" for i in shared if header[i] in long.set_aside)
    if not (columns.frame_column or find_role(long.header, "frame")):
        require(
            not unknown,
            f"there is no column 'frame' among {[header[i] for i in shared]}; name it with "
            "--frame_column, or count rows as frames by leaving these out with --ignore_columns",
        )
        add("frame", [pa.chunked_array([sheet.rows - sheet.rows[0]])] * count)
    return long


def _find_objects(header: Sequence[str]) -> dict[str, str]:
    """The objects, by lower-case name: what is left of a column's name without a position's."""
    axes: dict[str, set[str]] = {}
    spelling: dict[str, str] = {}
    sure = set()
    for name in header:
        splits = [split for split in _splits(name) if names.is_position(split[1])]
        if not splits:
            continue
        owner, feature = min(splits, key=lambda split: _awkwardness(name, *split))
        # `c_x` is one object's centre, unless `a_x` and `b_x` show that c is an object.
        whole = names.component(name)
        if not (whole and (whole.is_plain or whole.is_velocity)):
            sure.add(owner.lower())
        elif len(owner) > 1 or whole.is_velocity != (owner in "vV"):
            continue
        if not _QUANTITIES & {*names.words(owner)[1:], names.key(owner) * (len(owner) > 1)}:
            axes.setdefault(owner.lower(), set()).add(names.key(feature))
            spelling.setdefault(owner.lower(), owner)
    on_line = all(len(found) == 1 and found <= {"x", "y", "z"} for found in axes.values())
    least = 1 if on_line else 2
    objects = {owner: spelling[owner] for owner, found in axes.items() if len(found) >= least}
    sure &= objects.keys()
    if not sure:
        return {}
    alike = _named_alike(header, objects, least)
    # Beside one object, `center_x` may be its own. `max_x` is another's.
    sure |= {owner for owner in alike if not names.is_position(f"{owner} x")}
    objects |= alike
    owners = (owner.lower() for name in header for owner, _ in _splits(name))
    return {owner: objects[owner] for owner in owners if owner in objects} if len(sure) > 1 else {}


def _named_alike(header: Sequence[str], objects: dict[str, str], least: int) -> dict[str, str]:
    """Objects whose names have another meaning: `max_x` beside `ann_x` is the x of Max."""
    known, model = set(header), next(iter(objects.values()))
    found = collections.Counter[str]()
    for name in header:
        splits = list(_splits(name))
        if not any(owner.lower() in objects for owner, _ in splits):
            found.update(
                owner
                for owner, feature in splits
                if names.is_position(feature) and name.replace(owner, model, 1) in known
            )
    alike = {owner.lower(): owner for owner, count in found.items() if count >= least}
    bounds = {"min", "max"}
    quantities = (_QUANTITIES | _RATES | {"mean"}) - (set() if bounds <= alike.keys() else bounds)
    return {
        key: owner
        for key, owner in alike.items()
        if not quantities & {*names.words(owner)} and not model.isdigit()
    }


def _number_repeats(header: Sequence[str]) -> list[str]:
    """`x, y, x, y`, and the `x, y, x.1, y.1` that pandas makes of it, are `x.0, y.0, x.1, y.1`."""
    first = next((name for name in header if names.is_position(name)), None)
    if first is None:
        return list(header)
    if (count := header.count(first)) > 1:
        return [
            f"{name}.{header[:i].count(name)}" if name and header.count(name) == count else name
            for i, name in enumerate(header)
        ]
    copies = [
        m for name in header if (m := re.fullmatch(rf"{re.escape(first)}([._ ]?)(\d+)", name))
    ]
    if not copies or not (lowest := min(int(copy[2]) for copy in copies)):
        return list(header)
    known, suffixes = set(header), [copy[1] + copy[2] for copy in copies]
    return [
        f"{name}{copies[0][1]}{lowest - 1}" if all(name + x in known for x in suffixes) else name
        for name in header
    ]


def _awkwardness(name: str, owner: str, feature: str) -> tuple[bool, int, bool]:
    """`p1_x` is the x of p1, and `x_e` that of e. Otherwise the shortest owner is the best."""
    torn = owner.isdigit() and len(names.words(feature)) > 1 and not name.endswith(owner)
    torn |= owner.lower() in ("x", "y", "z") and len(names.key(feature)) > 1  # `cy_x` is Cy's.
    return torn, len(owner), names.key(feature) not in "xyz"


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to take an object's name out of a column's, and the feature's name that is left."""
    tokens = list(_TOKEN.finditer(name))
    for i, first in enumerate(tokens if len(tokens) <= _MOST_TOKENS else ()):
        for last in tokens[i:]:
            before, after = name[: first.start()].rstrip("_.-: "), name[last.end() :]
            after = after.lstrip("_.-: ")
            if before or after:
                owner = name[first.start() : last.end()]
                yield owner.strip("([])"), f"{before} {after}".strip()

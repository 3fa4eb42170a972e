"""Where the names and the data are, among the first rows of a text file or a spreadsheet."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_jax.data import names
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.sheets import Sheet
from causal_jax.data.trajectories import require_room

TOP_ROWS = 200  # The header lies within so many.
_BATCH_CELLS = 200_000
_NUMBER = re.compile(r"\s*[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_DATE = re.compile(r"\d[-/:]\d")
_LONGEST_NAME = 200


class Header(NamedTuple):
    """The names, which are empty without a header, and how many rows lie above the data."""

    names: list[str]
    start: int


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def known_names(row: Sequence[str], columns: Columns) -> int:
    """How many of a row's cells are names that the user gave, or usual ones."""
    given = {names.fold(name) for name in columns.given_names}
    cells = {names.fold(cell): cell for cell in row if len(cell) < _LONGEST_NAME}
    return sum(
        folded in given or (not is_number(cell) and names.is_known(cell))
        for folded, cell in cells.items()
    )


def find_header(top: Sequence[Sequence[str]], columns: Columns) -> Header:
    """The header is the row with the most known names, and then with the most cells."""
    rows = [[cell.strip() for cell in row] for row in top]
    require(any(map(any, rows)), "the table has no rows")
    data = [i for i, row in enumerate(rows) if _is_data(row)]
    width = max((_width(rows[i]) for i in data[len(data) // 2 :]), default=0)

    def likeness(i: int) -> tuple[int, int]:
        return known_names(rows[i], columns), sum(map(bool, rows[i]))

    # A header has no numbers, unless its other names show that it is one.
    like_data = [i for i in data if _is_like(rows[i], rows[data[-1]])]
    candidates = [
        i
        for i, row in enumerate(rows)
        if (not _is_data(row) and 2 * _width(row) > width)
        or (i not in like_data and likeness(i)[0] >= 2 + _is_data(row))
    ]
    at = max(candidates, key=likeness, default=None)
    if at is None or (likeness(at)[0] < 2 and like_data and like_data[0] < at):
        require(data, "the table has no rows of numbers")
        # Without a header, a first row with an empty cell must not pass for a title.
        start = next(i for i in data if is_number(rows[i][0]) or len(rows[i]) >= width)
        return Header(_renamed([""] * width, columns), start)

    start = next((i for i in data if i > at), 0)
    require(start, "the table has no rows of numbers below its header")
    if like_data and like_data[0] < at:
        raise InputError(
            f"row {like_data[0] + 1} looks like data, but lies above the header in row {at + 1}; "
            "move the header to the top"
        )
    header = rows[at]
    header[0] = header[0].lstrip("#% ")
    body = [rows[i] for i in data if i >= start]
    if all(row[0] == str(i) and _width(row) == len(header) + 1 for i, row in enumerate(body, 1)):
        header = ["", *header]  # R numbers the rows, and gives that column no cell in the header.
    filled = [names.fold(name) for name in header if name]
    if len(set(filled)) < len(filled):
        if at + 1 < start and (pivoted := _over_objects(header, rows[at + 1], rows[start - 1])):
            header = pivoted
        elif at and sum(map(bool, rows[at - 1])) > 1:
            header = _under_groups(header, rows[at - 1])
    return Header(_renamed(header, columns), start)


def to_sheet(header: Header, batches: Iterable[Sequence[pa.Array]]) -> Sheet:
    """Gathers the rows below `header`, which come in batches of columns."""
    chunks: list[list[pa.Array]] = [[] for _ in header.names]
    count = 0
    for batch in batches:
        count += len(batch[0])
        require_room((count, len(chunks)), 8, "the table", "split it into a folder of files")
        for column, cells in zip(chunks, batch, strict=False):
            column.append(cells)
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    rows = np.arange(header.start + 1, header.start + 1 + count, dtype=np.int32)
    above = {"header and titles": header.start} if header.start else {}
    return Sheet(list(header.names), columns, rows, above)


def in_batches(header: Header, rows: Iterable[Sequence[str]]) -> Iterable[list[pa.Array]]:
    """The rows below `header` as columns. Short rows are padded, and long ones refused."""
    width, numbered = len(header.names), enumerate(rows, header.start + 1)
    while batch := list(itertools.islice(numbered, 1 + _BATCH_CELLS // width)):
        for number, row in batch:
            if len(row) > width and (column := _width(row)) > width:
                raise InputError(
                    f"row {number}, column {column}: {row[column - 1][:40]!r} lies beyond the last "
                    "named column; quote the cell that holds a separator, or name the column"
                )
        padded = itertools.zip_longest([""] * width, *(row for _, row in batch), fillvalue="")
        yield [pa.array(cells[1:], pa.string()) for cells in itertools.islice(padded, width)]


def _is_data(row: Sequence[str]) -> bool:
    return any(is_number(cell) or (cell[:1].isdigit() and _DATE.search(cell)) for cell in row)


def _is_like(row: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two rows are about as wide, and have numbers in the same places."""
    pairs = [(is_number(a), is_number(b)) for a, b in zip(row, other, strict=False) if a and b]
    return 2 * len(pairs) > sum(map(bool, other)) + 1 and all(a == b for a, b in pairs)


def _width(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _under_groups(header: Sequence[str], above: Sequence[str]) -> list[str]:
    """`x, y, x, y` below `ann, , bob,` is `ann x, ann y, bob x, bob y`."""
    joined, group = [], ""
    for name, cell in itertools.zip_longest(header, above, fillvalue=""):
        group = cell or group
        is_shared = not name or names.rank(name, "frame") is not None
        joined.append(name if is_shared else f"{group} {name}".strip())
    return joined


def _over_objects(header: Sequence[str], below: Sequence[str], index: Sequence[str]) -> list[str]:
    """`, x, x` above `id, ann, bob` and `t, ,` is `t, ann x, bob x`. Empty if names repeat."""
    cells = itertools.zip_longest(header, below, index, fillvalue="")
    joined = [f"{owner} {name}".strip() if name else last for name, owner, last in cells]
    return joined if not header[0] and len(set(joined)) == len(joined) else []


def _renamed(header: list[str], columns: Columns) -> list[str]:
    """Rows may end in separators, so only the columns up to the last name count."""
    header = header[: _width(header)] or header
    if not columns.column_names:
        return header
    require(
        len(columns.column_names) >= len(header),
        f"--column_names has {len(columns.column_names)} names for {len(header)} columns; "
        "write _ for a column to leave out",
    )
    return columns.header

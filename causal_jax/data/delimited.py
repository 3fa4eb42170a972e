"""Text files of separated values."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.csv
from isal import igzip, isal_zlib

from causal_jax.data import headers
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.sheets import Sheet, contains
from causal_jax.data.trajectories import MAX_BYTES, require_room

_SEPARATORS = "\t;|, "  # Of two that fit alike, the later one also occurs within cells.
_TOP_CHARACTERS = 2**24
_UNCLOSED = "has a quote that is not closed where its cell ends; close it, or remove it"


class _Dialect(NamedTuple):
    separator: str
    quote: str


class _IrregularError(Exception):
    """The file is more than one row per line, each with the same number of cells."""


def read_delimited(path: Path, columns: Columns) -> Sheet:
    """Reads a text file, which may be compressed with gzip."""
    try:
        _require_size(path)
        with _open_text(path, columns) as file:
            lines = _top_lines(file)
        dialect = max(_dialects(lines), key=lambda dialect: _likeness(lines, dialect, columns))
        top = _top_rows(lines, dialect)
        header = headers.find_header(top, columns)
        try:
            sheet = headers.to_sheet(header, _regular_batches(path, columns, dialect, header, top))
        except (_IrregularError, pa.ArrowInvalid):
            sheet = None
        if sheet is None:
            with _open_text(path, columns) as file:
                rows = _rows(file, dialect, header, len(top[header.start]))
                sheet = headers.to_sheet(header, headers.in_batches(header, rows))
        sheet.dots_may_group = dialect.separator in ";\t|"
        return sheet
    except UnicodeError as error:
        raise InputError(
            f"the text is not {columns.encoding}; save it as UTF-8, or name its --encoding "
            "(Windows uses cp1252 or utf-16)"
        ) from error
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"the compressed file is damaged or cut short: {error}") from error


def first_lines(path: Path, columns: Columns) -> list[str]:
    """The top of a file, to tell what it is. Empty if it cannot be read."""
    try:
        with _open_text(path, columns) as file:
            return _top_lines(file)
    except (UnicodeError, EOFError, OSError, isal_zlib.error):  # type: ignore[misc]
        return []


def _open(path: Path) -> IO[bytes]:
    return igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _open_text(path: Path, columns: Columns) -> IO[str]:
    encoding = "utf-8-sig" if columns.is_utf8 else columns.encoding
    return io.TextIOWrapper(_open(path), encoding, newline="")


def _require_size(path: Path) -> None:
    """Expands a compressed file once and keeps none of it, which also tests its checksum."""
    advice = "split it into a folder of files"
    require_room([path.stat().st_size], 1, "the table", advice)
    if path.suffix.lower() == ".gz":
        with _open(path) as file:
            size = 0
            while block := file.read(2**18):
                size += len(block)
                require(
                    size <= MAX_BYTES,
                    f"the table expands past the limit of {MAX_BYTES // 2**30} GiB; {advice}",
                )


def _top_lines(file: IO[str]) -> list[str]:
    lines, room = list[str](), _TOP_CHARACTERS
    while len(lines) < headers.TOP_ROWS and (line := file.readline(room)):
        lines.append(line)
        room -= len(line)
    return lines if room else lines[:-1]


def _dialects(lines: Sequence[str]) -> Iterator[_Dialect]:
    """An apostrophe is text, unless a line without numbers is all in apostrophes: the header."""
    for separator in _SEPARATORS:
        splits = (line.strip().split(f"'{separator}'") for line in lines)
        quoted = (
            cells for cells in splits if len(cells) > 2 and not any(map(headers.is_number, cells))
        )
        single = any(cells[0][:1] == cells[-1][-1:] == "'" for cells in quoted)
        yield _Dialect(separator, "'" if single else '"')


def _reader(lines: Iterable[str], dialect: _Dialect, strict: bool) -> Iterator[list[str]]:
    if dialect.separator == " ":
        lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
        lines = (line.removeprefix("# ") for line in lines)
    return csv.reader(
        lines,
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        skipinitialspace=True,
        strict=strict,
    )


def _top_rows(lines: Sequence[str], dialect: _Dialect) -> list[list[str]]:
    rows = []
    try:
        for row in _reader(lines, dialect, strict=False):
            rows.append(row)
    except csv.Error:
        pass  # If this is the file's dialect, reading the whole of it names the row.
    return rows


def _likeness(lines: Sequence[str], dialect: _Dialect, columns: Columns) -> tuple[int, int]:
    """The right separator splits rows of numbers evenly, and gives the most known names."""
    rows = _top_rows(lines, dialect)
    numbers = [sum(map(headers.is_number, row)) * (len(row) > 1) for row in rows]
    widths = {len(row) for row, count in zip(rows, numbers, strict=True) if count > 1}
    # A title in words is no header: under a separator of spaces, no data is as wide as it is.
    fitting = [row for row in rows if dialect.separator != " " or len(row) in widths]
    known = max((headers.known_names(row, columns) for row in fitting if len(row) > 1), default=0)
    return known * (known > 1), sum(count > 1 for count in numbers)


def _regular_batches(
    path: Path,
    columns: Columns,
    dialect: _Dialect,
    header: headers.Header,
    top: Sequence[Sequence[str]],
) -> Iterator[list[pa.Array]]:
    """Arrow is ten times faster than `csv`, and agrees with it where each line is a full row."""
    width, above = len(top[header.start]), "".join(map("".join, top[: header.start]))
    if width < len(header.names) or "\n" in above or "\r" in above or not columns.is_utf8:
        raise _IrregularError
    names = list(map(str, range(width)))
    marks = [b"\n", b"\r", f" {dialect.quote}".encode(), *[b"\t"] * (dialect.separator == " ")]
    with pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as file:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=header.start, block_size=2**21),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            beyond = batch.columns[len(header.names) :]
            if any(contains(cells, *marks) for cells in batch.columns) or any(
                cells.buffers()[2] for cells in beyond
            ):
                raise _IrregularError
            yield batch.columns


def _rows(
    file: IO[str], dialect: _Dialect, header: headers.Header, usual: int
) -> Iterator[list[str]]:
    """The rows below the header, refusing each way in which cells can slip or rows can vanish."""
    number, width = 0, len(header.names)
    try:
        above = itertools.islice(_reader(file, dialect, strict=False), header.start)
        for number, row in enumerate(above, 1):
            require(not _holds_rows(row, dialect.separator), f"row {number} {_UNCLOSED}")
        for number, row in enumerate(_reader(file, dialect, strict=True), header.start + 1):
            text = "".join(row)
            if "\n" in text or "\r" in text:
                require(not _holds_rows(row, dialect.separator), f"row {number} {_UNCLOSED}")
            if len(row) != usual and text.strip():
                require(
                    dialect.separator != " " or len(row) >= width,
                    f"row {number} has {len(row)} of {width} cells, and spaces do not show which "
                    "are missing; write NaN for them",
                )
                # An extra separator pushes every later cell one column on.
                require(
                    len(row) <= max(width, usual) or "".join(row[width:]) or not row[width - 1],
                    f"row {number} has {len(row)} cells, and the header {width}; quote the cell "
                    "that holds a separator",
                )
            yield row
    except csv.Error as error:
        raise InputError(f"row {number + 1} {_UNCLOSED}") from error


def _holds_rows(row: Sequence[str], separator: str) -> bool:
    """Two stray quotes make one valid cell of all the rows between them."""
    for cell in row:
        lines = cell.splitlines()
        pieces = [piece for line in lines for piece in line.split(separator)]
        enough = cell.count(separator) >= min(len(row) - 1, 3)
        if len(lines) > 1 and enough and sum(map(headers.is_number, pieces)) >= 2:
            return True
    return False

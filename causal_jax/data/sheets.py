"""A table in memory, whatever file it came from, and its columns as numbers, times or labels."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_jax.data import dates
from causal_jax.data.errors import InputError, require
from causal_jax.data.names import key

_BLANKS = ("", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "<na>", "nat")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"  # 1,234 or 1,234.5
_DOT_GROUPED = r"^[-+−]?[1-9]\d{0,2}(\.\d{3})+$"  # 1.234 or 1.234.567
_NUMBER_LIKE = r"(?i)^\s*[-+−]?([\d.,\x{a0}\x{202f}]*\d[.]?(e[-+]?\d+)?|inf|true|false)\s*$"
_WHOLE = re.compile(r"-?\d{1,15}\.0+|-?\d\.\d+[eE]\+?(0?\d|1[0-4])")  # 7.0 or 7.000e+00
_ESCAPED = re.compile(r"""\\["']|^'.*''.*'$""")
_SPACES = (("\xa0", ""), ("\u202f", ""))  # Spreadsheets in French group digits with these.
_NO_TIME = "is empty; every row needs its time, so fill it in, and unmerge any merged cells"
_FOOTER = "correct it, or remove the row if it is a total or a note"
_SAMPLE = 10_000  # Cells that decide whether a column is text. The rest must then agree.


@dataclasses.dataclass
class Sheet:
    """A header and R rows. Empty rows are dropped.

    Attributes:
      header: the columns' names, empty where one has none.
      columns: the cells, as text or as the file typed them.
      rows: `[R]`, each row's number in the file, for messages.
      other_rows: how many rows of the file hold no data, by what they hold instead.
      set_aside: why each column of the file that is not among `columns` was left out.
      dots_may_group: the file is text whose separator leaves the comma free to mark decimals.
    """

    header: list[str]
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    other_rows: dict[str, int] = dataclasses.field(default_factory=dict)
    set_aside: dict[str, str] = dataclasses.field(default_factory=dict)
    dots_may_group: bool = False

    def drop_empty_rows(self) -> None:
        empty = np.ones(len(self.rows), bool)
        for column in range(len(self.columns)):
            if empty.any():
                empty &= self.is_empty(column)
        require(not empty.all(), "the table has no rows")
        if empty.any():
            self.other_rows["empty"] = int(empty.sum())
            self.keep(~empty)

    def keep(self, rows: np.ndarray) -> None:
        """Keeps the rows where `rows [R]` is true."""
        self.rows, mask = self.rows[rows], pa.array(rows)
        for i, cells in enumerate(self.columns):
            self.columns[i] = cells.filter(mask)

    def release(self, column: int) -> None:
        """Frees a column that has been read, as text takes more memory than its numbers."""
        self.columns[column] = pa.chunked_array([], pa.null())
        pa.default_memory_pool().release_unused()

    def is_empty(self, column: int, blanks: Sequence[str] = ("",)) -> np.ndarray:
        """`[R]`, true for a cell that holds nothing, or one of `blanks` in any case."""
        return _is_empty(self.columns[column], blanks)

    def holds(self, column: int) -> str:
        """What most of a column's cells are: "numbers", "text" or "nothing"."""
        cells = self.columns[column]
        sample = _filled(cells.slice(0, _SAMPLE)) or _filled(cells)
        if not len(sample):
            return "nothing"
        if not _is_text(cells):
            return "numbers" if _is_numeric(cells) else "text"
        return "numbers" if _matches(sample, _NUMBER_LIKE).mean() >= 0.5 else "text"

    def sample(self, column: int) -> np.ndarray:
        """The first cells as numbers, to tell what a column is. Empty unless all are numbers."""
        cells = self.columns[column].slice(0, _SAMPLE).combine_chunks()
        if _is_text(cells):
            cells = _spell_plainly(cells, decimal_comma=contains(cells, b","))
        values = _cast(cells) if _is_text(cells) or _is_numeric(cells) else None
        return np.zeros(0) if values is None else values

    def numbers(
        self,
        column: int,
        decimal_comma: bool,
        infinite: bool = False,
        advice: str = "correct it, or leave the column out with --ignore_columns",
    ) -> np.ndarray:
        """`[R]` in double precision, with NaN for empty cells."""
        cells = self.columns[column]
        problem = f"is not a finite number; {advice}"
        is_text = _is_text(cells)
        require(is_text or _is_numeric(cells), f"column {self.header[column]!r} holds {cells.type}")
        numbers, start = np.empty(len(cells)), 0
        for chunk in cells.chunks:
            values = None if is_text and decimal_comma else _cast(chunk)
            if values is None:
                values = _cast(chunk := _spell_plainly(chunk, decimal_comma))
            if values is None:
                bad = ~_matches(chunk, _NUMBER) & np.asarray(chunk.is_valid())
                self.refuse(np.append(np.zeros(start, bool), bad), column, problem)
            numbers[start : start + len(chunk)] = values
            start += len(chunk)
        if not infinite:
            self.refuse(np.isinf(numbers), column, problem)
        return numbers

    def times(
        self,
        columns: Sequence[int],
        decimal_comma: bool,
        date_format: str | None,
        step: float | None,
    ) -> tuple[np.ndarray, bool, int | None]:
        """`[R]` from one column, or a date and a time of day.

        Also whether they became seconds, and after how many their clock starts again, if it does.
        """
        column, cells = columns[-1], self.columns[columns[-1]]
        for part in columns:
            self.refuse(self.is_empty(part, _BLANKS), part, _NO_TIME)
        if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
            per_second = 1000 ** ("s", "ms", "us", "ns").index(cells.type.unit)
            return cells.cast(pa.int64()).to_numpy() / per_second, True, None
        is_date = re.search("date|day|ymd", key(self.header[column]))
        if is_date and not date_format and self.holds(column) == "numbers":
            date_format = dates.compact_form(
                _distinct(pc.utf8_trim_whitespace(self._text(column)))[0]
            )
        if len(columns) == 1 and self.holds(column) == "numbers" and not date_format:
            first = str(cells[0].as_py())
            if not re.fullmatch(r"\s*\d\d?\.\d\d?\.\d\d(\d\d)?\s*", first):
                times = self.numbers(column, decimal_comma, advice=_FOOTER)
                self.refuse(abs(times) > 1e30, column, "is too large to be a time")
                return times, False, None
        if pa.types.is_timestamp(self.columns[columns[0]].type):
            self.columns[columns[0]] = self.columns[columns[0]].cast(pa.date32())
        parts = [pc.utf8_trim_whitespace(self._text(part)) for part in columns]
        texts, index = _distinct(pc.binary_join_element_wise(*parts, " "))
        seconds = dates.to_seconds(texts, date_format, step)[index]
        advice = "correct it, or give the form with --date_format, like '%d/%m/%Y %H:%M:%S'"
        if np.isfinite(seconds[:-1]).all():
            advice = _FOOTER
        self.refuse(np.isnan(seconds), column, f"is no number, date or time; {advice}")
        return seconds, True, dates.period(texts[0], date_format)

    def labels(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index `[R]` into the distinct values, in natural order: 2 before 10."""
        self.refuse(self.is_empty(column), column, "is empty")
        texts, found = _distinct(self._text(column))
        if any(escaped := [bool(_ESCAPED.search(text)) for text in texts]):
            advice = 'has an escaped quote; quote cells with ", and double each " within them'
            self.refuse(np.array(escaped)[found], column, advice)
        names = [unicodedata.normalize("NFC", " ".join(text.split())) for text in texts]
        # A tool that saves every column as floats writes object 7 as 7.0.
        if all(_WHOLE.fullmatch(name) and float(name) % 1 == 0 for name in names if "." in name):
            names = [str(int(float(name))) if "." in name else name for name in names]
        index = {name: i for i, name in enumerate(sorted(set(names), key=_natural))}
        return np.array([index[name] for name in names], np.int32)[found], list(index)

    def has_decimal_comma(self, columns: Sequence[int]) -> bool:
        """Whether the numbers in `columns` are written like 1.234,5."""
        texts = {i: self.columns[i] for i in columns if _is_text(self.columns[i])}

        def anywhere(mark: bytes, pattern: str, but: str = "^$") -> bool:
            chunks = (chunk for cells in texts.values() for chunk in cells.chunks)
            trimmed = (pc.utf8_trim_whitespace(chunk) for chunk in chunks if contains(chunk, mark))
            return any(
                (_matches(cells, pattern) & ~_matches(cells, but)).any() for cells in trimmed
            )

        if anywhere(b",", r"^[-+−]?[\d.\x{a0}\x{202f}]*,\d+([eE].*)?$", but=_GROUPED):
            # One stray comma among decimal points is a slip, which `numbers` then names.
            return not anywhere(b".", r"^[-+]?\d*\.\d+$", but=r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
        if anywhere(b",", _GROUPED) and not anywhere(b".", r"^[-+−]?[\d,]*\.\d+([eE].*)?$"):
            for column, cells in texts.items():
                self.refuse(
                    _matches(pc.utf8_trim_whitespace(cells), _GROUPED),
                    column,
                    "could have a decimal or a thousands comma; say which marks decimals with "
                    "--decimal_mark=comma or --decimal_mark=point",
                )
        if self.dots_may_group and not anywhere(b".", r"\.", but=_DOT_GROUPED):
            for column, cells in texts.items():
                # What writes three decimals for every other number would write 100 as 100.000.
                cells = pc.utf8_trim_whitespace(cells)
                if _matches(cells, r"^[-+−]?[1-9]\d\d?$|\..*\.").any():
                    self.refuse(
                        _matches(cells, _DOT_GROUPED),
                        column,
                        "could have a decimal or a thousands point; say which marks decimals with "
                        "--decimal_mark=point or --decimal_mark=comma",
                    )
        return False

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Names the first cell of `column` where `bad [R]` is true."""
        if bad.any():
            row = int(bad.argmax())
            value = self.columns[column][row].as_py()
            cell = "the cell" if value is None or not str(value).strip() else repr(str(value)[:40])
            name = self.header[column] or column + 1
            raise InputError(f"row {self.rows[row]}, column {name!r}: {cell} {problem}")

    def _text(self, column: int) -> pa.ChunkedArray:
        cells = self.columns[column]
        try:
            return cells.cast(pa.string())
        except pa.ArrowException as error:
            raise InputError(f"column {self.header[column]!r} holds {cells.type}") from error


def contains(cells: pa.StringArray, *marks: bytes) -> bool:
    """Whether any mark may be in the cells. One search of their bytes is fast, and misses none."""
    text = bytes(cells.buffers()[2] or b"")
    return any(mark[-1:] in text and mark in text for mark in marks)


def _is_text(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type))


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(cells.type) for test in (*tests, pa.types.is_null))


def _is_empty(cells: pa.ChunkedArray, blanks: Sequence[str]) -> np.ndarray:
    empty = [np.zeros(0, bool)]
    for chunk in cells.chunks:  # One at a time, so that no copy of a whole column is made.
        found = chunk.is_null(nan_is_null=True)
        if _is_text(cells):
            text = pc.ascii_lower(pc.utf8_trim_whitespace(chunk))
            found = pc.or_(found, pc.is_in(text, pa.array(blanks)))
        empty.append(np.asarray(found))
    return np.concatenate(empty)


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        return np.asarray(cells.cast(pa.float64(), safe=False))
    except pa.ArrowInvalid:
        return None


def _matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def _filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.filter(pa.array(~_is_empty(cells, _BLANKS)))


def _distinct(cells: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct values, and each cell's index `[R]` among them."""
    values = pc.unique(cells)
    return values.to_pylist(), pc.index_in(cells, values).to_numpy()


def _spell_plainly(cells: pa.StringArray, decimal_comma: bool) -> pa.StringArray:
    """Numbers with a decimal point and no grouping, and null for every way to write a blank."""
    text = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    for old, new in [("−", "-"), *_SPACES, *[(".", "\0"), (",", "."), ("\0", ",")] * decimal_comma]:
        if contains(text, old.encode()):
            text = pc.replace_substring(text, old, new)
    if contains(text, b","):
        grouped = pc.match_substring_regex(text, _GROUPED)
        text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
    for word, number in (("true", "1"), ("false", "0")):
        if contains(text, word.encode()):
            text = pc.if_else(pc.equal(text, word), number, text)
    return pc.if_else(pc.is_in(text, pa.array(_BLANKS)), None, text)


def _natural(name: str) -> list[tuple[int, str]]:
    parts = re.split(r"(\d+)", name)
    return [(len(part) * (i % 2), part) for i, part in enumerate(parts)]

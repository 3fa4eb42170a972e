"""The cells of a CSV or Parquet file, through DuckDB."""

import glob
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from causal_jax.data.errors import InputError, require
from causal_jax.data.layout import fold
from causal_jax.data.trajectories import require_room

_BLANKS = "('', 'na', 'n/a', 'nan', 'null', 'none', '#n/a')"
_TITLE_ROWS = 100
_GROUPED = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"  # 1,234 or 1,234.5


class Sheet:
    """A table's header, and its columns as numbers or labels. Empty rows are dropped.

    Attributes:
      header: the columns' names, empty where one has none.
      rows: `[R]`, each row's number in the file, for messages.
    """

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        """Opens `path`. The header is the first row that has the `expected` names."""
        require_room([path.stat().st_size], 1, "the table", "split it into a folder of files")
        self._db = duckdb.connect(config={"temp_directory": ""})
        is_text = path.suffix.lower() != ".parquet"
        reader = "read_parquet($1, hive_partitioning = false)"
        if is_text:
            reader = (
                "read_csv($1, header = false, all_varchar = true, null_padding = true, "
                "comment = '', parallel = false, hive_partitioning = false)"
            )
        try:
            self._db.execute(
                f"CREATE TABLE file AS FROM {reader}", [glob.escape(str(path.absolute()))]
            )
        except duckdb.Error as error:
            advice = "; is it UTF-8, with one kind of line ending?" * is_text
            cause = str(error).splitlines()[0].rstrip(".")
            raise InputError(f"the table cannot be read: {cause}{advice}") from error

        described = self._db.execute("DESCRIBE file").fetchall()
        self.header = [name for name, *_ in described]
        self._is_text = [kind == "VARCHAR" for _, kind, *_ in described]
        aliases = ", ".join(f"c{i}" for i in range(len(described)))
        first = self._find_header(expected) if is_text else 0
        self.header = ["" if name.startswith("__index_level_") else name for name in self.header]
        cells = [
            f"nullif(trim(c{i}), '')" if text else f"c{i}" for i, text in enumerate(self._is_text)
        ]
        self._db.execute(
            f"CREATE VIEW cells AS SELECT rowid + 1 AS line, "
            f"{', '.join(f'{cell} AS c{i}' for i, cell in enumerate(cells))} "
            f"FROM file AS file({aliases}) WHERE rowid >= {first} "
            f"AND ({' OR '.join(f'{cell} IS NOT NULL' for cell in cells)})"
        )
        self.rows = self._select("line")[0]
        require(len(self.rows), "the table has no rows")
        named = [i for i, name in enumerate(self.header) if name] or [len(self.header)]
        for column in range(named[-1] + 1, len(self.header)):
            self._refuse(f"c{column} IS NOT NULL", column, "lies beyond the last named column")

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """`[R, C]` in double precision, with NaN for empty cells."""
        texts = [column for column in columns if self._is_text[column]]
        decimal_comma = self._has_decimal_comma(texts)
        values = []
        for column in columns:
            cell, filled = f"c{column}", f"c{column} IS NOT NULL"
            if column in texts:
                filled, cell = f"lower({cell}) NOT IN {_BLANKS}", f"replace({cell}, '−', '-')"
                if decimal_comma:
                    cell = f"translate({cell}, ',.', '.,')"
                cell = (
                    f"if(regexp_full_match({cell}, '{_GROUPED}'), replace({cell}, ',', ''), {cell})"
                )
            value = f"try_cast({cell} AS DOUBLE)"
            self._refuse(
                f"{filled} AND coalesce(isinf({value}), true)",
                column,
                "is not a finite number; correct it, or leave the column out with --ignore_columns",
            )
            values.append(f"coalesce({value}, 'nan')")
        return np.stack(self._select(*values), 1) if values else np.zeros((len(self.rows), 0))

    def labels(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the distinct values, which come in natural order: 2 before 10."""
        self._refuse(f"c{column} IS NULL", column, "is empty")
        text = f"c{column}::VARCHAR"
        names = [
            row[0]
            for row in self._db.execute(f"SELECT DISTINCT {text} FROM cells ORDER BY 1").fetchall()
        ]
        rank = self._select(f"dense_rank() OVER (ORDER BY {text}) - 1")[0]
        names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
        index = {name: i for i, name in enumerate(sorted(set(names), key=_natural))}
        return np.array([index[name] for name in names])[rank], list(index)

    def _find_header(self, expected: Sequence[str]) -> int:
        top = self._db.execute(f"FROM file LIMIT {_TITLE_ROWS}").fetchall()
        require(top, "the table has no rows")
        rows = [[(cell or "").strip() for cell in row] for row in top]

        def likeness(row: list[str]) -> tuple[int, int]:
            return len({*map(fold, row)} & {*map(fold, expected)}), sum(map(bool, row))

        self.header = max(rows, key=likeness)
        return rows.index(self.header) + 1

    def _has_decimal_comma(self, columns: Sequence[int]) -> bool:
        def anywhere(pattern: str, but: str = "") -> bool:
            tests = [
                f"regexp_full_match(c{i}, '{pattern}') AND NOT regexp_full_match(c{i}, '{but}')"
                for i in columns
            ]
            return self._first(" OR ".join(tests) or "false", 0) is not None

        if not anywhere(".*,.*"):
            return False
        if anywhere(r"[-+−]?[\d.]*,\d+([eE].*)?", but=_GROUPED):
            # One stray comma among decimal points is a slip, which `numbers` then names.
            return not anywhere(r"[-+]?\d*\.\d+", but=r"[-+]?[1-9]\d{0,2}\.\d{3}")
        if not anywhere(r".*\..*"):
            for column in columns:
                self._refuse(
                    f"regexp_full_match(c{column}, '{_GROUPED}')",
                    column,
                    "could have a decimal or a thousands comma; save it with decimal points",
                )
        return False

    def _select(self, *expressions: str) -> list[np.ndarray]:
        named = ", ".join(f"{expression} AS v{i}" for i, expression in enumerate(expressions))
        found = self._db.execute(f"SELECT {named} FROM cells ORDER BY line").fetchnumpy()
        return [np.asarray(values) for values in found.values()]

    def _first(self, condition: str, column: int) -> Any:
        query = (
            f"SELECT line, c{column}::VARCHAR FROM cells WHERE {condition} ORDER BY line LIMIT 1"
        )
        return self._db.execute(query).fetchone()

    def _refuse(self, condition: str, column: int, problem: str) -> None:
        if found := self._first(condition, column):
            cell = "the cell" if found[1] is None else repr(found[1][:40])
            name = self.header[column] or column + 1
            raise InputError(f"row {found[0]}, column {name!r}: {cell} {problem}")


def _natural(name: str) -> list[tuple[int, str]]:
    parts = re.split(r"(\d+)", name)
    return [(len(part) * (i % 2), part) for i, part in enumerate(parts)]

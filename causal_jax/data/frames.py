"""Tables whose columns have types: Parquet, pandas, Polars, NumPy and spreadsheets."""

import datetime
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_jax.data import headers
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.names import fold
from causal_jax.data.sheets import Sheet
from causal_jax.data.trajectories import require_room

if TYPE_CHECKING:
    import pandas as pd

_SPLIT = "split it into a folder of files"


class ArrowFrame(Protocol):
    """A pandas or Polars frame, or any other that Arrow can read."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


def from_arrow(table: pa.Table, columns: Columns) -> Sheet:
    header = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    if columns.column_names:
        require(
            len(columns.header) == len(header),
            f"--column_names has {len(columns.header)} names for {len(header)} columns",
        )
    cells = []
    for column in table.columns:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        is_text = pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
        if pa.types.is_dictionary(column.type) and is_text:
            column = column.cast(pa.dictionary(pa.int32(), pa.string()))
        cells.append(column.cast(pa.string() if is_text else kind))
    header = columns.header or [name.strip() for name in header]
    return Sheet(header, cells, np.arange(1, len(table) + 1, dtype=np.int32))


def from_arrays(arrays: Mapping[str, np.ndarray] | np.ndarray, columns: Columns) -> Sheet:
    """Named columns `[R]`, or unnamed ones `[R, C]`."""
    named = arrays.items() if isinstance(arrays, Mapping) else [("", x) for x in arrays.T]
    try:
        cells = [pa.array(x.astype(x.dtype.newbyteorder("="))) for _, x in named]
    except pa.ArrowException as error:
        raise InputError(f"the array is no table of numbers or text: {error}") from error
    return from_arrow(pa.table(cells, [name for name, _ in named]), columns)


def from_pandas(frame: "pd.DataFrame", columns: Columns) -> Sheet:
    """An index counts as columns if it has names, or holds times."""
    header, series = [], []
    for level, name in enumerate(frame.index.names):
        values = _without_periods(frame.index.get_level_values(level))
        name = name or ("time" if values.dtype.kind in "mM" else None)
        if name is not None and name not in frame.columns:
            header.append(str(name))
            series.append(values)
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    for i, name in enumerate(frame.columns):
        parts = name if isinstance(name, tuple) else () if unnamed else (name,)
        header.append(" ".join(map(str, parts)))
        series.append(_without_periods(frame.iloc[:, i]))
    # A column of Python objects may mix numbers and text, as a text file does.
    cells = [pa.array(x.astype("string") if x.dtype == object else x) for x in series]
    return from_arrow(pa.table(cells, header), columns)


def _without_periods(values: "pd.Index | pd.Series") -> "pd.Index | pd.Series":
    """A month or a quarter becomes the time at which it starts."""
    import pandas as pd

    is_period = isinstance(values.dtype, pd.PeriodDtype)
    return pd.PeriodIndex(values).to_timestamp() if is_period else values


def read_parquet(path: Path, columns: Columns) -> Sheet:
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(path)
        texts = [x.name for x in schema if x.type in (pa.string(), pa.large_string())]
        with pyarrow.parquet.ParquetFile(
            path, read_dictionary=texts, page_checksum_verification=True
        ) as file:
            about = file.metadata
            require_room((about.num_rows, about.num_columns), 8, "the table", _SPLIT)
            expanded = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            require_room([expanded], 1, "the table", _SPLIT)
            table = pa.Table.from_batches(file.iter_batches(), file.schema_arrow)
        # A text that repeats is stored once, so the file does not say how much room it needs.
        chunks = [x for cells in table.columns for x in cells.chunks if hasattr(x, "dictionary")]
        lengths = (pc.binary_length(x.dictionary.cast(pa.string())).take(x.indices) for x in chunks)
        require_room([sum(pc.sum(x).as_py() or 0 for x in lengths)], 1, "the table", _SPLIT)
        return from_arrow(table, columns)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is damaged or cut short: {error}") from error


def read_spreadsheet(path: Path, columns: Columns) -> Sheet:
    """Reads the one sheet that holds a table, or `columns.sheet`."""
    import python_calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as file:
                require_room([sum(x.file_size for x in file.infolist())], 1, "the table", _SPLIT)
        with python_calamine.load_workbook(path) as book:
            titles = [x for x in book.sheet_names if fold(x) == fold(columns.sheet or x)]
            require(titles, f"there is no sheet {columns.sheet!r} among {book.sheet_names}")
            sheets = {
                x: book.get_sheet_by_name(x, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for x in titles
            }
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"the spreadsheet cannot be read: {error}") from error

    tops = {
        title: [list(map(_as_text, row)) for row in rows[: headers.TOP_ROWS]]
        for title, rows in sheets.items()
        if rows
    }
    require(tops, "the table has no rows")
    tables = [x for x in tops if any(headers.known_names(row, columns) > 1 for row in tops[x])]
    title, *others = tables or tops
    require(not others, f"the sheets {[title, *others]} all hold tables; choose one with --sheet")
    header = headers.find_header(tops[title], columns)
    rows = (list(map(_as_text, row)) for row in sheets[title][header.start :])
    sheet = headers.to_sheet(header, headers.in_batches(header, rows))
    sheet.set_aside = {f"sheet {name}": "not read" for name in tops if name != title}
    return sheet


def _as_text(cell: object) -> str:
    """As a text file would have it, since one column of a sheet may mix numbers and text."""
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)

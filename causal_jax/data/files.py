"""Trajectories in files, in folders of files, and in other libraries' frames."""

import dataclasses
import os
import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa

from causal_jax.data import (
    archives,
    delimited,
    frames,
    headers,
    minari_sets,
    names,
    poses,
    transitions,
    variables,
)
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike
from causal_jax.data.sheets import Sheet
from causal_jax.data.tables import read_table
from causal_jax.data.trajectories import AXES, FIELDS, Source, Trajectories

if TYPE_CHECKING:
    import xarray as xr
    from minari import MinariDataset

type Loadable = "PathLike | frames.ArrowFrame | xr.Dataset | MinariDataset"

FORMAT_VERSION = 1
_TEXT = tuple(f"{end}{gz}" for end in (".csv", ".tsv", ".txt", ".dat") for gz in ("", ".gz"))
_TABLES = {
    **dict.fromkeys(_TEXT, delimited.read_delimited),
    ".parquet": frames.read_parquet,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), frames.read_spreadsheet),
    **dict.fromkeys((".slp", ".h5"), poses.read_poses),
}
_ENDINGS = (".npz", ".npy", ".hdf5", *_TABLES)
# Beside other data, such a file may well be a list of subjects, or another program's output.
_OFTEN_OTHER = (".npy", ".dat", ".xlsx", ".xlsm", ".xls", ".ods", ".h5", ".hdf5")
_ONE_OBJECT = re.compile(r"(.*)_((?:fish|id)\d+)\.(csv|npz)")  # As TRex names its files.
VIDEOS = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts"),
    *(".m2ts", ".flv", ".wmv", ".ogv", ".gif", ".y4m", ".h264", ".h265", ".mxf"),
)
IMAGES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
MIN_SIDE = 16  # Of a frame, in pixels.
# The first columns that `track` writes. It adds `time` only where frames are unevenly spaced.
TRACKED = ["frame", "object", "x", "y", "type"]


def save(data: Trajectories, path: PathLike, *, overwrite: bool = False) -> None:
    """Writes an `.npz` file."""
    require(Path(path).suffix.lower() == ".npz", f"{path} must end in .npz")
    archives.write_arrays(path, data.fields(), FORMAT_VERSION, overwrite)


def load(path: Loadable, columns: Columns | None = None) -> Trajectories:
    """Reads a file, a pandas or Polars frame, a `movement` or Minari dataset, or `minari:ID`.

    `columns` says how to read a table whose names are not the usual ones.
    """
    columns = columns or Columns()
    if _is_minari(path):
        variables.require_no_table_settings(columns, "a Minari data set")
        data = minari_sets.read_minari(path)
        return variables.arrange(variables.name_variables(data, columns.column_names), columns)
    if not isinstance(path, str | os.PathLike):
        sheet = _frame_as_sheet(path, columns)
        return variables.arrange(read_table(sheet, columns), columns)
    path = Path(path)
    require(not path.is_dir(), f"{path} is a folder; open it with Folder")
    require(path.exists(), f"{path}: no such file")
    require(
        not is_video(path),
        f"{path} is a video; make tracks of it first, with causal-jax track or cj.track",
    )
    require(_ending(path), f"{path} must end in {', '.join(_ENDINGS)}")
    return _load([path], columns)


class Folder(Sequence[Trajectories]):
    """The data files of a folder, in order of name. Each is read when it is asked for.

    Attributes:
      paths: the file of each item. The first of them, where each object has its own.
      set_aside: why each other file that might have been data is none.
    """

    def __init__(self, path: PathLike, columns: Columns | None = None) -> None:
        self.path, self.columns = Path(path), columns or Columns()
        require(self.path.is_dir(), f"{path}: no such folder")
        self.set_aside: dict[str, str] = {}
        groups: dict[str, list[Path]] = {}
        files = [file for file in sorted(self.path.iterdir()) if file.is_file() and _ending(file)]
        reasons = {
            file: _why_not_data(file, self.columns)
            for file in files
            if not file.name.startswith((".", "~$"))
        }
        plain = [x for x, why in reasons.items() if not why and _ending(x) not in _OFTEN_OTHER]
        for file, reason in reasons.items():
            if plain and _ending(file) in _OFTEN_OTHER:
                reason = _why_unreadable(file, plain[0], self.columns)
            if reason:
                self.set_aside[file.name] = reason
            else:
                groups.setdefault(_recording(file, self.columns), []).append(file)
        require(
            groups or not list_images(self.path),
            f"{path} holds images and no data file; if they are a video's frames, make tracks of "
            "them first, with causal-jax track or cj.track",
        )
        require(groups, f"{path} holds no data file: {', '.join(_ENDINGS)}")
        self._groups = list(groups.values())
        self.paths = [files[0] for files in self._groups]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Trajectories:  # type: ignore[override]
        return _load(self._groups[index], self.columns)


def open_data(path: PathLike, columns: Columns | None = None) -> Sequence[Trajectories]:
    """A file or a folder, as a sequence of files."""
    return Folder(path, columns) if Path(path).is_dir() else [load(path, columns)]


def is_video(path: PathLike) -> bool:
    """Whether it is a video file, a folder of images and no data, or an `.npz` file of frames."""
    path = Path(path)
    if path.is_dir():
        others = (file for file in path.iterdir() if file.is_file() and _ending(file))
        return bool(list_images(path)) and all(
            _holds_actions(file) or _why_not_data(file, Columns()) for file in others
        )
    ending = path.suffix.lower()
    return ending in VIDEOS or (ending == ".npz" and bool(stored_frames(path)))


def list_images(folder: Path) -> list[Path]:
    visible = (file for file in folder.iterdir() if not file.name.startswith("."))
    return [file for file in visible if file.suffix.lower() in IMAGES and file.is_file()]


def list_actions(folder: Path) -> list[Path]:
    """The files, such as `actions.csv`, that say what was done at each of a folder's frames."""
    return sorted(filter(_holds_actions, folder.iterdir()))


def _holds_actions(path: Path) -> bool:
    return path.stem.lower() == "actions" and bool(_ending(path))


def stored_frames(path: Path) -> tuple[int, ...]:
    """The shape of an `.npz` file's `observations` if they are pictures, and else nothing."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("observations.npy") as file:
            shape, _, dtype = read_header(file)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error, tokenize.TokenError):
        return ()  # Its reader says what is wrong with it.
    is_grey = len(shape) == 3 and dtype == np.uint8 and min(shape[1:]) >= MIN_SIDE
    return shape if len(shape) == 4 or is_grey else ()


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An `.npy` file's shape, whether it is in Fortran order, and its type. The data follows."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _load(paths: Sequence[Path], columns: Columns) -> Trajectories:
    """Reads one file, or the files of one recording that has a file per object."""
    parts = []
    try:
        for path in paths:
            parts.append(_read(path, columns))
        first = _join(paths, parts) if len(paths) > 1 else parts[0]
        if columns.series is None and _recording(path, columns) != path.name:
            columns = dataclasses.replace(columns, series=False)  # One animal of several.
        if isinstance(first, Sheet) and list(first.header[:6]) == [*TRACKED, "time"]:
            columns = dataclasses.replace(columns, frame_column=columns.frame_column or "time")
        data = read_table(first, columns) if isinstance(first, Sheet) else first
        data = variables.arrange(data, columns)
    except InputError as error:
        message = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
        if "no column 'object'" in message and _ONE_OBJECT.fullmatch(path.name):
            message += "; if each object has its own file, give the folder that holds them all"
        raise InputError(message) from error
    name = f"{paths[0]}" + f" and {len(paths) - 1} more" * (len(paths) > 1)
    return data.read_from(dataclasses.replace(data.source, name=name))


def _read(path: Path, columns: Columns) -> Trajectories | Sheet:
    ending = _ending(path)
    if ending == ".npz":
        return _read_npz(path, columns)
    if ending == ".npy":
        return _read_npy(path, columns)
    if ending in (".hdf5", ".h5"):
        if data := transitions.read_hdf5(path):
            variables.require_no_table_settings(columns, "a file of transitions")
            return variables.name_variables(data, columns.column_names)
        require(ending == ".h5", "there is no array called observations; for Minari, use minari:ID")
    if ending == ".csv" and "".join(delimited.first_lines(path, columns)).startswith("scorer,"):
        return poses.read_poses(path, columns)
    return _TABLES[ending](path, columns)


def _read_npz(path: Path, columns: Columns) -> Trajectories | Sheet:
    stored = archives.array_names(path)
    if "states" not in stored and "frame" in stored:
        arrays = archives.read_arrays(path, FORMAT_VERSION)
        shape = arrays["frame"].shape[:1]
        return frames.from_arrays({k: x for k, x in arrays.items() if x.shape == shape}, columns)
    variables.require_no_table_settings(columns, "an .npz file")
    if "states" not in stored and "observations" in stored:
        arrays = archives.read_arrays(path, FORMAT_VERSION, transitions.ARRAYS)
        data = transitions.read_transitions(arrays, stored)
        return variables.name_variables(data, columns.column_names)
    arrays = archives.read_arrays(path, FORMAT_VERSION, FIELDS)
    require("states" in arrays, f"there is no array called states or observations among {stored}")
    unread = {name: "not a field" for name in stored if name not in (*FIELDS, "format_version")}
    data = _from_arrays(arrays).read_from(Source(set_aside=unread))
    return variables.name_variables(data, columns.column_names)


def _read_npy(path: Path, columns: Columns) -> Trajectories | Sheet:
    array = archives.read_array(path)
    if array.dtype.names and array.ndim == 1:
        return frames.from_arrays({name: array[name] for name in array.dtype.names}, columns)
    if array.ndim == 2:
        return frames.from_arrays(array, columns)
    require(
        array.ndim in (3, 4),
        f"it must be a table, [frames, objects, features] or {AXES}, not {list(array.shape)}",
    )
    require(
        columns == Columns(column_names=columns.column_names),
        "column settings are for tables; only --column_names applies, to name the features",
    )
    arrays = {"states": array if array.ndim == 4 else array[None]}
    if named := columns.column_names or ("x", "y") * (array.shape[2:] == (2,)):
        arrays["feature_names"] = np.array(named)
    return _from_arrays(arrays)


def _from_arrays(arrays: dict[str, np.ndarray]) -> Trajectories:
    """Without `present`, an object whose features are all NaN is absent."""
    states = arrays["states"]
    if "present" not in arrays and states.dtype.kind == "f" and states.ndim == 4:
        absent = np.isnan(states).all(-1)
        if absent.any():
            arrays["present"] = ~absent
    return Trajectories(**arrays)  # type: ignore[arg-type]


def _is_minari(path: Loadable) -> bool:
    if isinstance(path, str):
        return path.startswith(minari_sets.PREFIX)
    minari = sys.modules.get("minari")
    return minari is not None and isinstance(path, minari.MinariDataset)


def _frame_as_sheet(frame: "frames.ArrowFrame | xr.Dataset", columns: Columns) -> Sheet:
    # A library that has not been loaded cannot have made the frame.
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if xarray and isinstance(frame, xarray.Dataset | xarray.DataArray):
        require(
            hasattr(frame, "position") or hasattr(frame, "dtype"), "the dataset has no position"
        )
        return poses.from_dataset(frame, columns)
    try:
        if pandas and isinstance(frame, pandas.DataFrame):
            return frames.from_pandas(frame, columns)
        require(
            hasattr(frame, "__arrow_c_stream__"),
            "load takes a path, a pandas or Polars frame, or a movement dataset, not "
            f"{type(frame).__name__}; for arrays, use Trajectories(states)",
        )
        return frames.from_arrow(pa.table(frame), columns)
    except pa.ArrowException as error:
        raise InputError(f"the frame cannot be read: {error}") from error


def _join(paths: Sequence[Path], parts: Sequence[Trajectories | Sheet]) -> Sheet:
    """One table from a table per object, each named by its file."""
    sheets = [part for part in parts if isinstance(part, Sheet)]
    kinds = {str((sheet.header, [cells.type for cells in sheet.columns])) for sheet in sheets}
    require(len(kinds) == 1, "the files of one recording must have the same columns")
    owners = []
    for path, sheet in zip(paths, sheets, strict=True):
        sheet.drop_empty_rows()
        owners.append(pa.repeat(path.stem.rpartition("_")[2], len(sheet.rows)))
    cells = [
        pa.chunked_array([chunk for part in column for chunk in part.chunks])
        for column in zip(*(sheet.columns for sheet in sheets), strict=True)
    ]
    rows = np.concatenate([sheet.rows for sheet in sheets])
    return Sheet([*sheets[0].header, "object"], [*cells, pa.chunked_array(owners)], rows)


def _ending(path: Path) -> str:
    return next((end for end in _ENDINGS if path.name.lower().endswith(end)), "")


def _first_names(path: Path, columns: Columns) -> list[str]:
    """The arrays of an `.npz`, or the first row of a CSV."""
    if _ending(path) == ".npz":
        return archives.array_names(path)
    lines = delimited.first_lines(path, columns) if _ending(path) == ".csv" else []
    return [cell.strip('"\r\n ') for line in lines[:1] for cell in re.split("[,;\t]", line)]


def _recording(path: Path, columns: Columns) -> str:
    """A name that the files of one recording share, if each holds one object."""
    match = _ONE_OBJECT.fullmatch(path.name)
    if not match or columns.object_column:
        return path.name
    found = _first_names(path, columns)
    has_objects = any(names.rank(name, "object") in (0, 1) for name in found)
    alone = "frame" in map(names.key, found) and any(map(names.is_position, found))
    if _ending(path) == ".csv":
        has_objects |= any(names.rank(name, "object") is not None for name in found)
    return f"{match[1]}/{match[3]}" if alone and not has_objects else path.name


def _why_unreadable(path: Path, beside: Path, columns: Columns) -> str | None:
    try:
        data = _load([path], columns)
    except InputError as error:
        return f"not read: {str(error).removeprefix(str(path)).lstrip(': ')}"
    if not data.is_series:
        return None
    # Any table of numbers reads as series, so it counts only among the same series.
    other = _load([beside], columns) if _recording(beside, columns) == beside.name else None
    alike = other and other.is_series and np.array_equal(other.names(0)[0], data.names(0)[0])
    return None if alike else f"not read: its columns are not those of {beside.name}"


def _why_not_data(path: Path, columns: Columns) -> str | None:
    """Only what is plainly no data is passed over. A damaged data file must be an error."""
    found = {*_first_names(path, columns)}
    if {"cause", "effect"} <= found or ("format_version" in found and "states" not in found):
        return "a result"
    if path.name == "counterfactual.npz" and path.with_name("report.json").exists():
        return "a result"
    if _ending(path) == ".txt" and (lines := delimited.first_lines(path, columns)):
        rows = [re.split(r"[,;|\s]+", line.strip()) for line in lines]
        has_header = any(headers.known_names(row, columns) == len(row) > 2 for row in rows)
        numeric = [sum(map(headers.is_number, row)) >= max(2, len(row) / 4) for row in rows]
        if not has_header and sum(numeric) < max(2, len(rows) / 4):
            return "text, with no table"
    return None

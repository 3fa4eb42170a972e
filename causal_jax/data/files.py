"""Trajectories in files, and in folders of files."""

from collections.abc import Sequence
from pathlib import Path

from causal_jax.data.archives import read_arrays, write_arrays
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike
from causal_jax.data.trajectories import Trajectories

FORMAT_VERSION = 1
_TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".parquet")


def save(data: Trajectories, path: PathLike, *, overwrite: bool = False) -> None:
    """Writes an `.npz` file."""
    require(Path(path).suffix.lower() == ".npz", f"{path} must end in .npz")
    write_arrays(path, data.fields(), FORMAT_VERSION, overwrite)


def load(path: PathLike, columns: Columns | None = None) -> Trajectories:
    """Reads an `.npz` file, or a CSV or Parquet table whose roles `columns` may name."""
    path, columns = Path(path), columns or Columns()
    require(not path.is_dir(), f"{path} is a folder; open it with Folder")
    require(path.exists(), f"{path}: no such file")
    require(_is_data(path), f"{path} must end in .npz, {', '.join(_TABLES)}")
    try:
        if path.suffix.lower() != ".npz":
            from causal_jax.data import tables  # DuckDB loads only for those who need it.

            return tables.read_table(path, columns)
        require(columns == Columns(), "column settings are for tables, and this is an .npz file")
        arrays = read_arrays(path, FORMAT_VERSION, Trajectories.__dataclass_fields__)
        require("states" in arrays, "there is no array called states")
        return Trajectories(**arrays)  # type: ignore[arg-type]
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


class Folder(Sequence[Trajectories]):
    """The data files of a folder, in order of name. Each is read when it is asked for."""

    def __init__(self, path: PathLike, columns: Columns | None = None) -> None:
        self.paths = sorted(file for file in Path(path).iterdir() if _is_data(file))
        self.columns = columns
        require(self.paths, f"{path} holds no .npz, CSV or Parquet file")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Trajectories:  # type: ignore[override]
        return load(self.paths[index], self.columns)


def open_data(path: PathLike, columns: Columns | None = None) -> Sequence[Trajectories]:
    """A file or a folder, as a sequence of files."""
    return Folder(path, columns) if Path(path).is_dir() else [load(path, columns)]


def _is_data(path: Path) -> bool:
    return path.name.lower().endswith((".npz", *_TABLES)) and not path.name.startswith(".")

"""Arrays in `.npz` and `.npy` files, with no pickles either way."""

import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike, new_file
from causal_jax.data.trajectories import require_room

_VERSION = "format_version"


def write_arrays(
    path: PathLike, arrays: Mapping[str, ArrayLike], version: int, overwrite: bool
) -> None:
    """Writes atomically. Masks and graphs are compressed, which floats would only slow down."""
    with new_file(path, overwrite) as staged, zipfile.ZipFile(staged, "w", compresslevel=1) as file:
        for name, value in {_VERSION: version, **arrays}.items():
            array = np.asarray(value)
            sparse = array.dtype == bool or name.startswith("edge")
            file.compression = zipfile.ZIP_DEFLATED if sparse else zipfile.ZIP_STORED
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_arrays(
    path: PathLike, version: int, names: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """The arrays called `names`, or all, by lower-case name. Refuses a format after `version`."""
    require(Path(path).is_file(), f"{path}: no such file")
    require(zipfile.is_zipfile(path), f"{path} is not an .npz file, or is cut short")
    try:
        with np.load(path, allow_pickle=False) as file:
            found = int(file.get(_VERSION, 1))
            require(found <= version, f"{path} has format {found}; upgrade causal_jax to read it")
            wanted = {}
            for member in file.zip.infolist():
                name = member.filename.removesuffix(".npy")
                if name != _VERSION and (names is None or name.lower() in names):
                    require(name.lower() not in wanted, f"{path} has {name.lower()} twice")
                    require_room([member.file_size], 1, name, "split it into a folder of files")
                    wanted[name.lower()] = name
            return {key: file[name] for key, name in wanted.items()}
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        advice = "; save numbers or text, not Python objects" * ("pickle" in str(error))
        raise InputError(f"{path} cannot be read: {error}{advice}") from error


def array_names(path: PathLike) -> list[str]:
    """The lower-case names of the arrays in an `.npz` file. Empty if it cannot be read."""
    try:
        with zipfile.ZipFile(path) as file:
            return [name.removesuffix(".npy").lower() for name in file.namelist()]
    except zipfile.BadZipFile:
        return []


def read_array(path: PathLike) -> np.ndarray:
    """The array in an `.npy` file."""
    require_room([Path(path).stat().st_size], 1, "the array", "split it into a folder of files")
    try:
        # Mapping the file tests its size against its header before anything is allocated.
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, TypeError, EOFError, tokenize.TokenError) as error:
        advice = "; save the array of numbers alone" * ("Python objects" in str(error))
        raise InputError(f"{path} cannot be read: {error}{advice}") from error

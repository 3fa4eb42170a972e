"""Arrays in `.npz` files, with no pickles either way."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike, new_file
from causal_jax.data.trajectories import require_room

_VERSION = "format_version"


def write_arrays(path: PathLike, arrays: Mapping[str, Any], version: int, overwrite: bool) -> None:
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
    arrays = {}
    try:
        with np.load(path, allow_pickle=False) as file:
            found = int(file.get(_VERSION, 1))
            require(found <= version, f"{path} has format {found}; upgrade causal_jax to read it")
            for member in file.zip.infolist():
                name = member.filename.removesuffix(".npy")
                if name != _VERSION and (names is None or name.lower() in names):
                    require(name.lower() not in arrays, f"{path} has {name.lower()} twice")
                    require_room([member.file_size], 1, name, "split it into a folder of files")
                    arrays[name.lower()] = file[name]
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        advice = "; save numbers or text, not Python objects" * ("pickle" in str(error))
        raise InputError(f"{path} cannot be read: {error}{advice}") from error
    return arrays

"""Results appear whole or not at all, and never replace earlier ones unasked."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from causal_jax.data.errors import require

PathLike = str | os.PathLike[str]
_SCRATCH = ".partial-"
_ASK = "choose another name, or overwrite it (--overwrite)"


@contextlib.contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk as the result, so that moving out of it is atomic."""
    folder = folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    require(existing.is_dir(), f"{existing} is a file, not a folder")
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=existing))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)


@contextlib.contextmanager
def new_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Gives a temporary path, which becomes `path` if the block succeeds."""
    path = Path(path)

    def check() -> None:
        require(not path.is_dir(), f"{path} is a folder")
        require(overwrite or not path.exists(), f"{path} already exists; {_ASK}")

    check()
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        check()  # Another run may have finished meanwhile.
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(scratch / path.name, path)


def require_free(path: Path, results: Sequence[str], overwrite: bool) -> list[Path]:
    """Raises unless results can go to the folder `path`, and returns those they would replace."""
    found = [file for pattern in results for file in path.glob(pattern)]
    require(overwrite or not found, f"{path} already holds a result; {_ASK}")
    with _scratch(path):  # Better to find a read-only disk before the work than after.
        return found


@contextlib.contextmanager
def new_folder(path: PathLike, results: Sequence[str], overwrite: bool = False) -> Iterator[Path]:
    """Gives a temporary folder, whose files move to `path` if the block succeeds.

    Files that match the patterns in `results` are an earlier result. Others are left alone.
    """
    path = Path(path)

    require_free(path, results, overwrite)
    with _scratch(path) as scratch:
        staged = scratch / "result"
        staged.mkdir()
        yield staged
        stale = set(require_free(path, results, overwrite))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(path)
            return
        for file in staged.iterdir():
            stale.discard(file.replace(path / file.name))
        for file in stale:
            file.unlink()


def remove_leftovers(folder: Path) -> None:
    """Removes what a killed writer had staged in `folder`."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(scratch)


def write_json(path: PathLike, figures: Any) -> None:
    """Replaces `path` atomically. NaN is an error, since JSON has none."""
    with new_file(path, overwrite=True) as staged:
        staged.write_text(json.dumps(figures, indent=1, allow_nan=False) + "\n")


def write_json_lines(path: PathLike, rows: Iterable[Any]) -> None:
    """The same, with a line for each row."""
    with new_file(path, overwrite=True) as staged:
        staged.write_text("".join(json.dumps(row, allow_nan=False) + "\n" for row in rows))

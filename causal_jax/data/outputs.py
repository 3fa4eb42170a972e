"""Results appear whole or not at all, and never replace earlier ones unasked."""

import contextlib
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from causal_jax.data.errors import require

PathLike = str | os.PathLike[str]
_SCRATCH = ".causal_jax-partial-"
_ASK = "choose another name, or overwrite it (--overwrite)"


def _real(path: PathLike) -> Path:
    """Where `path` leads once its folders are made: `new/../a` does not exist yet, but is `a`."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk as the result, so that moving out of it is atomic."""
    folder = _real(folder)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    require(existing.is_dir(), f"{existing} is a file, not a folder")
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=existing))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)


def _replace(staged: Path, path: Path) -> None:
    """Moves a file into place, where no more people can read it than could read the old one."""
    if path.exists():
        shutil.copystat(path, staged)  # The mode, and the access list if there is one.
        os.utime(staged)
        old, new = path.stat(), staged.stat()
        if old.st_gid != new.st_gid:
            try:
                os.chown(staged, -1, old.st_gid)
            except OSError:
                staged.chmod(old.st_mode & 0o707)
        if old.st_uid != new.st_uid:
            with contextlib.suppress(OSError):  # Only root may give a file away.
                os.chown(staged, old.st_uid, -1)
    os.replace(staged, path)


@contextlib.contextmanager
def new_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Gives a temporary path, which becomes `path` if the block succeeds."""
    target = _real(Path(path).parent) / Path(path).name

    def check() -> None:
        require(not target.is_dir(), f"{path} is a folder")
        require(overwrite or not os.path.lexists(target), f"{path} already exists; {_ASK}")

    check()
    with _scratch(target.parent) as scratch:
        yield scratch / target.name
        with (scratch / target.name).open("r+b") as file:
            os.fsync(file.fileno())  # Else a power cut could leave neither the old nor the new.
        check()  # Another run may have finished meanwhile.
        target.parent.mkdir(parents=True, exist_ok=True)
        _replace(scratch / target.name, target)


def find_results(path: PathLike, results: Sequence[str]) -> list[Path]:
    """The files in the folder `path` that match the patterns in `results`."""
    return [file for pattern in results for file in _real(path).glob(pattern)]


def require_free(path: Path, results: Sequence[str], overwrite: bool) -> list[Path]:
    """Raises unless results can go to the folder `path`, and returns those they would replace."""
    found = find_results(path, results)
    for file in found:
        require(not file.is_dir(), f"{path / file.name} is a folder")
    require(overwrite or not found, f"{path} already holds a result; {_ASK}")
    with _scratch(path):  # Better to find a read-only disk before the work than after.
        return found


def require_harmless(
    replaced: Iterable[PathLike],
    inputs: Iterable[PathLike] = (),
    own: str | None = None,
    *,
    keep_trajectories: bool = False,
) -> None:
    """Raises if a file that a command would replace is, by any name, an input or a trained result.

    `own` names the model or agent file that the command itself writes, and so may replace.
    `keep_trajectories` is for a command that writes none: they cannot be its earlier result.
    """
    sources = [source for source in inputs if os.path.exists(source)]
    for path in map(Path, replaced):
        if not (file := _real(path)).is_file():
            continue
        for source in sources:
            require(not file.samefile(source), f"--out would replace the input {source}")
        require(
            not (keep_trajectories and "states" in _list_arrays(file)),
            f"--out would replace {path}, which holds trajectories",
        )
        require(
            path.name == own or not _is_trained(file),
            f"--out would replace {path}, which is a stored model or agent",
        )
        if path.name == "report.json" and not (own and (path.parent / own).exists()):
            require(
                not any(_is_trained(path.parent / name) for name in ("model.npz", "agent.npz")),
                f"--out would replace {path}, the report of a stored model or agent",
            )


def _is_trained(path: Path) -> bool:
    """Whether `records.write_record` wrote the file."""
    names = _list_arrays(path)
    return {"description", "format_version"} <= names and "states" not in names


def _list_arrays(path: Path) -> set[str]:
    """The names in an `.npz` file, and none for any other path."""
    try:
        with zipfile.ZipFile(path) as file:
            return {name.removesuffix(".npy") for name in file.namelist()}
    except (FileNotFoundError, IsADirectoryError, zipfile.BadZipFile):
        return set()


@contextlib.contextmanager
def new_folder(path: PathLike, results: Sequence[str], overwrite: bool = False) -> Iterator[Path]:
    """Gives a temporary folder, whose files move to `path` if the block succeeds.

    Files that match the patterns in `results` are an earlier result. Others are left alone.
    """
    path, target = Path(path), _real(path)

    require_free(path, results, overwrite)
    with _scratch(path) as scratch:
        staged = scratch / "result"
        staged.mkdir()
        yield staged
        stale = set(require_free(path, results, overwrite))
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(target)
            return
        for file in staged.iterdir():
            _replace(file, target / file.name)
            stale.discard(target / file.name)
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

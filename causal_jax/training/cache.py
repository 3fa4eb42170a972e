"""JAX's compilation cache, which spares every run after the first most of its compilation."""

import contextlib
import functools
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import platformdirs

_MOST_BYTES = 2**29
# With AVX-512, XLA takes its own tuning flags for missing instructions, and warns of SIGILL.
_FALSE_ALARM = re.compile(rb"E\d{4} [^\n]*Target machine feature \+prefer-no-(gather|scatter) .*\n")
_STDERR_LOCK = threading.Lock()

_Read = Callable[..., tuple[object, int | None]]


def enable_compilation_cache() -> None:
    """Keeps compiled code in the user's cache folder, unless JAX was given another or none."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("causal_jax")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # An entry whose writer died before it noted the time would fail every later write.
            for entry in folder.glob("*-cache"):
                if not (used := folder / f"{entry.name.removesuffix('-cache')}-atime").exists():
                    used.touch()
        except OSError:
            return  # A read-only home only costs time.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _mend_reading()


@functools.cache
def _mend_reading() -> None:
    """JAX has no public hook here. If it moves this one, the cache works as JAX ships it."""
    with contextlib.suppress(ImportError, AttributeError):
        from jax._src import compilation_cache as cache

        cache.get_executable_and_time = functools.partial(_read, cache.get_executable_and_time)


def _read(
    read: _Read, cache_key: str, *args: object, **kwargs: object
) -> tuple[object, int | None]:
    """Reads an entry. A damaged one is removed, since JAX never writes over an entry."""
    with _without_false_alarm():
        try:
            return read(cache_key, *args, **kwargs)
        except OSError:
            raise  # The disk or the lock failed, not the entry.
        except Exception:  # Each compressor has its own error, and so has XLA.
            entry = Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache")
            if not entry.exists():
                raise
            entry.unlink(missing_ok=True)
            return None, None


@contextlib.contextmanager
def _without_false_alarm() -> Iterator[None]:
    """Holds back standard error, where XLA logs, and then passes on all but the false alarm."""
    with _STDERR_LOCK, tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as stderr:
        try:
            os.dup2(held.fileno(), 2)
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.write(_FALSE_ALARM.sub(b"", held.read()))

"""JAX's compilation cache, which spares every run after the first most of its compilation."""

import os

import jax
import platformdirs

_MOST_BYTES = 2**29


def enable_compilation_cache() -> None:
    """Keeps compiled code in the user's cache folder, unless JAX was given another or none."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("causal_jax")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # A read-only home only costs time.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if jax.config.values["jax_logging_level"] == "NOTSET":
        # With AVX-512, XLA takes its own tuning flags for missing instructions, and logs pages
        # about SIGILL at every hit. The cache's keys already tell CPUs apart, and failures raise.
        jax.config.update("jax_logging_level", "CRITICAL")
        jax.config.update("jax_logging_level", "NOTSET")  # Restores Python's log, but not XLA's.

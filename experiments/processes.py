"""Measuring commands in fresh processes, and calls in this one."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # The peak of resident memory.


# A child's peak counts from its parent's size, so a small process in between takes the reading.
_GAUGE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def start(arguments: list[str], cache: Path | str, *wrapper: str) -> subprocess.Popen:
    """`python -m arguments`, with its compilation cache in `cache`. An empty one makes it cold."""
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(cache)}
    command = [*wrapper, sys.executable, "-m", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def measure(arguments: list[str], cache: Path | str) -> Cost:
    began = time.perf_counter()
    peak, _ = start(arguments, cache, sys.executable, "-c", _GAUGE).communicate()
    if not peak:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - began, int(peak) * unit / 1e9)


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began

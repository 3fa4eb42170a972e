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


def start(arguments: list[str], cache: Path | str) -> subprocess.Popen:
    """`python -m arguments`, with its compilation cache in `cache`. An empty one makes it cold."""
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def measure(arguments: list[str], cache: Path | str) -> Cost:
    began = time.perf_counter()
    _, status, usage = os.wait4(start(arguments, cache).pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - began, usage.ru_maxrss * unit / 1e9)


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began

"""The cores and devices that work is spread over."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def training_devices() -> tuple[Any, ...]:
    return tuple(jax.local_devices())


def map_on_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` with a thread for each core, and only that many items in flight."""
    cores = count_cores()
    if cores == 1:
        yield from map(function, items)
        return
    with futures.ThreadPoolExecutor(cores) as pool:
        running: collections.deque[futures.Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

"""The cores, devices and hosts that work is spread over."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_THREAD = threading.local()


def count_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def tile_size(on_cpu: int, times: int) -> int:
    """A CPU wants work that fits its cache. An accelerator needs many `times` that to be busy."""
    return on_cpu * times if on_accelerator() else on_cpu


def map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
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


def map_sharded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map_on_cores` for work that spans all devices, which must all see it in the same order."""
    return map_on_cores(function, items) if jax.device_count() == 1 else map(function, items)


@contextlib.contextmanager
def meanwhile(*jobs: Callable[[], Any]) -> Iterator[list[futures.Future]]:
    """Does optional `jobs` in order on a spare core, if there is one, until the block ends."""
    spare = count_cores() > 1 and jax.device_count() == 1 and not hasattr(_THREAD, "abandoned")
    pool = futures.ThreadPoolExecutor(1)
    try:
        yield [pool.submit(job) for job in jobs if spare]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def over_seeds[Item, Result](
    train: Callable[[Item], Result], seeds: Iterable[Item]
) -> list[Result]:
    """`[train(seed) for seed in seeds]`, side by side on one device, and compiled only once."""
    seeds, abandoned = list(seeds), threading.Event()
    if len(seeds) == 1 or jax.device_count() > 1:
        return list(map(train, seeds))

    outer = getattr(_THREAD, "abandoned", ())

    def run(seed: Item) -> Result:
        _THREAD.abandoned = (*outer, abandoned)
        stop_if_abandoned()
        return train(seed)

    with futures.ThreadPoolExecutor(count_cores()) as pool:
        try:
            return list(pool.map(run, seeds))
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    """Ends a seed of `over_seeds` after Ctrl-C, which only the main thread sees."""
    if any(event.is_set() for event in getattr(_THREAD, "abandoned", ())):
        raise futures.CancelledError


def sharding(*axes: str | None) -> NamedSharding:
    """Splits the axis called "batch" over every device of every host."""
    return NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec(*axes))


def spread(tree: Any, *, split: bool) -> Any:
    """Puts arrays that every host holds on all devices: whole, or `split` along the last axis."""

    def put(value: Any) -> jax.Array:
        value = np.asarray(value)
        axes = [*[None] * (value.ndim - 1), "batch"] if split else []
        return jax.make_array_from_callback(value.shape, sharding(*axes), value.__getitem__)

    if split and jax.device_count() == 1:  # In one call, and with no copy of what is there already.
        return jax.device_put(tree, sharding())
    return jax.tree.map(put, tree)


def on_every_device[Result](
    function: Callable[..., Result], axes: Any = 0
) -> Callable[..., Result]:
    """Within `jit`, gives each device its share of the leading axis of every argument.

    The results are joined along `axes`, and every host gets all of them.
    """
    whole, specs = (
        sharding(),
        jax.tree.map(lambda axis: sharding(*[None] * axis, "batch").spec, axes),
    )
    mapped = jax.shard_map(
        function, mesh=whole.mesh, in_specs=sharding("batch").spec, out_specs=specs, check_vma=False
    )
    if jax.process_count() == 1:
        return mapped
    return lambda *arguments: jax.lax.with_sharding_constraint(mapped(*arguments), whole)


def round_batch(size: float) -> int:
    """The nearest size that all devices can share. It is the same for 1, 2, 4 and 8 of them."""
    unit = int(np.lcm(8, jax.device_count()))
    return unit * max(1, round(size / unit))


def host_rng(key: jax.Array) -> np.random.Generator:
    """Randomness for the host, which prepares the batches."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))

"""Named runs, each kept as a JSON file once it is finished, with a process on each core."""

import collections
import json
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

import jax
import numpy as np

from causal_jax.data import outputs
from causal_jax.training.cache import enable_compilation_cache
from causal_jax.training.devices import count_cores

Run = Callable[[int], Any]  # From a seed to figures. It must be picklable.


def finish(
    folder: Path, runs: Mapping[str, Run], seeds: int, *, parallel: bool = True
) -> dict[str, list[Any]]:
    """The figures of each run by seed. Those that `folder` lacks are made first."""
    paths = {(n, seed): folder / "runs" / f"{n}-{seed}.json" for seed in range(seeds) for n in runs}
    jobs = [(runs[name], seed, path) for (name, seed), path in paths.items() if not path.exists()]
    if parallel and jax.default_backend() == "cpu" and min(count_cores(), len(jobs)) > 1:
        context = multiprocessing.get_context("spawn")
        workers, taken = min(count_cores(), len(jobs)), context.Value("i", 0)
        with futures.ProcessPoolExecutor(workers, context, _take_a_core, (taken,)) as pool:
            list(pool.map(_run, jobs))
    else:
        list(map(_run, jobs))
    return {n: [json.loads(paths[n, seed].read_text()) for seed in range(seeds)] for n in runs}


def _take_a_core(taken: Any) -> None:
    if hasattr(os, "sched_setaffinity"):
        with taken.get_lock():
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[taken.value]])
            taken.value += 1


def _run(job: tuple[Run, int, Path]) -> None:
    enable_compilation_cache()
    (run, seed, path), start = job, time.perf_counter()
    outputs.write_json(path, run(seed))
    print(f"{path.stem}: {time.perf_counter() - start:.0f} s", flush=True)


def mean(runs: Iterable[Mapping[str, Any]], name: str) -> Any:
    """One figure, or one list of them, averaged over the seeds in which it is defined."""
    values = [run[name] for run in runs if run[name] is not None]
    return np.mean(values, 0).tolist() if values else None


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    """Markdown, with floats to three decimals."""
    lines = [[f"{x:.3f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    head = list(header)
    body = [f"| {' | '.join(cells)} |" for cells in (head, *lines)]
    return "\n".join([body[0], "|---" * len(head) + "|", *body[1:]])


def count_verdicts(runs: Iterable[Mapping[str, Any]]) -> str:
    counts = collections.Counter(run["verdict"] for run in runs)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def sigmas(run: Mapping[str, Any]) -> float:
    """The gain over other times, in standard errors."""
    gain = run["evidence"].get("gain_over_other_times")
    return gain["value"] / gain["standard_error"] if gain and gain["standard_error"] else 0.0

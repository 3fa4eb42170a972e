"""The field's benchmarks: lasting links as in NRI, and series beside PCMCI and least squares.

python -m experiments.benchmarks --out=DIR [--netsim=FILE]

The Netsim file holds `states [E, T, N]` and the true `summary [cause, effect]`.
"""

import functools
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from absl import app, flags
from sklearn.metrics import roc_auc_score

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.data import outputs
from experiments import peers, runs, series

_STEPS, _TESTED, _CUT_AT, _AHEAD = 48, 200, 28, 20
_LEAD = 20  # How many times as long as ours the non-linear PCMCI may run.
_PEERS: list[tuple[str, Callable[[np.ndarray, int], np.ndarray]]] = [
    ("pcmci", peers.pcmci),
    ("pcmci", functools.partial(peers.pcmci, max_conds_px=0)),
    ("least_squares", peers.least_squares),
]
_LINKED = {
    **{
        f"{world.__name__.lower()}_{count}": world(count)
        for world in (envs.Springs, envs.Charges, envs.Kuramoto)
        for count in (5, 10)
    },
    "20_episodes": envs.Springs(),
    "noisy_positions": envs.Springs(),
    "ropes": envs.Springs(slack=1.0),
    "switching": envs.Springs(switch_rate=0.01),
}


def run_linked(name: str, seed: int) -> dict:
    world, keys = _LINKED[name], jax.random.split(jax.random.key(seed), 4)
    sensor = envs.Sensor()
    if name == "noisy_positions":
        sensor = envs.Sensor(positions_only=True, observation_noise=0.01)
    train, test = (
        sensor(cj.simulate(world, key, count, _STEPS), jax.random.fold_in(key, 1))
        for key, count in zip(keys, (20 if name == "20_episodes" else 1000, _TESTED), strict=False)
    )
    model = cj.discover(train, keys[2])
    # A model that found no lasting links scores nothing. Links that switch have no one truth.
    result = {"link_accuracy": None if test.links is None else 0.0} | cj.evaluate(model, test)
    result |= {key: model.report[key] for key in ("chosen", "seconds")}
    if name == "springs_5":
        assert isinstance(world, envs.Springs)
        crowd = cj.simulate(envs.Springs(30, link_probability=2 / 29), keys[3], 8, _STEPS)
        result |= {"on_30": cj.evaluate(model, crowd)["link_accuracy"]}
        result |= {"cut": cut_error(model, world, test)}
    return result


def cut_error(
    model: cj.Model, world: envs.Springs, data: cj.Trajectories, count: int = 10
) -> float:
    """What-if's distance from the truth after a spring is cut, as a share of the recording's."""
    assert data.links is not None
    learned, distances = control.Learned(model, data), np.zeros(2)
    for episode in np.flatnonzero(data.links.any((1, 2)))[:count].tolist():
        links, path = data.links[episode].copy(), [data.states[episode, _CUT_AT]]
        a, b = np.argwhere(links)[0].tolist()
        links[a, b] = links[b, a] = 0
        for _ in range(_AHEAD):
            path.append(_advance(world, path[-1], links))
        cuts = control.Cut(_CUT_AT, a, b), control.Cut(_CUT_AT, b, a)
        result = control.counterfactual(learned, data, *cuts, episode=episode)
        for i, side in enumerate((result.counterfactual, result.fact)):
            miss = side.states[0, _CUT_AT : _CUT_AT + _AHEAD + 1] - path
            distances[i] += np.linalg.norm(miss[..., :2], axis=-1).mean()
    return float(distances[0] / distances[1])


@functools.partial(jax.jit, static_argnums=0)
def _advance(world: envs.Springs, state: jax.Array, links: jax.Array) -> jax.Array:
    return world.advance(state, links).state


def read_series(name: str, seed: int) -> tuple[cj.Trajectories, np.ndarray]:
    """The data, and the lag of each link or zero."""
    if name == "sparse":
        return series.sparse(np.random.default_rng(seed))
    if name.startswith("lorenz96"):
        data = cj.simulate(envs.Lorenz96(int(name.split("_")[1])), jax.random.key(seed), 1, 1000)
        assert data.links is not None
        return data, data.links[0]
    with np.load(name) as file:
        return cj.Trajectories(file["states"].squeeze()), file["summary"].astype(int)


def run_series(name: str, seed: int) -> dict:
    """The peers are told the longest true lag, and PCMCI gets the better of two settings."""
    data, lags = read_series(name, seed)
    others, start = ~np.eye(len(lags), dtype=bool), time.perf_counter()
    model = cj.discover(data, jax.random.key(seed))
    result = {"verdict": model.report["verdict"]}

    def keep(method: str, scores: np.ndarray, start: float) -> None:
        seconds, area = time.perf_counter() - start, roc_auc_score(lags[others] > 0, scores[others])
        if area > result.get(method, -1):
            result.update({method: area, f"{method}_seconds": seconds})

    keep("ours", model.predict(data).influence.mean((0, 1)), start)
    for method, peer in _PEERS:
        start = time.perf_counter()
        keep(method, peer(data.states[..., 0], int(lags.max())), start)
    links = model.report["series"]["links"]
    right = sum(lags[int(x["cause"]), int(x["effect"])] == x["lag"] for x in links)
    return result | {"lags": float(right / np.count_nonzero(lags[others]))}


def run_stretches(seed: int) -> dict:
    """F1 of the steps in which the link acts, on a fresh recording."""
    train, test = (series.stretches(np.random.default_rng([seed, i])) for i in (0, 1))
    assert test.graphs is not None
    found, true = cj.discover(train, jax.random.key(seed)).predict(test), test.graphs[0, :, 0, 1]
    said = (x[0, :, 0, 1] >= 0.5 for x in (found.edge_probs, found.edge_posteriors))
    f1 = (2 * (x & true).sum() / (x.sum() + true.sum()) for x in said)
    return dict(zip(("past", "whole"), map(float, f1), strict=True))


def run_null(name: str, seed: int) -> dict:
    states = getattr(series, name)(np.random.default_rng([seed, 1]))
    data = cj.Trajectories(np.array(states, ndmin=3))
    return {"verdict": cj.discover(data, jax.random.key(seed)).report["verdict"]}


def race(seed: int) -> dict:
    """Each in a new process with no cache. The peer is stopped once it is far behind."""
    states, context = (
        read_series("lorenz96_20", seed)[0].states[..., 0],
        multiprocessing.get_context("spawn"),
    )
    result: dict[str, float] = {}
    for name, job in (
        ("ours", _answer),
        ("pcmci", functools.partial(peers.pcmci, max_lag=1, nonlinear=True)),
    ):
        process, start = context.Process(target=job, args=(states,)), time.perf_counter()
        process.start()
        process.join(_LEAD * result["ours"] if result else None)
        assert not process.exitcode
        result |= {name: time.perf_counter() - start, "finished": not process.is_alive()}
        process.kill()
    return result


def _answer(states: np.ndarray) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    data = cj.Trajectories(states)
    cj.discover(data, jax.random.key(0)).predict(data)


def report_linked(folder: Path, seeds: int) -> dict:
    done = runs.finish(folder, {n: functools.partial(run_linked, n) for n in _LINKED}, seeds)
    rows = (
        [
            f"`{name}`",
            "" if (right := runs.mean(found, "link_accuracy")) is None else f"{right:.2%}",
            runs.mean(found, "f1"),
            runs.mean([x["posterior"] for x in found], "f1"),
            round(max(x["seconds"] for x in found)),
        ]
        for name, found in done.items()
    )
    print(runs.table(["Case", "Accuracy", "F1", "Posterior", "Seconds"], rows))
    on_30, cut = (runs.mean(done["springs_5"], name) for name in ("on_30", "cut"))
    print(f"\nFrom 5 springs to 30: {on_30:.2%}. What-if's error after a cut: {cut:.3f}.\n")
    return done


def report_series(folder: Path, seeds: int, netsim: str | None) -> dict:
    names = {name: name for name in ("lorenz96_20", "lorenz96_200", "sparse")}
    names |= {"netsim": netsim} if netsim else {}
    jobs = {name: functools.partial(run_series, source) for name, source in names.items()}
    done, methods = runs.finish(folder, jobs, seeds), ("ours", "pcmci", "least_squares")
    rows = (
        [
            f"`{name}`",
            runs.count_verdicts(found),
            *(
                f"{runs.mean(found, x):.4f} ({runs.mean(found, x + '_seconds'):.1f} s)"
                for x in methods
            ),
            f"{runs.mean(found, 'lags'):.0%}",
        ]
        for name, found in done.items()
    )
    print(runs.table(["Case", "Verdict", "Ours", "PCMCI", "Least squares", "Lags right"], rows))
    done |= runs.finish(folder, {"stretches": run_stretches}, seeds)
    past, whole = (runs.mean(done["stretches"], name) for name in ("past", "whole"))
    print(f"\nF1 of stretches: {past:.3f} from the past, {whole:.3f} from the whole episode.\n")
    jobs = {f.__name__: functools.partial(run_null, f.__name__) for f in series.WITHOUT_INTERACTION}
    nulls = runs.finish(folder, jobs, 3 * seeds)
    print(
        runs.table(
            ["Kind", "Verdicts"], ([f"`{n}`", runs.count_verdicts(x)] for n, x in nulls.items())
        )
    )
    return done | nulls


def report_race(folder: Path) -> dict:
    done = runs.finish(folder, {"race": race}, 1, parallel=False)
    (found,) = done["race"]
    state = "finished" if found["finished"] else "was stopped"
    print(f"\nOurs took {found['ours']:.1f} s. CMIknn {state} after {found['pcmci']:.0f} s.")
    return done


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    netsim = flags.DEFINE_string("netsim", None, "An .npz file of Netsim's recordings.")
    parts = flags.DEFINE_multi_enum(
        "parts", ["links", "series", "race"], ["links", "series", "race"], "Which."
    )
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each case.", lower_bound=1)

    def main(_: list[str]) -> None:
        folder = Path(out.value)
        reports = {
            "links": functools.partial(report_linked, folder, seeds.value),
            "series": functools.partial(report_series, folder, seeds.value, netsim.value),
            "race": functools.partial(report_race, folder),
        }
        outputs.write_json(folder / "benchmarks.json", {x: reports[x]() for x in parts.value})

    app.run(main)

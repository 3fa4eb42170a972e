"""The pusher's graph, learned from chosen actions and from random ones.

python -m experiments.exploration --out=DIR
"""

import functools
from pathlib import Path

import jax
from absl import app, flags

import causal_jax as cj
from causal_jax import control
from experiments import runs

_TASK, _EPISODE, _TESTED = "causal_jax/Pusher-v0", 100, 128
_CASES = [
    ("chosen", 10_000),
    ("random", 25_000),
]


def run(case: str, seed: int) -> dict[str, float]:
    """The explorer's random steps count too. The test is of random actions."""
    how, steps = case.split("_")
    env, (data_key, key, test_key) = cj.envs.Pusher(), jax.random.split(jax.random.key(seed), 3)
    if how == "chosen":
        known = {"feature_names": env.feature_names, "types": env.types.tolist()}
        data = control.explore(_TASK, data_key, int(steps), **known)
    else:
        data = cj.simulate(env, data_key, int(steps) // _EPISODE, _EPISODE).replace(bounds=None)
    model, test = cj.discover(data, key), cj.simulate(env, test_key, _TESTED, _EPISODE)
    scores = cj.evaluate(model, test.replace(bounds=None), extrapolate=True)
    return {name: scores[name] for name in ("f1", "precision", "recall")}


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each case.", lower_bound=1)

    def main(_: list[str]) -> None:
        names = [f"{how}_{steps}" for how, steps in _CASES]
        done = runs.finish(
            Path(out.value), {x: functools.partial(run, x) for x in names}, seeds.value
        )
        rows = ([*name.split("_"), runs.mean(found, "f1")] for name, found in done.items())
        print(runs.table(["Actions", "Steps", "F1"], rows))

    app.run(main)

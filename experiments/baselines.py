"""Attention weights and Jacobian norms of an ungated model, beside the default learner.

python -m experiments.baselines --out=DIR

It shares its runs of the default learner with `experiments.worlds`, given the same folder.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax.data import outputs
from causal_jax.model.gated import Gated
from causal_jax.thesis.variants import VARIANTS
from experiments import runs, worlds

_WITH_EDGES = [name for name in worlds.CASES if name in cj.envs.WORLDS]


def run_ungated(case: worlds.Case, seed: int) -> dict[str, Any]:
    """One model, read in both ways."""
    model, test = worlds.train(case, seed, cj.DiscoverConfig(variant="attention"))
    assert isinstance(model.causes, Gated)
    reports = {}
    for name in ("attention", "jacobian"):
        networks = VARIANTS[name].networks(model.causes.networks.shape, cj.DiscoverConfig().width)
        reading = model.replace(causes=model.causes.replace(networks=networks))
        reports[name] = cj.evaluate(reading, test, extrapolate=True)
    return reports


def _means(reports: list[dict[str, Any]]) -> dict[str, float]:
    errors = [sum(r["mse"].values()) / sum(r["no_change_mse"].values()) for r in reports]
    return {"average_precision": runs.mean(reports, "average_precision"), "mse": np.mean(errors)}


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    cases = flags.DEFINE_list("cases", _WITH_EDGES, "Which cases.")
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each case.", lower_bound=1)

    def main(_: list[str]) -> None:
        jobs: dict[str, runs.Run] = {}
        for name in cases.value:
            jobs[name] = functools.partial(worlds.run_case, worlds.CASES[name])
            jobs[f"{name}_ungated"] = functools.partial(run_ungated, worlds.CASES[name])
        done = runs.finish(Path(out.value), jobs, seeds.value)
        report = {
            name: {
                "default": _means(done[name]),
                **{
                    reading: _means([run[reading] for run in done[f"{name}_ungated"]])
                    for reading in ("attention", "jacobian")
                },
            }
            for name in cases.value
        }
        outputs.write_json(Path(out.value) / "baselines.json", report)
        rows = (
            [
                f"`{name}`",
                *(f"{scores['average_precision']:.4f}" for scores in row.values()),
                *(row[learner]["mse"] for learner in ("default", "attention")),
            ]
            for name, row in report.items()
        )
        print(runs.table(["Case", "Ours", "Attention", "Jacobian", "Our MSE", "Ungated MSE"], rows))

    app.run(main)

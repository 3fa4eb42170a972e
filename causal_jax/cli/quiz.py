"""`causal-jax quiz`."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
from absl import flags

from causal_jax import meta, plots
from causal_jax.cli import options, runs
from causal_jax.meta.agent import FILE_NAME
from causal_jax.training.checkpoints import Checkpoints


def define(values: flags.FlagValues) -> None:
    for config in (runs.Job, meta.AgentConfig, meta.RandomModels):
        options.define(values, config)


def run(values: flags.FlagValues) -> None:
    config, models = options.read(values, meta.AgentConfig), options.read(values, meta.RandomModels)

    def train(key: jax.Array, checkpoints: Checkpoints) -> runs.Trained:
        (train_key, test_key), start = jax.random.split(key), time.perf_counter()
        agent = meta.train(train_key, config, models, progress=True, checkpoints=checkpoints)
        report = meta.evaluate(agent, test_key, models)
        settings = {**dataclasses.asdict(config), **dataclasses.asdict(models)}
        report.update(seconds=round(time.perf_counter() - start, 1), config=settings)

        def write(folder: Path) -> None:
            agent.save(folder)
            plots.plot_inside(report).savefig(folder / "inside.png", dpi=120)

        return runs.Trained(report, agent.curves, _summary(report), write)

    runs.run(options.read(values, runs.Job), (FILE_NAME, "inside.png"), train)


def _summary(report: dict[str, Any]) -> list[str]:
    reward = f"{report['reward']:.3f} ± {report['reward_standard_error']:.3f}"
    return [f"Reward on held-out graphs: {reward}"] + [
        f"  {name:22}{report[name]:.3f}  (agent {lead['mean']:+.3f} ± {lead['standard_error']:.3f})"
        for name, lead in report["reward_minus"].items()
        if lead
    ]

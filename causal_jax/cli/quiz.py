"""`causal-jax quiz`."""

import dataclasses
import time
from typing import Any

import jax
from absl import flags

from causal_jax import meta, plots
from causal_jax.cli import options
from causal_jax.data import outputs
from causal_jax.meta.agent import FILE_NAME

_RESULTS = (FILE_NAME, "report.json", "curves.png", "inside.png")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(options.Job):
    out: str = options.required("Folder for the agent, the report and the pictures.")
    seed: int = options.seed()


def define(values: flags.FlagValues) -> None:
    for config in (Job, meta.AgentConfig, meta.RandomModels):
        options.define(values, config)


def run(values: flags.FlagValues) -> None:
    job, config = options.read(values, Job), options.read(values, meta.AgentConfig)
    models, start = options.read(values, meta.RandomModels), time.perf_counter()
    train_key, test_key = jax.random.split(jax.random.key(job.seed))
    with outputs.new_folder(job.out, _RESULTS, job.overwrite) as folder:
        agent = meta.train(train_key, config, models, progress=True)
        agent.save(folder)
        report = meta.evaluate(agent, test_key, models)
        settings = {**dataclasses.asdict(config), **dataclasses.asdict(models)}
        report.update(seconds=round(time.perf_counter() - start, 1), seed=job.seed, config=settings)
        outputs.write_json(folder / "report.json", report)
        plots.plot_curves(agent.curves).savefig(folder / "curves.png", dpi=120)
        plots.plot_inside(report).savefig(folder / "inside.png", dpi=120)
    print(*_summary(report), f"Wrote {', '.join(_RESULTS)} to {job.out}", sep="\n")


def _summary(report: dict[str, Any]) -> list[str]:
    return [f"Reward on held-out graphs: {report['reward']:.3f}"] + [
        f"  {name:22}{report[name]:.3f}  (agent {lead['mean']:+.3f} ± {lead['standard_error']:.3f})"
        for name, lead in report["reward_minus"].items()
        if lead
    ]

"""The three experiments of Dasgupta et al.: every agent, bar charts, and the slides' questions.

python -m experiments.quiz --out=DIR
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

from causal_jax import meta
from causal_jax.cli.main import main as run_command
from causal_jax.data import outputs
from causal_jax.meta.evaluation import BASELINES, CASES

_OUT = flags.DEFINE_string("out", None, "Folder for the results. Finished runs in it are kept.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "Seeds of each agent.")
_ARCHITECTURE = flags.DEFINE_string("architecture", "pairs", "pairs or lstm.")
_AGENTS = flags.DEFINE_list("agents", list(meta.AGENTS), "Which agents.")

Runs = dict[str, list[dict[str, Any]]]  # Each agent's reports, by seed.

# The agents of each experiment, and the baseline that the paper sets them against.
EXPERIMENTS = {
    "observational": (
        ["observational", "long_observational", "random_conditional", "active_conditional"],
        "associative_oracle",
    ),
    "interventional": (["random_interventional", "active_interventional"], "cause_effect_oracle"),
    "counterfactual": (["random_counterfactual", "active_counterfactual"], "cause_effect_oracle"),
}
# Each question is whether the first beats the second.
QUESTIONS = {
    "Do agents learn cause-effect reasoning from observational data?": (
        "active_conditional",
        "associative_oracle",
    ),
    "Do agents learn to select useful observations?": ("active_conditional", "random_conditional"),
    "Do agents learn cause-effect reasoning from interventional data?": (
        "active_interventional",
        "associative_oracle",
    ),
    "Do agents learn to select useful interventions?": (
        "active_interventional",
        "random_interventional",
    ),
    "Do agents learn to do counterfactual inference?": (
        "active_counterfactual",
        "cause_effect_oracle",
    ),
    "Do agents learn to make useful interventions for a counterfactual task?": (
        "active_counterfactual",
        "random_counterfactual",
    ),
}


def lead(reports: Sequence[dict[str, Any]], baseline: str) -> tuple[float, float]:
    """The mean paired difference and the larger of its errors within and between seeds."""
    means, errors = np.array([list(r["reward_minus"][baseline].values()) for r in reports]).T
    between = means.std(ddof=1) if len(means) > 1 else 0
    return means.mean(), max(between, np.sqrt((errors**2).mean())) / len(means) ** 0.5


def answer(runs: Runs, agent: str, rival: str) -> str:
    if rival in BASELINES:
        gap, error = lead(runs[agent], rival)
    else:  # Through the oracle, which takes the luck of the graphs out of both.
        (ours, a), (theirs, b) = (
            lead(runs[name], "cause_effect_oracle") for name in (agent, rival)
        )
        gap, error = ours - theirs, np.hypot(a, b)
    word = "Yes" if gap > 3 * error else "No" if gap < -3 * error else "No clear difference"
    return f"{word}: {agent} earns {gap:+.3f} ± {error:.3f} against {rival}."


def table(runs: Runs) -> str:
    lines = [
        "| Agent | Reward | Associative | Cause-effect | Bayes | Bayes, all graphs | Seconds |",
        "|---" * 7 + "|",
    ]
    for agent, reports in runs.items():
        leads = [lead(reports, name) for name in BASELINES if name != "counterfactual_oracle"]
        leads.append(lead([report["all_graphs"] for report in reports], "bayes_optimal"))
        cells = [
            f"`{agent}`",
            f"{np.mean([report['reward'] for report in reports]):.3f}",
            *(f"{mean:+.3f} ± {error:.3f}" for mean, error in leads),
            f"{max(report['seconds'] for report in reports):.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot_experiment(runs: Runs, agents: Sequence[str], baseline: str) -> Figure:
    """Rewards, then the lead over `baseline` in each kind of episode."""
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    overall, by_case = figure.subplots(1, 2, width_ratios=(2, 3))
    cases = [f"{prefix}{case}" for case in CASES for prefix in ("", "not_")]
    width = 0.8 / len(agents)
    for i, agent in enumerate(agents):
        reports, label = runs[agent], agent.replace("_", " ")
        reward, best = (np.mean([r[name] for r in reports]) for name in ("reward", "bayes_optimal"))
        overall.bar(i, reward, yerr=lead(reports, baseline)[1], color=f"C{i}")
        overall.hlines(best, i - 0.4, i + 0.4, "black", label=None if i else "Bayes-optimal")
        means, errors = np.array(
            [lead([r["cases"][c] for r in reports], baseline) for c in cases]
        ).T
        places = np.arange(len(cases)) + (i + 0.5) * width - 0.4
        by_case.bar(places, means, width, yerr=errors, color=f"C{i}", label=label)
    for name, style in zip(BASELINES[:3], (":", "--", "-."), strict=True):
        level = np.mean([report[name] for agent in agents for report in runs[agent]])
        overall.axhline(level, color="grey", ls=style, label=name.replace("_", " "))
    overall.set_xticks(range(len(agents)), [agent.replace("_", "\n") for agent in agents], size=8)
    overall.set(ylabel="reward on held-out graphs", ylim=(1.2, None))
    overall.legend(fontsize=8, loc="lower right", framealpha=0.95)
    by_case.axhline(0, color="grey")
    by_case.set_xticks(range(len(cases)), [case.replace("_", " ") for case in cases], size=8)
    by_case.set(ylabel=f"reward less the {baseline.replace('_', ' ')}'s")
    by_case.legend(fontsize=8)
    return figure


def main(argv: list[str]) -> None:
    """Any flags after `--` go to `causal-jax quiz`, and into the names of the runs' folders."""
    out, architecture = Path(str(_OUT.value)), _ARCHITECTURE.value
    runs: Runs = {agent: [] for agent in _AGENTS.value}
    for seed in range(_SEEDS.value):
        for agent, reports in runs.items():
            folder = out / f"{architecture}-{agent}-{seed}{''.join(argv[1:])}"
            command = [
                "quiz",
                f"--agent={agent}",
                f"--architecture={architecture}",
                f"--seed={seed}",
            ]
            finished = (folder / "report.json").exists()
            if not finished and run_command([*command, f"--out={folder}", *argv[1:]]):
                raise SystemExit(1)
            reports.append(json.loads((folder / "report.json").read_text()))
    for name, (agents, baseline) in EXPERIMENTS.items():
        if present := [agent for agent in agents if agent in runs]:
            plot_experiment(runs, present, baseline).savefig(out / f"{name}.png", dpi=110)
    answers = {
        question: answer(runs, *pair)
        for question, pair in QUESTIONS.items()
        if set(pair) <= {*runs, *BASELINES}
    }
    outputs.write_json(out / "report.json", {"answers": answers, "runs": runs})
    print(table(runs), *(f"\n{question}\n  {text}" for question, text in answers.items()))


if __name__ == "__main__":
    flags.mark_flag_as_required("out")
    app.run(main)

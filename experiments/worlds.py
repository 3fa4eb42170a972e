"""Default discovery on every world, beside linking objects within the best fixed distance.

python -m experiments.worlds --out=DIR
"""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax import envs
from causal_jax.data import outputs
from causal_jax.data.layout import find_layout
from causal_jax.local.scores import GraphScorer
from experiments import pymunk_gas


@dataclasses.dataclass(frozen=True)
class Case:
    """A model is trained on `world`, and tested on fresh episodes of `test_world` or the same."""

    world: envs.World
    sensor: envs.Sensor = dataclasses.field(default_factory=envs.Sensor)
    episodes: int = 256
    test_world: envs.World | None = None
    in_pymunk: bool = False

    def record(self, world: Any, key: jax.Array, episodes: int, steps: int) -> cj.Trajectories:
        if self.in_pymunk:  # In metres and metres a minute, far from the origin, with no bounds.
            data = pymunk_gas.record(world, key, episodes, steps)
            return data.replace(states=data.states * [0.01, 0.01, 0.6, 0.6] + [500, -80, 0, 0])
        return self.sensor(cj.simulate(world, key, episodes, steps), jax.random.split(key)[0])


CASES = {
    "hard_spheres": Case(envs.HardSpheres()),
    "pymunk": Case(envs.HardSpheres(), in_pymunk=True),
    "mixed_gas": Case(envs.MixedGas()),
    "soft_forces": Case(envs.SoftForces()),
    "food_chain": Case(envs.FoodChain()),
    "switchboard": Case(envs.Switchboard()),
    "pusher": Case(envs.Pusher()),
    "mujoco": Case(envs.MujocoBalls()),
    "positions_only": Case(envs.HardSpheres(), envs.Sensor(positions_only=True)),
    "noisy": Case(envs.HardSpheres(), envs.Sensor(observation_noise=0.02)),
    "2000_transitions": Case(envs.HardSpheres(), episodes=10),
    "5_to_10000_discs": Case(envs.HardSpheres(5), test_world=envs.HardSpheres(10_000)),
    "no_interaction": Case(envs.Drifters()),
    "constant_kicks": Case(envs.Drifters(kick_rate=1.0, speed=0.5), episodes=100),
    "wind": Case(envs.Drifters(wind=2.0)),
}

_OUT = flags.DEFINE_string("out", None, "Folder for report.json. Finished runs in it are kept.")
_CASES = flags.DEFINE_list("cases", list(CASES), "Which cases.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "Seeds of each case, for the data and the learner.")


def run_case(case: Case, seed: int) -> dict[str, Any]:
    """Scores on fresh episodes, with the verdict of the run itself."""
    data_key, test_key, key = jax.random.split(jax.random.key(seed), 3)
    model = cj.discover(case.record(case.world, data_key, case.episodes, 200), key)
    size = (1, 50) if case.test_world else (64, 200)
    test = case.record(case.test_world or case.world, test_key, *size)
    return {
        **cj.evaluate(model, test),
        "verdict": model.report["verdict"],
        "seconds": model.report["seconds"],
        "distance_f1": best_distance_f1(test, model),
    }


def best_distance_f1(data: cj.Trajectories, model: cj.Model) -> float | None:
    """F1 of linking all pairs within one distance, tuned on the very truth it is scored by."""
    layout = find_layout(data.feature_names, data.states.shape[-1])
    true = data.true_edges()
    if not layout.position or true is None or not len(true):
        return None
    data = data.replace(graphs=None, edges=true)
    frames, pairs = data.live, []
    for scenes in model.schema.scenes(data, frames, min(data.num_objects - 1, 14)):
        effects = np.repeat(scenes.index, scenes.senders.shape[1], axis=0)
        pairs.append(np.insert(effects, 2, scenes.index[scenes.senders.ravel(), 2], axis=1))
    listed = np.concatenate(pairs)

    def distance(edges: np.ndarray) -> np.ndarray:
        episode, step, *ends = edges.T
        cause, effect = (data.states[episode, step, end][:, layout.position] for end in ends)
        return np.linalg.norm(cause - effect, axis=1)

    def f1(reach: float) -> float:
        scorer, linked = GraphScorer(delay=not layout.velocity), listed[distances <= reach]
        scorer.add(data, frames, linked, np.ones(len(linked)))
        return scorer.result()["f1"] or 0.0

    distances = distance(listed)
    return max(map(f1, np.quantile(distance(true), np.linspace(0.3, 1, 29))))


def table(report: dict[str, dict[str, Any]]) -> str:
    """Markdown, with the worst seed of each figure."""
    lines = [
        "| Case | True edges | F1 | Posterior | Distance | MSE | Verdict | Seconds |",
        "|---" * 8 + "|",
    ]
    for name, by_seed in report.items():
        runs = list(by_seed.values())
        share = np.mean([run["true_edge_share"] for run in runs])
        scores = [f"{max(run['edge_share'] for run in runs):.4%} of pairs linked", "", ""]
        if share:
            scores = [
                f"{min(run.get('within_one_step', run)['f1'] for run in runs):.3f}",
                f"{min(run['posterior']['f1'] for run in runs):.3f}",
                f"{max(run['distance_f1'] for run in runs):.3f}" if runs[0]["distance_f1"] else "",
            ]
        mse = [run["velocity_mse_ratio"] for run in runs if "velocity_mse_ratio" in run]
        cells = [
            f"`{name}`",
            f"{100 * share:.2g}%",
            *scores,
            f"{max(mse):.3f}" if mse else "",
            ", ".join(sorted({run["verdict"] for run in runs})),
            f"{max(run['seconds'] for run in runs):.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main(_: list[str]) -> None:
    path = Path(str(_OUT.value)) / "report.json"
    report = json.loads(path.read_text()) if path.exists() else {}
    for seed in range(_SEEDS.value):
        for name in _CASES.value:
            if str(seed) not in report.get(name, {}):
                start, result = time.perf_counter(), run_case(CASES[name], seed)
                report.setdefault(name, {})[str(seed)] = result
                outputs.write_json(path, report)
                seconds = time.perf_counter() - start
                print(f"{name}, seed {seed}: F1 {result['f1']:.3f}, {seconds:.0f} s", flush=True)
    print(table(report))


if __name__ == "__main__":
    flags.mark_flag_as_required("out")
    app.run(main)

"""Default discovery on every world, beside linking objects within the best fixed distance.

python -m experiments.worlds --out=DIR
"""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax import envs
from causal_jax.analysis.scores import GraphScorer
from causal_jax.data import outputs
from causal_jax.data.layout import find_layout
from causal_jax.model.space import nearest
from experiments import pymunk_gas, runs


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


def train(case: Case, seed: int, config: cj.DiscoverConfig) -> tuple[cj.Model, cj.Trajectories]:
    """A model, and fresh episodes to score it on."""
    data_key, test_key, key = jax.random.split(jax.random.key(seed), 3)
    model = cj.discover(case.record(case.world, data_key, case.episodes, 200), key, config)
    size = (1, 50) if case.test_world else (64, 200)
    return model, case.record(case.test_world or case.world, test_key, *size)


def run_case(case: Case, seed: int) -> dict[str, Any]:
    """Scores on fresh episodes, with the verdict of the run itself."""
    model, test = train(case, seed, cj.DiscoverConfig())
    return {
        **cj.evaluate(model, test),
        "verdict": model.report["verdict"],
        "chosen": model.report["chosen"],
        "seconds": model.report["seconds"],
        "distance_f1": best_distance_f1(test),
    }


def best_distance_f1(data: cj.Trajectories) -> float | None:
    """F1 of linking all pairs within one distance, tuned on the very truth it is scored by."""
    layout = find_layout(data.feature_names, data.states.shape[-1])
    true = data.true_edges()
    if not layout.position or true is None or not len(true):
        return None
    data = data.replace(graphs=None, edges=true)
    frames = data.live
    points = data.states[:, :-1][frames][..., layout.position]
    near = nearest(
        points, data.observed[frames], min(data.num_objects - 1, 14), np.zeros(len(layout.position))
    )
    frame, effect, _ = np.nonzero(near >= 0)
    listed = np.column_stack([np.argwhere(frames)[frame], near[near >= 0], effect])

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


def summarise(name: str, seeds: list[dict[str, Any]]) -> list[Any]:
    """A row of the table, with the worst seed of each figure."""
    share = runs.mean(seeds, "true_edge_share")
    scores: list[Any] = [f"{max(run['edge_share'] for run in seeds):.4%} of pairs linked", "", ""]
    if share:
        scores = [
            min(run.get("within_one_step", run)["f1"] for run in seeds),
            min(run["posterior"]["f1"] for run in seeds),
            max(run["distance_f1"] or "" for run in seeds),
        ]
    return [
        f"`{name}`",
        f"{100 * share:.2g}%",
        *scores,
        max(run.get("velocity_mse_ratio", "") for run in seeds),
        ", ".join(sorted({run["verdict"] for run in seeds})),
        round(max(run["seconds"] for run in seeds)),
    ]


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    cases = flags.DEFINE_list("cases", list(CASES), "Which cases.")
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each case.", lower_bound=1)

    def main(_: list[str]) -> None:
        jobs = {name: functools.partial(run_case, CASES[name]) for name in cases.value}
        done = runs.finish(Path(out.value), jobs, seeds.value)
        by_seed = {name: dict(enumerate(results)) for name, results in done.items()}
        outputs.write_json(Path(out.value) / "report.json", by_seed)
        header = ["Case", "True edges", "F1", "Posterior", "Distance", "MSE", "Verdict", "Seconds"]
        print(runs.table(header, map(summarise, done, done.values())))

    app.run(main)

"""Models of standard tasks from random actions: their errors, edges, augmentation and plans.

python -m experiments.gym_models --out=DIR [--data=FOLDER]

The folder holds `spriteworld.npz` and `slide.npz`, which docs/results.md describes.
"""

import functools
import warnings
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

import causal_jax as cj
from causal_jax import control
from causal_jax.analysis.scores import precision_recall
from causal_jax.model.factored import Factored
from causal_jax.training.regression import fit_mlp
from experiments import control_trials, runs
from experiments.gym_tasks import STEPS, TASKS, Simulator, TrueWorld

_TRANSITIONS, _TESTED, _DIFFERENTIATED, _PLAYED = 20_000, 4000, 300, 12
_NUDGE, _NOTABLE = 1e-3, 0.1  # In deviations.


def flat(data: cj.Trajectories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The state `[R, N]`, action `[R, A]` and change `[R, N]` of every transition."""
    assert data.actions is not None
    states = data.states[..., 0].astype(float)
    return states[:, :-1][data.live], data.actions[data.live], np.diff(states, axis=1)[data.live]


def true_edges(task: str, data: cj.Trajectories, rows: np.ndarray) -> np.ndarray:
    """`[R, cause, effect]`, where the standardised Jacobian is notable."""
    step, (states, actions, changes) = Simulator(task), flat(data)
    nudges = _NUDGE * np.diag(states.std(0))
    slopes = np.array(
        [
            [step(state + x, action) - step(state - x, action) for x in nudges]
            for state, action in zip(states[rows], actions[rows], strict=True)
        ]
    )
    spread = np.where(changes.any(0), changes.std(0), np.inf)
    return np.asarray(abs(slopes) / (2 * _NUDGE) / spread > _NOTABLE)


def relative_error(guess: np.ndarray, change: np.ndarray) -> float:
    """The squared error over the variance, as the mean over the variables that change."""
    varies = change.any(0)
    return float((np.square(guess - change).mean(0)[varies] / change.var(0)[varies]).mean())


def score(task: str, model: cj.Model, data: cj.Trajectories) -> dict[str, float]:
    found, (states, _, changes) = model.predict(data), flat(data)
    rows = np.linspace(0, len(states) - 1, _DIFFERENTIATED).astype(int)
    others = ~np.eye(data.num_objects, dtype=bool)
    true = true_edges(task, data, rows)[:, others]
    said = found.edge_probs[data.live][rows][:, others] >= 0.5
    right, error = (
        (said & true).sum(),
        relative_error(found.next_states[data.live] - states, changes),
    )
    return precision_recall(right, said.sum(), right, true.sum()) | {"error": error}


def plain_error(model: cj.Model, train: cj.Trajectories, test: cj.Trajectories, seed: int) -> float:
    """Of an MLP with as many weights as f, trained by Adam for as many updates."""
    assert isinstance(model.causes, Factored) and model.config
    width = int(sum(x.size for x in jax.tree.leaves(model.causes.params)) ** 0.5)
    (*x, y), (*unseen, changes), updates = flat(train), flat(test), 2 * model.config.updates
    mlp = fit_mlp(np.hstack(x), y, np.random.default_rng(seed), width=width, updates=updates)
    return relative_error(np.asarray(mlp(np.hstack(unseen))), changes)


def confirm(task: str, world: control.Learned, data: cj.Trajectories) -> dict[str, float | None]:
    """The share of proposals that are kept, and of those that the simulator reproduces."""
    with warnings.catch_warnings(action="ignore"):
        new, kept = control.augment(world, jax.random.key(0), control.transitions(world, data))
    step, tolerance = Simulator(task), _NOTABLE * flat(data)[2].std(0) + 1e-9
    right = [
        (abs(step(state, action) - after) <= tolerance).all()
        for state, action, after in zip(*(np.asarray(x)[kept] for x in new[:3]), strict=True)
    ]
    return {"kept": float(kept.mean()), "confirmed": float(np.mean(right)) if right else None}


def play(task: str, planner: control.Planner, at_random: bool, seed: int) -> float:
    """The mean return in the true task, from Gymnasium's first states and under its time limit."""
    env, hold, world = gymnasium.make(task), planner.hold, planner.world
    assert env.spec and env.spec.max_episode_steps and world.action_range is not None
    starts = np.array([env.reset(seed=1000 * seed + i)[0] for i in range(_PLAYED)])
    (low, high), moves = world.action_range, env.spec.max_episode_steps // hold

    def step(carry: tuple, action: jax.Array) -> tuple[tuple, jax.Array]:
        state, over = carry
        after, reward, ends = STEPS[task](state, action)
        return (jnp.where(over, state, after), over | ends), reward * ~over

    def move(carry: tuple, key: jax.Array) -> tuple[tuple, jax.Array]:
        now, plan = carry
        actions = jax.random.uniform(key, (hold, 1), minval=low, maxval=high)
        actions = actions.round() if world.action_choices else actions
        if not at_random:
            plan = planner(key, now[0], plan)
            actions = plan[:1].repeat(hold, 0)
        now, rewards = jax.lax.scan(step, now, actions)
        return (now, plan), rewards.sum()

    def episode(start: tuple[jax.Array, jax.Array]) -> jax.Array:
        carry = (start[0], False), jnp.zeros((planner.moves, 1))
        return jax.lax.scan(move, carry, jax.random.split(start[1], moves))[1].sum()

    keys = jax.random.split(jax.random.key(seed), _PLAYED)
    return float(jax.lax.map(episode, (starts, keys)).mean())


def plan(task: str, world: control.Learned, seed: int) -> dict[str, float]:
    ours, true = control.Planner(world), control.Planner(TrueWorld(task, world))
    players = {"planned": (ours, False), "true": (true, False), "random": (true, True)}
    return {name: play(task, *player, seed) for name, player in players.items()}


def run(task: str, seed: int) -> dict:
    train, test = (
        cj.record_gym(task, 2 * seed + i, transitions=count)
        for i, count in enumerate((_TRANSITIONS, _TESTED))
    )
    model = cj.discover(train, jax.random.key(seed))
    world, report = control.Learned(model, test), model.report
    return {
        **score(task, model, test),
        **confirm(task, world, test),
        **(plan(task, world, seed) if task in STEPS else {}),
        **{name: report[name] for name in ("verdict", "seconds")},
        "held_out": report["evidence"]["relative_errors"]["model"],
        "joint": report["evidence"]["relative_errors"]["ungated_network"],
        "plain": plain_error(model, train, test, seed),
    }


def run_recording(path: str, seed: int) -> dict:
    """F1 of the edges between objects and of the action's, on held-out episodes."""
    data = cj.load(path)
    model = cj.discover(data, jax.random.key(seed))
    report = model.report
    if data.graphs is not None:
        return {
            "objects": report["f1"],
            "action": report["action"]["f1"],
            "seconds": report["seconds"],
        }
    found, truth, episodes = model.predict(data), np.load(path), [x[0] for x in report["held_out"]]

    def f1(probs: np.ndarray, true: np.ndarray) -> float:
        said, true = probs[episodes] >= 0.5, true[episodes]
        return float(2 * (said & true).sum() / (said.sum() + true.sum()))

    return {
        "objects": f1(found.edge_probs[..., 0, 1], truth["contact"]),
        "action": f1(np.asarray(found.action_probs)[..., 1], truth["control"]),
        "seconds": report["seconds"],
    }


def report(done: dict[str, list[dict]]) -> None:
    errors, rows = ("error", "plain", "held_out", "joint"), []
    for task in TASKS:
        mean = functools.partial(runs.mean, done[task])
        rows.append(
            [f"`{task}`", runs.count_verdicts(done[task]), mean("f1")]
            + [f"{mean(name):.2g}" for name in errors]
            + [f"{mean('kept'):.0%}", round(max(x["seconds"] for x in done[task]))]
        )
    header = ["Task", "Verdict", "F1", "Error", "Plain MLP", "Held out", "Joint", "Kept", "Seconds"]
    print(runs.table(header, rows))
    for task in STEPS:
        ours, true, random = (runs.mean(done[task], x) for x in ("planned", "true", "random"))
        share = (ours - random) / (true - random)
        print(f"{task}: return {ours:.0f}, true {true:.0f}, random {random:.0f}, share {share:.2f}")
    names = ("objects", "action", "seconds")
    rows = [[n, *(runs.mean(x, name) for name in names)] for n, x in done.items() if n not in TASKS]
    print(runs.table(["Recording", "Objects", "Action", "Seconds"], rows))


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    folder = flags.DEFINE_string("data", None, "Folder of recordings.")
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each task.", lower_bound=1)

    def main(_: list[str]) -> None:
        jobs = {task: functools.partial(run, task) for task in TASKS}
        for name in ("spriteworld", "slide") if folder.value else ():
            jobs[name] = functools.partial(run_recording, f"{folder.value}/{name}.npz")
        report(runs.finish(Path(out.value), jobs, seeds.value))
        job = {"pusher": control_trials.planning_by_default}
        found = runs.finish(Path(out.value), job, seeds.value)["pusher"]
        ours, true, random = (runs.mean(found, x) for x in ("ours", "true", "random"))
        print(f"The pusher among 12 bystanders: share {(ours - random) / (true - random):.2f}")

    app.run(main)

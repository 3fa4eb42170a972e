"""Models of Gymnasium's tasks from random actions, against their simulators.

python -m experiments.gym_models --out=DIR
"""


import gymnasium
import jax
import numpy as np

import causal_jax as cj
from causal_jax.analysis.scores import precision_recall

TASKS = ("CartPole-v1", "Pendulum-v1", "Hopper-v5", "Reacher-v5")
_TRANSITIONS, _TESTED, _DIFFERENTIATED = 20_000, 4000, 300
_NUDGE, _NOTABLE = 1e-3, 0.1  # In deviations.


class Simulator:
    """A task's step from any observation."""

    def __init__(self, task: str) -> None:
        self.task, self.env = task, gymnasium.make(task).unwrapped
        self.env.reset(seed=0)

    def __call__(self, seen: np.ndarray, action: np.ndarray) -> np.ndarray:
        env = self.env
        if self.task == "CartPole-v1":
            vars(env).update(state=seen, steps_beyond_terminated=None)
            return np.asarray(env.step(int(action[0]))[0], float)
        if self.task == "Pendulum-v1":
            vars(env).update(state=np.array([np.arctan2(seen[1], seen[0]), seen[2]]))
        elif self.task == "Hopper-v5":
            env.set_state(np.append(0, seen[:5]), seen[5:])  # type: ignore[attr-defined]
        else:
            angles = np.arctan2(seen[2:4], seen[:2])
            env.set_state(np.append(angles, seen[4:6]), np.append(seen[6:8], [0, 0]))  # type: ignore[attr-defined]
        return np.asarray(env.step(action)[0], float)


def flat(data: cj.Trajectories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The state `[R, N]`, action `[R, A]` and change `[R, N]` of every transition."""
    assert data.actions is not None
    states = data.states[..., 0].astype(float)
    return states[:, :-1][data.live], data.actions[data.live], np.diff(states, axis=1)[data.live]


def true_edges(task: str, data: cj.Trajectories, rows: np.ndarray) -> np.ndarray:
    """`[R, cause, effect]`, where the standardised Jacobian of the change is notable."""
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
    right = (said & true).sum()
    return precision_recall(right, said.sum(), right, true.sum()) | {
        "error": relative_error(found.next_states[data.live] - states, changes),
        "true_share": float(true.mean()),
    }


def run(task: str, seed: int) -> dict:
    train, test = (
        cj.record_gym(task, 2 * seed + i, transitions=count)
        for i, count in enumerate((_TRANSITIONS, _TESTED))
    )
    model = cj.discover(train, jax.random.key(seed))
    return score(task, model, test) | {x: model.report[x] for x in ("verdict", "seconds")}

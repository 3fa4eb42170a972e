"""SAC with our replay buffer, against the same agent with a plain one.

pip install mpe2 tfp-nightly && pip install --no-deps sbx-rl
python -m experiments.agents --out=DIR

SBX is Stable-Baselines3 with its updates in JAX. Every arm has the same agent and the same number
of updates for each step. `true_graph` is a baseline that sees the truth.
"""

import functools
import time
from pathlib import Path

import jax
import numpy as np
from absl import app, flags
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from causal_jax.control import Transitions
from causal_jax.control.sb3 import CausalReplayBuffer
from causal_jax.training.regression import Regressor, fit_mlp
from experiments import runs
from experiments.agent_tasks import TASKS

_ARMS = ("plain", "ours", "true_graph", "rollouts")
_UPDATES, _EVERY, _TESTS, _EPISODES = 4, 50, 8, 50  # Updates a step, in bursts; then the tests.


class RolloutBuffer(CausalReplayBuffer):
    """Plain model-based rollouts: one step of an MLP from a recorded state, by a fresh action."""

    mlp: Regressor

    def learn(self) -> None:
        real = self.read(np.arange(self.size()), np.zeros(self.size(), int))
        changes = (real.next_state - real.state).reshape(self.size(), -1)
        x, y = self._inputs(real), np.column_stack([changes, real.reward])
        fresh, rng = np.arange(len(x)) % 10 == 0, np.random.default_rng(0)
        self.varies, validation = np.ptp(y, 0) > 0, (x[fresh], y[fresh])
        self.mlp = fit_mlp(
            x[~fresh], y[~fresh], rng, width=128, updates=3000, validation=validation
        )
        self.proposes = True

    def propose(self) -> Transitions:
        real = self.draw(1024)
        new = real._replace(action=np.roll(real.action, 1, 0))
        guess = np.asarray(self.mlp(self._inputs(new))) * self.varies
        after, reward = new.state + guess[:, :-1].reshape(new.state.shape), guess[:, -1]
        if self.reward:
            reward = np.asarray(jax.jit(jax.vmap(self.reward))(new.state, new.action, after))
        return new._replace(next_state=after, reward=reward)

    def _inputs(self, some: Transitions) -> np.ndarray:
        return np.hstack([x.reshape(len(x), -1) for x in some[:2]])


def run(case: str, seed: int) -> dict:
    """The return after each eighth of the plain agent's steps. Other arms stop at a quarter."""
    from sbx import SAC

    name, arm = case.split("-")
    task, start = TASKS[name](), time.perf_counter()
    buffers: dict[str, type[ReplayBuffer]] = {"plain": ReplayBuffer, "rollouts": RolloutBuffer}
    settings = {"plain": {}, "true_graph": task.settings | {"world": task.true}}
    env = VecNormalize(DummyVecEnv([task.make]), norm_reward=False)
    agent = SAC(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        learning_starts=1000,
        batch_size=128,
        gamma=task.discount,
        train_freq=_EVERY,
        gradient_steps=_EVERY * _UPDATES,
        ent_coef="auto_0.1",
        replay_buffer_class=buffers.get(arm, CausalReplayBuffer),
        replay_buffer_kwargs=settings.get(arm, task.settings),
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
    )
    test = VecNormalize(DummyVecEnv([lambda: Monitor(task.make())]), False, norm_reward=False)
    returns = []
    for _ in range(_TESTS if arm == "plain" else _TESTS // 4):
        agent.learn(task.steps // _TESTS, reset_num_timesteps=False)
        test.obs_rms = env.obs_rms
        test.seed(10**6 + seed)
        returns.append(float(np.mean(evaluate_policy(agent, test, _EPISODES)[0])))
    return {"returns": returns, "steps": task.steps, "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    out = flags.DEFINE_string("out", None, "Folder. Finished runs in it are kept.", required=True)
    tasks = flags.DEFINE_multi_enum("tasks", [*TASKS], [*TASKS], "Which.")
    seeds = flags.DEFINE_integer("seeds", 3, "Seeds of each arm.", lower_bound=1)

    def main(_: list[str]) -> None:
        for name in tasks.value:
            jobs = {f"{name}-{arm}": functools.partial(run, f"{name}-{arm}") for arm in _ARMS}
            done = runs.finish(Path(out.value), jobs, seeds.value)
            steps = done[f"{name}-plain"][0]["steps"] // _TESTS * np.arange(1, _TESTS + 1)
            rows = ([x, *(f"{r:.1f}" for r in runs.mean(done[x], "returns"))] for x in jobs)
            print(runs.table(["Return after", *map(str, steps)], rows))

    app.run(main)

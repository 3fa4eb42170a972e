"""SAC with our replay buffer, against the same agent with a plain one.

pip install mpe2 tfp-nightly && pip install --no-deps sbx-rl
python -m experiments.agents --out=DIR

SBX is Stable-Baselines3 with its updates in JAX. Every arm has the same agent and the same number
of updates for each step. `true_graph` is a baseline that sees the truth, and `shuffled` one that
uses no graph, and only swaps objects that are alike.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from absl import app, flags
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from causal_jax.control import Transitions
from causal_jax.control.interface import Reward
from causal_jax.control.sb3 import CausalReplayBuffer
from causal_jax.training.regression import Regressor, fit_mlp
from experiments import runs
from experiments.agent_tasks import TASKS

_ARMS = ("plain", "ours", "true_graph", "shuffled", "rollouts")
_EVERY, _TESTS, _EPISODES = 50, 8, 50  # Steps between bursts of updates; then the tests.


class ShuffledBuffer(CausalReplayBuffer):
    """No graph: whole recorded transitions, in which objects of one kind swap places."""

    def learn(self) -> None:
        self.proposes = True

    def propose(self) -> Transitions:
        real, kinds = self.draw(1024), np.asarray(self.types)
        order = np.empty((len(real.state), len(kinds), 1), int)
        mixed = np.argsort(kinds + np.random.random(order.shape[:2]))
        order[:, np.argsort(kinds), 0] = mixed
        state, action, after = (
            np.take_along_axis(x, order, 1) if x.ndim == 3 else x for x in real[:3]
        )
        reward = np.asarray(_rewards(self.reward, state, action, after))
        return Transitions(state, action, after, reward, real.terminated)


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
            reward = np.asarray(_rewards(self.reward, new.state, new.action, after))
        return new._replace(next_state=after, reward=reward)

    def _inputs(self, some: Transitions) -> np.ndarray:
        return np.hstack([x.reshape(len(x), -1) for x in some[:2]])


@jax.jit(static_argnums=0)
def _rewards(reward: Reward, state: jax.Array, action: jax.Array, after: jax.Array) -> jax.Array:
    return jax.vmap(reward)(state, action, after)


def _networks(view: Callable[[jax.Array], jax.Array]) -> dict[str, type]:
    """SBX's actor and critics, reading a `view` of the observations."""
    from sbx.common.policies import SquashedGaussianActor, VectorCritic

    class Actor(SquashedGaussianActor):
        def __call__(self, states: jax.Array) -> object:
            return super().__call__(view(states))

    class Critics(VectorCritic):
        def __call__(self, states: jax.Array, actions: jax.Array) -> object:
            return super().__call__(view(states), actions)

    return {"actor_class": Actor, "vector_critic_class": Critics}


def run(case: str, seed: int) -> dict:
    """The return after each eighth of the plain agent's steps. Other arms stop at a quarter."""
    from sbx import SAC

    name, arm = case.split("-")
    task, start = TASKS[name](), time.process_time()
    buffers: dict[str, type[ReplayBuffer]] = {
        "plain": ReplayBuffer,
        "shuffled": ShuffledBuffer,
        "rollouts": RolloutBuffer,
    }
    settings = {"plain": {}, "true_graph": task.settings | {"world": task.true}}
    env = VecNormalize(DummyVecEnv([task.make] * task.copies), True, not task.view, False)
    agent = SAC(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        learning_starts=1000,
        batch_size=128,
        train_freq=_EVERY // task.copies,
        gradient_steps=_EVERY * task.updates,
        replay_buffer_class=buffers.get(arm, CausalReplayBuffer),
        replay_buffer_kwargs=settings.get(arm, task.settings),
        policy_kwargs={"net_arch": [64, 64]} | (_networks(task.view) if task.view else {}),
        seed=seed,
        **task.agent,
    )

    def test(seed: int) -> float:
        if task.test:
            return task.test(lambda seen: agent.predict(seen, deterministic=True)[0], seed)
        fresh = VecNormalize(DummyVecEnv([lambda: Monitor(task.make())]), False, norm_reward=False)
        fresh.obs_rms = env.obs_rms
        fresh.seed(seed)
        return float(np.mean(evaluate_policy(agent, fresh, _EPISODES)[0]))

    returns = []
    for _ in range(_TESTS if arm == "plain" else _TESTS // 4):
        agent.learn(task.steps // _TESTS, reset_num_timesteps=False)
        returns.append(test(10**6 + seed))
    return {"returns": returns, "steps": task.steps, "seconds": time.process_time() - start}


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

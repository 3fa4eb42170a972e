"""Time to a reward of 2.2 in the interventional quiz: ours, then sb3-contrib's RecurrentPPO.

pip install sb3-contrib
python -m experiments.quiz_speed
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import app, flags

from causal_jax import meta
from causal_jax.meta.gym import QuizEnv

_SEED = flags.DEFINE_integer("seed", 0, "Seed of both learners.")
_PATIENCE = flags.DEFINE_float("patience", 22, "Stop the peer at this multiple of our time.")
_GOAL, _TEST_EPISODES = 2.2, 10_000

# Copies of the environment, and settings. The second has the paper's LSTM and discount.
_PEERS: dict[str, tuple[int, dict[str, Any]]] = {
    "defaults": (8, {}),
    "batched": (
        64,
        {
            "n_steps": 10,
            "batch_size": 320,
            "n_epochs": 4,
            "learning_rate": 3e-3,
            "gamma": 0.93,
            "ent_coef": 0.05,
            "vf_coef": 0.05,
            "policy_kwargs": {
                "lstm_hidden_size": 192,
                "net_arch": [],
                "shared_lstm": True,
                "enable_critic_lstm": False,
            },
        },
    ),
}

_CHOSEN = flags.DEFINE_list("peers", list(_PEERS), "Which of RecurrentPPO's settings.")

Policy = Callable[[meta.Observation, Any], tuple[Any, Any]]  # On a batch, with its memory.


def score(policy: Policy) -> float:
    """The mean reward of the same held-out episodes, whoever plays them."""
    quiz, key = meta.Quiz(), jax.random.key(2**31)
    keys = jax.random.split(key, (quiz.info_steps + 2, _TEST_EPISODES))
    state, seen = jax.vmap(lambda key: quiz.init(key, meta.Split.TEST))(keys[0])
    total, memory = 0.0, None
    for step_keys in keys[1:]:
        action, memory = policy(seen, memory)
        state, seen, _ = _step(step_keys, state, action)
        total += float(seen.reward.mean())
    return total


_step = jax.jit(jax.vmap(meta.Quiz().step))


def time_ours(seed: int) -> tuple[float, float]:
    """Trains for ever longer until one run gets there. The time is that of all, compilation too."""
    spent, key = 0.0, jax.random.key(seed)
    for episodes in 25_600 * 2 ** np.arange(8):
        start = time.perf_counter()
        agent = meta.train(key, meta.AgentConfig(episodes=int(episodes)))
        spent += time.perf_counter() - start
        reward = score(lambda seen, memory: jax.vmap(agent.act, (None, 0, 0))(key, memory, seen))  # noqa: B023
        if reward >= _GOAL:
            break
    return spent, reward


def time_peer(name: str, seed: int, limit: float) -> tuple[float, float]:
    """Trains until it gets there or `limit` seconds pass. Scoring is off the clock, and so is
    the round in which it gets there.
    """
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    copies, settings = _PEERS[name]
    envs = make_vec_env(QuizEnv, n_envs=copies, seed=seed)
    peer = RecurrentPPO("MlpLstmPolicy", envs, seed=seed, **settings)
    spent, best = 0.0, -np.inf
    while best < _GOAL and spent < limit:
        start = time.perf_counter()
        peer.learn(40_960, reset_num_timesteps=False)
        seconds = time.perf_counter() - start
        reward = score(
            lambda seen, memory: peer.predict(np.asarray(seen.vector()), memory, deterministic=True)
        )
        best, spent = max(best, reward), spent + seconds * (reward < _GOAL)
        print(
            f"  RecurrentPPO: {reward:.3f} after {spent:.0f} s, {peer.num_timesteps // 5} episodes",
            flush=True,
        )
    return spent, best


def main(_: list[str]) -> None:
    ours, reward = time_ours(_SEED.value)
    print(f"causal_jax: {reward:.3f} after {ours:.1f} s", flush=True)
    for name in _CHOSEN.value:
        theirs, reward = time_peer(name, _SEED.value, _PATIENCE.value * ours)
        ratio = f"{'' if reward >= _GOAL else 'more than '}{theirs / ours:.1f}"
        print(f"RecurrentPPO, {name}: at best {reward:.3f} in {theirs:.0f} s. Ratio: {ratio}")


if __name__ == "__main__":
    app.run(main)

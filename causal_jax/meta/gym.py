"""The quiz as a Gymnasium environment, for outside agents. Needs the `gym` extra."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.meta.models import Split
from causal_jax.meta.quiz import Quiz
from causal_jax.meta.tasks import try_actions

_EPISODES_AT_ONCE = 1024


class QuizEnv(gymnasium.Env):
    """Observations are `Observation.vector()`. Actions below V probe a node, and the rest answer.

    A call into JAX for every step would be the slowest part of an outside trainer. So batches of
    episodes are drawn ahead, with the result of every action at every step, and `step` looks up.
    """

    def __init__(
        self, quiz: Quiz | None = None, split: Split = Split.TRAIN, render_mode: None = None
    ) -> None:
        require(render_mode is None, "this environment does not render")
        self.quiz, self.split = quiz or Quiz(), split
        size = self.quiz.num_visible
        self.action_space = gymnasium.spaces.Discrete(2 * size)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4 * size + 1,), np.float32)
        self._ahead: list[tuple[np.ndarray, np.ndarray]] = []
        self._time: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._ahead:
            key = jax.random.key(self.np_random.integers(2**31))
            self._ahead = list(
                zip(*jax.device_get(_draw(self.quiz, key, int(self.split))), strict=True)
            )
        self._episode, self._time = self._ahead.pop(), 0
        return np.zeros(4 * self.quiz.num_visible + 1, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._time is None:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset")
        if not 0 <= action < 2 * self.quiz.num_visible:
            raise gymnasium.error.InvalidAction(f"{action} is not in {self.action_space}")
        (probes, answers), time = self._episode, self._time
        done = time == self.quiz.info_steps
        seen = answers[action] if done else probes[time, action]
        self._time = None if done else time + 1
        return seen.copy(), float(seen[-1]), done, False, {}


@functools.partial(jax.jit, static_argnums=0)
def _draw(quiz: Quiz, key: jax.Array, split: Split) -> tuple[jax.Array, jax.Array]:
    """Observations `[E, S, 2V, ...]` after each probe, and `[E, 2V, ...]` after each answer."""
    actions = jax.numpy.arange(2 * quiz.num_visible)

    def episode(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        _, probes, answers = try_actions(quiz, key, split, actions)
        return probes.vector(), answers.vector()

    return jax.vmap(episode)(jax.random.split(key, _EPISODES_AT_ONCE))

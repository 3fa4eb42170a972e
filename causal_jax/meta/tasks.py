"""Episodes drawn ahead, with the result of every action, and the sizes of those results."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.meta.models import Split
from causal_jax.meta.quiz import Observation, Quiz, QuizState


class Tasks(NamedTuple):
    """B episodes of S information steps. An agent may read only what its own actions give."""

    samples: jax.Array  # [S, V + 1, V, B], after each probe, and last after none
    cue: jax.Array  # [V, B], one-hot
    outcome: jax.Array  # [V, B], what each answer earns


@dataclasses.dataclass(frozen=True)
class Scales:
    """Root mean squares under random actions. They stand in for any constant of the quiz."""

    fine: float  # Of the values in a sample without a probe.
    coarse: float  # Of those in a sample with one.
    reward: float

    @classmethod
    def measure(cls, tasks: Tasks) -> Self:
        """Over all actions of `tasks`, which may have further leading axes."""
        samples, _, outcome = jax.device_get(tasks)
        parts = samples[..., -1, :, :], samples[..., :-1, :, :], outcome
        return cls(*(float(np.square(x, dtype=float).mean() ** 0.5) or 1.0 for x in parts))


def try_actions(
    quiz: Quiz, key: jax.Array, split: Split, actions: jax.Array
) -> tuple[QuizState, Observation, Observation]:
    """An episode's last state, and what `actions [A]` give in each step `[S, A]` and at its end.

    No action changes what a later one gives. Even the noise that the counterfactual quiz keeps is
    drawn the same way whichever node is set.
    """
    keys = jax.random.split(key, quiz.info_steps + 2)

    def probe(state: QuizState, key: jax.Array) -> tuple[QuizState, Observation]:
        states, seen = jax.vmap(quiz.probe, (None, None, 0))(key, state, actions)
        return jax.tree.map(lambda x: x[0], states), seen

    state, probes = jax.lax.scan(probe, quiz.init(keys[0], split)[0], keys[1:-1])
    return state, probes, jax.vmap(quiz.answer, (None, None, 0))(keys[-1], state, actions)[1]


def draw_tasks(quiz: Quiz, key: jax.Array, split: Split, count: int) -> tuple[QuizState, Tasks]:
    """The hidden side of so many episodes, and the episodes. The batch is the last axis."""

    def draw(key: jax.Array) -> tuple[QuizState, Tasks]:
        state, probes, answers = try_actions(quiz, key, split, jnp.arange(quiz.num_visible + 1))
        return state, Tasks(probes.values, probes.cue[-1, 0], answers.values[0])

    return jax.vmap(draw, out_axes=-1)(jax.random.split(key, count))

"""Learning from reward alone."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.meta.episodes import Player
from causal_jax.meta.models import Split
from causal_jax.meta.quiz import Quiz
from causal_jax.meta.tasks import Tasks, draw_tasks
from causal_jax.training.layers import Array, Params
from causal_jax.training.log import CHUNK

_ANSWER_TEMPERATURE = 0.8  # Like the next, in units of the typical reward.
_ENTROPY_COST = 0.003
_RANDOM_PROBES = 0.1  # The share of training before the probes start to learn.


class Batch(NamedTuple):
    """The input of one update."""

    tasks: Tasks
    gumbel: Array  # [S + 1, V, B], the noise for each action
    left: Array  # [B], the share of training that is left


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def draw_chunk(quiz: Quiz, batch: int, twice: bool, key: jax.Array) -> Tasks:
    """Training tasks `[CHUNK, ..., batch]`. If `twice`, the two halves of a batch are the same."""
    tasks = draw_tasks(quiz, key, Split.TRAIN, CHUNK * batch // (1 + twice))[1]
    return jax.tree.map(
        lambda x: jnp.tile(jnp.moveaxis(x.reshape(*x.shape[:-1], CHUNK, -1), -2, 0), 1 + twice),
        tasks,
    )


@dataclasses.dataclass(frozen=True)
class Loss:
    """Regresses the reward of the answer given, and probes so as to raise the best expected one.

    Rewards vary far more between models than between ways to probe one. So an active agent plays
    each task twice, and each attempt is the other's baseline.
    """

    player: Player

    def __call__(self, params: Params, carry: None, batch: Batch) -> tuple[jax.Array, tuple]:
        left, half, outcome = batch.left[0], len(batch.left) // 2, batch.tasks.outcome
        played = self.player.play(params, batch.tasks, jnp.asarray(batch.gumbel[:-1]), greedy=False)
        unit = self.player.network.scales.reward
        scores = played.scores / unit
        answer = (scores / _ANSWER_TEMPERATURE + batch.gumbel[-1]).argmax(0)
        error = _pick(scores, answer) - _pick(outcome, answer) / unit

        expected = jax.lax.stop_gradient(scores.max(0))
        # Until its expectations mean something, they could lock it into repeating one probe.
        advantage = (expected - jnp.roll(expected, half)) * (left < 1 - _RANDOM_PROBES)
        log_policy = jax.nn.log_softmax(played.probe_logits, 1)
        entropy = -(jnp.exp(log_policy) * log_policy).sum(1)
        gain = advantage * _pick(log_policy, played.probes) + _ENTROPY_COST * left * entropy
        metrics = {
            "reward": _pick(outcome, scores.argmax(0)).mean(),  # For the curve only.
            "value_error": jnp.square(unit * error).mean(),
        }
        return (jnp.square(error) - gain.sum(0)).mean(), (carry, metrics)


def _pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values [..., V, B]` at `index [..., B]`."""
    chosen = jnp.arange(values.shape[-2])[:, None] == index[..., None, :]
    return jnp.where(chosen, values, 0).sum(-2)

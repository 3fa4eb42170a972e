"""Two ways to learn from reward alone. Each plays its own batch of training episodes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from causal_jax.meta.episodes import Player
from causal_jax.meta.models import Split
from causal_jax.meta.quiz import Quiz

Loss = tuple[jax.Array, dict[str, jax.Array]]

_DISCOUNT, _VALUE_COST = 0.93, 0.05
_ANSWER_TEMPERATURE = 3.0
_RANDOM_PROBES = 0.15  # The share of training before the probes start to learn.


def actor_critic(
    player: Player, quiz: Quiz, params: Any, tasks: jax.Array, key: jax.Array, left: jax.Array
) -> Loss:
    """Advantage actor-critic, with an entropy bonus in proportion to the training `left`."""
    play_key, answer_key = jax.random.split(key)
    episodes = player.play(quiz, params, tasks, play_key, Split.TRAIN, greedy=False)
    answer = jax.random.categorical(answer_key, episodes.scores, axis=0)
    reward = _pick(episodes.outcome, answer)
    returns = reward * _DISCOUNT ** jnp.arange(quiz.info_steps, -1, -1)[:, None]
    advantage = returns - episodes.baselines
    logits = jnp.concatenate([episodes.probe_logits, episodes.scores[None]])
    actions = jnp.concatenate([episodes.probes, answer[None]])
    policy = _policy_loss(logits, actions, advantage, entropy_cost=0.25 * left)
    return policy + _VALUE_COST * (advantage**2).sum(0).mean(), {"reward": reward.mean()}


def paired_values(
    player: Player, quiz: Quiz, params: Any, tasks: jax.Array, key: jax.Array, left: jax.Array
) -> Loss:
    """Regresses the reward of the answer given, and probes so as to raise the best expected one.

    Rewards vary far more between models than between ways to probe one. So an active agent plays
    each task twice, and each attempt is the other's baseline.
    """
    play_key, answer_key = jax.random.split(key)
    if player.active:
        tasks = jnp.tile(tasks[: len(tasks) // 2], 2)
    episodes = player.play(quiz, params, tasks, play_key, Split.TRAIN, greedy=False)
    answer = jax.random.categorical(answer_key, episodes.scores / _ANSWER_TEMPERATURE, axis=0)
    error = ((_pick(episodes.scores, answer) - _pick(episodes.outcome, answer)) ** 2).mean()
    expected = episodes.scores.max(0)
    # Until its expectations mean something, they could lock it into repeating one probe.
    advantage = (expected - jnp.roll(expected, len(tasks) // 2)) * (left < 1 - _RANDOM_PROBES)
    policy = _policy_loss(episodes.probe_logits, episodes.probes, advantage, 0.01 * left)
    greedy = _pick(episodes.outcome, episodes.scores.argmax(0)).mean()  # For the curve only.
    return error + policy, {"reward": greedy, "value_error": error}


def _pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values [..., V, B]` at `index [..., B]`."""
    chosen = jnp.arange(values.shape[-2])[:, None] == index[..., None, :]
    return jnp.where(chosen, values, 0).sum(-2)


def _policy_loss(
    logits: jax.Array, actions: jax.Array, advantage: jax.Array, entropy_cost: jax.Array
) -> jax.Array:
    log_policy = jax.nn.log_softmax(logits, 1)
    entropy = -(jnp.exp(log_policy) * log_policy).sum(1)
    gain = stop_gradient(advantage) * _pick(log_policy, actions) + entropy_cost * entropy
    return -gain.sum(0).mean()

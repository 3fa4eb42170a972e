"""What training minimises: plain functions of networks, parameters and a lesson."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from causal_jax.local import inference
from causal_jax.local.causes import Networks
from causal_jax.local.features import Batch
from causal_jax.local.networks import OWN_EVENTS

HOLD = 0.15  # The share of training in which effects come to mean something, before g has a say.
_UNEXPLAINED = 0.1  # In deviations of the change.


class Lesson(NamedTuple):
    """The input of one update."""

    batch: Batch
    noise: jax.Array  # [S, B], logistic
    progress: jax.Array  # [B], the share of training that is done


Metrics = dict[str, jax.Array]
Objective = Callable[[Networks, Any, Lesson], tuple[jax.Array, Metrics]]


def stochastic_em(networks: Networks, params: Any, lesson: Lesson) -> tuple[jax.Array, Metrics]:
    """Infers the causes of each change, then fits f to that sample and g to the posterior."""
    batch, candidates = lesson.batch, len(lesson.batch.valid)
    hold = lesson.progress < HOLD
    # Whichever kind of cause first explains a change keeps it for good. So during the hold, one
    # object in four may have no parents, and only that one may have events of its own.
    turn = jnp.arange(len(hold)) % 4
    causes = networks(params, batch)
    slot = jnp.arange(len(causes.valid))[:, None]
    banned = jnp.where(turn == 1, slot < candidates, slot >= len(slot) - OWN_EVENTS)
    causes = causes._replace(valid=causes.valid & ~(hold & banned))
    active, log_odds = jax.lax.stop_gradient(causes).infer(batch.change, lesson.noise, hold)

    # An edge that is never on never learns, so another one in four blames all of its candidates
    # for whatever it cannot explain. Rare changes are not yet weighted back down.
    left = batch.change - causes.predict(active.at[:candidates].set(False))
    blame = hold & (turn == 0) & (abs(left).max(0) > _UNEXPLAINED)
    tried = active.at[:candidates].set(jnp.where(blame, batch.valid, active[:candidates]))
    weight = jnp.where(hold, 1, batch.weight)
    mean, variance = inference.total(causes.base, causes.effects, tried)
    posterior = jax.nn.sigmoid(log_odds)

    def mismatch(logits: jax.Array) -> jax.Array:
        loss = optax.sigmoid_binary_cross_entropy(logits, posterior[: len(logits)])
        return jnp.where(causes.valid[: len(logits)], loss, 0).sum(0)

    per_object = {
        "dynamics_loss": -inference.log_likelihood(batch.change[:, None] - mean, variance)[0],
        "graph_loss": mismatch(causes.logits),
        "pair_loss": mismatch(causes.pair_logits),
        "parents_per_object": active[:candidates].sum(0),
    }
    metrics = {name: (weight * value).mean() for name, value in per_object.items()}
    return metrics["dynamics_loss"] + metrics["graph_loss"] + metrics.pop("pair_loss"), metrics

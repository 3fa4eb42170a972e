"""What training minimises: plain functions of networks, parameters and an update's inputs."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from causal_jax.model import inference
from causal_jax.model.causes import PRICE, Causes
from causal_jax.model.encoding import Batch
from causal_jax.model.gated import Networks
from causal_jax.model.networks import OWN_EVENTS
from causal_jax.training.layers import Array, Params

# Whichever cause first explains a change keeps it for good, and an edge that is never on never
# learns. So EM is entered in two stages, which end at these shares of the training.
WARM_START = 0.12  # Every candidate, wall and action is on where the own term fails.
FIXED_PRIOR = 0.2  # Causes are inferred free of their price, and g may only raise the prior.
# By now idle edges are gone, and a lower price lets the others grow out to where they are weak.
LOW_PRICE, _REFUND = 0.6, 0.45

_UNEXPLAINED = 0.1  # Like the next two, in deviations of the change.
_NOTABLE_EFFECT = 0.15
_SHRINKAGE = 0.05


class Update(NamedTuple):
    """The input of one update."""

    batch: Batch
    noise: Array  # [S, B], logistic
    progress: Array  # [B], the share of training that is done


Metrics = dict[str, Array]
Objective = Callable[[Networks, Params, Update], tuple[jax.Array, Metrics]]


def stochastic_em(networks: Networks, params: Params, update: Update) -> tuple[jax.Array, Metrics]:
    """Infers the causes of each change, then fits f to that sample and g to the posterior."""
    batch, count = update.batch, len(update.batch.valid)
    warming, early = update.progress < WARM_START, update.progress < FIXED_PRIOR
    causes = _keep_own_events_apart(networks.causes(params, batch), count, warming, early)
    if (
        networks.shape.pointed
    ):  # At first, what befalls the object pointed at is the action's doing.
        pointed_at = early & (causes.prior_logits[count] > 0)
        causes = causes._replace(valid=causes.valid.at[:count].min(~pointed_at))
    size = jnp.sqrt((causes.effects.mean**2).sum(0) + 1e-4)
    active, posterior = _expect(stop_gradient(causes), stop_gradient(size), update)

    mean, variance = inference.total(causes.base, causes.effects, active)
    # At first, keep the features that are easy to predict from drowning the others' gradients.
    damping = stop_gradient(jnp.where(early, jnp.sqrt(variance), 1))
    mean = stop_gradient(mean) + damping * (mean - stop_gradient(mean))

    def mismatch(logits: jax.Array) -> jax.Array:
        loss = optax.sigmoid_binary_cross_entropy(logits, posterior[: len(logits)])
        return jnp.where(causes.valid[: len(logits)], loss, 0).sum(0)

    per_object = {
        "dynamics_loss": -inference.log_likelihood(batch.change[:, None] - mean, variance)[0],
        "graph_loss": mismatch(causes.logits),
        "parents_per_object": posterior[:count].sum(0),
    }
    # Shrinking the effects hands whatever needs no cause back to the own term.
    shrinkage = _SHRINKAGE * warming * (size * causes.valid).sum(0)
    loss = per_object["dynamics_loss"] + per_object["graph_loss"] + mismatch(causes.pair_logits)
    weight = jnp.where(early, 1, batch.weight)  # Rare changes count in full at first.
    metrics = {name: (batch.weight * value).mean() for name, value in per_object.items()}
    return (weight * (loss + shrinkage)).mean(), metrics


def plain_em(networks: Networks, params: Params, update: Update) -> tuple[jax.Array, Metrics]:
    """The same without the staged start."""
    return stochastic_em(networks, params, update._replace(progress=jnp.ones_like(update.progress)))


def _expect(causes: Causes, size: jax.Array, update: Update) -> tuple[jax.Array, jax.Array]:
    """The causes that f is fitted with, and the probabilities that g is fitted to: `[S, B]`."""
    batch, warming = update.batch, update.progress < WARM_START
    held = jnp.maximum(causes.logits, causes.prior_logits) + PRICE
    later = causes.logits + _REFUND * (update.progress > LOW_PRICE)
    prior = causes._replace(logits=jnp.where(update.progress < FIXED_PRIOR, held, later))
    active, log_odds = prior.infer(batch.change, update.noise)

    unexplained = jnp.abs(batch.change - causes.base.mean[:, 0]).max(0) > _UNEXPLAINED
    active = jnp.where(warming, unexplained & causes.valid, active)
    # EM prunes causes far better than it grows them, so g starts from every notable effect.
    log_odds = jnp.where(warming, 4 * jnp.log(size / _NOTABLE_EFFECT), log_odds)
    return active, jax.nn.sigmoid(log_odds) * causes.valid


def _keep_own_events_apart(causes: Causes, count: int, warming: Array, early: Array) -> Causes:
    """At first, own events learn only on one object in eight, which gets no parents."""
    slot = jnp.arange(len(causes.valid))[:, None]
    alone = early & ~warming & (jnp.arange(len(early)) % 8 == 0)
    banned = jnp.where(alone, slot < count, early & (slot >= len(slot) - OWN_EVENTS))
    base = jax.tree.map(lambda term: jnp.where(alone, stop_gradient(term), term), causes.base)
    return causes._replace(valid=causes.valid & ~banned, base=base)

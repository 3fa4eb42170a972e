"""Whom an action reaches: those that it moves, and those that it could steer another into."""

import jax
import jax.numpy as jnp

from causal_jax.model.encoding import Batch, Encoding
from causal_jax.model.gated import Gated
from causal_jax.model.observations import Observations
from causal_jax.training.layers import Array


def could_meet(
    causes: Gated, encoding: Encoding, limits: Array, seen: Observations, batch: Batch, rows: Array
) -> jax.Array:
    """`[K, B]`, the probability of an edge under the action that steers each sender closest.

    `limits [2, A]` bound the action, and `rows [K, B]` are the senders among those `seen`.
    """
    assert encoding.steering is not None
    gains = jnp.asarray(encoding.steering)[seen.types[rows]].transpose(2, 3, 0, 1)  # [A, P, K, B]
    own, senders = batch.own, batch.senders
    towards = (gains * (own.position - senders.position)).sum(1) > 0
    low, high = jnp.asarray(limits, gains.dtype)[..., None, None]
    shift = jnp.where(towards, high, low) - seen.action.T[:, rows]
    push = (gains * shift[:, None]).sum(0)
    action = senders.action + shift / encoding.spread[-len(shift) :, None, None]
    # One action for all changes for the receiver too.
    own = own._replace(action=jnp.where(own.action == senders.action, action, own.action))
    steered = senders._replace(
        flight=senders.flight + push / encoding.length,
        course=senders.course + push / encoding.stride,
        action=action,
    )
    return jax.nn.sigmoid(causes.networks.pairs(causes.params, own, steered)[0]) * batch.valid

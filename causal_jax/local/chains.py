"""Chains within a step: A hits B, then B hits C, so A is a parent of C.

An impulse says when it came, because the change of position is the change of velocity times the
time left. So each pair is judged again, by the same networks, as the events before it left the
two objects. No chain has to be seen in training.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.local.causes import Causes, Networks
from causal_jax.local.features import Batch

_TOO_LATE = 0.97  # An event this near the end of a step has no time to travel.
_SUREST_CHAIN = 0.8


class Kinematics(NamedTuple):
    """Conversions from an encoded change to the parts of an encoded object."""

    position: float  # change of position, to position
    flight: float  # change of velocity, to flight
    velocity: float  # flight, to velocity


def follow(
    networks: Networks,
    params: Any,
    batch: Batch,
    senders: jax.Array,
    causes: Causes,
    units: Kinematics,
) -> tuple[Causes, jax.Array]:
    """Judges each pair again after the events that precede it.

    Args:
      networks: g and f.
      params: their weights.
      batch: whole frames, so that every sender is also one of its objects.
      senders: `[W, B]`, indices into the batch or -1. The first K are the batch's candidates. A
        chain can only start at one of these, so the result is constant in all other objects.
      causes: the networks' output for the batch.
      units: see `Kinematics`.

    Returns:
      The revised causes, and `[W, K, B]`: the probability that sender w hit candidate k first.
    """
    count, size = batch.valid.shape
    axes, direct = networks.shape.axes, senders[:count]
    logits = causes.logits.at[:count].set(causes.pair_logits)
    moved = causes.effects.mean[:axes] * units.position
    turned = causes.effects.mean[axes : 2 * axes] * units.flight
    when = 1 - (moved * turned).sum(0) / ((turned**2).sum(0) + 1e-12)
    happens = causes.valid & (logits >= 0)
    if networks.shape.steered:  # The pairs were judged with the action's push already in.
        happens = happens.at[count].set(False)
    pair_time = jnp.minimum(jnp.where(happens, when, 1)[:count], _TOO_LATE)
    when = jnp.where(happens, when, jnp.inf)
    # The line of flight after an event, traced back to the start of the step.
    kick = jnp.concatenate([moved - turned, turned, turned * units.velocity])

    # [S, K, B]: which events of the object, and which of each candidate, precede their meeting.
    mine = (when[:, None] < pair_time) & ~jnp.eye(len(when), count, dtype=bool)[..., None]
    theirs = when[:, direct] < pair_time
    source = direct[:, direct]
    listed = (source == senders[:, None, None]) & (source >= 0) & theirs[:count]  # [W, K, K, B]
    theirs = theirs.at[:count].set(listed.any(0))

    def shifted(objects: jax.Array, kicks: jax.Array, earlier: jax.Array) -> jax.Array:
        objects = jnp.broadcast_to(objects, (len(objects), count, size))
        return objects.at[: 3 * axes].add(jnp.where(earlier, kicks, 0).sum(1))

    logits_again, effects_again = networks.pairs(
        params,
        shifted(batch.own, kick[:, :, None], mine),
        shifted(batch.senders, kick[:, :, direct], theirs),
    )
    revised = causes._replace(
        logits=logits.at[:count].set(logits_again),
        effects=jax.tree.map(lambda a, b: a.at[:, :count].set(b), causes.effects, effects_again),
    )
    return revised, jnp.where(listed, jax.nn.sigmoid(causes.pair_logits)[:, direct], 0).max(1)


def close(direct: jax.Array, via: jax.Array) -> jax.Array:
    """Edge probabilities `[W, B]` from `direct [K, B]` ones and `follow`'s `via [W, K, B]`."""
    indirect = jnp.minimum(via, direct).max(1)
    # A chain also rests on the estimated order of its events, so it ranks below a sure contact.
    indirect = jnp.minimum(indirect, 0.5 + (2 * _SUREST_CHAIN - 1) * (indirect - 0.5))
    return indirect.at[: len(direct)].max(direct)

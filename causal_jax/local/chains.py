"""Chains within a step: A hits B, then B hits C, so A is a parent of C.

An impulse says when it came, because the change of position is the change of velocity times the
time left. So each pair is judged again, by the same networks, as the events before it left the
two objects. No chain has to be seen in training.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.local.causes import Causes, Networks
from causal_jax.local.features import Batch
from causal_jax.local.networks import OWN_EVENTS, Effects
from causal_jax.training.layers import in_tiles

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
    """Judges each pair and wall again after the events that precede it.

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
    when, kick = _impulses(causes.effects, axes, units)
    happens = causes.valid & (logits >= 0)
    if networks.shape.steered:  # The pairs were judged with the action's push already in.
        happens = happens.at[count].set(False)
    pair_time = jnp.minimum(jnp.where(happens, when, 1)[:count], _TOO_LATE)
    when = jnp.where(happens, when, jnp.inf)

    # [S, K, B]: which events of the object, and which of each candidate, precede their meeting.
    mine = (when[:, None] < pair_time) & ~jnp.eye(len(when), count, dtype=bool)[..., None]
    theirs = when[:, direct] < pair_time
    source = direct[:, direct]
    listed = (source == senders[:, None, None]) & (source >= 0) & theirs[:count]  # [W, K, K, B]
    theirs = theirs.at[:count].set(listed.any(0))

    def shifted(objects: jax.Array, kicks: jax.Array, earlier: jax.Array) -> jax.Array:
        objects = jnp.broadcast_to(objects, (len(objects), count, size))
        return objects.at[: 3 * axes].add(jnp.where(earlier, kicks, 0).sum(1))

    logits_again, effects_again = in_tiles(
        functools.partial(networks.pairs, params),
        shifted(batch.own, kick[:, :, None], mine),
        shifted(batch.senders, kick[:, :, direct], theirs),
    )
    revised = _revise(causes._replace(logits=logits), slice(count), logits_again, effects_again)

    # A contact may also knock an object into a wall, or out of its way.
    walls = slice(-axes - OWN_EVENTS, -OWN_EVENTS)
    met, kick = _impulses(effects_again, axes, units)
    sooner = revised.expected[:count] & (met < jnp.minimum(when[walls].min(0), _TOO_LATE))
    knocked = _knock(batch.own, jnp.where(sooner, kick, 0).sum(1, keepdims=True), axes, units)
    revised = _revise(revised, walls, *in_tiles(functools.partial(networks.walls, params), knocked))
    return revised, jnp.where(listed, jax.nn.sigmoid(causes.pair_logits)[:, direct], 0).max(1)


def _impulses(effects: Effects, axes: int, units: Kinematics) -> tuple[jax.Array, jax.Array]:
    """When in the step each effect came, `[S, B]`, and its kick `[3 P, S, B]`: what it adds to the
    line of flight, traced back to the start of the step."""
    moved = effects.mean[:axes] * units.position
    turned = effects.mean[axes : 2 * axes] * units.flight
    when = 1 - (moved * turned).sum(0) / ((turned**2).sum(0) + 1e-12)
    return when, jnp.concatenate([moved - turned, turned, turned * units.velocity])


def _knock(own: jax.Array, kick: jax.Array, axes: int, units: Kinematics) -> jax.Array:
    """Encoded objects after a kick, with their gaps to the walls."""
    side, gap = jnp.sign(own[3 * axes : 4 * axes]), own[4 * axes : 5 * axes]
    # Traced back, a line that leaves a wall may start behind it, which training never showed.
    gap = jnp.maximum(gap - side * kick[:axes] * units.velocity, jnp.minimum(gap, 0))
    return own.at[: 3 * axes].add(kick).at[4 * axes : 5 * axes].set(gap)


def _revise(causes: Causes, slots: slice, logits: jax.Array, effects: Effects) -> Causes:
    return causes._replace(
        logits=causes.logits.at[slots].set(logits),
        effects=jax.tree.map(lambda old, new: old.at[:, slots].set(new), causes.effects, effects),
    )


def close(direct: jax.Array, via: jax.Array) -> jax.Array:
    """Edge probabilities `[W, B]` from `direct [K, B]` ones and `follow`'s `via [W, K, B]`."""
    indirect = jnp.minimum(via, direct).max(1)
    # A chain also rests on the estimated order of its events, so it ranks below a sure contact.
    indirect = jnp.minimum(indirect, 0.5 + (2 * _SUREST_CHAIN - 1) * (indirect - 0.5))
    return indirect.at[: len(direct)].max(direct)

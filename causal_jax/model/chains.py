"""Chains within a step: A hits B, then B hits C, so A is a parent of C.

An impulse says when it came, because the change of position is the change of velocity times the
time left. So each pair is judged again, by the same networks, as the events before it left the
two objects. No chain has to be seen in training.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.model.causes import Causes
from causal_jax.model.encoding import Batch, Encoding, Nodes, Shape
from causal_jax.model.networks import OWN_EVENTS, Effects
from causal_jax.training.layers import in_tiles

FURTHER_CANDIDATES = 4  # Neighbours that can only act through a nearer one.
_TOO_LATE = 0.97  # An event this near the end of a step has no time to travel.

Judge = Callable[[Nodes, Nodes], tuple[jax.Array, Effects]]


class Kinematics(NamedTuple):
    """Conversions from an encoded change to the fields of an encoded object."""

    position: float  # change of position, to position
    flight: float  # change of velocity, to flight
    velocity: float  # flight, to velocity

    @classmethod
    def of(cls, encoding: Encoding, dt: float) -> "Kinematics":
        layout, scale, length = encoding.layout, encoding.scale, encoding.length
        return cls(
            position=float(scale[list(layout.position)].max() / length),
            flight=float(scale[list(layout.velocity)].max() * dt / length),
            velocity=length / encoding.stride,
        )


def follow(
    pairs: Judge,
    walls: Judge,
    shape: Shape,
    batch: Batch,
    senders: jax.Array,
    causes: Causes,
    units: Kinematics,
) -> Causes:
    """Judges each pair and wall again after the events that precede it.

    Args:
      pairs, walls: the log-odds and effects of each, from objects and their senders.
      shape: of the networks.
      batch: whole frames, so that every sender is also one of its objects.
      senders: `[W, B]`, indices into the batch or -1. The first K are the batch's candidates. A
        chain can only start at one of these, so the result is constant in all other objects.
      causes: the networks' output for the batch.
      units: see `Kinematics`.
    """
    count, axes = len(batch.valid), shape.axes
    direct = senders[:count]
    logits = causes.logits.at[:count].set(causes.pair_logits)
    when, kick = _impulses(causes.effects, axes, units)
    happens = causes.valid & (logits >= 0)
    if shape.steered:  # The pairs were judged with the action's push already in.
        happens = happens.at[count].set(False)
    pair_time = jnp.minimum(jnp.where(happens, when, 1)[:count], _TOO_LATE)
    when = jnp.where(happens, when, jnp.inf)

    # [S, K, B]: which events of the object, and which of each candidate, precede their meeting.
    mine = (when[:, None] < pair_time) & ~jnp.eye(len(when), count, dtype=bool)[..., None]
    theirs = when[:, direct] < pair_time
    source = direct[:, direct]
    listed = (source == senders[:, None, None]) & (source >= 0) & theirs[:count]  # [W, K, K, B]
    theirs = theirs.at[:count].set(listed.any(0))
    logits_again, effects_again = in_tiles(
        pairs,
        _kicked(batch.own, jnp.where(mine, kick[:, :, :, None], 0).sum(2), units),
        _kicked(batch.senders, jnp.where(theirs, kick[..., direct], 0).sum(2), units),
    )
    revised = _revise(causes._replace(logits=logits), slice(count), logits_again, effects_again)

    # A contact may also knock an object into a wall, or out of its way.
    slots = slice(-axes - OWN_EVENTS, -OWN_EVENTS)
    met, kick = _impulses(effects_again, axes, units)
    sooner = revised.expected[:count] & (met < jnp.minimum(when[slots].min(0), _TOO_LATE))
    knocked = _kicked(batch.own, jnp.where(sooner, kick, 0).sum(2, keepdims=True), units)
    revised = _revise(revised, slots, *in_tiles(walls, knocked, knocked))
    first = jax.nn.sigmoid(causes.pair_logits)[:, direct]
    return revised._replace(via=jnp.where(listed, first, 0).max(1))


def _impulses(effects: Effects, axes: int, units: Kinematics) -> tuple[jax.Array, jax.Array]:
    """When in the step each effect came, `[S, B]`, and its kick `[2, P, S, B]`: what it adds to
    position and to flight, traced back to the start of the step."""
    moved = effects.mean[:axes] * units.position
    turned = effects.mean[axes : 2 * axes] * units.flight
    when = 1 - (moved * turned).sum(0) / ((turned**2).sum(0) + 1e-12)
    return when, jnp.stack([moved - turned, turned])


def _kicked(nodes: Nodes, kick: jax.Array, units: Kinematics) -> Nodes:
    shift, turn = kick
    # Traced back, a line that leaves a wall may start behind it, which training never showed.
    gap = nodes.gap - jnp.sign(nodes.place) * shift * units.velocity
    return nodes._replace(
        position=nodes.position + shift,
        flight=nodes.flight + turn,
        velocity=nodes.velocity + turn * units.velocity,
        course=nodes.course + turn * units.velocity,
        gap=jnp.maximum(gap, jnp.minimum(nodes.gap, 0)),
    )


def _revise(causes: Causes, slots: slice, logits: jax.Array, effects: Effects) -> Causes:
    return causes._replace(
        logits=causes.logits.at[slots].set(logits),
        effects=jax.tree.map(lambda old, new: old.at[:, slots].set(new), causes.effects, effects),
    )

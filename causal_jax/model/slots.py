"""What the gated networks see of each possible cause of an object's change.

Causes come in kinds, each with some slots per object: its K candidate parents, the nearest wall on
each axis, the action, and events of its own. Arrays have the batch as their last axis, which is
what lets a CPU vectorise them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.training.layers import Array, dot, join, length

# Directions in the world's frame start out faint, so that little data goes far where they do not
# matter.
_WORLD_FRAME = 0.3


class Slots(NamedTuple):
    """S slots of one kind.

    Attributes:
      features: `[F, S, B]`, for the effect.
      cues: `[C, S, B]`, which only the gate sees besides.
      basis: `[V, P, S, B]`, directions that an effect is a combination of.
      prior_logits: `[S, B]` or less, log-odds that stand in for g until it has learned something.
    """

    features: Array
    cues: Array
    basis: Array
    prior_logits: Array | float


def describe(batch: Batch, shape: Shape) -> dict[str, Slots]:
    """The slots of every kind that this data has."""
    own = batch.own
    alone = join(own.velocity, length(own.velocity), own.place, own.attributes)
    slots = {
        "parents": pair_slots(own, batch.senders),
        "own": Slots(alone, own.action, own.velocity[None], prior_logits=-6.0),
    }
    if shape.axes:
        slots["walls"] = wall_slots(own)
    if shape.actions:
        slots["action"] = Slots(join(alone, own.action), alone[:0], own.velocity[None], -2.0)
    if shape.pointed:
        slots |= _with_pointer(slots, batch)
    if shape.in_turn:
        slots["parents"] = _with_turns(slots["parents"], batch)
    return slots


def _with_pointer(slots: dict[str, Slots], batch: Batch) -> dict[str, Slots]:
    """The action's gate sees who is nearest to the point.

    A pair's gate sees nothing of the action, or any sender could stand in for it.
    """
    own, pairs, action = batch.own, slots["parents"], slots["action"]
    mine = length(own.pointer)
    theirs = jnp.where(batch.valid, length(batch.senders.pointer), 1e3)
    nearest = theirs.min(1, keepdims=True)
    lead, is_nearest = 2 * jnp.tanh(4 * (nearest - mine)), 1.0 * (mine <= nearest)
    return {
        "parents": pairs._replace(cues=pairs.cues[:0]),
        "action": Slots(
            features=join(action.features, own.pointer, jnp.log(mine + 0.05)),
            cues=join(lead, 4 * is_nearest - 2),
            basis=jnp.stack([own.velocity, own.pointer / mine]),
            prior_logits=(8 * is_nearest - 6)[0],
        ),
    }


def _with_turns(pairs: Slots, batch: Batch) -> Slots:
    """The gate also sees who moves first, and how close the two are when one has moved."""
    own, sender = batch.own, batch.senders
    offset, first = own.position - sender.position, (batch.places[1:] < batch.places[0])[None]
    met = offset + own.flight - first * sender.flight
    distances = join(length(met), length(offset + own.flight), length(offset - sender.flight))
    return pairs._replace(cues=join(pairs.cues, 2.0 * first - 1, 2 * jnp.log(distances + 0.05)))


def pair_slots(own: Nodes, sender: Nodes) -> Slots:
    attributes = (own.attributes, sender.attributes)
    actions = join(own.action, sender.action)
    offset = own.position - sender.position
    if not len(offset):
        difference = sender.attributes - own.attributes
        return Slots(
            join(*attributes, difference, 2 * jnp.abs(difference) - 2),
            actions,
            offset[None],
            prior_logits=-3.0,
        )

    flight, velocity = own.flight - sender.flight, own.course - sender.course
    distance = length(offset)
    normal = offset / distance
    closing, own_closing = dot(velocity, normal), dot(own.course, normal)
    across, own_across = velocity - closing * normal, own.course - own_closing * normal
    closest = closest_approach(own, sender)
    distances = join(distance, length(closest), length(offset + flight))
    features = join(
        2 * jnp.log(distances + 0.05),
        jnp.tanh(distance / 2) * 4 - 2,
        closing,
        length(across),
        own_closing,
        length(own_across),
        dot(across, own_across) / length(across),
        # Shapes and forces need not be the same in every direction.
        _WORLD_FRAME * normal,
        _WORLD_FRAME * across,
        2 * jnp.log(jnp.abs(closest).max(0, keepdims=True) + 0.05),
        *attributes,
    )
    prior_logits = -2.5 - 1.5 * jnp.log1p(jnp.arange(offset.shape[1]))[:, None]  # Nearest first.
    return Slots(features, actions, jnp.stack([normal, across, own_across]), prior_logits)


def closest_approach(own: Nodes, sender: Nodes, since: float = 0.0) -> jax.Array:
    """`[P, ...]`, the shortest offset in free flight from time `since` to the end of the step."""
    offset, flight = own.position - sender.position, own.flight - sender.flight
    return offset + jnp.clip(-dot(offset, flight) / length(flight) ** 2, since, 1) * flight


def wall_slots(own: Nodes) -> Slots:
    axes = len(own.place)
    side = jnp.where(own.place > 0, 1.0, -1.0)
    gap, approach = own.gap[None, :, 0], (side * own.course)[None, :, 0]
    outward = jnp.eye(axes)[..., None] * side[None, :, 0]
    along = own.course - approach * outward
    features = join(
        jnp.arcsinh(gap),
        jnp.arcsinh(gap - approach),
        approach,
        length(along),
        _WORLD_FRAME * outward,
        own.attributes,
    )
    return Slots(features, own.action, jnp.stack([outward, along]), -2 - 2 * features[0])

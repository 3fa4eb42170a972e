"""What the networks see of each possible cause of an object's change.

Causes come in kinds, each with some slots per object: its K candidate parents, the nearest wall on
each axis, the action, and events of its own. Arrays have the batch as their last axis, which is
what lets a CPU vectorise them.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from causal_jax.training.layers import join

# Directions in the world's frame start out faint, so that little data goes far where they do not
# matter.
_WORLD_FRAME = 0.3


@dataclasses.dataclass(frozen=True)
class Shape:
    """The sizes of the parts of an encoded object and of its encoded change."""

    axes: int  # P
    attributes: int  # Other features, type and history.
    actions: int
    vectors: int  # How many P-vectors open the change: position, then velocity if recorded.
    changes: int  # D
    steered: bool = False  # Whether the encoding knows how the action moves an object.


@struct.dataclass
class Batch:
    """B objects, each with K candidate parents.

    Attributes:
      own: `[F, 1, B]`, encoded objects.
      senders: `[F, K, B]`, their candidates.
      valid: `[K, B]`, false for padding.
      change: `[D, B]`, the encoded change to the next frame.
      weight: `[B]`, each object's weight in the loss.
      places: `[1 + K, B]`, where it and its candidates are on the N axis. Only the thesis's
        networks, which see the whole state in order, read this.
    """

    own: Any
    senders: Any
    valid: Any
    change: Any
    weight: Any
    places: Any = None


class Objects(NamedTuple):
    """The parts of encoded objects, in order. Lengths are in typical neighbour distances."""

    position: jax.Array  # [P, ...]
    flight: jax.Array  # [P, ...], the displacement of a step that meets nothing
    velocity: jax.Array  # [P, ...], the same at unit scale, before any action
    place: jax.Array  # [P, ...], from -1 at the low wall to 1 at the high one
    gap: jax.Array  # [P, ...], to the nearer wall, in typical displacements
    attributes: jax.Array
    action: jax.Array
    course: jax.Array  # [P, ...], `velocity` once the action has acted


class Slots(NamedTuple):
    """S slots of one kind.

    Attributes:
      features: `[F, S, B]`, for the effect.
      cues: `[C, S, B]`, which only the gate sees besides.
      basis: `[V, P, S, B]`, directions that an effect is a combination of.
      hunch: `[S, B]` or less, log-odds that stand in for g until it has learned something.
    """

    features: jax.Array
    cues: jax.Array
    basis: jax.Array
    hunch: jax.Array | float


def split(encoded: jax.Array, shape: Shape) -> Objects:
    ends = [shape.axes * part for part in range(1, 6)]
    ends += [ends[-1] + shape.attributes, ends[-1] + shape.attributes + shape.actions]
    *parts, push = jnp.split(encoded, ends)
    return Objects(*parts, parts[2] + push if shape.steered else parts[2])  # type: ignore


def describe(batch: Batch, shape: Shape) -> dict[str, Slots]:
    """The slots of every kind that this data has."""
    own = split(batch.own, shape)
    alone = join(own.velocity, _norm(own.velocity), own.place, own.attributes)
    slots = {
        "parents": pair_slots(own, split(batch.senders, shape)),
        "own": Slots(alone, own.action, own.velocity[None], hunch=-6.0),
    }
    if shape.axes:
        slots["walls"] = _wall_slots(own)
    if shape.actions:
        slots["action"] = Slots(join(alone, own.action), alone[:0], own.velocity[None], -2.0)
    return slots


def pair_slots(own: Objects, sender: Objects) -> Slots:
    attributes = (own.attributes, sender.attributes)
    actions = join(own.action, sender.action)
    offset = own.position - sender.position
    if not len(offset):
        difference = sender.attributes - own.attributes
        return Slots(
            join(*attributes, difference, 2 * abs(difference) - 2),
            actions,
            offset[None],
            hunch=-3.0,
        )

    flight, velocity = own.flight - sender.flight, own.course - sender.course
    distance = _norm(offset)
    normal = offset / distance
    closing, own_closing = _dot(velocity, normal), _dot(own.course, normal)
    across, own_across = velocity - closing * normal, own.course - own_closing * normal
    when = jnp.clip(-_dot(offset, flight) / _norm(flight) ** 2, 0, 1)
    closest = offset + when * flight
    distances = join(distance, _norm(closest), _norm(offset + flight))
    features = join(
        2 * jnp.log(distances + 0.05),
        jnp.tanh(distance / 2) * 4 - 2,
        closing,
        _norm(across),
        own_closing,
        _norm(own_across),
        _dot(across, own_across) / _norm(across),
        # Shapes and forces need not be the same in every direction.
        _WORLD_FRAME * normal,
        _WORLD_FRAME * across,
        2 * jnp.log(jnp.abs(closest).max(0, keepdims=True) + 0.05),
        *attributes,
    )
    hunch = -2.5 - 1.5 * jnp.log1p(jnp.arange(offset.shape[1]))[:, None]  # Nearest first.
    return Slots(features, actions, jnp.stack([normal, across, own_across]), hunch)


def _wall_slots(own: Objects) -> Slots:
    axes = len(own.place)
    side = jnp.where(own.place > 0, 1.0, -1.0)
    gap, approach = own.gap[None, :, 0], (side * own.course)[None, :, 0]
    outward = jnp.eye(axes)[..., None] * side[None, :, 0]
    along = own.course - approach * outward
    features = join(
        jnp.arcsinh(gap),
        jnp.arcsinh(gap - approach),
        approach,
        _norm(along),
        _WORLD_FRAME * outward,
        own.attributes,
    )
    return Slots(features, own.action, jnp.stack([outward, along]), -2 - 2 * features[0])


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return sum((x * y for x, y in zip(a, b, strict=True)), jnp.zeros(a.shape[1:]))[None]


def _norm(a: jax.Array) -> jax.Array:
    return jnp.sqrt(_dot(a, a) + 1e-12)

"""Objects and their changes in the units that the networks see, in NumPy or in JAX."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from flax import struct

from causal_jax.data.layout import Layout
from causal_jax.data.trajectories import NOBODY
from causal_jax.model.observations import Observations
from causal_jax.model.space import wrap
from causal_jax.training.layers import Array, namespace


@dataclasses.dataclass(frozen=True)
class Shape:
    """The sizes that networks are built for."""

    axes: int  # P
    actions: int  # A
    vectors: int  # How many P-vectors open a change: position, then velocity if recorded.
    changes: int  # D
    walled: tuple[bool, ...] = ()  # For each axis.
    steered: bool = False  # Whether the encoding knows how the action moves an object.
    pointed: bool = False  # Whether it has a `pointer`.
    in_turn: bool = False  # As in the encoding.


class Nodes(NamedTuple):
    """Encoded objects: `[M, F]` each in a table, and `[F, ..., B]` in a batch.

    Lengths are in typical distances between neighbours.
    """

    position: Array  # P
    flight: Array  # P, the displacement of a step that meets nothing
    velocity: Array  # P, the same in typical displacements, before any action
    course: Array  # P, `velocity` once the action has acted
    place: Array  # P, from -1 at the low wall to 1 at the high one
    gap: Array  # P, to the nearer wall, in typical displacements
    attributes: Array  # X
    action: Array  # A
    heading: Array  # 2 or 0
    past: Array  # L D, in the units and order of an encoded change
    known: Array  # L
    volatility: Array  # D or 0, likewise
    pointer: Array  # P or 0, the offset to where the action points


PAST_FIELDS = ("heading", "past", "known", "volatility")  # Empty unless the causes are smooth.


class Batch(struct.PyTreeNode):
    """B objects, each with K candidate parents. The batch comes last, so a CPU can vectorise it.

    Attributes:
      own: `[F, 1, B]`.
      senders: `[F, K, B]`. In a box that wraps, each is at its image nearest to the object.
      valid: `[K, B]`, false for padding.
      places: `[1 + K, B]`, where it and its candidates are in their frame.
      change: `[D, B]`, the encoded change to the next frame.
      weight: `[B]`, each object's weight in the loss.
      future: `[H, D, B]`, the encoded change over each of several horizons.
      recorded: `[H, B]`, where that is known.
      links: `[3, K, B]`, as in `Window`.
    """

    own: Nodes
    senders: Nodes
    valid: Array
    places: Array
    change: Array
    weight: Array
    future: Array
    recorded: Array
    links: Array | None = None


def gather(nodes: Nodes, rows: Array, senders: Array, period: Array, crowd: int) -> Batch:
    """The batch of `rows [..., B]` of a table, with their `senders [..., B, K]` and no targets.

    Frames have `crowd` rows each, and `period [P]` is in encoded lengths.
    """
    xp, senders = namespace(nodes.position), senders.swapaxes(-1, -2)
    valid, rows = senders != NOBODY, rows[..., None, :]
    senders = xp.where(valid, senders, rows)

    def columns(at: Array) -> Nodes:
        return Nodes(*(xp.moveaxis(xp.take(x, at, 0), -1, -3) for x in nodes))

    own, others = columns(rows), columns(senders)
    offset = others.position - own.position
    images = others.position + (wrap(offset, period[:, None, None]) - offset)
    nothing = xp.zeros((*rows.shape[:-2], 0, rows.shape[-1]), np.float32)
    return Batch(
        own=own,
        senders=others._replace(position=images),
        valid=valid,
        places=xp.concatenate([rows, senders], -2) % crowd,
        change=nothing,
        weight=xp.ones(rows[..., 0, :].shape, np.float32),
        future=nothing,
        recorded=nothing,
    )


class Encoding(struct.PyTreeNode):
    """Scales fitted to the training data, so that no unit or origin matters.

    Attributes:
      length: the typical distance to the nearest neighbour.
      stride: the typical displacement along an axis in a step.
      extent: `[2, P]`, the box that positions stayed in. Its faces stand in for walls.
      centre, spread: `[X + A]`, of the attributes and the action.
      linear: `[P + X + 1, D]`, the change when nothing happens.
      scale: `[D]`, of what that leaves. Zero for a feature that never changes.
      steering: `[types, A, P]`, the displacement that an action adds, if any. Pairs and walls are
        judged by the course that results, so the networks need not learn it from rare contacts.
      layout: the meaning of the features.
      pointer: `[2, P]`, if the action is a point such as a click: where zero is, and the gain.
      in_turn: whether the engine moves objects one after another, in the order of their places.
      moved: `[types]`, 1 or 0 where a test showed that the action does or does not move a type,
        and else NaN.
    """

    length: float
    stride: float
    extent: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    linear: np.ndarray
    scale: np.ndarray
    steering: np.ndarray | None
    layout: Layout = struct.field(pytree_node=False)
    pointer: np.ndarray | None = None
    in_turn: bool = struct.field(pytree_node=False, default=False)
    moved: np.ndarray | None = None

    @property
    def judges_lone_pairs(self) -> bool:
        """Whether a pair's gate needs nothing but the two objects."""
        return self.pointer is None and not self.in_turn

    def encode(self, seen: Observations, walls: Array) -> Nodes:
        """For an arena with `walls [2, P]`."""
        xp, count = namespace(seen.state), seen.attributes.shape[1]
        position = seen.state[:, np.array(self.layout.position, int)]
        # The middle of a larger arena looks like the middle of the one trained in.
        half = xp.maximum((self.extent[1] - self.extent[0]) / 2, 1e-6 * self.length)
        low, high = xp.minimum(position - walls[0], half), xp.minimum(walls[1] - position, half)
        pushed = seen.flight
        if self.steering is not None:
            inputs = self.steering_inputs(seen, len(self.steering))
            pushed = pushed + (inputs[..., None] * self.steering.reshape(inputs.shape[1], -1)).sum(
                1
            )
        pointer = position[:, :0]
        if self.pointer is not None:
            pointer = self.pointer[0] + self.pointer[1] * seen.action - position
        nodes = Nodes(
            position=position / self.length,
            flight=pushed / self.length,
            velocity=seen.flight / self.stride,
            course=pushed / self.stride,
            place=(low - high) / half,
            gap=xp.minimum(low, high) / self.stride,
            attributes=(seen.attributes - self.centre[:count]) / self.spread[:count],
            action=(seen.action - self.centre[count:]) / self.spread[count:],
            heading=seen.heading,
            past=self._standardise(seen.past).reshape(len(position), seen.past[0].size),
            known=seen.known,
            volatility=self._standardise(seen.volatility)
            if seen.volatility.size
            else seen.volatility,
            pointer=pointer / self.length,
        )
        return Nodes(*(x.astype(np.float32) for x in nodes))

    def steering_inputs(self, seen: Observations, types: int) -> Array:
        """`[M, types * A]`: the action, in the columns of the object's type."""
        action = seen.action - self.centre[seen.attributes.shape[1] :]
        is_type = seen.types[:, None, None] == np.arange(types)[:, None]
        return (is_type * action[:, None]).reshape(len(action), -1)

    def encode_change(self, nodes: Nodes, change: Array, steps: Array | int = 1) -> Array:
        """A `change [..., M, D]` over so many steps, less its linear part and standardised."""
        return self._standardise(change - steps * self._drift(nodes))

    def decode_change(self, nodes: Nodes, change: Array) -> Array:
        moved = self._drift(nodes) + change[:, np.argsort(self.layout.order)] * self.scale
        return namespace(moved).where(self.scale > 0, moved, 0)

    def _standardise(self, change: Array) -> Array:
        scaled = change / namespace(change).where(self.scale > 0, self.scale, np.inf)
        return scaled[..., np.array(self.layout.order)].astype(np.float32)

    def _drift(self, nodes: Nodes) -> Array:
        with jax.default_matmul_precision("highest"):  # A GPU would round positions to 10 bits.
            return linear_inputs(nodes) @ self.linear


def linear_inputs(nodes: Nodes) -> Array:
    """`[M, P + X + 1]`. The action is not among them: it has to earn its edge."""
    ones = np.ones((len(nodes.velocity), 1), np.float32)
    return namespace(nodes.velocity).concatenate([nodes.velocity, nodes.attributes, ones], -1)

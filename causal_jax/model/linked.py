"""Lasting links: a pair has a spring or a charge that no single frame shows.

    change ~ Student-t(own + sum_j s_j m_j, v + sum_j v_j + the sensor's noise)

Networks give each object's own term and each pair's message m and variance v. The strength s of a
link is hidden, and `kinds` infers it from the episode.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.model.causes import MAX_LOGIT, Weighted
from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.model.kinds import Equations, Kinds
from causal_jax.model.networks import Effects
from causal_jax.model.space import wrap
from causal_jax.training.layers import Array, Dense, dot, join, length
from causal_jax.training.regression import Mlp

_LEAST_VARIANCE, _UNKNOWN = 1e-6, 1e6
_MESSAGE_VARIANCE = 9.0  # Of a prior over messages, in units of the typical change.


class Episodes(NamedTuple):
    """B stretches of T steps, encoded, in which each of N objects keeps its place."""

    nodes: Nodes  # [F, N, T, B]
    change: Array  # [D, N, T, B]
    ready: Array  # [N, T, B], whether it can act
    known: Array  # [N, T, B], whether `change` is recorded


class LinkNetworks(nn.Module):
    """The own term and the messages. Receivers and senders broadcast against each other."""

    shape: Shape
    width: int

    @nn.compact
    def __call__(
        self, own: Nodes, sender: Nodes, period: Array, typical: Array
    ) -> tuple[Effects, Effects]:
        """See `Linked` for `period` and `typical`."""
        size, column = self.shape.changes, (-1, *[1] * (own.gap.ndim - 1))
        near_wall = np.reshape(self.shape.walled, column) * jnp.exp(-own.gap.clip(0) / 2)
        x = join(own.velocity, own.place, 4 * near_wall.sum(0)[None], own.attributes, own.action)
        mean, spread = jnp.split(Mlp(self.width, 2 * size, name="own")(x), 2)

        # Much of what passes between two objects is a sum of products, like sin(a - b). A
        # sender's factor is zero on average, so that no message can stand in for the own term.
        products = x[:0]
        if len(own.attributes):
            first, second = (Mlp(self.width, self.width // 2, name=n) for n in ("to", "from"))
            centre = second(typical).mean(1).reshape(column)
            codes = 5 * first(own.attributes), 5 * (second(sender.attributes) - centre)
            products = codes[0] * codes[1]
        if self.shape.axes:
            message, blur = self._forces(own, sender, period.reshape(column), products)
        else:
            message = Dense(size, name="last")(products)
            blur = Dense(size, name="blur")(codes[1]) / 4 + 0 * message
        return Effects(mean, _variance(spread)), Effects(message, _variance(blur - 1))

    def _forces(
        self, own: Nodes, sender: Nodes, period: Array, products: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        size, vectors, width = self.shape.changes, self.shape.vectors, 2 * self.width // 3
        flight, velocity = sender.flight - own.flight, sender.velocity - own.velocity
        # A change of velocity comes from the middle of the step, and a second difference of
        # positions from around its start.
        offset = wrap(sender.position - own.position, period) + (vectors - 1) / 2 * flight
        distance = length(offset)
        normal, passing = offset / distance, flight / (distance + length(flight))
        x = join(
            jnp.log(distance + 0.01),
            2 * jnp.tanh(distance / 2) - 1,
            2 * dot(passing, normal),
            2 * length(passing),
            products,
        )
        hidden = nn.silu(Dense(width)(nn.silu(Dense(width)(x))))
        outputs = Dense(2 * size + 2 * vectors + 1, name="last")(join(hidden, x))
        rest, blur, along, across, gain = jnp.split(
            outputs, np.cumsum([size, size, vectors, vectors])
        )
        turned = (a * normal + 0.3 * b * velocity for a, b in zip(along, across, strict=True))
        # The gain makes any power of the distance easy.
        return join(*turned, rest[vectors * len(offset) :]) * jnp.exp(
            jnp.clip(3 * gain, -9, 6)
        ), blur


class Linked(struct.PyTreeNode):
    """The networks with their weights, and the prior over links.

    Attributes:
      params: the weights under `networks`, and the log of the sensor's noise `[D]` under `sensor`.
      kinds: what links there are.
      period: `[P]`, in encoded lengths.
      typical: `[X, R]`, the attributes of some objects in training.
      shown: `[X]`, zero for an attribute that the networks do not get, or else one.
      rebound: `[D]`, the encoded change for each unit by which a wall reverses a displacement.
      largest: `[D]`, the largest encoded change in training. Links never push by more.
      varies: `[D]`, zero for a feature that never changes, or else one.
      receives: `[D]`, likewise for one that messages do not reach.
      slack: the size of message below which a link is not acting, as a loose rope is not.
      switches: whether links come and go within a few dozen steps.
    """

    params: dict
    kinds: Kinds
    period: Array
    typical: Array
    shown: Array
    rebound: Array
    largest: Array
    varies: Array
    receives: Array
    slack: float
    shape: Shape = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    candidates: int = struct.field(pytree_node=False)
    switches: bool = struct.field(pytree_node=False, default=False)

    def __call__(self, batch: Batch, senders: jax.Array | None = None) -> Weighted:
        """The causes of the next frame, given `batch.links`."""
        assert batch.links is not None
        base, pairs = self.effects(batch.own, batch.senders)
        before, strength, after = batch.links
        size = length(pairs.mean)[0]
        logits, later = (
            jax.scipy.special.logit(x * (size >= self.slack)).clip(-MAX_LOGIT, MAX_LOGIT)
            for x in (before, after)
        )

        # Where its variance is large, as when two charges all but touch, a mean was hardly trained.
        trust = 1 / (1 + pairs.variance.sum(0) / _MESSAGE_VARIANCE)

        def predict(active: jax.Array) -> jax.Array:
            pushes = jnp.where(active, trust * strength * pairs.mean, 0).sum(1)
            return base.mean[:, 0] + pushes.clip(-self.largest[:, None], self.largest[:, None])

        pushed = jnp.minimum(abs(strength) * size, length(self.largest))
        influence = before * pushed / self.receives.sum() ** 0.5
        expected = (logits >= 0) & batch.valid
        return Weighted(logits, batch.valid, expected, predict, influence, later)

    def effects(self, own: Nodes, sender: Nodes) -> tuple[Effects, Effects]:
        """Of an object by itself, and of each sender at unit strength: `[D, ...]`."""
        networks = LinkNetworks(self.shape, self.width)
        column, typical = (-1, *[1] * (own.gap.ndim - 1)), self.shown[:, None] * self.typical
        ends = (
            x._replace(attributes=self.shown.reshape(column) * x.attributes) for x in (own, sender)
        )
        base, pairs = networks.apply(self.params["networks"], *ends, self.period, typical)
        assert isinstance(base, Effects) and isinstance(pairs, Effects)
        side = jnp.sign(own.place)
        beyond = jnp.maximum(side * own.velocity - own.gap, 0) * np.reshape(
            self.shape.walled, column
        )
        bounce = join(side * beyond, (beyond > 0) * own.velocity)[: self.shape.vectors * len(side)]
        mean = base.mean.at[: len(bounce)].add(self.rebound[: len(bounce)].reshape(column) * bounce)
        base = base._replace(mean=mean * self.varies.reshape(column))
        return base, jax.tree.map(lambda x: self.receives.reshape(column) * x, pairs)

    def terms(self, episodes: Episodes, company: Episodes | None = None) -> "Terms":
        """Of every pair at every step. The senders are those of `company`, if it is given."""
        company = company or episodes
        own = jax.tree.map(lambda x: x[:, None], episodes.nodes)
        base, pairs = self.effects(own, jax.tree.map(lambda x: x[:, :, None], company.nodes))
        others = ~np.eye(len(episodes.ready), dtype=bool)[..., None, None]
        valid = others & company.ready[:, None] & episodes.known
        variance = base.variance[:, 0] + (valid * pairs.variance).sum(1) + _LEAST_VARIANCE
        used = episodes.known & self.varies.astype(bool)[:, None, None, None]
        residual = jnp.where(used, episodes.change - base.mean[:, 0], 0)
        # A sensor's error in one frame enters the changes on either side of it.
        second = np.arange(self.shape.changes) < self.shape.axes * (self.shape.vectors == 1)
        bands = np.where(second, [[6], [-4], [1]], [[2], [-1], [0]]).astype(np.float32)
        sensor = bands * jnp.exp(6 * self.params["sensor"] - 6)
        variance = jnp.where(used, variance + 1e-5 * sensor[0, :, None, None, None], _UNKNOWN)
        return Terms(residual, pairs.mean * valid, _factor(variance, sensor), used)


class Terms(NamedTuple):
    """`residual = sum_cause strength * messages + noise`, where the noise is correlated in time."""

    residual: jax.Array  # [D, N, T, B]
    messages: jax.Array  # [D, cause, effect, T, B]
    factors: jax.Array  # [T, 3, D, N, B], of the noise's covariance: a diagonal and two bands
    used: Array  # [D, N, T, B]

    def whiten(self, values: jax.Array) -> jax.Array:
        """`values [..., D, N, T, B]` less what earlier noise foretells, at unit scale."""

        def step(last: tuple, now: tuple) -> tuple[tuple, jax.Array]:
            value, (variance, first, second) = now
            surprise = value - first * last[0] - second * last[1]
            return (surprise, last[0]), surprise * jax.lax.rsqrt(variance)

        by_time = jnp.moveaxis(values, -2, 0)
        white = jax.lax.scan(step, (0 * by_time[0],) * 2, (by_time, self.factors))[1]
        return jnp.moveaxis(white, 0, -2) * self.used

    def equations(self) -> Equations:
        messages = self.whiten(self.messages.swapaxes(0, 1)).transpose(4, 2, 3, 1, 0)
        return Equations(messages, self.whiten(self.residual).transpose(3, 1, 2, 0))

    def errors(self, strengths: jax.Array) -> jax.Array:
        """`[D, N, T, B]`, whitened, under `strengths [B, effect, C, cause]` in C equal blocks."""
        steps = self.residual.shape[2]
        strengths = strengths.transpose(3, 1, 2, 0).repeat(steps // strengths.shape[2], 2)
        return self.whiten(self.residual - (strengths * self.messages).sum(1))


def _factor(variance: jax.Array, sensor: Array) -> jax.Array:
    """The LDL' factors, as in `Terms`, of `variance [D, N, T, B]` plus bands `sensor [3, D]`."""
    same, near, far = sensor[..., None, None]

    def step(last: tuple, now: jax.Array) -> tuple[tuple, jax.Array]:
        before, earlier, slope = last
        second, first = far / earlier, (near - far * slope) / before
        left = jnp.maximum(now + same - first**2 * before - second**2 * earlier, now)
        return (left, before, first), jnp.stack([left, first, second])

    by_time = jnp.moveaxis(variance, 2, 0)
    start = functools.partial(jnp.full_like, by_time[0])
    return jax.lax.scan(step, (start(_UNKNOWN), start(_UNKNOWN), start(0)), by_time)[1]


def _variance(spread: jax.Array) -> jax.Array:
    return jnp.exp(jnp.clip(4 * spread, -20, 10))

"""Smooth causes: weak, dense and often late, like a car ahead or a neighbour in a school.

One network forecasts an object's path over several horizons from its own past and place. Another
adds a message from each neighbour. Both see the world from the object's own heading:

    path ~ Student-t(own + sum_k w_k m_k / (r + sum_k w_k), scale)

With r = 1, small weights w make the messages add. With r = 0 they are averaged.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.model import inference
from causal_jax.model.causes import MAX_LOGIT, Weighted
from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.training.layers import Array, Dense, Params, dot, join, length

HORIZONS = (1, 2, 4, 8, 16)
_WAVES, _FINEST_WAVE = 32, 16.0  # In radians over half the arena.
_LEAST_SCALE = 0.1  # Of the usual change, so that still stretches do not outweigh all else.
_PRIOR_LOGIT = -5.0
_FRESH = 0.5  # The share of a step's evidence that counts, since errors go alike for a while.
_PARTICULAR = 0.5  # The gain on the part of a message that belongs to one horizon.
SPANS = (slice(4), slice(4, 5), slice(5, 7))  # Of the lags: up to 4 steps, to 8, and to 32.


class Scales(struct.PyTreeNode):
    """What is measured or chosen, and not trained.

    Attributes:
      own, pairs: `[2, F]`, the centre and the gain of each network's inputs.
      future: `[H, D]`, the usual size of the change over each horizon.
      spread: `[H, D]`, in those units, of what the object's own past leaves.
      horizons: `[H]`, weights that add up to one, of the horizons that are scored.
      reported: `[H]`, likewise, of those at which influence is measured.
      rest: r, the weight of nobody. With zero the messages are averaged.
      freedom: the gain on effects that have no simple form.
      threshold: the `strength` at which an edge is as likely as not.
      share: of the pairs that are `partners`. None if one rule holds for all.
      by_name: whether, in training, the same pairs were partners in every episode.
      turns: the gain on each of a sender's `recent_turns`, for partners only. With one rule for
        all, these would mostly serve a follower, which remembers what its leader did.
    """

    own: Array
    pairs: Array
    future: Array
    spread: Array
    horizons: Array
    reported: Array
    rest: float
    freedom: float
    threshold: float
    share: float | None = None
    by_name: bool | None = None
    turns: Array | None = None


class Perceptron(nn.Module):
    """Two hidden layers and a linear shortcut. `borders` are steep units, for the rims of zones."""

    width: int
    outputs: int
    borders: int = 0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = join(x, nn.soft_sign(5 * Dense(self.borders)(x))) if self.borders else x
        hidden = nn.silu(Dense(self.width)(nn.silu(Dense(self.width)(y))))
        return Dense(self.outputs, name="last")(join(hidden, x))


class Smooth(struct.PyTreeNode):
    """The two networks with their weights, under `own` and `pairs`, for K `candidates`."""

    params: Params
    scales: Scales
    shape: Shape = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    candidates: int = struct.field(pytree_node=False)

    @property
    def networks(self) -> dict[str, Perceptron]:
        size = len(HORIZONS) * self.shape.changes
        terms = self.shape.changes + 2 + len(SPANS) * (self.scales.turns is not None)
        return {
            "own": Perceptron(self.width, 3 * size),
            "pairs": Perceptron(self.width, 1 + (len(HORIZONS) + 1) * terms, self.width // 3),
        }

    def __call__(self, batch: Batch, senders: jax.Array | None = None) -> Weighted:
        """The causes of the next frame.

        An effect of size d is worth d^2 / 2 nats a step. The log-odds of an edge are those of a
        sceptical prior, plus that evidence pooled over as many steps as make them even at the
        threshold.
        """
        (own, _), (values, weights) = self.own(batch), self.messages(batch)
        influence = self.size(self.mix(values, weights), self.scales.reported)
        logits = _PRIOR_LOGIT * (
            1 - jnp.square(self.strength(values, weights) / self.scales.threshold)
        )

        def predict(active: jax.Array) -> jax.Array:
            mean = own[0] + self.mix(values[0], weights * active).sum(-2)
            return self._turn(mean * self.scales.future[0, :, None], batch.own.heading[:, 0], 1)

        if batch.links is None:
            return Weighted(logits, batch.valid, (logits >= 0) & batch.valid, predict, influence)
        odds = jax.scipy.special.logit(batch.links).clip(-MAX_LOGIT, MAX_LOGIT)
        before, after = odds[0], odds[-1]
        now, weigh = jnp.minimum(logits, before), functools.partial(self.weigh, batch)
        later = jnp.minimum(logits, after)
        return Weighted(
            now, batch.valid, (now >= 0) & batch.valid, predict, influence, later, weigh=weigh
        )

    def weigh(self, batch: Batch, change: Array) -> jax.Array:
        """`[K, B]`: how much likelier each sender's message makes a `change [D, B]`, in nats."""
        assert batch.links is not None
        (mean, variance), (values, weights) = self.own(batch), self.messages(batch, linked=False)
        target = self._turn(change, batch.own.heading[:, 0], -1) / self.scales.future[0, :, None]
        believed = weights * batch.links[0]

        def fit(weight: jax.Array) -> jax.Array:
            total = (values[0] * believed).sum(1, keepdims=True) + values[0] * (weight - believed)
            pushed = total / (self.scales.rest + believed.sum(0) + (weight - believed) + 1e-6)
            error = (target - mean[0])[:, None] - pushed
            return inference.log_likelihood(error, variance[0, :, None])

        return _FRESH * (fit(weights) - fit(0 * weights))

    def own(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """The mean and variance `[H, D, B]` of `targets`, from each object's own past and place."""
        outputs = self._apply("own", own_features(self.shape, batch.own), self.scales.own)
        body, world, spread = outputs.reshape(3, len(HORIZONS), self.shape.changes, -1)
        # A current or a slope is simple in the world's frame, and a gait in the body's.
        mean = body + self._turn(world, batch.own.heading[:, 0], -1)
        return mean, jnp.exp(jnp.clip(2 * spread, -20, 10)) + _LEAST_SCALE**2

    def messages(self, batch: Batch, linked: bool = True) -> tuple[jax.Array, jax.Array]:
        """The values `[H, D, K, B]` and weights `[K, B]` of the senders, as far as `linked`."""
        outputs = self._apply(
            "pairs", jnp.concatenate(pair_features(self.shape, batch)), self.scales.pairs
        )
        parts = outputs[1:].reshape(len(HORIZONS) + 1, -1, *batch.valid.shape)
        # Little data goes far on what is simplest: one effect at all horizons, along a few vectors.
        parts, vectors = parts[0] + _PARTICULAR * parts[1:], self.simple_vectors(batch)
        simple = sum(parts[:, i, None] * vector for i, vector in enumerate(vectors))
        free = self.scales.freedom * parts[:, len(vectors) :]
        values = free.at[:, : self.shape.axes].add(2 * simple)
        weights = jnp.exp(jnp.clip(3 * outputs[0] - 1, -20, 10)) * batch.valid
        return values, weights * batch.links[0] if linked and batch.links is not None else weights

    def simple_vectors(self, batch: Batch) -> list[jax.Array]:
        """`[P, K, B]` each, as the receiver sees them: the way to the sender, and how it moves.

        Its velocity and its recent turns add up to any earlier velocity, for a late response.
        """
        _, direction, velocity = _geometry(batch)
        moves = [velocity * self.scales.pairs[1, : len(velocity)].mean()]
        if self.scales.turns is not None:
            moves += [
                g * x
                for g, x in zip(self.scales.turns, recent_turns(self.shape, batch), strict=True)
            ]
        return [direction, *(x * jax.lax.rsqrt(1 + dot(x, x)) for x in moves)]

    def mix(self, values: jax.Array, weights: jax.Array) -> jax.Array:
        """What each sender adds, from `values [..., K, B]` and `weights [K, B]`."""
        return values * (weights / (self.scales.rest + weights.sum(0) + 1e-12))

    def strength(self, values: jax.Array, weights: jax.Array) -> jax.Array:
        """`[K, B]`: each sender's influence or, if that is more, how far it dilutes the others'."""
        messages = self.mix(values, weights)
        diluted = self.mix(messages.sum(-2, keepdims=True), weights)
        return jnp.maximum(*(self.size(x, self.scales.reported) for x in (messages, diluted)))

    def size(self, messages: jax.Array, horizons: Array) -> jax.Array:
        """`[K, B]`, of mixed `messages [H, D, K, B]`, in units of the own past's spread."""
        squares = jnp.square(messages / self.scales.spread[..., None, None]).mean(1)
        return jnp.sqrt((horizons[:, None, None] * squares).sum(0) + 1e-12)

    def targets(self, batch: Batch) -> jax.Array:
        """`[H, D, B]`, the recorded changes at unit size, seen from each object's heading."""
        return self._turn(batch.future, batch.own.heading[:, 0], -1) / self.scales.future[..., None]

    def fit(self, batch: Batch, mean: jax.Array, variance: jax.Array) -> jax.Array:
        """`[H, B]`, the log-likelihood per number at each horizon, or zero if unrecorded."""
        error, variance = (x.swapaxes(0, 1) for x in (self.targets(batch) - mean, variance))
        return inference.log_likelihood(error, variance) * batch.recorded / self.shape.changes

    def log_likelihood(self, batch: Batch) -> jax.Array:
        """`[B]`, per number and up to a constant, at the chosen horizons."""
        mean, variance = self.own(batch)
        fit = self.fit(batch, mean + self.mix(*self.messages(batch)).sum(-2), variance)
        return jnp.sum(self.scales.horizons[:, None] * fit, 0)

    def _apply(self, name: str, features: jax.Array, scales: Array) -> jax.Array:
        centre, gain = scales[..., None, None]
        x = (features - centre) * gain
        # Outliers and strange company stay within reach of what training saw.
        squashed = x * jax.lax.rsqrt(1 + jnp.square(x / 6))
        return jnp.asarray(self.networks[name].apply(self.params[name], squashed))

    def _turn(self, change: Array, heading: Array, sign: int) -> jax.Array:
        turned = turn_change(self.shape, jnp.moveaxis(change, -2, 0), heading, sign)
        return jnp.moveaxis(turned, 0, -2)


def turn(vector: Array, heading: Array, sign: int = -1) -> jax.Array:
    """`vector [P, ...]` as seen from a `heading [2, ...]` or, with `sign` 1, back in the world."""
    if not len(heading):
        return jnp.asarray(vector)
    cos, sin = heading[0], sign * heading[1]
    x, y = cos * vector[0] - sin * vector[1], sin * vector[0] + cos * vector[1]
    return join(x[None], y[None], vector[2:])


def turn_change(shape: Shape, change: Array, heading: Array, sign: int = -1) -> jax.Array:
    """The same for the vectors in a `change [D, ...]`."""
    *vectors, rest = jnp.split(change, [shape.axes * (i + 1) for i in range(shape.vectors)])
    return join(*(turn(vector, heading, sign) for vector in vectors), rest)


def own_features(shape: Shape, own: Nodes) -> jax.Array:
    """`[F, 1, B]`. The last `WAVE_FEATURES` are a fine map of the place."""
    rng = np.random.default_rng(0)
    waves = rng.normal(size=(shape.axes, _WAVES, 1, 1))
    waves *= np.linspace(2, _FINEST_WAVE, _WAVES)[:, None, None] / np.linalg.norm(waves, axis=0)
    place = jnp.clip(own.place, -1.1, 1.1)
    phase = dot(waves, place[:, None])[0]
    return join(
        _motion(shape, own),
        _log_volatility(own),
        own.known,
        own.action,
        own.heading,
        own.velocity,
        place,
        turn(place, own.heading),
        1 / (1 + jnp.maximum(own.gap, 0)),
        jnp.sin(phase),
        jnp.cos(phase),
    )


WAVE_FEATURES = 2 * _WAVES


def pair_features(shape: Shape, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """`[F, K, B]` each: the pair's geometry, with relative velocity first, and the rest."""
    own, sender = batch.own, batch.senders
    distance, direction, velocity = _geometry(batch)
    closing = dot(velocity, direction)
    geometry = join(
        velocity,
        direction,
        direction / (distance + 0.3),
        jnp.log(distance + 0.05),
        distance / (distance + 1),
        closing,
        closing / (distance + 0.3),
        jnp.log(length(velocity) + 0.05),
        length(sender.velocity) - length(own.velocity),
        sender.attributes - own.attributes,
        turn(sender.heading, own.heading),
    )
    # Of the receiver they see little, or messages would become more of its own network.
    return geometry, join(
        _motion(shape, sender), length(own.velocity), own.attributes, _log_volatility(own)
    )


def recent_turns(shape: Shape, batch: Batch) -> list[jax.Array]:
    """`[P, K, B]` for each of `SPANS`: how a sender's earlier velocity differs from its later."""
    sender = batch.senders
    past = sender.past.reshape(len(sender.known), shape.changes, *sender.past.shape[1:])
    past = past[:, : shape.axes] * sender.known[:, None]
    return [turn(past[span].sum(0), batch.own.heading) for span in SPANS]


def _geometry(batch: Batch) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each sender's distance `[1, K, B]`, and its direction and relative velocity `[P, K, B]`."""
    own, sender = batch.own, batch.senders
    offset = turn(sender.position - own.position, own.heading)
    return (
        length(offset),
        offset / length(offset),
        turn(sender.velocity - own.velocity, own.heading),
    )


def _log_volatility(nodes: Nodes) -> jax.Array:
    return jnp.log(nodes.volatility + _LEAST_SCALE)


def _motion(shape: Shape, nodes: Nodes) -> jax.Array:
    """An object's velocity, attributes and past, as it sees them itself."""
    past = nodes.past.reshape(len(nodes.known), shape.changes, *nodes.past.shape[1:])
    past = turn_change(shape, (past * nodes.known[:, None]).swapaxes(0, 1), nodes.heading)
    velocity = turn(nodes.velocity, nodes.heading)
    return join(velocity, nodes.attributes, past.reshape(-1, *past.shape[2:]))

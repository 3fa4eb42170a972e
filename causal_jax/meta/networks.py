"""The agents' networks: the paper's LSTM, and one that treats all nodes alike.

Both see only observations, with the batch as the last axis, and have the same four methods.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.meta.quiz import Observation
from causal_jax.meta.tasks import Scales
from causal_jax.training.layers import Dense, join

Memory = tuple[jax.Array, ...]

_FREQUENCIES = np.array([3, 6, 12], np.float32).reshape(-1, 1, 1, 1)  # Radians in a typical value.


class Network(nn.Module):
    """A recurrent agent for V visible nodes."""

    num_visible: int
    width: int
    scales: Scales

    def start(self, batch: int) -> Memory:
        """An empty memory."""
        raise NotImplementedError

    def remember(self, memory: Memory, seen: Observation) -> Memory:
        raise NotImplementedError

    def probe(self, memory: Memory) -> jax.Array:
        """Logits `[V, B]` for the node to try."""
        raise NotImplementedError

    def answer(self, memory: Memory, cue: jax.Array) -> jax.Array:
        """The reward `[V, B]` that it expects of each node, in units of `scales.reward`."""
        raise NotImplementedError

    def magnify(self, values: jax.Array) -> jax.Array:
        """Noise matters beside a probe's far larger effects, so values also come on a log scale."""
        return jnp.arcsinh(values / self.scales.fine)

    def __call__(self, seen: Observation) -> tuple[jax.Array, ...]:
        """Touches every weight, for `init`."""
        memory = self.remember(self.start(1), seen)
        return self.probe(memory), self.answer(memory, seen.cue)


class Lstm(Network):
    """One LSTM layer, with a linear output for each action."""

    def setup(self) -> None:
        self.gates, self.last = Dense(4 * self.width), Dense(2 * self.num_visible)

    def start(self, batch: int) -> Memory:
        return jnp.zeros((self.width, batch)), jnp.zeros((self.width, batch))

    def describe(self, seen: Observation) -> jax.Array:
        """The inputs `[F, B]`. They leave out the last reward, which is zero until the end."""
        values = 2 * seen.values / self.scales.coarse, self.magnify(seen.values) / 2
        return join(3 * seen.cue, 3 * seen.action[: self.num_visible], *values)

    def remember(self, memory: Memory, seen: Observation) -> Memory:
        hidden, cell = memory
        keep, write, show, new = jnp.split(self.gates(join(self.describe(seen), hidden)), 4)
        cell = nn.sigmoid(keep + 1) * cell + nn.sigmoid(write) * jnp.tanh(new)
        return nn.sigmoid(show) * jnp.tanh(cell), cell

    def probe(self, memory: Memory) -> jax.Array:
        return self.last(memory[0])[: self.num_visible]

    def answer(self, memory: Memory, cue: jax.Array) -> jax.Array:
        return self.last(memory[0])[self.num_visible : 2 * self.num_visible]


class _Evidence(NamedTuple):
    total: jax.Array  # [C, V, V, B], over all samples
    last: jax.Array  # [C, V, V, B], from the last one
    probes: jax.Array  # [V, B], how often each node was tried


class PairNetwork(Network):
    """Keeps a running sum of evidence for each ordered pair of nodes, and reasons over pairs.

    Weights are shared by all pairs, so one lesson serves every shuffle of the nodes.
    """

    blocks: int = 3

    def setup(self) -> None:
        self.encoder = Dense(self.width)
        self.prober = _Head(self.width)
        self.reasoner = _Reasoner(self.width, self.blocks)

    def start(self, batch: int) -> Memory:
        pairs = jnp.zeros((self.width, self.num_visible, self.num_visible, batch))
        return _Evidence(pairs, pairs, jnp.zeros((self.num_visible, batch)))

    def compare(self, values: jax.Array) -> jax.Array:
        """`[4, V, V, B]`: each pair's values, their difference and their sum, magnified."""
        x, y = _ends(values)
        return self.magnify(join(x, y, x - y, x + y))

    def describe(self, seen: Observation, fine: jax.Array) -> jax.Array:
        """The inputs `[F, V, V, B]` of each pair, around some results of `compare`."""
        (a, b), (x, y) = _ends(seen.action[: self.num_visible]), _ends(seen.values)
        coarse = 2 * join(x, y, a * y, b * x) / self.scales.coarse
        return join(
            a, b, _diagonal(self.num_visible), fine / 2, jnp.minimum(fine**2, 9) / 3, coarse
        )

    def encode(self, seen: Observation) -> jax.Array:
        """A sample's evidence `[C, V, V, B]`. Half counts only for pairs from the probed node."""
        probed, values = seen.action[: self.num_visible], seen.values
        # A value that is about as large as the probed node's says most by how it differs from that.
        size = abs((probed * values).sum(0))
        left = values - jnp.where(2 * abs(values) > size, size * jnp.sign(values), 0)
        features = self.describe(seen, join(self.compare(values), self.compare(left)))
        # Waves tell near values apart, as a conditional mean of 2/5 of the probe from one of 1/2.
        a, phase = _ends(probed)[0], _FREQUENCIES * _ends(values)[1] / self.scales.coarse
        waves = 1.5 * a * join(jnp.sin(phase), jnp.cos(phase))
        always, own = jnp.split(nn.silu(self.encoder(join(features, waves))), [self.width // 2])
        return join(always, a * own)

    def remember(self, memory: Memory, seen: Observation) -> Memory:
        total, _, probes = memory
        evidence = self.encode(seen) * seen.action.sum(0)
        return _Evidence(total + evidence, evidence, probes + seen.action[: self.num_visible])

    def average(self, total: jax.Array, probes: jax.Array) -> jax.Array:
        """Each half of the evidence over the samples in which it counted, the second both ways."""
        always, own = jnp.split(total, [self.width // 2])
        own = 1.5 * own / jnp.maximum(_ends(probes)[0], 1)
        return join(2 * always / jnp.maximum(probes.sum(0), 1), own, own.swapaxes(1, 2))

    def probe(self, memory: Memory) -> jax.Array:
        total, _, probes = memory
        pairs = jax.lax.stop_gradient(total[:8]) / jnp.maximum(probes.sum(0), 1)
        seen = join(
            3 * jnp.minimum(probes, 1)[None], jnp.log1p(probes)[None], pairs.mean(1), pairs.mean(2)
        )
        return 3 * self.prober(seen)

    def answer(self, memory: Memory, cue: jax.Array) -> jax.Array:
        total, last, probes = memory
        samples = jnp.maximum(probes.sum(0), 1)
        counts = _ends(jnp.log1p(probes) / jnp.log1p(samples / self.num_visible))
        pairs = join(self.average(total, probes), last[: self.width // 2], *counts, *_ends(2 * cue))
        return self.reasoner(pairs, cue)


class _Head(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return Dense(1, name="last")(join(x, nn.silu(Dense(self.width)(x))))[0]


class _Reasoner(nn.Module):
    """From pairs `[F, V, V, B]` to a number `[V, B]` for each pair that starts at the cue."""

    width: int
    blocks: int

    @nn.compact
    def __call__(self, pairs: jax.Array, cue: jax.Array) -> jax.Array:
        pairs, nodes = Dense(self.width)(pairs), range(len(cue))
        for _ in range(self.blocks):
            # Each pair hears of its reverse, and of the paths through every third node.
            own, reverse, first, second = jnp.split(
                Dense(2 * self.width + self.width // 2)(pairs),
                [self.width, 3 * self.width // 2, 2 * self.width],
            )
            first = jnp.tanh(first)
            paths = (
                sum(first[:, :, k, None] * second[:, None, k] for k in nodes) / len(nodes) ** 0.5
            )
            heard = join(nn.silu(own), nn.silu(own[: len(reverse)] + reverse.swapaxes(1, 2)), paths)
            pairs += 0.5 * Dense(self.width)(heard)
        return _Head(2 * self.width)((pairs * cue[:, None]).sum(1))


def _ends(nodes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[V, B]` as a feature of the first and of the second node of each pair."""
    return nodes[None, :, None], nodes[None, None]


def _diagonal(size: int) -> jax.Array:
    return jnp.eye(size)[None, ..., None]

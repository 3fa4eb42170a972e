"""The agents' networks: the paper's LSTM, and one that treats all nodes alike.

Both see only observations, with the batch as the last axis, and have the same four methods.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from causal_jax.meta.quiz import PROBE, Observation
from causal_jax.training.layers import Dense, join

_SCALE = 5.0  # Of values and rewards.


class Network(nn.Module):
    """A recurrent agent for V visible nodes, whose probes set a node if it `intervenes`."""

    num_visible: int
    width: int
    intervenes: bool = False

    def start(self, batch: int) -> Any:
        """An empty memory."""
        raise NotImplementedError

    def remember(self, memory: Any, observation: Observation) -> Any:
        raise NotImplementedError

    def probe(self, memory: Any) -> jax.Array:
        """Logits `[V, B]` for the node to try."""
        raise NotImplementedError

    def answer(self, memory: Any, cue: jax.Array) -> jax.Array:
        """A score `[V, B]` for each node, given the one-hot `cue [V, B]`."""
        raise NotImplementedError

    def value(self, memory: Any) -> jax.Array:
        """The expected return `[B]`, for trainers that want a baseline."""
        return jnp.zeros(jax.tree.leaves(memory)[0].shape[-1])

    def __call__(self, observation: Observation) -> tuple[jax.Array, ...]:
        """Touches every weight, for `init`."""
        memory = self.remember(self.start(1), observation)
        return self.probe(memory), self.answer(memory, observation.cue), self.value(memory)


class Lstm(Network):
    """One LSTM layer, with linear heads for the policy and the baseline."""

    def setup(self) -> None:
        self.gates = Dense(4 * self.width)
        self.last = Dense(2 * self.num_visible + 1)

    def start(self, batch: int) -> Any:
        return jnp.zeros((self.width, batch)), jnp.zeros((self.width, batch))

    def remember(self, memory: Any, observation: Observation) -> Any:
        hidden, cell = memory
        seen = (
            observation.values,
            observation.cue,
            observation.action,
            observation.reward[None] / _SCALE,
        )
        keep, write, show, new = jnp.split(
            self.gates(join(*(3 * x for x in seen[1:]), seen[0], hidden)), 4
        )
        cell = nn.sigmoid(keep + 1) * cell + nn.sigmoid(write) * jnp.tanh(new)
        return nn.sigmoid(show) * jnp.tanh(cell), cell

    def probe(self, memory: Any) -> jax.Array:
        return self.last(memory[0])[: self.num_visible]

    def answer(self, memory: Any, cue: jax.Array) -> jax.Array:
        return self.last(memory[0])[self.num_visible : -1]

    def value(self, memory: Any) -> jax.Array:
        return _SCALE * self.last(memory[0])[-1]


class _Evidence(NamedTuple):
    total: jax.Array  # [C, V, V, B], over all samples
    last: jax.Array  # [C, V, V, B], from the last one
    probes: jax.Array  # [V, B], how often each node was tried


class PairNetwork(Network):
    """Keeps a running sum of evidence for each ordered pair of nodes, and reasons over pairs.

    Weights are shared by all pairs, so one lesson serves every shuffle of the nodes. Its scores are
    the rewards that it expects.
    """

    blocks: int = 3

    def setup(self) -> None:
        self.encoder = Dense(self.width)
        self.prober = _Head(self.width)
        self.reasoner = _Reasoner(self.width, self.blocks)

    def start(self, batch: int) -> Any:
        pairs = jnp.zeros((self.width, self.num_visible, self.num_visible, batch))
        return _Evidence(pairs, pairs, jnp.zeros((self.num_visible, batch)))

    def remember(self, memory: Any, observation: Observation) -> Any:
        probed = observation.action[: self.num_visible]
        (a, b), (x, y) = _ends(probed), _ends(observation.values)
        # Noise of a tenth matters beside values of five, so every quantity comes at two scales.
        fine = jnp.arcsinh(_SCALE * join(x, y, x - y, x + y))
        if self.intervenes:
            # Effects pile up in multiples of the probe. What is left over is noise, and how that
            # is correlated tells of the nodes that were never tried.
            u, w = _ends(observation.values - PROBE * jnp.round(observation.values / PROBE))
            fine = join(fine, jnp.arcsinh(_SCALE * join(u, w, u - w, u + w)))
        coarse = join(x, y, a * y, b * x) / _SCALE
        features = join(
            a, b, _diagonal(self.num_visible), fine / 2, jnp.minimum(fine**2, 9) / 3, 2 * coarse
        )
        evidence = nn.silu(self.encoder(features)) * observation.action.sum(0)
        return _Evidence(memory.total + evidence, evidence, memory.probes + probed)

    def probe(self, memory: Any) -> jax.Array:
        probes = memory.probes
        pairs = jax.lax.stop_gradient(memory.total[:8]) / jnp.maximum(probes.sum(0), 1)
        seen = join(
            3 * jnp.minimum(probes, 1)[None], jnp.log1p(probes)[None], pairs.mean(1), pairs.mean(2)
        )
        return 3 * self.prober(seen)

    def answer(self, memory: Any, cue: jax.Array) -> jax.Array:
        samples = jnp.maximum(memory.probes.sum(0), 1)
        counts = _ends(jnp.log1p(memory.probes) / jnp.log1p(samples / self.num_visible))
        last = memory.last[: self.width // 2]
        pairs = join(2 * memory.total / samples, last, *counts, *_ends(2 * cue))
        return _SCALE * self.reasoner(pairs, cue)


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

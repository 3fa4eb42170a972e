"""The networks of the thesis's chapter 4: a g of the whole state, and a message-passing f."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model.causes import Weighted
from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.model.gated import Networks
from causal_jax.model.networks import Gate
from causal_jax.model.schema import Scenes
from causal_jax.model.slots import pair_slots
from causal_jax.training.layers import Array, Dense, Params, init_params, join

_CERTAIN = 30.0


class Stack(nn.Module):
    """Layers with batch norm and leaky ReLU between them, over `[F, ..., B]`.

    It normalises by the batch, unless the variables hold `statistics`.
    """

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, valid: Array | None = None) -> jax.Array:
        for i, width in enumerate(self.widths[:-1]):
            x = Dense(width, name=f"layer_{i + 1}")(x)
            x = nn.leaky_relu(self._normalise(f"norm_{i + 1}", x, valid))
        return Dense(self.widths[-1], name=f"layer_{len(self.widths)}")(x)

    def _normalise(self, name: str, x: jax.Array, valid: Array | None) -> jax.Array:
        flat = x.reshape(len(x), -1)
        if self.has_variable("statistics", name):
            mean, variance = jnp.asarray(self.get_variable("statistics", name))
        else:
            share = jnp.ones(flat.shape[1]) if valid is None else valid.ravel()
            share /= jnp.maximum(share.sum(), 1)
            mean = (flat * share).sum(1, keepdims=True)
            variance = ((flat - mean) ** 2 * share).sum(1, keepdims=True)
            if self.is_mutable_collection("statistics") and not self.is_initializing():
                self.put_variable("statistics", name, jnp.stack([mean, variance]))
        gain, bias = (
            self.param(f"{name}_{part}", nn.initializers.zeros, (len(x), 1))
            for part in ("gain", "shift")
        )
        scale = (1 + gain) * jax.lax.rsqrt(variance + 1e-5)
        return ((flat - mean) * scale + bias).reshape(x.shape)


class WholeStateGraph(nn.Module):
    """g: one network from the state of all objects to the log-odds of all edges."""

    width: int = 32

    @nn.compact
    def __call__(self, batch: Batch, shape: Shape) -> jax.Array:
        state, places = _whole_state(batch, shape)
        count = len(places)
        others = Stack((self.width, self.width, count * (count - 1)))(state)
        others = (others.reshape(count, count - 1, -1) * places[:, :1]).sum(0)
        column = batch.places[1:] - (batch.places[1:] > batch.places[0])
        return (others[:, None] * (jnp.arange(count - 1)[:, None, None] == column)).sum(0)


class PairGraph(nn.Module):
    """The same network, shared by all pairs."""

    width: int = 32

    @nn.compact
    def __call__(self, batch: Batch, shape: Shape) -> jax.Array:
        return Stack((self.width, self.width, 1))(_pairs(batch, shape), batch.valid)[0]


class GeometricGraph(nn.Module):
    """The default learner's gate for pairs."""

    width: int

    @nn.compact
    def __call__(self, batch: Batch, shape: Shape) -> jax.Array:
        return Gate(self.width)(pair_slots(batch.own, batch.senders))[0]


class Complete(nn.Module):
    """A g that takes every candidate for a parent."""

    width: int = 0

    def __call__(self, batch: Batch, shape: Shape) -> jax.Array:
        return jnp.full(batch.valid.shape, _CERTAIN)


class MessagePassing(nn.Module):
    """f: one network makes a message of each pair, and another reads their weighted sum."""

    shape: Shape
    width: int = 16

    @nn.compact
    def __call__(self, batch: Batch, weights: jax.Array) -> jax.Array:
        sizes = (self.width, self.shape.changes)
        messages = Stack(sizes, name="message")(_pairs(batch, self.shape), batch.valid)
        heard = jnp.where(batch.valid, weights * messages, 0).sum(1)
        return Stack(sizes, name="update")(join(_state(batch.own, self.shape)[:, 0], heard))


class FullyConnected(nn.Module):
    """The baseline with no graph: one network from the whole state to the whole next one."""

    shape: Shape
    width: int = 128

    @nn.compact
    def __call__(self, batch: Batch, weights: jax.Array) -> jax.Array:
        state, places = _whole_state(batch, self.shape)
        outputs = Stack((self.width, self.width, self.shape.changes * len(places)))(state)
        return (outputs.reshape(self.shape.changes, len(places), -1) * places[:, 0]).sum(1)


@dataclasses.dataclass(frozen=True)
class Messages(Networks):
    """g's probabilities weigh the messages (4.3.1). With `absolute`, f gives the next state."""

    absolute: bool = False

    def count_slots(self, candidates: int) -> int:
        return candidates + 2  # Two more draws of noise, for a buffer.

    def init(self, rng: np.random.Generator, batch: Batch) -> Params:
        def init(key: jax.Array) -> Params:
            return {
                "graph": self.graph.init(key, batch, self.shape),
                "dynamics": self.dynamics.init(key, batch, batch.valid),
            }

        return init_params(init, rng)

    def restrict(
        self, data: Trajectories, scenes: Scenes, near: np.ndarray, trained: int
    ) -> np.ndarray:
        require(
            data.num_objects == trained + 1 and scenes.window.present[:, -1].all(),
            f"this variant needs the same {trained + 1} objects in every frame",
        )
        return near

    def with_statistics(self, params: Params, batch: Batch) -> Params:
        """Adds batch norm's, measured once on the final weights. A running mean would lag."""
        logits, of_graph = self.graph.apply(
            params["graph"], batch, self.shape, mutable="statistics"
        )
        _, of_dynamics = self.dynamics.apply(
            params["dynamics"], batch, jax.nn.sigmoid(logits), mutable="statistics"
        )
        return {
            "graph": {**params["graph"], **of_graph},
            "dynamics": {**params["dynamics"], **of_dynamics},
        }

    def __call__(self, params: Params, batch: Batch) -> Weighted:
        logits = jnp.asarray(self.graph.apply(params["graph"], batch, self.shape))
        now = _state(batch.own, self.shape)[: self.shape.changes, 0] if self.absolute else 0

        def predict(weights: jax.Array) -> jax.Array:
            return jnp.asarray(self.dynamics.apply(params["dynamics"], batch, weights)) - now

        weights = jax.nn.sigmoid(logits) * batch.valid
        return Weighted(logits, batch.valid, weights, predict, influence=weights)


@dataclasses.dataclass(frozen=True)
class TrueMessages(Messages):
    """The baseline whose candidates are the true parents."""

    def restrict(
        self, data: Trajectories, scenes: Scenes, near: np.ndarray, trained: int
    ) -> np.ndarray:
        require(data.graphs is not None, "the true_graph variant needs data with graphs")
        assert data.graphs is not None
        graphs = data.graphs[scenes.episode, scenes.step].swapaxes(1, 2)
        near = super().restrict(data, scenes, near, trained)
        return np.where(np.take_along_axis(graphs, near, 2), near, NOBODY)


def _state(part: Nodes, shape: Shape) -> jax.Array:
    """An object's features in the order of its change, then its type and action."""
    motion = [part.position, part.velocity]
    return join(*motion[: shape.vectors], part.attributes, *motion[shape.vectors :], part.action)


def _pairs(batch: Batch, shape: Shape) -> jax.Array:
    return join(_state(batch.own, shape), _state(batch.senders, shape))


def _whole_state(batch: Batch, shape: Shape) -> tuple[jax.Array, jax.Array]:
    """All objects in order, `[F * N, B]`, and the one-hot `[N, 1 + K, B]` of `batch.places`."""
    objects = jnp.concatenate([_state(batch.own, shape), _state(batch.senders, shape)], 1)
    places = jnp.arange(len(batch.places))[:, None, None] == batch.places
    listed = places & jnp.pad(batch.valid, ((1, 0), (0, 0)), constant_values=True)
    return (objects[:, None] * listed).sum(2).reshape(-1, objects.shape[-1]), places

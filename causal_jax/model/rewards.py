"""The reward of a step, as a function of the set of objects, the action and what changed."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from causal_jax.model.encoding import Nodes
from causal_jax.training.layers import Array, Dense, Params, join, namespace

_WIDTH = 48


class RewardNetwork(nn.Module):
    """From objects `[F, N, B]` and their weights `[N, B]`, in any order of objects.

    It gives the rewards `[B]`, and the mean total size of the objects' terms.
    """

    @nn.compact
    def __call__(self, objects: Array, weight: Array) -> tuple[jax.Array, jax.Array]:
        hidden = nn.silu(Dense(_WIDTH)(nn.silu(Dense(_WIDTH)(objects))))
        terms = Dense(_WIDTH // 3)(hidden) * weight
        pooled = terms.sum(1)
        reward = Dense(1, name="last")(join(pooled, nn.silu(Dense(_WIDTH)(pooled))))[0]
        return reward, jnp.sqrt((terms**2).sum(0) + 1e-8).sum(0).mean()


class RewardModel(struct.PyTreeNode):
    """The network's weights, the rewards' scale, and the weight of each object in the sum."""

    params: Params
    centre: float
    spread: float
    weight: float

    def __call__(self, nodes: Nodes, change: Array, present: Array) -> jax.Array:
        """`[B]`, for the B N objects that are `present [B, N]`, and their encoded `change`."""
        objects = reward_inputs(nodes, change).reshape(*present.shape, -1).T
        reward, _ = RewardNetwork().apply(self.params, objects, self.weight * present.T)
        return self.centre + self.spread * reward


def reward_inputs(nodes: Nodes, change: Array) -> Array:
    """`[M, F]`."""
    xp = namespace(change)
    parts = [nodes.velocity, nodes.place, nodes.attributes, nodes.action, xp.arcsinh(change)]
    return xp.concatenate(parts, 1)

"""The reward and the termination of a step of series, from the action and a frame."""

import jax
import jax.numpy as jnp
from flax import struct

from causal_jax.model.inputs import Inputs, Regression
from causal_jax.model.schema import Window
from causal_jax.training.layers import Array, namespace


class Signals(struct.PyTreeNode):
    """Networks for the standardised `reward` and the log-odds of `termination`.

    The reward reads the frame before the step, and termination the frame after it. A reward that
    never varies has no network.
    """

    inputs: Inputs
    reward: Regression | None
    termination: Regression | None
    centre: float  # Of the rewards, like `spread`.
    spread: float
    has_reward: bool = struct.field(pytree_node=False, default=False)

    def read(self, window: Window, unit: Array | float, change: Array) -> Array:
        """`[2, X, B]`: the inputs before and after a `change [B, N]`, which is in the `unit`."""
        x, count = self.inputs.read(window, unit), self.inputs.count
        after = x[:count] + (change / self.inputs.sources.spread[:count]).T
        xp = namespace(x)
        return xp.stack([x, xp.concatenate([after.astype(x.dtype), x[count:]])])

    def __call__(self, x: Array) -> tuple[jax.Array | None, jax.Array | None]:
        """The reward `[B]` and the probability `[B]` of termination, from what `read` gives."""
        reward = self.reward(x[0])[0] if self.reward else jnp.zeros_like(x[0, 0])
        return (
            self.centre + self.spread * reward if self.has_reward else None,
            jax.nn.sigmoid(self.termination(x[1])[0]) if self.termination else None,
        )

"""The last frame of some series and the action, as inputs of a network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from causal_jax.model.mechanisms import Sources
from causal_jax.model.schema import Window
from causal_jax.training.layers import Array, Dense, namespace


class Inputs(struct.PyTreeNode):
    """S sources: the N variables, then the A columns of the action. They give X inputs.

    Attributes:
      sources: their scales.
      choices: `[A]`, the number of choices of a discrete column, which gets an input for each.
        Zero for a continuous one.
    """

    sources: Sources
    choices: tuple[int, ...] = struct.field(pytree_node=False)

    @property
    def count(self) -> int:
        """N."""
        return len(self.sources.persistence)

    @property
    def owners(self) -> np.ndarray:
        """`[X]`, the source of each input."""
        sizes = [1] * self.count + [max(1, size) for size in self.choices]
        return np.arange(len(sizes)).repeat(sizes)

    def read(self, window: Window, unit: Array | float) -> Array:
        """`[X, B]`."""
        return self.from_slots(self.sources.read(window, unit)[0])

    def from_slots(self, slots: Array) -> Array:
        """`[X, B]`, from the result of `Sources.read`."""
        xp, count = namespace(slots), self.count
        rows = [slots[:, len(self.choices) :][:, :count].T]
        for i, size in enumerate(self.choices):
            row = slots[None, :, i]
            if size:
                taken = row * self.sources.spread[count + i] + self.sources.centre[count + i]
                row = 2 * ((xp.round(taken) == np.arange(size)[:, None]) - 1 / size)
            rows.append(row)
        return xp.concatenate(rows).astype(np.float32)


class Glu(nn.Module):
    """Gated linear units, which multiply easily, and a linear shortcut: `[X, B]` to `[Y, B]`.

    Beyond the trained `limits [2, X, 1]` only the shortcut goes on.
    """

    width: int
    depth: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array, limits: Array) -> jax.Array:
        hidden = jnp.clip(x, limits[0], limits[1])
        for _ in range(self.depth):
            gate, value = jnp.split(Dense(2 * self.width)(hidden), 2)
            hidden = nn.silu(gate) * value * jax.lax.rsqrt(1 + value * value / 4)
        return Dense(self.outputs, name="last")(jnp.concatenate([hidden, x]))


class Regression(struct.PyTreeNode):
    """A fitted `Glu`. It reads the inputs that are `shown [X, 1]`, and its outputs are standard."""

    params: dict
    shown: Array
    limits: Array
    width: int = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)

    @property
    def network(self) -> Glu:
        return Glu(self.width, 3, self.outputs)

    def __call__(self, x: Array) -> jax.Array:
        """From `[X, B]` to `[Y, B]`."""
        return jnp.asarray(self.network.apply(self.params, self.shown * x, self.limits))

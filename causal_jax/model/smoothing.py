"""Each object's best estimate of its own state, from its own past alone.

Noisy features are smoothed, and a missing velocity is taken from displacements. Clean data has no
memory, and its frames pass unchanged.
"""

import numpy as np
from flax import struct

from causal_jax.data.layout import Layout
from causal_jax.training.layers import Array, namespace


class Filter(struct.PyTreeNode):
    """A fading mean of past frames, each carried forward by its velocity.

    Attributes:
      dt: a step's displacement per unit of velocity.
      layout: the meaning of the features.
      memory: `[D]`, the weight of each older frame relative to the next, from 0 to 1.
      frames: how many frames it is shown.
    """

    dt: float
    layout: Layout = struct.field(pytree_node=False)
    memory: tuple[float, ...] = struct.field(pytree_node=False)
    frames: int = struct.field(pytree_node=False)

    def __call__(self, states: Array, present: Array) -> tuple[Array, Array]:
        """Filters `states [T, ..., D]` along time, in NumPy or in JAX.

        Returns:
          Estimates `[T, ..., D]`, and the displacement expected in the next step `[T, ..., P]`.
        """
        xp, layout, memory = namespace(states), self.layout, np.array(self.memory)
        position, velocity = (np.array(part, int) for part in (layout.position, layout.velocity))
        states = xp.where(present[..., None], states, 0)
        linked = (present & xp.concatenate([xp.zeros_like(present[:1]), present[:-1]]))[..., None]
        if layout.velocity:
            flight = self.dt * states[..., velocity]
            drift = (flight + xp.roll(flight, 1, 0)) / 2
        else:
            moved = linked * (states - xp.roll(states, 1, 0))[..., position]
            had_moved = linked & xp.roll(linked, 1, 0)
            drift = flight = _smooth(moved, xp.zeros_like(moved), had_moved, memory[position])
        if not memory.any():
            return states, flight
        drift = xp.concatenate([drift, xp.zeros_like(states[..., len(position) :])], -1)
        return _smooth(states, drift[..., np.argsort(layout.order)], linked, memory), flight


def count_frames(layout: Layout, memory: float, forgotten: float, most: int) -> int:
    """The frames after which the weight has fallen to `forgotten`, and one to tell velocity."""
    frames = np.ceil(np.log(forgotten) / np.log(memory)) if memory else 1
    return min(int(frames), most) + (bool(layout.position) and not layout.velocity)


def _smooth(values: Array, drift: Array, linked: Array, memory: np.ndarray) -> Array:
    """A fading mean of past values, each carried forward by `drift`. It restarts after a gap."""
    if not memory.any():
        return values
    smooth, weight, memory = [values[0]], 0 * values[0] + 1, memory.astype(values.dtype)
    for t in range(1, len(values)):
        weight = 1 + linked[t] * memory * weight
        smooth.append(values[t] + (smooth[-1] + drift[t] - values[t]) * (1 - 1 / weight))
    return namespace(values).stack(smooth)


def slope(x: np.ndarray, y: np.ndarray) -> float:
    """The slope through the origin with the least absolute error, which collisions cannot bend."""
    x, y = x[x != 0], y[x != 0]
    if not len(x):
        return 0.0
    return float(
        np.quantile(
            y / x, 0.5, weights=np.minimum(abs(x), np.quantile(abs(x), 0.99)), method="inverted_cdf"
        )
    )

"""Time-series models (thesis 2.2.4): one slice of mechanisms, repeated."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from causal_jax.data.errors import require
from causal_jax.scm.model import SCM, Noise, from_functions

_MOST_UNROLLED_NODES = 1024


@struct.dataclass
class TimeSeries:
    """n variables at each time.

    Attributes:
      first: the model of time 0.
      transition: a model of 2n nodes: the variables one step before, as roots, and then now.
    """

    first: SCM
    transition: SCM

    @functools.partial(jax.jit, static_argnums=2)
    def sample(self, key: jax.Array, steps: int) -> jax.Array:
        """Values `[steps + 1, n]`, at a cost linear in the steps."""
        size, keys = self.first.num_nodes, jax.random.split(key, steps + 1)

        def step(before: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            forced = self.transition.forced.at[:size].set(before)
            now = dataclasses.replace(self.transition, forced=forced).sample(key)[size:]
            return now, now

        start = self.first.sample(keys[0])
        return jnp.concatenate([start[None], jax.lax.scan(step, start, keys[1:])[1]])

    def unroll(self, steps: int) -> SCM:
        """A plain `SCM` of times 0 to `steps`, whose nodes are named like `x[3]`."""
        size = self.first.num_nodes
        total = size * (steps + 1)
        require(
            steps >= 0 and total <= _MOST_UNROLLED_NODES,
            f"an unrolled model has 1 to {_MOST_UNROLLED_NODES} nodes, not {total}",
        )
        windows = size * np.arange(steps)[:, None] + np.arange(2 * size)
        graph = np.zeros((total, total), bool)
        graph[:size, :size] = self.first.graph
        graph[windows[..., None], windows[:, None, size:]] = self.transition.graph[:, size:]

        def mechanism(series: "TimeSeries", inputs: jax.Array, noise: jax.Array) -> jax.Array:
            first, later = series.first, series.transition
            start = first.mechanism(first.params, inputs[:size, :size], noise[:size])
            rest = jax.vmap(later.mechanism, (None, 0, 0))(
                later.params, inputs[windows[..., None], windows[:, None]], noise[windows]
            )
            return jnp.concatenate([start, rest[:, size:].ravel()])

        names = [f"{name}[{time}]" for time in range(steps + 1) for name in self.first.names]
        return SCM.create(graph, mechanism, self.first.noise, self, names)


def time_series(
    first: Mapping[str, Callable[..., ArrayLike]],
    later: Mapping[str, Callable[..., ArrayLike]],
    noise: Noise = jax.random.normal,
) -> TimeSeries:
    """As `from_functions`, for time 0 and for all later times, where `x_before` is x a step ago."""
    require(set(first) == set(later), "first and later must define the same variables")
    before: dict[str, Any] = {f"{name}_before": lambda: 0.0 for name in first}
    require(not before.keys() & set(first), "x and x_before cannot both be variables")
    now = {name: later[name] for name in first}
    return TimeSeries(from_functions(first, noise), from_functions({**before, **now}, noise))

"""Layers for arrays with features first and the batch last, which a CPU vectorises well."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

TILE = 1024
_MOST_UNTILED = 4096  # Columns. Up to here, the loop costs more than it saves.


class Dense(nn.Module):
    """An affine map of the leading axis."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        kernel = self.param("kernel", init, (self.width, len(x)))
        bias = self.param("bias", nn.initializers.zeros, (self.width, 1))
        return (kernel @ x.reshape(len(x), -1) + bias).reshape(self.width, *x.shape[1:])


def join(*parts: jax.Array) -> jax.Array:
    """Concatenates along the leading axis and broadcasts along the others."""
    rest = jnp.broadcast_shapes(*(part.shape[1:] for part in parts))
    return jnp.concatenate([jnp.broadcast_to(part, (len(part), *rest)) for part in parts])


def in_tiles(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)` for independent columns, a few at a time so that they stay in cache."""
    size = jax.tree.leaves(arrays)[0].shape[-1]
    if size <= _MOST_UNTILED or size % TILE or jax.default_backend() != "cpu":
        return function(*arrays)
    tiles = jax.tree.map(
        lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], size // TILE, TILE), -2, 0), arrays
    )
    results = jax.lax.map(lambda tile: function(*tile), tiles)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], size), results)


def draw_params(shapes: Any, rng: np.random.Generator) -> Any:
    """First weights, drawn on the host: compiling a generator for each layer takes seconds."""

    def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, name = (entry.key for entry in path[-2:])
        scale = (0.1 if layer == "last" else 1) * leaf.shape[1] ** -0.5
        if name == "bias":
            scale = 0 if layer == "last" else 0.3
        if name.startswith("norm"):
            scale = 0
        return rng.normal(0, scale, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)

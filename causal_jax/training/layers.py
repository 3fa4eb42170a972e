"""Layers for arrays with features first and the batch last, which a CPU vectorises well."""

from collections.abc import Callable
from types import ModuleType

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from flax.typing import VariableDict

from causal_jax.training.devices import on_accelerator

Array = jax.Array | np.ndarray
Params = VariableDict

TILE = 1024
_MOST_UNTILED = 4096  # Columns. Up to here, the loop costs more than it saves.


class Dense(nn.Module):
    """An affine map of the leading axis."""

    width: int

    @nn.compact
    def __call__(self, x: Array) -> jax.Array:
        init = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        kernel = self.param("kernel", init, (self.width, len(x)))
        bias = self.param("bias", nn.initializers.zeros, (self.width, 1))
        # An accelerator would round to 10 bits or fewer, and so find other edges than a CPU.
        product = jnp.matmul(kernel, x.reshape(len(x), -1), precision="highest")
        return (product + bias).reshape(self.width, *x.shape[1:])


def join(*parts: Array) -> jax.Array:
    """Concatenates along the leading axis and broadcasts along the others."""
    rest = jnp.broadcast_shapes(*(part.shape[1:] for part in parts))
    return jnp.concatenate([jnp.broadcast_to(part, (len(part), *rest)) for part in parts])


def dot(a: Array, b: Array) -> jax.Array:
    """`[1, ...]`, over the leading axis."""
    return sum((x * y for x, y in zip(a, b, strict=True)), jnp.zeros(a.shape[1:]))[None]


def length(a: Array) -> jax.Array:
    """`[1, ...]`, with a gradient at zero."""
    return jnp.sqrt(dot(a, a) + 1e-12)


def namespace(array: Array) -> ModuleType:
    """`numpy` or `jax.numpy`, for code that serves both the host and the device."""
    return array.__array_namespace__()


def in_tiles[Result](function: Callable[..., Result], *arrays: object) -> Result:
    """`function(*arrays)` for independent columns, a few at a time so that they stay in cache."""
    size = jax.tree.leaves(arrays)[0].shape[-1]
    if size <= _MOST_UNTILED or on_accelerator():
        return function(*arrays)
    count = -(-size // TILE)

    def cut(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count * TILE - size)])
        return jnp.moveaxis(x.reshape(*x.shape[:-1], count, TILE), -2, 0)

    def mend(x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], count * TILE)[..., :size]

    return jax.tree.map(mend, jax.lax.map(lambda tile: function(*tile), jax.tree.map(cut, arrays)))


def init_params(init: Callable[[jax.Array], Params], rng: np.random.Generator) -> Params:
    """The first weights from a Flax `init(key)`. Layers other than ours use their initialisers."""
    shapes = traverse_util.flatten_dict(
        jax.eval_shape(init, jax.random.key(0)), keep_empty_nodes=True
    )

    def is_ours(path: tuple[str, ...]) -> bool:
        bias = shapes.get((*path[:-1], "bias"))
        return path[-1] in ("kernel", "bias") and np.shape(bias)[1:] == (1,)

    ours = traverse_util.unflatten_dict({path: x for path, x in shapes.items() if is_ours(path)})
    drawn = traverse_util.flatten_dict(draw_params(ours, rng))
    if jax.tree.leaves([x for path, x in shapes.items() if path not in drawn]):
        params = jax.jit(init)(jax.random.key(rng.integers(2**31)))
        shapes = traverse_util.flatten_dict(jax.device_get(params), keep_empty_nodes=True)
    return traverse_util.unflatten_dict(shapes | drawn)


def draw_params(shapes: Params, rng: np.random.Generator) -> Params:
    """First weights, drawn on the host: compiling a generator for each layer takes seconds."""

    def draw(path: tuple[jax.tree_util.DictKey, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, name = (entry.key for entry in path[-2:])
        scale = (0.1 if layer == "last" else 1) * leaf.shape[1] ** -0.5
        if name == "bias":
            scale = 0 if layer == "last" else 0.3
        return rng.normal(0, scale, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)

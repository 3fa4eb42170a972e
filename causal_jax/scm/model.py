"""A structural causal model: a DAG, a mechanism for each node, and noise."""

import dataclasses
import functools
import graphlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from causal_jax.data.errors import InputError, require
from causal_jax.training.devices import tile_size

_INPUTS_AT_ONCE, _ACCELERATED = 2**17, 256

Node = str | ArrayLike
# (params, inputs [n, n], noise [n]) -> values [n]. Column j of the inputs holds j's parents'
# values, and zero for every other node.
Mechanism = Callable[[Any, jax.Array, jax.Array], jax.Array]
Noise = Callable[[jax.Array, tuple[int, ...]], jax.Array]  # Such as `jax.random.normal`.


@struct.dataclass
class SCM:
    """A model of n scalar nodes. It is a pytree, so it passes through `jit` and `vmap`.

    Attributes:
      graph: `[n, n]`, true where the row is a parent of the column.
      params: whatever the mechanism needs.
      forced: `[n]`, the value that `do` gave each node, or NaN.
      mechanism, noise: see `Mechanism` and `Noise`.
      names: of the nodes, if they have any.
    """

    graph: jax.Array
    params: Any
    forced: jax.Array
    mechanism: Mechanism = struct.field(pytree_node=False)
    noise: Noise = struct.field(pytree_node=False)
    names: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        graph: ArrayLike,
        mechanism: Mechanism,
        noise: Noise = jax.random.normal,
        params: Any = None,
        names: Sequence[str] = (),
    ) -> Self:
        """Checks the graph. One that is being traced cannot be checked for cycles."""
        edges = jnp.asarray(graph, bool)
        size = len(edges) if edges.ndim else 0
        require(edges.shape == (size, size), f"a graph must be square, not {edges.shape}")
        require(len(set(names)) == len(names) in (0, size), f"{size} nodes need {size} names")
        if not isinstance(edges, jax.core.Tracer):
            _require_acyclic(np.asarray(edges), names or range(size))
        return cls(edges, params, jnp.full(size, jnp.nan), mechanism, noise, tuple(names))

    @property
    def num_nodes(self) -> int:
        return self.graph.shape[-1]

    def select(self, node: Node) -> jax.Array:
        """A mask `[n]` for a name or an index. A traced index out of range selects nothing."""
        if isinstance(node, str):
            require(node in self.names, f"there is no node {node!r} among {self.names}")
            node = self.names.index(node)
        if isinstance(node, int | np.integer):
            require(0 <= node < self.num_nodes, f"there is no node {node} among {self.num_nodes}")
        return jnp.arange(self.num_nodes) == node

    def do(self, node: Node, value: ArrayLike) -> Self:
        """The model in which `node` ignores its parents and noise, and takes `value`."""
        chosen = self.select(node)
        return dataclasses.replace(
            self, graph=self.graph & ~chosen, forced=jnp.where(chosen, value, self.forced)
        )

    def sample_noise(self, key: jax.Array) -> jax.Array:
        """`[n]`, all the randomness of one sample."""
        return self.noise(key, (self.num_nodes,))

    @jax.jit  # Or the loop would be compiled anew on every plain call.
    def solve(self, noise: ArrayLike) -> jax.Array:
        """The values `[n]` that `noise [n]` leads to."""
        noise = jnp.asarray(noise)
        chex.assert_shape(noise, (self.num_nodes,))

        # Each sweep settles one more generation, so the order of the nodes need not be known.
        def sweep(_: int, values: jax.Array) -> jax.Array:
            free = self.mechanism(self.params, jnp.where(self.graph, values[:, None], 0), noise)
            return jnp.where(jnp.isnan(self.forced), free, self.forced)

        return jax.lax.fori_loop(0, self.num_nodes, sweep, jnp.zeros(self.num_nodes))

    def sample(self, key: jax.Array, count: int | None = None) -> jax.Array:
        """Values `[n]`, or `[count, n]`."""
        if count is not None:
            return self._sample_many(key, count)
        return self.solve(self.sample_noise(key))

    @functools.partial(jax.jit, static_argnums=2)
    def _sample_many(self, key: jax.Array, count: int) -> jax.Array:
        """In equal tiles that stay in cache through all sweeps, and compile once."""
        tiles = max(1, -(-count * self.num_nodes**2 // tile_size(_INPUTS_AT_ONCE, _ACCELERATED)))
        size = -(-count // tiles)
        keys = jax.random.split(key, count)
        keys = keys[jnp.arange(tiles * size).reshape(tiles, size).clip(max=count - 1)]
        return jax.lax.map(jax.vmap(self.sample), keys).reshape(-1, self.num_nodes)[:count]

    def counterfactual(self, noise: ArrayLike, node: Node, value: ArrayLike) -> jax.Array:
        """What the sample with this `noise` would have been, had `node` been set to `value`."""
        return self.do(node, value).solve(noise)

    def named(self, values: jax.Array) -> dict[str, jax.Array]:
        """Splits values `[..., n]` by the nodes' names."""
        return {name: values[..., i] for i, name in enumerate(self.names)}


def _require_acyclic(graph: np.ndarray, names: Sequence[Any]) -> None:
    parents = {
        name: [names[i] for i in np.flatnonzero(graph[:, j]).tolist()]
        for j, name in enumerate(names)
    }
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise InputError(f"the graph has a cycle: {' -> '.join(map(str, error.args[1]))}") from None


@dataclasses.dataclass(frozen=True)
class Additive:
    """The mechanism `link(weighted sum of parents) + noise`, scaled. Params: (weights, scale)."""

    link: Callable[[jax.Array], jax.Array] | None = None

    def __call__(self, params: Any, inputs: jax.Array, noise: jax.Array) -> jax.Array:
        drive = (params[0] * inputs).sum(0)
        return (drive if self.link is None else self.link(drive)) + params[1] * noise


def additive(
    weights: ArrayLike,
    scale: ArrayLike = 1.0,
    *,
    link: Callable[[jax.Array], jax.Array] | None = None,
    noise: Noise = jax.random.normal,
    names: Sequence[str] = (),
) -> SCM:
    """`x[j] = link(sum_i weights[i, j] x[i]) + scale[j] noise[j]`."""
    weights = jnp.asarray(weights, float)
    return SCM.create(weights != 0, Additive(link), noise, (weights, jnp.asarray(scale)), names)


def from_functions(
    functions: Mapping[str, Callable[..., ArrayLike]], noise: Noise = jax.random.normal
) -> SCM:
    """A model from one function a node. Its arguments name its parents, and `noise` its own."""
    names = tuple(functions)
    require("noise" not in names, "a node cannot be called noise")
    arguments = [tuple(inspect.signature(function).parameters) for function in functions.values()]
    for name, wanted in zip(names, arguments, strict=True):
        unknown = sorted(set(wanted) - {*names, "noise"})
        require(not unknown, f"{name} depends on {unknown}, which the model does not have")

    def mechanism(_: None, inputs: jax.Array, noise: jax.Array) -> jax.Array:
        values = []
        for j, (function, wanted) in enumerate(zip(functions.values(), arguments, strict=True)):
            known = {
                "noise": noise[j],
                **{name: inputs[i, j] for i, name in enumerate(names) if name in wanted},
            }
            values.append(function(**{name: known[name] for name in wanted}))
        return jnp.array(values, float)

    graph = np.array([[cause in wanted for wanted in arguments] for cause in names])
    return SCM.create(graph, mechanism, noise, names=names)

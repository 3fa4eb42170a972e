"""The distribution of causal models that the quiz draws from, and its held-out tenth."""

import dataclasses
import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp

from causal_jax import scm
from causal_jax.data.errors import require
from causal_jax.data.settings import check_settings, setting
from causal_jax.scm.model import Additive

NOISE = 0.1
Sampler = Callable[[jax.Array], scm.SCM]  # Node 0 must be the hidden root.

_MOST_DRAWS = 2000


class Split(enum.IntEnum):
    """Which models. A tenth of the isomorphism classes is held out for tests."""

    TRAIN = 0
    TEST = 1
    ALL = 2


def _laplace(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.laplace(key, shape) / 2**0.5


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.uniform(key, shape, minval=-1) * 3**0.5


def _saturate(drive: jax.Array) -> jax.Array:
    return 5 * jnp.tanh(drive / 5)


_NOISES: dict[str, Callable] = {
    "gaussian": jax.random.normal,
    "laplace": _laplace,
    "uniform": _uniform,
}
_LINKS: dict[str, Callable | None] = {"linear": None, "tanh": _saturate, "relu": jax.nn.relu}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomModels:
    """Every forward edge has a weight in {-1, 0, 1}. The visible nodes are shuffled."""

    num_nodes: int = setting(5, "Nodes, with the hidden root.", least=4, most=10)
    real_weights: bool = setting(False, "Give each edge a size between 0.5 and 1.5.")
    mechanism: str = setting("linear", f"One of {', '.join(_LINKS)}.")
    noise: str = setting("gaussian", f"One of {', '.join(_NOISES)}.")
    noise_scale: float = setting(NOISE, "The noise's standard deviation.", least=1e-3, most=1e3)

    def __post_init__(self) -> None:
        check_settings(self)
        for name, known in (("mechanism", _LINKS), ("noise", _NOISES)):
            value = getattr(self, name)
            require(value in known, f"unknown {name} {value!r}; choose from {', '.join(known)}")

    def __call__(self, key: jax.Array) -> scm.SCM:
        # One uniform square gives everything: signs above the diagonal, sizes below, order on it.
        draws = jax.random.uniform(key, (self.num_nodes, self.num_nodes))
        weights = jnp.triu(jnp.floor(3 * draws) - 1, 1)
        if self.real_weights:
            weights *= 0.5 + draws.T
        keys = jnp.diagonal(draws).at[0].set(-1)
        earlier = jnp.tri(self.num_nodes, k=-1, dtype=bool)
        order = jnp.where(earlier, keys <= keys[:, None], keys < keys[:, None]).sum(1)
        return self.build(weights[order][:, order])

    def build(self, weights: jax.Array) -> scm.SCM:
        if (self.mechanism, self.noise) == ("linear", "gaussian"):
            return scm.linear_gaussian(weights, self.noise_scale)
        link, noise = _LINKS[self.mechanism], _NOISES[self.noise]
        return scm.additive(weights, self.noise_scale, link=link, noise=noise)


def signed_edges(model: scm.SCM) -> jax.Array:
    """`[n, n]`: 0 for no edge, 2 for a negative weight, and 1 for any other edge."""
    edges = model.graph.astype(jnp.uint32)
    return edges + (model.params[0] < 0) if isinstance(model.mechanism, Additive) else edges


def signature(model: scm.SCM) -> jax.Array:
    """A hash of the graph and its weights' signs that no shuffle of the visible nodes changes.

    It is colour refinement: each node takes on the sums of its parents' and children's colours.
    """
    edges = signed_edges(model)
    colour = (jnp.arange(model.num_nodes) == 0).astype(jnp.uint32)
    for _ in range(3):
        parents = jnp.where(edges, _mix(3 * colour[:, None] + edges), 0).sum(0)
        children = jnp.where(edges, _mix(3 * colour + edges), 0).sum(1)
        colour = _mix(_mix(colour + parents) + 3 * children + 1)
    return _mix(colour.sum())


def _mix(x: jax.Array) -> jax.Array:
    for _ in range(2):
        x = (x ^ (x >> 16)) * jnp.uint32(0x45D9F3B)
    return x ^ (x >> 16)


def in_split(model: scm.SCM, split: Split) -> jax.Array:
    return jnp.equal(split, Split.ALL) | (
        (signature(model) % 10 == 0) == jnp.equal(split, Split.TEST)
    )


def draw(sampler: Sampler, key: jax.Array, split: Split) -> scm.SCM:
    """A model of the split, by rejection. See `require_both_splits`."""

    def again(carry: tuple) -> tuple:
        model = sampler(jax.random.fold_in(key, carry[0]))
        return carry[0] + 1, model, in_split(model, split)

    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(sampler, key))
    return jax.lax.while_loop(
        lambda carry: ~carry[2] & (carry[0] < _MOST_DRAWS), again, (0, blank, jnp.array(False))
    )[1]


def require_both_splits(sampler: Sampler) -> None:
    """Refuses a distribution with so few shapes of graph that `draw` could fail."""
    keys = jax.random.split(jax.random.key(0), _MOST_DRAWS)
    share = float(jax.jit(jax.vmap(lambda key: in_split(sampler(key), Split.TEST)))(keys).mean())
    require(
        0.01 <= share <= 0.9,
        f"{share:.0%} of these models would be held out; the quiz needs more kinds of graph",
    )

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from causal_jax.training.layers import TILE, Dense, in_tiles, init_params


@pytest.mark.parametrize("columns", [7, 5 * TILE, 5 * TILE + 1])
def test_tiles_give_what_the_whole_batch_gives(columns):
    def function(parts, offsets):
        return {"sum": parts["x"].sum(0) + offsets, "none": parts["x"][:0], "sign": offsets > 0}

    rng = np.random.default_rng(0)
    parts, offsets = {"x": rng.integers(9, size=(3, 2, columns))}, rng.integers(-9, 9, columns)
    tiled = jax.jit(in_tiles, static_argnums=0)(function, parts, offsets)
    jax.tree.map(np.testing.assert_array_equal, tiled, function(parts, offsets))
    chex.assert_shape(tiled["sum"], (2, columns))


def test_stock_layers_keep_their_own_initialisers():
    class Mixed(nn.Module):
        @nn.compact
        def __call__(self, x):
            stock = nn.Dense(5, kernel_init=nn.initializers.constant(7), name="stock")(x.T)
            return Dense(2, name="ours")(nn.LayerNorm(name="norm")(stock).T)

    x = np.ones((3, 4), np.float32)
    params = init_params(lambda key: Mixed().init(key, x), np.random.default_rng(0))
    assert (params["params"]["stock"]["kernel"] == 7).all()
    assert (params["params"]["norm"]["scale"] == 1).all() and params["params"]["ours"][
        "kernel"
    ].all()
    chex.assert_shape(Mixed().apply(params, x), (2, 4))

import chex
import jax
import numpy as np
import pytest

from causal_jax.training.layers import TILE, in_tiles


@pytest.mark.parametrize("columns", [7, 5 * TILE, 5 * TILE + 1])
def test_tiles_give_what_the_whole_batch_gives(columns):
    def function(parts, offsets):
        return {"sum": parts["x"].sum(0) + offsets, "none": parts["x"][:0], "sign": offsets > 0}

    rng = np.random.default_rng(0)
    parts, offsets = {"x": rng.integers(9, size=(3, 2, columns))}, rng.integers(-9, 9, columns)
    tiled = jax.jit(in_tiles, static_argnums=0)(function, parts, offsets)
    jax.tree.map(np.testing.assert_array_equal, tiled, function(parts, offsets))
    chex.assert_shape(tiled["sum"], (2, columns))

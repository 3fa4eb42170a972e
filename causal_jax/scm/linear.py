"""Linear Gaussian models, where conditioning and inferring the noise are exact."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from causal_jax.scm.model import SCM, Node, additive


@struct.dataclass
class LinearGaussian(SCM):
    """An `SCM` that also holds a belief about its noise: `noise_mean + noise_factor @ z`.

    `given` updates that belief, so the order of calls says what is asked. `do(...).given(...)`
    observes the intervened model, and `given(...).do(...)` is a counterfactual.

    Attributes:
      noise_mean: `[n]`, in each node's standard deviations.
      noise_factor: `[n, n]`, for a standard normal z.
    """

    noise_mean: jax.Array
    noise_factor: jax.Array

    def sample_noise(self, key: jax.Array) -> jax.Array:
        return self.noise_mean + (self.noise_factor * SCM.sample_noise(self, key)).sum(1)

    @property
    def noise_covariance(self) -> jax.Array:
        return _gram(self.noise_factor)

    @property
    def mean(self) -> jax.Array:
        """`[n]`, of the values."""
        return self.solve(self.noise_mean)

    @property
    def covariance(self) -> jax.Array:
        """`[n, n]`, of the values."""
        return _gram(self._loadings(self.noise_factor))

    def given(self, node: Node, value: ArrayLike) -> Self:
        """The model after seeing `node` at `value`. One that was certain tells nothing."""
        chosen = self.select(node)

        def read(noise: jax.Array) -> jax.Array:
            return jnp.where(chosen, self.solve(noise), 0).sum()

        expected, slope = jax.value_and_grad(read)(self.noise_mean)
        loading = (slope[:, None] * self.noise_factor).sum(0)
        variance = (loading**2).sum()
        informative = variance > 1e-10 * (slope**2).sum()
        gain = (self.noise_factor * loading).sum(1) / jnp.where(informative, variance, jnp.inf)
        return dataclasses.replace(
            self,
            noise_mean=self.noise_mean + gain * (value - expected),
            noise_factor=self.noise_factor - gain[:, None] * loading,
        )

    @jax.jit
    def given_all(self, values: ArrayLike) -> Self:
        """The model after seeing `values [n]`, with NaN for the nodes that were not seen."""
        seen = jnp.asarray(values)

        def see(node: jax.Array, model: Self) -> Self:
            return model.given(
                jnp.where(jnp.isnan(seen[node]), -1, node), jnp.nan_to_num(seen[node])
            )

        return jax.lax.fori_loop(0, self.num_nodes, see, self)

    def _loadings(self, factor: jax.Array) -> jax.Array:
        _, linear = jax.linearize(self.solve, self.noise_mean)
        return jax.vmap(linear, 1, 1)(factor)


def linear_gaussian(
    weights: ArrayLike, scale: ArrayLike = 1.0, *, names: Sequence[str] = ()
) -> LinearGaussian:
    """`x[j] = sum_i weights[i, j] x[i] + scale[j] noise[j]`, with standard normal noise."""
    model = additive(weights, scale, names=names)
    size = model.num_nodes
    return LinearGaussian(**vars(model), noise_mean=jnp.zeros(size), noise_factor=jnp.eye(size))


def _gram(factor: jax.Array) -> jax.Array:
    return jnp.matmul(factor, factor.T, precision="highest")

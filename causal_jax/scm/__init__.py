"""Structural causal models: sample, intervene, and ask what would have been."""

from causal_jax.scm.linear import LinearGaussian, linear_gaussian
from causal_jax.scm.model import SCM, additive, from_functions

__all__ = ["SCM", "LinearGaussian", "additive", "from_functions", "linear_gaussian"]

"""Structural causal models: sample, intervene, and ask what would have been."""

from causal_jax.scm.graphs import (
    as_networkx,
    d_separated,
    equivalence_class,
    markov_equivalent,
    v_structures,
)
from causal_jax.scm.linear import LinearGaussian, linear_gaussian
from causal_jax.scm.mdp import from_mdp
from causal_jax.scm.model import SCM, additive, from_functions
from causal_jax.scm.series import TimeSeries, time_series
from causal_jax.scm.static import fit_masked, static_graph

__all__ = [
    "SCM",
    "LinearGaussian",
    "TimeSeries",
    "additive",
    "as_networkx",
    "d_separated",
    "equivalence_class",
    "fit_masked",
    "from_functions",
    "from_mdp",
    "linear_gaussian",
    "markov_equivalent",
    "static_graph",
    "time_series",
    "v_structures",
]

"""Figures and animations."""

from causal_jax.plots.animation import animate
from causal_jax.plots.curves import plot_curves

__all__ = ["animate", "plot_curves"]

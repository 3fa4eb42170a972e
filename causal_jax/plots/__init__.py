"""Figures and animations."""

from causal_jax.plots.animation import animate
from causal_jax.plots.curves import plot_curves
from causal_jax.plots.quiz import plot_inside

__all__ = ["animate", "plot_curves", "plot_inside"]

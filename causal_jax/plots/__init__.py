"""Figures, animations and the report's page."""

from causal_jax.plots.animation import animate, animate_whatif
from causal_jax.plots.curves import plot_curves
from causal_jax.plots.page import write_page
from causal_jax.plots.quiz import plot_inside

__all__ = ["animate", "animate_whatif", "plot_curves", "plot_inside", "write_page"]

"""Figures, animations and the report's page."""

from causal_jax.plots.animation import animate, animate_whatif
from causal_jax.plots.curves import plot_curves
from causal_jax.plots.network import plot_leaders, plot_matrix, plot_network
from causal_jax.plots.page import write_page, write_report
from causal_jax.plots.quiz import plot_inside
from causal_jax.plots.rule import plot_rule

__all__ = [
    "animate",
    "animate_whatif",
    "plot_curves",
    "plot_inside",
    "plot_leaders",
    "plot_matrix",
    "plot_network",
    "plot_rule",
    "write_page",
    "write_report",
]

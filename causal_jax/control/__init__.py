"""Uses of a causal world model: what-if, credit, augmentation and planning."""

from causal_jax.control.augmentation import Transitions, augment, transitions
from causal_jax.control.counterfactuals import WhatIf, counterfactual
from causal_jax.control.credit import Link, action_effects, trace
from causal_jax.control.exploration import explore, explorer
from causal_jax.control.interface import Dynamics
from causal_jax.control.interventions import Act, Cut, Remove, Set
from causal_jax.control.learned import Learned
from causal_jax.control.online import as_trajectories, learn_world, mix
from causal_jax.control.planning import Planner
from causal_jax.control.rollouts import Rollout, rollout
from causal_jax.control.simulated import Simulated

__all__ = [
    "Act",
    "Cut",
    "Dynamics",
    "Learned",
    "Link",
    "Planner",
    "Remove",
    "Rollout",
    "Set",
    "Simulated",
    "Transitions",
    "WhatIf",
    "action_effects",
    "as_trajectories",
    "augment",
    "counterfactual",
    "explore",
    "explorer",
    "learn_world",
    "mix",
    "rollout",
    "trace",
    "transitions",
]

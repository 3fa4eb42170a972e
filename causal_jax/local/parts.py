"""What a learner is made of. A variant is another choice of parts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import numpy as np
import optax

from causal_jax.local import sampling
from causal_jax.local.buffer import ErrorBuffer
from causal_jax.local.causes import Networks
from causal_jax.local.features import Shape
from causal_jax.local.networks import DynamicsNetwork, GraphNetwork
from causal_jax.local.objectives import Objective, stochastic_em
from causal_jax.training.optimizers import ADAM, trapezoid


@dataclasses.dataclass(frozen=True)
class Parts:
    """The defaults are the default learner.

    Attributes:
      graph, dynamics: g from a width, and f from a shape and a width.
      objective: the loss of an update.
      sampler: draws its objects.
      schedule: the share of the peak rate from the share of training done, for both networks or as
        a dict with `graph` and `dynamics`.
      wiring: how g's output reaches f.
      optimizer, learning_rate: each network's direction of descent, and the peak rate.
      buffer: replays badly predicted frames.
      standardise: whether the networks work in scaled units, on what a linear fit leaves.
      reviews: whether to pause twice, to choose the candidates and new priorities.
      chains: whether it may follow chains within a step.
      near_first: whether the pairs that g rules out are ranked by their distance.
      whole_frames: whether batches are whole frames of a fixed set of objects.
      true_parents: whether the candidates are the true parents. Only a baseline may do this.
      gradient_norms: whether the curves hold the norm of the gradient of each layer of g.
    """

    graph: Callable[[int], nn.Module] = GraphNetwork
    dynamics: Callable[[Shape, int], nn.Module] = DynamicsNetwork
    objective: Objective = stochastic_em
    sampler: sampling.Sampler = sampling.by_priority
    schedule: Callable[[np.ndarray], Any] = trapezoid
    wiring: Callable[[Shape, nn.Module, nn.Module], Networks] = Networks
    optimizer: optax.GradientTransformation = ADAM
    learning_rate: float = 6e-3
    buffer: ErrorBuffer | None = None
    standardise: bool = True
    reviews: bool = True
    chains: bool = True
    near_first: bool = True
    whole_frames: bool = False
    true_parents: bool = False
    gradient_norms: bool = False

    def networks(self, shape: Shape, width: int) -> Networks:
        return self.wiring(shape, self.graph(width), self.dynamics(shape, width))

    def replace(self, **changes: Any) -> "Parts":
        return dataclasses.replace(self, **changes)

"""What a learner is made of. A variant is another choice of parts."""

import dataclasses
from collections.abc import Callable
from typing import Self

import flax.linen as nn
import numpy as np
import optax

from causal_jax.learn import sampling
from causal_jax.learn.gated import Learner
from causal_jax.learn.objectives import Objective, stochastic_em
from causal_jax.model.encoding import Shape
from causal_jax.model.gated import Networks
from causal_jax.model.networks import DynamicsNetwork, GraphNetwork
from causal_jax.training.optimizers import ADAM, trapezoid


@dataclasses.dataclass(frozen=True)
class Parts:
    """The parts of the gated causes. The defaults are the default learner.

    Attributes:
      graph, dynamics: g from a width, and f from a shape and a width.
      objective: the loss of an update.
      sampler: draws its objects.
      schedule: the share of the peak rate from the share of training done, for both networks or as
        a dict with `graph` and `dynamics`.
      wiring: how g's output reaches f.
      optimizer, learning_rate: each network's direction of descent, and the peak rate.
      learner: the stages that training goes through.
    """

    graph: Callable[[int], nn.Module] = GraphNetwork
    dynamics: Callable[[Shape, int], nn.Module] = DynamicsNetwork
    objective: Objective = stochastic_em
    sampler: sampling.Sampler = sampling.by_priority
    schedule: Callable[[np.ndarray], np.ndarray | dict[str, np.ndarray]] = trapezoid
    wiring: Callable[[Shape, nn.Module, nn.Module], Networks] = Networks
    optimizer: optax.GradientTransformation = ADAM
    learning_rate: float = 6e-3
    learner: Learner = dataclasses.field(default_factory=Learner)

    def networks(self, shape: Shape, width: int) -> Networks:
        return self.wiring(shape, self.graph(width), self.dynamics(shape, width))

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

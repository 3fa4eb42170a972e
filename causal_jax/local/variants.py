"""The named choices of parts: the thesis's learners, the field's baselines, and the ablation."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import numpy as np
import optax

from causal_jax.data.errors import require
from causal_jax.local import sampling, soft, thesis
from causal_jax.local.backprop import SquaredError, soft_likelihood
from causal_jax.local.buffer import ErrorBuffer
from causal_jax.local.config import DiscoverConfig
from causal_jax.local.objectives import plain_em
from causal_jax.local.parts import Parts
from causal_jax.training.optimizers import ADAM, trapezoid

_L1 = 0.1  # The thesis gives no figure. It is in the units of the raw MSE.


@dataclasses.dataclass(frozen=True)
class Turns:
    """A constant rate, for so many updates of g alone and then so many of f alone (4.5.2)."""

    graph: int
    dynamics: int

    def __call__(self, done: np.ndarray) -> dict[str, np.ndarray]:
        turn = np.arange(done.size).reshape(done.shape) % (self.graph + self.dynamics)
        return {"graph": turn < self.graph, "dynamics": turn >= self.graph}


def _own_width(network: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    """The thesis fixes its widths, so the learner's is dropped."""
    return lambda *arguments: network(*arguments[:-1])


_WEIGHTED = Parts(
    graph=_own_width(thesis.WholeStateGraph),
    dynamics=_own_width(thesis.MessagePassing),
    wiring=functools.partial(thesis.Messages, absolute=True),
    objective=SquaredError(_L1),
    sampler=sampling.uniformly,
    schedule=np.ones_like,
    optimizer=optax.scale_by_adam(),
    learning_rate=0.1,
    standardise=False,
    reviews=False,
    chains=False,
    near_first=False,
    whole_frames=True,
    gradient_norms=True,
)
_NO_GRAPH = _WEIGHTED.replace(graph=thesis.Complete, objective=SquaredError())
_UNGATED = Parts(
    wiring=soft.Attention, objective=SquaredError(), reviews=False, chains=False, near_first=False
)

# From the thesis's weighted learner to ours. Each step keeps the changes before it.
ABLATION: dict[str, dict[str, Any]] = {
    "scaled_change": {"standardise": True, "wiring": thesis.Messages, "objective": SquaredError()},
    "our_optimizer": {"optimizer": ADAM, "learning_rate": 6e-3, "schedule": trapezoid},
    "pairwise_g": {"graph": _own_width(thesis.PairGraph)},
    "geometric_g": {"graph": thesis.GeometricGraph},
    "additive_f": {
        "graph": Parts().graph,
        "dynamics": Parts().dynamics,
        "wiring": soft.Soft,
        "whole_frames": False,
        "gradient_norms": False,
    },
    "heavy_tails": {"objective": soft_likelihood},
    "inferred_edges": {"wiring": Parts().wiring, "objective": plain_em},
    "staged_start": {"objective": Parts().objective},
    "priorities": {"sampler": Parts().sampler, "reviews": True},
}


def _ablation() -> dict[str, Parts]:
    steps, parts = {}, _WEIGHTED
    for name, changes in ABLATION.items():
        steps[name] = parts = parts.replace(**changes)
    return steps


VARIANTS = {
    "default": Parts(),
    "weighted": _WEIGHTED,
    "sampling": _WEIGHTED.replace(objective=SquaredError(_L1, sampled=True)),
    "fully_connected": _NO_GRAPH.replace(dynamics=_own_width(thesis.FullyConnected)),
    "true_graph": _NO_GRAPH.replace(true_parents=True),
    "buffered": _WEIGHTED.replace(buffer=ErrorBuffer(0.5)),
    "prebuffered": _WEIGHTED.replace(buffer=ErrorBuffer(0.5, prebuilt=True)),
    "iterated": _WEIGHTED.replace(objective=SquaredError(), schedule=Turns(10, 5)),
    "iterated_prebuffered": _WEIGHTED.replace(
        objective=SquaredError(), schedule=Turns(10, 5), buffer=ErrorBuffer(0.5, prebuilt=True)
    ),
    "all_edges": _UNGATED.replace(wiring=soft.AllEdges),
    "attention": _UNGATED,
    "jacobian": _UNGATED.replace(wiring=soft.Jacobian),
    **_ablation(),
}


def choose_parts(config: DiscoverConfig) -> Parts:
    """The parts of `config.variant`, with the settings that it has."""
    name = config.variant
    require(name in VARIANTS, f"unknown variant {name!r}; choose from {', '.join(VARIANTS)}")
    parts = VARIANTS[name]
    for setting, part, kind, field in (
        ("l1", "objective", SquaredError, "l1"),
        ("buffer_rate", "buffer", ErrorBuffer, "rate"),
        ("g_turns", "schedule", Turns, "graph"),
        ("f_turns", "schedule", Turns, "dynamics"),
    ):
        if (value := getattr(config, setting)) is not None:
            old = getattr(parts, part)
            require(isinstance(old, kind), f"the variant {name} has no setting {setting}")
            parts = parts.replace(**{part: dataclasses.replace(old, **{field: value})})
    return parts

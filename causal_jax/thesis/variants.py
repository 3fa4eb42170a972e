"""The named choices of parts: the thesis's learners, the field's baselines, and the ablation."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import flax.linen as nn
import numpy as np
import optax

from causal_jax.data.errors import require
from causal_jax.learn import sampling
from causal_jax.learn.config import DiscoverConfig
from causal_jax.learn.gated import Learner
from causal_jax.learn.objectives import plain_em
from causal_jax.learn.parts import Parts
from causal_jax.thesis import networks as thesis
from causal_jax.thesis import soft
from causal_jax.thesis.buffer import ErrorBuffer
from causal_jax.thesis.learner import GivenGraph, OneStage, WholeFrames
from causal_jax.thesis.objectives import SquaredError, soft_likelihood
from causal_jax.training.optimizers import ADAM, trapezoid

_L1 = 0.1  # The thesis gives no figure. It is in the units of the raw MSE.
_SETTINGS = {
    "l1": ("objective", "l1"),
    "buffer_rate": ("learner", "replay", "rate"),
    "g_turns": ("schedule", "graph"),
    "f_turns": ("schedule", "dynamics"),
}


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
    learner=WholeFrames(),
)
_BUFFERED, _PREBUFFERED = (WholeFrames(replay=ErrorBuffer(0.5, built)) for built in (False, True))
_NO_GRAPH = _WEIGHTED.replace(graph=thesis.Complete, objective=SquaredError())
_UNGATED = Parts(wiring=soft.Attention, objective=SquaredError(), learner=OneStage())

# From the thesis's weighted learner to ours. Each step keeps the changes before it.
ABLATION: dict[str, dict[str, object]] = {
    "scaled_change": {
        "learner": WholeFrames(standardise=True),
        "wiring": thesis.Messages,
        "objective": SquaredError(),
    },
    "our_optimizer": {"optimizer": ADAM, "learning_rate": 6e-3, "schedule": trapezoid},
    "pairwise_g": {"graph": _own_width(thesis.PairGraph)},
    "geometric_g": {"graph": thesis.GeometricGraph},
    "additive_f": {
        "graph": Parts().graph,
        "dynamics": Parts().dynamics,
        "wiring": soft.Soft,
        "learner": OneStage(),
    },
    "heavy_tails": {"objective": soft_likelihood},
    "inferred_edges": {"wiring": Parts().wiring, "objective": plain_em},
    "staged_start": {"objective": Parts().objective},
    "priorities": {"sampler": Parts().sampler, "learner": Learner(selects=False)},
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
    "true_graph": _NO_GRAPH.replace(
        wiring=functools.partial(thesis.TrueMessages, absolute=True), learner=GivenGraph()
    ),
    "buffered": _WEIGHTED.replace(learner=_BUFFERED),
    "prebuffered": _WEIGHTED.replace(learner=_PREBUFFERED),
    "iterated": _WEIGHTED.replace(objective=SquaredError(), schedule=Turns(10, 5)),
    "iterated_prebuffered": _WEIGHTED.replace(
        objective=SquaredError(), schedule=Turns(10, 5), learner=_PREBUFFERED
    ),
    "all_edges": _UNGATED.replace(wiring=soft.AllEdges),
    "attention": _UNGATED,
    "jacobian": _UNGATED.replace(wiring=soft.Jacobian),
    **_ablation(),
}


def choose_parts(config: DiscoverConfig, own: Parts | None = None) -> Parts:
    """The user's `own` parts or else those of `config.variant`, with the settings that it has."""
    name = config.variant
    require(name in VARIANTS, f"unknown variant {name!r}; choose from {', '.join(VARIANTS)}")
    parts = own or VARIANTS[name]
    for setting, path in _SETTINGS.items():
        if (value := getattr(config, setting)) is not None:
            parts = _replace(parts, path, value, f"the variant {name} has no setting {setting}")
    return parts


def _replace[Part](part: Part, path: Sequence[str], value: object, complaint: str) -> Part:
    require(hasattr(part, path[0]), complaint)
    if path[1:]:
        value = _replace(getattr(part, path[0]), path[1:], value, complaint)
    return dataclasses.replace(part, **{path[0]: value})  # type: ignore[type-var]

"""The settings of a quiz agent."""

import dataclasses
from typing import NamedTuple

from causal_jax.data.errors import require
from causal_jax.data.settings import check_settings, setting


class Kind(NamedTuple):
    """One of the paper's agents."""

    mode: str
    active: bool
    episodes: int  # By default, for the pair network and five nodes.
    info_steps: int | None = None  # By default, one for each visible node.


AGENTS = {
    "observational": Kind("observational", False, 300_000),
    "long_observational": Kind("observational", False, 300_000, info_steps=19),
    "active_conditional": Kind("conditional", True, 500_000),
    "random_conditional": Kind("conditional", False, 1_300_000),
    "active_interventional": Kind("interventional", True, 100_000),
    "random_interventional": Kind("interventional", False, 300_000),
    "active_counterfactual": Kind("counterfactual", True, 200_000),
    "random_counterfactual": Kind("counterfactual", False, 500_000),
}
ARCHITECTURES = ("pairs", "lstm")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """Unset values follow from the agent and the architecture."""

    agent: str = setting("active_interventional", f"One of {', '.join(AGENTS)}.")
    architecture: str = setting("pairs", "pairs, or the paper's lstm with actor-critic.")
    info_steps: int | None = setting(None, "Samples before the answer.", least=1, most=100)
    episodes: int | None = setting(None, "Training episodes.", least=1, most=10**10)
    batch_size: int = setting(128, "Episodes in an update.", least=2, most=2**16)
    learning_rate: float = setting(4e-3, "Adam's peak rate.", above=0)
    width: int | None = setting(None, "Hidden units: 32 a pair, or 192.", least=8, most=1024)

    def __post_init__(self) -> None:
        check_settings(self)
        for name, known in (("agent", AGENTS), ("architecture", ARCHITECTURES)):
            value = getattr(self, name)
            require(value in known, f"unknown {name} {value!r}; choose from {', '.join(known)}")

    @property
    def kind(self) -> Kind:
        return AGENTS[self.agent]

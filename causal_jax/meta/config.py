"""The settings of a quiz agent."""

import dataclasses
from typing import NamedTuple

from causal_jax.data.errors import require
from causal_jax.data.settings import check_settings, setting
from causal_jax.meta.quiz import CUE, PROBE


class Kind(NamedTuple):
    """One of the paper's agents."""

    mode: str
    active: bool
    episodes: dict[str, int]  # By default, for each architecture and five nodes.
    info_steps: int | None = None  # By default, one for each visible node.


ARCHITECTURES = ("pairs", "lstm")


def _thousands(*episodes: int) -> dict[str, int]:
    return {name: 1000 * x for name, x in zip(ARCHITECTURES, episodes, strict=True)}


AGENTS = {
    "observational": Kind("observational", False, _thousands(200, 500)),
    "long_observational": Kind("observational", False, _thousands(500, 500), info_steps=19),
    "active_conditional": Kind("conditional", True, _thousands(400, 2000)),
    "random_conditional": Kind("conditional", False, _thousands(2500, 500)),
    "active_interventional": Kind("interventional", True, _thousands(100, 300)),
    "random_interventional": Kind("interventional", False, _thousands(300, 500)),
    "active_counterfactual": Kind("counterfactual", True, _thousands(200, 1500)),
    "random_counterfactual": Kind("counterfactual", False, _thousands(400, 500)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """Unset values follow from the agent and the architecture."""

    agent: str = setting("active_interventional", f"One of {', '.join(AGENTS)}.")
    architecture: str = setting("pairs", "pairs, or the paper's lstm.")
    info_steps: int | None = setting(
        None, "Samples before the answer: mostly 4.", least=1, most=100
    )
    probe: float = setting(PROBE, "The value that a probe gives its node.", least=-1e4, most=1e4)
    cue: float = setting(CUE, "The value that the cued node is forced to.", least=-1e4, most=1e4)
    episodes: int | None = setting(
        None, "Training episodes: 100,000 to 2,500,000, by agent.", least=1, most=10**10
    )
    batch_size: int = setting(128, "Episodes in an update.", least=2, most=2**16)
    learning_rate: float = setting(4e-3, "The peak rate.", above=0)
    width: int | None = setting(None, "Hidden units: 32 a pair, or 192.", least=8, most=1024)

    def __post_init__(self) -> None:
        check_settings(self)
        for name, known in (("agent", AGENTS), ("architecture", ARCHITECTURES)):
            value = getattr(self, name)
            require(value in known, f"unknown {name} {value!r}; choose from {', '.join(known)}")

    @property
    def kind(self) -> Kind:
        return AGENTS[self.agent]

"""The settings of discovery."""

import dataclasses

from causal_jax.data.settings import check_settings, setting

MAX_CANDIDATES = 255


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscoverConfig:
    """One set of defaults serves every world."""

    updates: int = setting(
        5000, "Gradient updates. Small data gets fewer, down to two fifths.", least=1
    )
    batch_size: int = setting(256, "Objects in an update; fewer with many candidates.", least=8)
    learning_rate: float = setting(6e-3, "Adam's peak rate.", above=0)
    width: int = setting(48, "Hidden units in the networks' layers.", least=4, most=1024)
    candidates: int | None = setting(
        None, "Nearest objects that may be parents. Learned if unset.", least=1, most=MAX_CANDIDATES
    )
    history: int = setting(0, "Earlier changes that each object is shown.", least=0, most=16)
    held_out: float = setting(0.15, "Share of the data kept for the report.", above=0, most=0.5)
    position: tuple[str, ...] = setting((), "Features that are position, if not x,y,z.")
    velocity: tuple[str, ...] = setting((), "Features that are velocity, if not vx,vy,vz.")

    def __post_init__(self) -> None:
        check_settings(self)

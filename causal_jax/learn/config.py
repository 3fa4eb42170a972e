"""The settings of discovery."""

import dataclasses

from causal_jax.data.errors import InputError, require
from causal_jax.data.settings import check_settings, setting

MAX_CANDIDATES = 255
_SPACES = ("open", "box", "periodic", "geographic")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscoverConfig:
    """One set of defaults serves every world."""

    updates: int = setting(
        5000, "Gradient updates. Small data gets fewer, down to two fifths.", least=1
    )
    batch_size: int = setting(256, "Objects in an update; fewer with many candidates.", least=8)
    learning_rate: float | None = setting(
        None, "Adam's peak rate: 0.006, or 0.1 for the thesis's variants.", above=0
    )
    width: int = setting(48, "Hidden units in the networks' layers.", least=4, most=1024)
    candidates: int | None = setting(
        None, "Nearest objects that may be parents. Learned if unset.", least=1, most=MAX_CANDIDATES
    )
    history: int = setting(0, "Earlier changes that the gated causes see.", least=0, most=16)
    max_lag: int = setting(12, "The most steps after which one series may act.", least=1, most=256)
    held_out: float = setting(0.15, "Share of the data kept for the report.", above=0, most=0.5)
    position: tuple[str, ...] = setting(
        (), "Features that are position, or 'none'. Recognised if unset."
    )
    velocity: tuple[str, ...] = setting(
        (), "Features that are velocity, or 'none'. Recognised if unset."
    )
    space: str | None = setting(None, f"One of {', '.join(_SPACES)}. Recognised if unset.")
    period: tuple[str | float, ...] = setting(
        (), "The size of a box that wraps: one number, or one for each axis, with 0 for none."
    )
    radians: tuple[str, ...] = setting(
        (), "Features that are angles in radians, if not recognised."
    )
    degrees: tuple[str, ...] = setting((), "The same in degrees.")
    trust_velocity: bool = setting(False, "Read velocities even if they hold the next position.")
    variant: str = setting(
        "default",
        "Another learner: the thesis's weighted, sampling, fully_connected, true_graph, buffered, "
        "prebuffered, iterated or iterated_prebuffered; all_edges, attention or jacobian; or a "
        "step of the ablation.",
    )
    l1: float | None = setting(None, "The price of an edge, for variants trained by MSE.", least=0)
    buffer_rate: float | None = setting(
        None, "Share of frames that a buffered variant replays: 0.5.", least=0, most=1
    )
    g_turns: int | None = setting(None, "Updates of g in a row, when iterated: 10.", least=1)
    f_turns: int | None = setting(None, "Updates of f in a row, when iterated: 5.", least=1)

    def __post_init__(self) -> None:
        check_settings(self)
        require(self.space in (None, *_SPACES), f"space must be one of {', '.join(_SPACES)}")
        require(
            not self.period or self.space in (None, "periodic"), "period needs a periodic space"
        )

    def periods(self, axes: int) -> list[float]:
        """`period` as a number for each axis, or empty."""
        try:
            sizes = [float(size) for size in self.period]
        except ValueError:
            raise InputError(f"period must be numbers, not {list(self.period)}") from None
        require(
            len(sizes) in (0, 1, axes), f"period needs one number, or one for each of {axes} axes"
        )
        require(all(0 <= size < float("inf") for size in sizes), "period must be zero or more")
        return sizes * axes if len(sizes) == 1 else sizes

"""Which features are position and which are velocity."""

import dataclasses
from collections.abc import Sequence

from causal_jax.data.errors import require


@dataclasses.dataclass(frozen=True)
class Layout:
    """Indices into the D features. `velocity` is empty or matches `position` axis by axis."""

    position: tuple[int, ...]
    velocity: tuple[int, ...]
    other: tuple[int, ...]

    @property
    def order(self) -> list[int]:
        return [*self.position, *self.velocity, *self.other]


def fold(name: str) -> str:
    """Names match whatever their case and surrounding spaces."""
    return name.strip().lower()


def find_feature(names: Sequence[str] | None, size: int, feature: str | int) -> int:
    """The index of one of `size` features. Unnamed features go by their index."""
    known = [fold(name) for name in names or map(str, range(size))]
    if not isinstance(feature, str) and 0 <= feature < size:
        return feature
    require(fold(str(feature)) in known, f"no feature is called {feature!r}; there are {known}")
    return known.index(fold(str(feature)))


def find_layout(
    names: Sequence[str] | None,
    size: int,
    position: Sequence[str] = (),
    velocity: Sequence[str] = (),
) -> Layout:
    """Finds `x y z` and `vx vy vz` among `size` features, or else the columns asked for.

    Unnamed features go by their index.
    """
    known = [fold(name) for name in names or map(str, range(size))]
    for name in (*position, *velocity):
        find_feature(names, size, name)
    axes = [fold(name) for name in position] or [axis for axis in "xyz" if axis in known]
    rates = [fold(name) for name in velocity]
    if not rates and all(f"v{axis}" in known for axis in axes):
        rates = [f"v{axis}" for axis in axes]
    require(len(axes) <= 3, f"position takes at most 3 columns, not {len(axes)}")
    require(len(rates) in (0, len(axes)), "velocity needs one column for each of position's")
    require(len({*axes, *rates}) == len(axes + rates), "position and velocity repeat a column")
    return Layout(
        position=tuple(map(known.index, axes)),
        velocity=tuple(map(known.index, rates)),
        other=tuple(i for i, name in enumerate(known) if name not in axes + rates),
    )

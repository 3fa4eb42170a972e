"""Which features are position and which are velocity."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from causal_jax.data import motion
from causal_jax.data.errors import InputError, require
from causal_jax.data.names import component, fold, is_heading, key, vectors
from causal_jax.data.trajectories import AXES, SERIES_AXES, Trajectories

__all__ = [
    "Layout",
    "find_feature",
    "find_layout",
    "fold",
    "infer_layout",
    "is_geographic",
    "is_heading",
]

_PLACEHOLDER = re.compile(r"|(f|feat|feature|c|col|column|v|var|dim|d|s|state|obs|[pqx])?\d+")
_LEAST_STRETCHES = 30  # Fewer say nothing.
_ALIKE = 3  # The axes of one space have steps within this factor of each other.


@dataclasses.dataclass(frozen=True)
class Layout:
    """Indices into the D features. `velocity` is empty or matches `position` axis by axis."""

    position: tuple[int, ...]
    velocity: tuple[int, ...]
    other: tuple[int, ...]

    @property
    def order(self) -> list[int]:
        return [*self.position, *self.velocity, *self.other]


def find_feature(names: Sequence[str] | None, size: int, feature: str | int) -> int:
    """The index of one of `size` features. Unnamed features go by their index."""
    known = [fold(name) for name in names or map(str, range(size))]
    if not isinstance(feature, str) and 0 <= feature < size:
        return feature
    if fold(str(feature)) in known:
        return known.index(fold(str(feature)))
    loose = [i for i, name in enumerate(names or ()) if key(name) == key(str(feature))]
    require(len(loose) == 1, f"no feature is called {feature!r}; there are {known}")
    return loose[0]


def find_layout(
    names: Sequence[str] | None,
    size: int,
    position: Sequence[str] = (),
    velocity: Sequence[str] = (),
) -> Layout:
    """Finds position and velocity among `size` features by their usual names, or as asked.

    Unnamed features go by their index. Longitude comes before latitude. Asking for `none` alone
    says that there is no position, or no velocity.
    """
    known = list(names or map(str, range(size)))
    axes, rates = (
        [] if _is_none(known, part) else [find_feature(names, size, name) for name in part]
        for part in (position, velocity)
    )
    if not position:
        axes = _named_position(known)
    if axes and not velocity:
        rates = _named_velocity(known, axes)
    require(len(axes) <= 3, f"position takes at most 3 columns, not {len(axes)}")
    require(len(rates) in (0, len(axes)), "velocity needs one column for each of position's")
    require(len({*axes, *rates}) == len(axes + rates), "position and velocity repeat a column")
    return _layout(axes, rates, size)


def is_geographic(names: Sequence[str] | None, layout: Layout) -> bool:
    """Whether the position starts with a longitude and a latitude, in that order."""
    parts = [component(names[i]) for i in layout.position[:2]] if names else []
    return [part and part.axis for part in parts] == ["lon", "lat"]


def infer_layout(
    data: Trajectories, position: Sequence[str] = (), velocity: Sequence[str] = ()
) -> Layout:
    """As `find_layout`, but where the names say nothing, the values decide.

    A velocity is the rate of change of its position, and positions alone move smoothly.

    Raises:
      InputError: the axes of `data.states` look swapped, or the position is ambiguous.
    """
    names, size = data.feature_names, data.states.shape[-1]
    layout = find_layout(names, size, position, velocity)
    moves = motion.along(data, (0, 1, 2))
    if len(moves.stretches) < _LEAST_STRETCHES or (position and not layout.position):
        return layout
    unnamed = all(_PLACEHOLDER.fullmatch(key(name)) for name in names or ())
    if not position and (layout.position or unnamed) and data.source.rows is None:
        _require_time_second(data, moves)
    if data.is_series:
        return layout

    axes, rates = list(layout.position), list(layout.velocity)
    if not axes:
        axes = _position_by_value(data, moves, unnamed)
    elif len(axes) == 3 and not position and not np.ptp(data.states[..., axes[2]][data.presence]):
        axes, rates = axes[:2], rates[:2]  # Trackers of flat scenes write a constant z.
    if axes and not rates and not velocity and not is_geographic(names, layout):
        found = moves.rates(axes)
        rates = [found[i] for i in axes] if len(found) == len(axes) else []
    return _layout(axes, rates, size)


def _layout(axes: Sequence[int], rates: Sequence[int], size: int) -> Layout:
    other = tuple(i for i in range(size) if i not in (*axes, *rates))
    return Layout(tuple(axes), tuple(rates), other)


def _is_none(known: Sequence[str], asked: Sequence[str]) -> bool:
    return [*map(fold, asked)] == ["none"] and "none" not in map(fold, known)


def _named_position(names: Sequence[str]) -> list[int]:
    found = [list(vector.values()) for vector in vectors(names, velocity=False)]
    first, *others = [component(names[vector[0]]) for vector in found] or [None]
    if first and first.qualifier and any(part and part.axis == first.axis for part in others):
        options = (",".join(names[i] for i in vector) for vector in found)
        raise InputError(
            "several features could be the position; choose "
            + " or ".join(f"--position={option!r}" for option in options)
        )
    return found[0] if found else []


def _named_velocity(names: Sequence[str], axes: Sequence[int]) -> list[int]:
    """A velocity that is named as the position is, or else the plainest that has its axes."""
    folded, parts = [fold(name) for name in names], [component(name) for name in names]
    if all(f"v{folded[i]}" in folded for i in axes):
        return [folded.index(f"v{folded[i]}") for i in axes]
    own = [part for i in axes if (part := parts[i]) and not part.is_velocity]
    if len(own) < len(axes):
        return []
    if all(part._replace(is_velocity=True) in parts for part in own):
        return [parts.index(part._replace(is_velocity=True)) for part in own]
    for vector in vectors(names, velocity=True):
        if all(part.axis in vector for part in own):
            return [vector[part.axis] for part in own]
    return []


def _require_time_second(data: Trajectories, moves: motion.Motion) -> None:
    """Time is the long axis along which the states change little."""

    def roughness(moves: motion.Motion) -> float:
        if not len(moves.stretches):
            return np.nan
        return min(moves.roughness[~np.isnan(moves.roughness)], default=np.nan)

    shape = data.states.shape[: 4 - data.is_series]
    wanted, flag = (SERIES_AXES, "--position=none") if data.is_series else (AXES, "--position")
    for axes in ((0, 2, 1), (1, 0, 2)):
        if shape[axes[1]] > shape[1] and roughness(moves) > 0.5:
            require(
                not roughness(motion.along(data, axes)) < 0.15,
                f"states {list(shape)} jump along axis 1 and move smoothly along axis {axes[1]}, "
                f"but the axes must be {wanted}; use states.swapaxes(1, {axes[1]}), or confirm "
                f"them by naming {flag}",
            )


def _position_by_value(data: Trajectories, moves: motion.Motion, unnamed: bool) -> list[int]:
    """Features with names of their own are a position only on evidence, and never an error."""
    _, _, objects, size = data.states.shape
    names = data.feature_names or [str(i) for i in range(size)]
    smooth = [i for i in moves.coordinates() if not is_heading(names[i])]
    rates = moves.rates(smooth)
    if len(rates) == 1 and {*rates.values()} <= {*smooth}:
        rates = moves.rates(smooth, least_fit=0.99)  # On a round track, x is nearly the rate of y.
    if 0 < len(rates) <= 3:
        return list(rates)

    parts = [component(names[i]) for i in smooth]
    groups: dict[tuple[str, ...], list[int]] = {}
    for i, part in zip(smooth, parts, strict=True):
        if part and part.axis in "xyz" and not part.is_velocity:
            groups.setdefault(part.qualifier, []).append(i)
    if pairs := [group for group in groups.values() if len(group) > 1]:
        options = (",".join(names[i] for i in group) for group in pairs)
        require(
            len(pairs) == 1,
            "several features could be the position; choose "
            + " or ".join(f"--position={option!r}" for option in options),
        )
        return pairs[0]

    doubt = "name it, as in --position={}, or say that there is none with --position=none"
    doubt = doubt.format(",".join(names[i] for i in (smooth[:3] if size == 3 else smooth[:2])))
    if unnamed and objects <= 8 and size > 2:
        swapped = motion.Motion.sample(
            data.states.swapaxes(2, 3), data.presence.all(-1, keepdims=True).repeat(size, -1)
        )
        if len(swapped.stretches) and (axes := swapped.coordinates()):
            flat = objects <= 3 and size > objects and len(smooth) == size
            require(
                not (flat or swapped.rates(axes)),
                f"states {list(data.states.shape)} looks like {size} objects with {objects} "
                f"features, but the axes must be {AXES}; use states.swapaxes(2, 3). If the axes "
                f"are right, the position is unclear: {doubt}",
            )
    strides = moves.stride[smooth]
    alike = [
        i for i, x in zip(smooth, strides, strict=True) if 1 / _ALIKE < x / strides[0] < _ALIKE
    ]
    if len(alike) in (2, 3) and (unnamed or len(alike) == size):
        # Of three, the last may be a speed or a heading, which changes faster for its range.
        rough = moves.roughness[alike]
        return alike if rough[-1] < 2 * rough[:2].max() else alike[:2]
    if unnamed and len(smooth) == size == 2:
        return smooth
    require(
        not unnamed or len(smooth) < 2,
        f"the features have no telling names, and {len(smooth)} move as a position would; {doubt}",
    )
    return []

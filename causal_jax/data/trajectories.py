"""Trajectories of interacting objects, and the checks that every source passes."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causal_jax.data.errors import InputError, require

NOBODY = -1  # Pads a table of parents.
MAX_DENSE_OBJECTS = 128  # Above this, truth is an edge list.
MAX_OBJECTS = 250_000
MAX_FEATURES = 256
MAX_BYTES = 4 * 2**30
AXES = "[episodes, frames, objects, features]"
SERIES_AXES = "[episodes, frames, variables]"
TRUTH = ("graphs", "edges", "action_graphs", "links")  # The fields that are for scoring only.

_NAMES = ("feature_names", "object_names", "episode_names", "type_names", "action_names")
_DTYPES = {
    "states": np.float32,
    "types": np.int64,
    "present": np.bool_,
    "bounds": np.float32,
    "actions": np.float32,
    "rewards": np.float32,
    "graphs": np.bool_,
    "edges": np.int64,
    "action_graphs": np.bool_,
    "object_ids": np.int32,
    "links": np.int32,
    "terminals": np.bool_,
}


def require_room(shape: Sequence[int], item_bytes: int, what: str, advice: str) -> None:
    """Refuses an array above `MAX_BYTES` before it is allocated."""
    size = math.prod(shape) * item_bytes
    require(
        size <= MAX_BYTES,
        f"{what} would take {size / 2**30:.1f} GiB, over the limit of "
        f"{MAX_BYTES // 2**30} GiB; {advice}",
    )


@dataclasses.dataclass
class Source:
    """What a reader did with a file or a frame, beyond what its trajectories show.

    Attributes:
      name: the file.
      rows: the rows of data in a table.
      other_rows: how many more rows it has, by what they hold instead.
      objects_per_row: above one for a wide table.
      skipped: how many rows, or parts of wide rows, gave no state, by reason.
      roles: the role of each column that was used.
      set_aside: why each other column or array was not.
      step: the usual time between frames.
      in_seconds: the times were dates or times of day, and are now seconds.
      clock: how times became frames.
    """

    name: str | None = None
    rows: int | None = None
    other_rows: dict[str, int] = dataclasses.field(default_factory=dict)
    objects_per_row: int = 1
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)
    roles: dict[str, str] = dataclasses.field(default_factory=dict)
    set_aside: dict[str, str] = dataclasses.field(default_factory=dict)
    step: float | None = None
    in_seconds: bool = False
    clock: str | None = None

    def skip(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] = count


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """E episodes of T steps, with N objects of D features, as NumPy arrays on the host.

    Attributes:
      states: `[E, T+1, N, D]`. The only required field. `[E, T+1, N]` is N series of one number
        each, with NaN for a gap, and is held as `[E, T+1, N, 1]`.
      feature_names: `[D]`. Names like `x y z` are position, and like `vx vy vz` velocity.
        Series have none: given for them, these become `object_names`.
      types: `[N]` or `[E, N]`, the integer kind of each object.
      present: `[E, T+1, N]`, false where an object is absent or an episode has ended.
      bounds: `[2, P]`, the low and high corner of the arena.
      actions: `[E, T, A]`, or `[E, T, N, A]` for one action per object.
      rewards: `[E, T]`.
      graphs: `[E, T, N, N]`, truth for scoring. `[e, t, i, j]`: i at t is a parent of j at t+1.
      edges: `[K, 4]`, the same truth as (episode, step, cause, effect), without self edges.
      action_graphs: `[E, T, N]`, truth for scoring: the action affects this object.
      object_names: the user's names, one per place on the N axis or per id in `object_ids`.
      object_ids: `[E, T+1, N]`, who holds each place, where objects take turns in one.
      episode_names: `[E]`, the user's names.
      type_names: the user's name for each value of `types`.
      frame_numbers: `[E, T+1]`, the user's numbers.
      links: `[E, N, N]`, truth for scoring: the kind of lasting link from row to column, or 0.
      terminals: `[E, T]`, true where the step ended its episode, and not by a time limit.
      action_names: `[A]`.
      discrete_actions: `[A]`, the number of choices in each column of `actions`, which then holds
        0, 1, 2 and so on, or 0 if it is continuous. Given as true, it is counted from `actions`.
      is_series: whether `states` was given with three axes.
    """

    states: np.ndarray
    feature_names: tuple[str, ...] | None = None
    types: np.ndarray | None = None
    present: np.ndarray | None = None
    bounds: np.ndarray | None = None
    actions: np.ndarray | None = None
    rewards: np.ndarray | None = None
    graphs: np.ndarray | None = None
    edges: np.ndarray | None = None
    action_graphs: np.ndarray | None = None
    object_names: tuple[str, ...] | None = None
    object_ids: np.ndarray | None = None
    episode_names: tuple[str, ...] | None = None
    type_names: tuple[str, ...] | None = None
    frame_numbers: np.ndarray | None = None
    links: np.ndarray | None = None
    terminals: np.ndarray | None = None
    action_names: tuple[str, ...] | None = None
    discrete_actions: np.ndarray | None = None
    is_series: bool = False

    def __post_init__(self) -> None:
        states = _as_array("states", self.states)
        is_series = states.ndim == 3 or (self.is_series and states.shape[3:] == (1,))
        states = states[..., None] if states.ndim == 3 else states
        put = functools.partial(object.__setattr__, self)
        put("states", states.data)
        put("is_series", False)
        for name, value in self.fields().items():
            put(name, _convert(name, value))
        put("is_series", is_series)
        if is_series and self.feature_names is not None:
            require(
                self.object_names in (None, self.feature_names),
                "feature_names and object_names both name the series, and differ; give one",
            )
            put("object_names", self.feature_names)
            put("feature_names", None)
        _check_shapes(self)
        if np.ma.is_masked(states):
            put("present", self.presence & ~states.mask.any(-1))
        if is_series and (gaps := np.isnan(self.states[..., 0])).any():
            put("present", self.presence & ~gaps)
        _check_values(self)
        if self.discrete_actions is not None:
            put("discrete_actions", _count_choices(self))

    @property
    def num_episodes(self) -> int:
        return self.states.shape[0]

    @property
    def num_steps(self) -> int:
        return self.states.shape[1] - 1

    @property
    def num_objects(self) -> int:
        return self.states.shape[2]

    @property
    def presence(self) -> np.ndarray:
        """`present`, all true if it was not given: `[E, T+1, N]`."""
        present = True if self.present is None else self.present
        return np.broadcast_to(present, self.states.shape[:3])

    @property
    def observed(self) -> np.ndarray:
        """Where both ends of an object's transition were seen: `[E, T, N]`."""
        return self.presence[:, :-1] & self.presence[:, 1:]

    @property
    def live(self) -> np.ndarray:
        """The steps with any such transition: `[E, T]`."""
        return np.asarray(self.observed.any(-1))

    @property
    def action_choices(self) -> tuple[int, ...]:
        """For each column of `actions`, its number of choices, or 0 if it is continuous."""
        if self.discrete_actions is not None:
            return tuple(self.discrete_actions.tolist())
        return () if self.actions is None else (0,) * self.actions.shape[-1]

    def fields(self) -> dict[str, Any]:
        """The arrays that were given, by name, as a file has them: series have three axes."""
        values = {name: getattr(self, name) for name in FIELDS}
        if self.is_series:
            values["states"] = self.states[..., 0]
        return {name: value for name, value in values.items() if value is not None}

    @property
    def source(self) -> Source:
        """How these were read. It is no field, so it is not saved, and `replace` drops it."""
        source: Source = vars(self).get("_source") or Source()
        return source

    def read_from(self, source: Source) -> "Trajectories":
        """Sets `source`, and returns these trajectories."""
        object.__setattr__(self, "_source", source)
        return self

    def replace(self, **changes: Any) -> "Trajectories":
        return dataclasses.replace(self, **changes)

    def numbers(self, episode: int) -> np.ndarray:
        """`[T + 1]`, the user's number of each frame, or else its index."""
        if self.frame_numbers is None:
            return np.arange(self.num_steps + 1)
        return self.frame_numbers[episode]

    def names(self, episode: int) -> np.ndarray:
        """`[T + 1, N]`, the user's name of whoever holds each place, or else its number."""
        ids = np.arange(self.num_objects) if self.object_ids is None else self.object_ids[episode]
        names = np.array(self.object_names, object)[ids] if self.object_names else ids.astype(str)
        return np.broadcast_to(names.astype(object), self.states.shape[1:3])

    def episode(self, index: int, steps: int) -> "Trajectories":
        """The first `steps` of one episode, without any truth."""
        one = slice(index, index + 1)
        lengths = dict.fromkeys(("actions", "rewards", "terminals"), steps)
        lengths |= dict.fromkeys(("states", "present", "object_ids", "frame_numbers"), steps + 1)
        cut = {
            name: x[one, : lengths[name]] for name, x in self.fields().items() if name in lengths
        }
        return self.replace(
            **cut,
            **dict.fromkeys(TRUTH),
            types=self.types if self.types is None or self.types.ndim == 1 else self.types[one],
            episode_names=self.episode_names and self.episode_names[one],
        )

    def true_edges(self) -> np.ndarray | None:
        """The truth as `[K, 4]`, whichever way it is stored; None without any."""
        edges = self.edges if self.graphs is None else np.argwhere(self.graphs)
        return None if edges is None else edges[edges[:, 2] != edges[:, 3]]

    def __repr__(self) -> str:
        shapes = (f"{name}={list(np.shape(value))}" for name, value in self.fields().items())
        return f"Trajectories({', '.join(shapes)})"


FIELDS = tuple(x.name for x in dataclasses.fields(Trajectories) if x.name != "is_series")


def _as_array(name: str, value: ArrayLike) -> np.ma.MaskedArray:
    """Keeps a mask, also where the value is a list of masked arrays."""
    try:
        return np.ma.asarray(value, order="K")
    except ValueError as error:
        raise InputError(
            f"{name} has parts of unequal size; pad them, and mark the padding in `present`"
        ) from error


def _convert(name: str, value: ArrayLike) -> np.ndarray | tuple[str, ...]:
    masked = _as_array(name, value)
    array = np.asarray(masked.data)
    if np.ma.is_masked(masked):
        require(name in ("actions", "rewards"), f"{name} has masked values; fill them")
        array = np.where(masked.mask, np.nan, array)  # Refused later, unless nobody is present.
    if name in _NAMES:
        require(array.ndim == 1, f"{name} must be a list of names")
        return tuple(array.astype(str).tolist())
    require(array.dtype.kind in "biuf", f"{name} must hold real numbers, not {array.dtype}")
    dtype = np.dtype(_DTYPES.get(name, array.dtype))
    largest = 0
    if array.dtype.kind in "iu":
        largest = max(-int(array.min(initial=0)), int(array.max(initial=0)))
    if name in ("states", "bounds") and (array.dtype.itemsize >= 8 or largest > 2**24):
        # Map coordinates lose their motion in float32. The learner centres, then narrows.
        dtype = np.dtype(np.float64)
    require(
        dtype.kind != "f" or largest <= 2 ** (np.finfo(dtype).nmant + 1),
        f"{name} has whole numbers as large as {largest}, which {dtype} cannot tell apart; "
        "subtract an offset",
    )
    if dtype.itemsize > array.dtype.itemsize:
        require_room(array.shape, dtype.itemsize, name, "split it into a folder of files")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind != "f" and array.dtype != dtype:
        kind = "true or false" if dtype.kind == "b" else "whole numbers"
        require(np.array_equal(converted, array), f"{name} must hold {kind}")
    return converted


def _check_shapes(data: Trajectories) -> None:
    shape = data.states.shape
    require(
        len(shape) == 4,
        f"states must have 4 axes {AXES}, or 3 axes {SERIES_AXES}, not shape {shape}",
    )
    require(all(shape), f"states is empty: its shape is {shape}")
    e, frames, n, d = shape
    t = frames - 1
    require(t, "states has one frame per episode, and a transition needs two")
    require(n <= MAX_OBJECTS, f"{n} objects are over the limit of {MAX_OBJECTS}")
    require(
        d <= MAX_FEATURES,
        f"{d} features are over the limit of {MAX_FEATURES}; the axes must be {AXES}",
    )
    a = data.actions.shape[-1] if data.actions is not None and data.actions.ndim else 0
    for name in ("action_names", "discrete_actions"):
        require(data.actions is not None or getattr(data, name) is None, f"{name} needs actions")
    given = list(shape[: 4 - data.is_series])
    allowed: dict[str, list[tuple[int | str, ...]]] = {
        "feature_names": [(d,)],
        "types": [(n,), (e, n)],
        "present": [(e, frames, n)],
        "bounds": [(2, "P")],
        "actions": [(e, t, "A"), (e, t, n, "A")],
        "rewards": [(e, t)],
        "graphs": [(e, t, n, n)],
        "edges": [("K", 4)],
        "action_graphs": [(e, t, n)],
        "object_names": [(n if data.object_ids is None else "names",)],
        "object_ids": [(e, frames, n)],
        "episode_names": [(e,)],
        "frame_numbers": [(e, frames)],
        "links": [(e, n, n)],
        "terminals": [(e, t)],
        "action_names": [(a,)],
        "discrete_actions": [(a,), ()],
    }
    for name, value in data.fields().items():
        if name in allowed:
            found = np.shape(value)
            wanted = " or ".join(str(list(option)).replace("'", "") for option in allowed[name])
            require(
                any(_fits(found, option) for option in allowed[name]),
                f"{name} has shape {list(found)}, but states {given} needs {wanted}",
            )


def _fits(shape: tuple[int, ...], pattern: tuple[int | str, ...]) -> bool:
    return len(shape) == len(pattern) and all(
        isinstance(wanted, str) or size == wanted
        for size, wanted in zip(shape, pattern, strict=True)
    )


def _check_values(data: Trajectories) -> None:
    _require_finite("states", data.states, data.presence)
    if data.actions is not None:
        per_object = data.actions.ndim == 4
        _require_finite("actions", data.actions, data.observed if per_object else data.live)
    if data.rewards is not None:
        _require_finite("rewards", data.rewards[..., None], data.live)
    if data.bounds is not None:
        require(
            np.isfinite(data.bounds).all() and (data.bounds[0] < data.bounds[1]).all(),
            "bounds must be a finite low corner, then a higher one",
        )
    if data.feature_names is not None:
        names = [name.strip().lower() for name in data.feature_names]
        require(len(set(names)) == len(names), f"feature_names repeat: {data.feature_names}")
    if data.is_series and data.object_names is not None:
        repeated = [name for name, n in collections.Counter(data.object_names).items() if n > 1]
        require(not repeated, f"the names of the series repeat: {repeated}")
    if data.links is not None:
        require(
            data.links.min() >= 0 and not data.links.diagonal(0, 1, 2).any(),
            "links must hold kinds from 0, which is no link, and its diagonal must be 0",
        )
    if data.edges is not None:
        ends = (data.num_episodes, data.num_steps, data.num_objects, data.num_objects)
        require(
            ((data.edges >= 0) & (data.edges < ends)).all(),
            "edges names an episode, step or object that states does not have",
        )
    for field, ids, labels in (
        ("types", data.types, data.type_names),
        ("object_ids", data.object_ids, data.object_names),
    ):
        if ids is not None and labels is not None:
            require(ids.min() >= 0 and ids.max() < len(labels), f"{field} has an id with no name")


def _count_choices(data: Trajectories) -> np.ndarray:
    """`discrete_actions` as a count for each column, `[A]`."""
    assert data.actions is not None and data.discrete_actions is not None
    taken = data.actions[data.observed if data.actions.ndim == 4 else data.live]
    choices = np.broadcast_to(data.discrete_actions, taken.shape[1:])
    if choices.dtype == bool:
        choices = choices * (taken.max(0, initial=0).clip(max=2**24).astype(int) + 1)
    require(
        choices.dtype.kind in "iu" and (choices >= 0).all(),
        "discrete_actions must hold a number of choices for each column of actions, or 0",
    )
    bad = ((taken % 1 != 0) | (taken < 0) | (taken >= choices)).any(0) & (choices > 0)
    require(
        not bad.any(),
        f"column {bad.argmax()} of actions is discrete, so it must hold whole numbers from 0 to "
        f"{choices[bad.argmax()] - 1}",
    )
    return choices.astype(np.int64)


def _require_finite(name: str, values: np.ndarray, used: np.ndarray) -> None:
    if np.isfinite(values.min(initial=0)) and np.isfinite(values.max(initial=0)):
        return
    bad = ~np.isfinite(values).all(-1) & used
    first = np.unravel_index(bad.argmax(), bad.shape)
    place = ", ".join(
        f"{a} {i}" for a, i in zip(("episode", "frame", "object"), first, strict=False)
    )
    require(
        not bad.any(),
        f"{name} has NaN or infinity at {place}; mark absent objects in `present`",
    )

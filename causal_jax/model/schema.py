"""What a model expects of data, and how it cuts data into windows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from flax import struct

from causal_jax.data.errors import require
from causal_jax.data.layout import Layout, fold
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model import faults as fault_kinds
from causal_jax.model.faults import Faults
from causal_jax.model.smoothing import Filter
from causal_jax.model.space import Space
from causal_jax.training.devices import map_on_cores
from causal_jax.training.layers import Array

MAX_OBJECTS_WITHOUT_POSITION = 256
WILD = 9  # Half ranges from the middle of a series' range, beyond which a value counts as a gap.
_CLEANED_AT_ONCE = 2**20  # Object-steps.


class Window(NamedTuple):
    """The last W frames of B scenes, the latest last. It is all that one step may depend on.

    Attributes:
      states: `[B, W, N, D]`, less the origin, with the features in the model's order.
      present: `[B, W, N]`.
      types: `[B, N]`, indices into the model's type names.
      action: `[B, N, A]`.
      walls: `[2, P]`, where positions stop, in common units.
      candidates: `[B, N, K]`, the objects that may act on each, nearest first and padded with
        `NOBODY`. If None, a step looks for them itself.
      links: `[B, cause, effect, 3]`, for a model with lasting links: the probability of a link, its
        strength if there is one, and its probability given the whole episode.
    """

    states: Array
    present: Array
    types: Array
    action: Array
    walls: Array
    candidates: Array | None = None
    links: Array | None = None


class Outcome(NamedTuple):
    """The H frames after a window."""

    states: Array  # [B, H, N, D], like `Window.states`
    present: Array  # [B, H, N]


class Scenes(NamedTuple):
    """B frames of a recording. Their objects are packed, so N is the largest crowd."""

    window: Window
    outcome: Outcome
    episode: np.ndarray  # [B]
    step: np.ndarray  # [B]
    places: np.ndarray  # [B, N], each object's index in the recording


class Variables(struct.PyTreeNode):
    """N series. Each has its own `origin` and `unit`, which take its trained range to -1 and 1."""

    origin: np.ndarray
    unit: np.ndarray
    names: tuple[str, ...] | None = struct.field(pytree_node=False)


class Schema(struct.PyTreeNode):
    """The columns that a model was trained on.

    Attributes:
      origin: `[D]`, subtracted in double precision before anything else.
      space, filter: of the features that are modelled.
      faults: None if there are no tracks to have any.
      feature_names: `[D]`, or None if they had none.
      type_names: the kinds of object. Empty if there is only one.
      actions: A.
      history: how many earlier changes the gated causes see.
      lookback: the longest lag that the smooth causes see. Zero if there are none.
      derived: velocity features that hold the next position, and so are never read. Their forecast
        is the forecast displacement.
      ignored: speeds and headings that hold it too. Their forecast is that they stay the same.
      warmup: the frames for which an object must have been seen before it gets or gives an edge.
      packed: whether a scene holds only the objects that are present. If not, each keeps its place.
      variables: None unless the data is series.
    """

    origin: np.ndarray
    space: Space
    filter: Filter
    faults: Faults | None
    feature_names: tuple[str, ...] | None = struct.field(pytree_node=False)
    type_names: tuple[str, ...] = struct.field(pytree_node=False)
    actions: int = struct.field(pytree_node=False)
    history: int = struct.field(pytree_node=False, default=0)
    lookback: int = struct.field(pytree_node=False, default=0)
    derived: tuple[int, ...] = struct.field(pytree_node=False, default=())
    ignored: tuple[int, ...] = struct.field(pytree_node=False, default=())
    warmup: int = struct.field(pytree_node=False, default=0)
    packed: bool = struct.field(pytree_node=False, default=True)
    variables: Variables | None = None

    @property
    def layout(self) -> Layout:
        """Indices into the `modelled` features."""
        return self.filter.layout

    @property
    def modelled(self) -> np.ndarray:
        return np.delete(np.arange(len(self.origin)), [*self.derived, *self.ignored])

    @property
    def names(self) -> list[str]:
        """Of all D features. Unnamed ones go by their index."""
        return list(self.feature_names or map(str, range(len(self.origin))))

    @property
    def position(self) -> np.ndarray:
        """`[P]`, indices into all D features."""
        return self.modelled[list(self.layout.position)]

    @property
    def period(self) -> np.ndarray:
        """`[P]`, of position, in common units."""
        return (self.space.period * self.space.scale)[np.array(self.layout.position, int)]

    @property
    def window(self) -> int:
        """W, how many frames a step depends on."""
        return max(self.filter.frames, self.history + 1, self.lookback + 1)

    @property
    def series(self) -> list[str]:
        """The names of the N series, if any. Unnamed ones go by their index."""
        if self.variables is None:
            return []
        return list(self.variables.names or map(str, range(len(self.variables.unit))))

    @property
    def offset(self) -> np.ndarray:
        """What a window's states are less: the origin `[D]`, or `[N, 1]` for series."""
        return self.origin if self.variables is None else self.variables.origin[:, None]

    @property
    def unit(self) -> np.ndarray | float:
        """What they are then divided by: `[N, 1]` for series, and otherwise one."""
        return 1.0 if self.variables is None else self.variables.unit[:, None]

    def crowd(self, data: Trajectories) -> int:
        """N in the scenes of `data`."""
        return largest_crowd(data) if self.packed else max(2, data.num_objects)

    def places(self, data: Trajectories) -> np.ndarray:
        """`[N]`, where each of the model's series is in `data`. Raises unless it has just those."""
        assert self.variables is not None
        size, ours, theirs = len(self.variables.unit), self.variables.names, data.object_names
        require(
            size == data.num_objects,
            f"the model was trained on {size} series, but the data has {data.num_objects}",
        )
        if not ours or not theirs:
            return np.arange(size)
        found = {fold(name): i for i, name in enumerate(theirs)}
        found |= {name: i for i, name in enumerate(theirs)}
        places = [found.get(name, found.get(fold(name), NOBODY)) for name in ours]
        missing = [name for name, place in zip(ours, places, strict=True) if place == NOBODY]
        require(not missing, f"the data lacks the model's series {missing[:8]}")
        return np.array(places)

    def columns(self, data: Trajectories) -> np.ndarray:
        """Where each of the model's features is in `data`. Raises unless the model can read it."""
        size, found = len(self.origin), data.states.shape[-1]
        ours, theirs = (
            [fold(name) for name in names or ()]
            for names in (self.feature_names, data.feature_names)
        )
        require(
            size == found and (not ours or not theirs or set(ours) == set(theirs)),
            f"the model was trained on features {ours or size}, but the data has {theirs or found}",
        )
        actions = 0 if data.actions is None else data.actions.shape[-1]
        require(
            actions == self.actions,
            f"the model was trained on {self.actions} action columns, but the data has {actions}",
        )
        require(
            self.layout.position
            or self.variables
            or data.num_objects <= MAX_OBJECTS_WITHOUT_POSITION,
            f"without positions every pair is a candidate, and {data.num_objects} objects are over "
            f"the limit of {MAX_OBJECTS_WITHOUT_POSITION}; name the position columns",
        )
        return np.array([theirs.index(name) for name in ours] if ours and theirs else range(size))

    def types(self, data: Trajectories) -> np.ndarray:
        """`[E, N]`, each object's index into `type_names`."""
        shape = (data.num_episodes, data.num_objects)
        types = np.zeros(shape, np.int32)
        if not self.type_names:
            return types
        require(data.types is not None, "the model was trained with types, but the data has none")
        assert data.types is not None
        for value, name in type_labels(data).items():
            require(
                name in self.type_names,
                f"the model knows the types {list(self.type_names)}, but the data has {name!r}",
            )
            types[np.broadcast_to(data.types, shape) == value] = self.type_names.index(name)
        return types

    def locate(self, positions: np.ndarray) -> np.ndarray:
        """The user's `positions [..., P]`, less the origin and in common units."""
        scale = self.space.scale[list(self.layout.position)]
        return ((positions - self.origin[self.position]) * scale).astype(np.float32)

    def corners(self, data: Trajectories) -> np.ndarray:
        """`data.bounds` as `locate` gives them: `[2, P]`."""
        assert data.bounds is not None
        axes = len(self.layout.position)
        require(
            data.bounds.shape[1] == axes or not axes,
            f"bounds has {data.bounds.shape[1]} axes, but position has {axes}",
        )
        return self.locate(data.bounds[:, :axes])

    def clean(
        self, data: Trajectories, *, breaks: bool = True
    ) -> tuple[Trajectories, dict[str, int]]:
        """`data` with the tracker's faults marked absent, and the number of rows of each kind.

        Without `breaks`, jumps and swaps stay.
        """
        columns, counts = self.columns(data), dict.fromkeys(fault_kinds.KINDS, 0)
        if self.variables is not None:
            order = np.argsort(self.places(data))
            off = abs(data.states[..., 0] - self.variables.origin[order])
            wild = data.presence & (off > WILD * self.variables.unit[order])
            counts["sentinels"] = int(wild.sum())
            return data.replace(present=data.presence & ~wild) if wild.any() else data, counts
        if (faults := self.faults) is None:
            return data, counts
        present, stride = data.presence.copy(), max(1, _CLEANED_AT_ONCE // data.presence[0].size)

        def clean(episodes: np.ndarray) -> list[int]:
            seen, states = present[episodes], data.states[episodes]
            recorded = np.where(seen[..., None], states[..., columns[self.position]], 0)
            points = self.locate(recorded)
            found = [faults.sentinels(recorded, points, seen)]
            for i in np.flatnonzero(np.isfinite(faults.largest)):
                found[0] |= seen & (
                    abs(states[..., columns[i]] - self.origin[i]) > faults.largest[i]
                )
            if breaks:
                found += faults.breaks(points, seen & ~found[0], self.period)
            present[episodes] = seen & ~np.any(found, 0)
            return [int(np.count_nonzero(rows)) for rows in found]

        used = np.flatnonzero(present.any((1, 2)))
        groups = (used[start : start + stride] for start in range(0, len(used), stride))
        for found in map_on_cores(clean, groups):
            for kind, count in zip(counts, found, strict=False):
                counts[kind] += count
        return data.replace(present=present) if any(counts.values()) else data, counts

    def scenes(
        self,
        data: Trajectories,
        episode: np.ndarray,
        step: np.ndarray,
        size: int,
        *,
        walls: np.ndarray,
        crowd: int,
        ahead: int = 1,
    ) -> Iterator[Scenes]:
        """The frames at `episode [F]` and `step [F]`, `size` at a time, and `ahead` after each."""
        cut = self.cutter(data, walls=walls, crowd=crowd, ahead=ahead)
        for start in range(0, len(step), size):
            yield cut(episode[start : start + size], step[start : start + size])

    def cutter(
        self, data: Trajectories, *, walls: np.ndarray, crowd: int, ahead: int = 1
    ) -> Callable[[np.ndarray, np.ndarray], Scenes]:
        """The function from `episode [B]` and `step [B]` to their scenes. Threads may share it."""
        columns, types, width = self.columns(data), self.types(data), self.window

        def cut(episode: np.ndarray, step: np.ndarray) -> Scenes:
            e, t = episode[:, None], step[:, None]
            absent = ~data.presence[episode, step] & self.packed
            order = np.argsort(absent, axis=1, kind="stable")
            places = order[:, np.arange(crowd).clip(max=data.num_objects - 1)]
            if self.variables:
                places = self.places(data)[places]
            time = t + np.arange(1 - width, ahead + 1)
            at: tuple[np.ndarray, ...] = e, time.clip(0, data.num_steps)
            # Whole frames are copied many times faster than their objects one by one.
            if crowd != data.num_objects or (places != np.arange(crowd)).any():
                at = *(x[..., None] for x in at), places[:, None]
            present = data.presence[at] & ((time >= 0) & (time <= data.num_steps))[..., None]
            present &= np.arange(crowd) < data.num_objects
            states = (data.states[at][..., columns] - self.offset).astype(np.float32)
            states[~present] = 0
            action = np.zeros((*places.shape, self.actions), np.float32)
            if data.actions is not None:
                action[:] = np.nan_to_num(data.actions[(e, t, places)[: data.actions.ndim - 1]])
            window = Window(states[:, :width], present[:, :width], types[e, places], action, walls)
            outcome = Outcome(states[:, width:], present[:, width:])
            return Scenes(window, outcome, episode, step, places)

        return cut


def type_labels(data: Trajectories) -> dict[int, str]:
    """The name of each value of `types` that some present object has."""
    if data.types is None:
        return {}
    used = data.presence.any(1)
    values = np.unique(np.broadcast_to(data.types, used.shape)[used]).tolist()
    return {value: data.type_names[value] if data.type_names else str(value) for value in values}


def largest_crowd(data: Trajectories) -> int:
    """The most objects in any frame, and at least a pair."""
    return max(2, int(data.presence.sum(-1).max()))

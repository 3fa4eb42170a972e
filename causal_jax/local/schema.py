"""What a model expects of data, and how it reads it."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.layout import Layout, fold
from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.local import neighbours
from causal_jax.local.encoding import Observations
from causal_jax.local.tracking import Tracker, fit_tracker

MAX_TYPES = 64
MAX_OBJECTS_WITHOUT_POSITION = 256
ROWS_AT_ONCE = 2**12
_MOST_IN_WHOLE_FRAMES = 64
_TRACKED_AT_ONCE = 2**18


@dataclasses.dataclass(frozen=True)
class Scenes:
    """The M objects present in some whole frames, in order of episode, step and index.

    Attributes:
      seen: what is known of each at its step.
      senders: `[M, K]`, its candidate parents as rows, nearest first, padded with `NOBODY`.
      change: `[M, D]`, from `seen.state` to the next frame. Zero where that is not recorded.
      usable: `[M]`, whether the next frame and enough earlier ones are recorded.
      index: `[M, 3]`, its episode, step and place on the N axis.
    """

    seen: Observations
    senders: np.ndarray
    change: np.ndarray
    usable: np.ndarray
    index: np.ndarray

    @property
    def frame(self) -> np.ndarray:
        """`[M]`, the frames numbered from 0."""
        return np.cumsum(np.diff(self.index[:, :2], axis=0, prepend=self.index[:1, :2]).any(1))

    def pairs(self, chosen: np.ndarray) -> np.ndarray:
        """(episode, step, cause, effect) `[R, 4]` of the candidates `chosen [M, K]`."""
        effect = self.index[np.nonzero(chosen)[0]]
        return np.insert(effect, 2, self.index[self.senders[chosen], 2], axis=1)


def join_scenes(parts: Sequence[Scenes]) -> Scenes:
    starts = np.cumsum([0] + [len(part.index) for part in parts])
    senders = [
        np.where(part.senders == NOBODY, NOBODY, part.senders + np.int32(start))
        for part, start in zip(parts, starts, strict=False)
    ]
    columns = zip(*(vars(part.seen).values() for part in parts), strict=True)
    return Scenes(
        seen=Observations(*map(np.concatenate, columns)),
        senders=np.concatenate(senders),
        change=np.concatenate([part.change for part in parts]),
        usable=np.concatenate([part.usable for part in parts]),
        index=np.concatenate([part.index for part in parts]),
    )


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on.

    Attributes:
      feature_names: `[D]`, or None if they had none.
      type_names: the kinds of object. Empty if there is only one.
      actions: A.
      history: how many earlier changes each object is shown.
      origin: `[D]`, subtracted in double precision before anything else.
      tracker: the filter for noisy or position-only data.
      true_parents: whether only true parents are candidates, as in the baseline of that name.
    """

    feature_names: tuple[str, ...] | None
    type_names: tuple[str, ...]
    actions: int
    history: int
    origin: np.ndarray
    tracker: Tracker
    true_parents: bool = False

    @property
    def layout(self) -> Layout:
        return self.tracker.layout

    def columns(self, data: Trajectories) -> list[int]:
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
            self.layout.position or data.num_objects <= MAX_OBJECTS_WITHOUT_POSITION,
            f"without positions every pair is a candidate, and {data.num_objects} objects are over "
            f"the limit of {MAX_OBJECTS_WITHOUT_POSITION}; name the position columns",
        )
        return [theirs.index(name) for name in ours] if ours and theirs else list(range(size))

    def corners(self, data: Trajectories) -> np.ndarray:
        """`data.bounds`, less the origin: `[2, P]`."""
        assert data.bounds is not None
        axes = len(self.layout.position)
        require(
            data.bounds.shape[1] == axes or not axes,
            f"bounds has {data.bounds.shape[1]} axes, but position has {axes}",
        )
        return data.bounds[:, :axes] - self.origin[list(self.layout.position)]

    def scenes(self, data: Trajectories, frames: np.ndarray, candidates: int) -> Iterator[Scenes]:
        """Reads the `frames [E, T]` of `data` that are true, a bounded number at a time."""
        columns, kinds = self.columns(data), self.kinds(data)
        frames = frames & data.presence[:, :-1].any(-1)
        wanted = np.flatnonzero(frames.any(1))
        stride = max(1, _TRACKED_AT_ONCE // data.presence[0].size)
        for start in range(0, len(wanted), stride):
            episodes = wanted[start : start + stride]
            present = data.presence[episodes].swapaxes(0, 1)
            states = _centred(data.states[episodes][..., columns], self.origin).swapaxes(0, 1)
            tracked = self.tracker(states, present)
            group, step = np.nonzero(frames[episodes])
            size = max(1, ROWS_AT_ONCE // data.num_objects)
            for first in range(0, len(step), size):
                at = step[first : first + size], group[first : first + size]
                yield self._cut(data, kinds, episodes, states, present, tracked, at, candidates)

    def _cut(
        self,
        data: Trajectories,
        kinds: np.ndarray,
        episodes: np.ndarray,
        states: np.ndarray,
        present: np.ndarray,
        tracked: tuple[np.ndarray, np.ndarray],
        at: tuple[np.ndarray, np.ndarray],
        candidates: int,
    ) -> Scenes:
        """The frames `at` (step, group) of arrays that are `[T+1, G, N, ...]` for G episodes."""
        estimate, flight = (values[at] for values in tracked)
        here = present[at]
        frame, place = np.nonzero(here)
        step, group = at[0][frame], at[1][frame]
        near = neighbours.nearest(estimate[..., self.layout.position], here, candidates)[here]
        row = np.cumsum(here, dtype=np.int32).reshape(here.shape) - 1

        def lagged(lag: int) -> tuple[np.ndarray, np.ndarray]:
            then = np.maximum(step - lag, 0), group, place
            return states[then], present[then] & (step >= lag)

        index = np.stack([episodes[group], step, place], -1)
        action = np.zeros((len(index), 0), np.float32)
        if data.actions is not None:
            action = np.nan_to_num(data.actions[tuple(index.T[: data.actions.ndim - 1])])
        kind = kinds[episodes[group], place]
        seen = self.observe(estimate[here], flight[here], kind, action, lagged)
        after, usable = lagged(-1)
        change = np.where(usable[:, None], after - seen.state, 0)
        needs_last = bool(self.layout.position) and not self.layout.velocity
        for lag in range(max(self.history, needs_last)):
            usable &= lagged(lag + 1)[1]
        if self.true_parents:
            require(data.graphs is not None, "the true_graph variant needs data with graphs")
            assert data.graphs is not None
            true = data.graphs[index[:, :1], index[:, 1:2], near, index[:, 2:]]
            near = np.where(true, near, NOBODY)
        return Scenes(
            seen=seen,
            senders=np.where(near == NOBODY, NOBODY, row[frame[:, None], near]),
            change=change,
            usable=usable,
            index=index,
        )

    def observe(
        self, estimate: Any, flight: Any, kind: Any, action: Any, lagged: Callable[[int], tuple]
    ) -> Observations:
        """What is known of M objects, in NumPy or in JAX.

        `lagged(n)` gives their recorded states `[M, D]` n steps ago, and whether they were present.
        """
        xp, raw = estimate.__array_namespace__(), lagged(0)[0]
        # A jumpy feature may be noisy, or really jump. Without physics to tell, show it both ways.
        jumpy = np.isin(np.arange(raw.shape[1]), self.layout.other) & (self.tracker.memory > 0)
        extras = [kind[:, None] == np.arange(len(self.type_names)), estimate[:, jumpy]]
        for lag in range(self.history):
            (later, has_later), (earlier, has_earlier) = lagged(lag), lagged(lag + 1)
            extras.append(xp.where((has_later & has_earlier)[:, None], later - earlier, 0))
        shown = xp.concatenate(extras, -1, dtype=np.float32)
        return Observations(xp.where(jumpy, raw, estimate), flight, shown, action)

    def kinds(self, data: Trajectories) -> np.ndarray:
        """`[E, N]`, each object's index into `type_names`."""
        shape = (data.num_episodes, data.num_objects)
        if not self.type_names:
            return np.zeros(shape, int)
        require(data.types is not None, "the model was trained with types, but the data has none")
        assert data.types is not None
        kinds = np.zeros(shape, int)
        for value, name in type_labels(data).items():
            require(
                name in self.type_names,
                f"the model knows the types {list(self.type_names)}, but the data has {name!r}",
            )
            kinds[np.broadcast_to(data.types, shape) == value] = self.type_names.index(name)
        return kinds


def require_whole_frames(data: Trajectories, count: int) -> None:
    """The thesis's networks see one fixed set of objects, in order."""
    require(
        count <= _MOST_IN_WHOLE_FRAMES,
        f"this variant takes at most {_MOST_IN_WHOLE_FRAMES} objects, not {count}",
    )
    require(
        data.num_objects == count and (data.presence.all(-1) == data.presence.any(-1)).all(),
        f"this variant needs the same {count} objects in every frame",
    )


def type_labels(data: Trajectories) -> dict[int, str]:
    """The name of each value of `types` that some present object has."""
    if data.types is None:
        return {}
    used = data.presence.any(1)
    values = np.unique(np.broadcast_to(data.types, used.shape)[used]).tolist()
    return {value: data.type_names[value] if data.type_names else str(value) for value in values}


def fit_schema(
    data: Trajectories, train: np.ndarray, layout: Layout, type_names: Sequence[str], history: int
) -> Schema:
    """Fits the origin and the tracker to the transitions in `train [E, T]`."""
    require(
        len(type_names) <= MAX_TYPES,
        f"{len(type_names)} types are over the limit of {MAX_TYPES}; a type is a kind, not a name",
    )
    episodes = np.flatnonzero(train.any(1))[: max(1, 512 // data.num_objects)]
    in_training = np.pad(train[episodes], ((0, 0), (0, 1))) | np.pad(
        train[episodes], ((0, 0), (1, 0))
    )
    present = data.presence[episodes] & in_training[..., None]
    states = data.states[episodes]
    origin = np.median(states[present].astype(np.float64), 0)
    origin[list(layout.velocity)] = 0
    frames, size = states.shape[1], states.shape[-1]
    tracker = fit_tracker(
        _centred(states, origin).swapaxes(0, 1).reshape(frames, -1, size),
        present.swapaxes(0, 1).reshape(frames, -1),
        layout,
    )
    return Schema(
        feature_names=data.feature_names,
        type_names=tuple(type_names) if len(type_names) > 1 else (),
        actions=0 if data.actions is None else data.actions.shape[-1],
        history=history,
        origin=origin,
        tracker=tracker,
    )


def _centred(states: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return (states - origin).astype(np.float32)

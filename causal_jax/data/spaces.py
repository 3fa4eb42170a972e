"""Episodes in Gymnasium's spaces, such as Minari's, as trajectories. Needs Gymnasium."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from causal_jax.data.errors import InputError, require
from causal_jax.data.trajectories import Trajectories
from causal_jax.data.transitions import pad_episodes

_NUMERIC = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_Keys = tuple[str | int, ...]


class Episode(NamedTuple):
    """`observations [L+1, V]`, `actions [L, A]`, and `rewards` and `terminals [L]`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray


class Flattener:
    """Lays the values of a space side by side, as C columns.

    Attributes:
      names: `[C]`, from the keys of a dictionary or tuple. None for any other space.
      choices: `[C]`, how many values each column can take, or 0 if it is continuous.
      first: `[C]`, the lowest of those values.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space, self._parts = space, dict(_parts(space, ()))
        require(self._parts, f"{space} is empty")
        names, choices, first = list[str](), [], []
        for keys, part in self._parts.items():
            name, size = "_".join(map(str, keys)), int(np.prod(part.shape or ()))
            names += [name] if size == 1 else [f"{name}_{i}" for i in range(size)]
            count = 2 if isinstance(part, spaces.MultiBinary) else getattr(part, "n", 0)
            choices.append(np.resize(getattr(part, "nvec", count), size))
            first.append(np.resize(getattr(part, "start", 0), size))
        self.names = None if () in self._parts else tuple(names)
        self.choices, self.first = np.concatenate(choices), np.concatenate(first)

    def __call__(self, value: object, *batch: int) -> np.ndarray:
        """`[*batch, C]`, in a new array."""
        columns = []
        for keys in self._parts:
            part = value
            for key in keys:
                part = part[key]  # type: ignore[index]
            columns.append(np.asarray(part).reshape(*batch, -1))
        return np.concatenate(columns, -1)


def join_episodes(episodes: Iterable[Episode], seen: Flattener, done: Flattener) -> Trajectories:
    """Series of the variables that are `seen`. A box with two axes is objects with features."""
    kept = [episode for episode in episodes if len(episode.rewards)]
    require(kept, "there are no episodes")
    observations, actions, rewards, terminals = zip(*kept, strict=True)
    shape = seen.space.shape if len(seen.space.shape or ()) == 2 else None
    data = pad_episodes(
        np.array([len(x) for x in rewards]),
        np.concatenate([x[:-1] for x in observations]).reshape(-1, *shape or seen.first.shape),
        np.stack([x[-1] for x in observations]).reshape(-1, *shape or seen.first.shape),
        np.concatenate(actions) - done.first,
        np.concatenate(rewards),
        np.concatenate(terminals),
    )
    choices = done.choices if done.choices.any() else None
    return data.replace(object_names=seen.names, action_names=done.names, discrete_actions=choices)


def _parts(space: spaces.Space, keys: _Keys) -> Iterator[tuple[_Keys, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _parts(part, (*keys, key))
    elif isinstance(space, _NUMERIC) and len(space.shape or ()) <= 2:
        yield keys, space
    else:
        raise InputError(
            f"{'/'.join(map(str, keys)) or 'the space'} is a {type(space).__name__} of shape "
            f"{space.shape}; only numbers, vectors, and dictionaries or tuples of them are read"
        )

"""The bounded sample of the data that a run trains on and reports on."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.layout import find_layout
from causal_jax.data.splits import split
from causal_jax.data.trajectories import TRUTH, Trajectories
from causal_jax.local.config import DiscoverConfig
from causal_jax.local.parts import Parts
from causal_jax.local.schema import (
    Scenes,
    Schema,
    fit_schema,
    join_scenes,
    require_whole_frames,
    type_labels,
)

# Training makes about a million draws, so a larger sample would only cost memory.
_MOST_OBJECTS, _MOST_NUMBERS = 750_000, 24_000_000
_MOST_HELD_OUT_SHARE = 0.4  # Of those, unless that is too few frames for a verdict.
_LEAST_HELD_OUT_FRAMES = 40


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Files that are read one at a time.

    Attributes:
      files: the data.
      schema: how to read it.
      train, held_out: a mask `[E, T]` for each file.
      crowd: the most objects in any frame.
      objects: how many objects the training frames hold in all.
      corners: `[2, P]`, the arena of all files less the origin, if each has one.
      digest: a hash of all that training can see.
    """

    files: Sequence[Trajectories]
    schema: Schema
    train: list[np.ndarray]
    held_out: list[np.ndarray]
    crowd: int
    objects: int
    corners: np.ndarray | None
    digest: str

    def sample(self, candidates: int, rng: np.random.Generator) -> tuple[Scenes, np.ndarray | None]:
        """Random training frames, up to a limit, and their rewards if every file has them."""
        rate = self._room(candidates) / self.objects
        parts, rewards = list[Scenes](), []
        for data, train in zip(self.files, self.train, strict=True):
            frames = np.zeros_like(train)
            frames.flat[rng.permutation(np.flatnonzero(train))[: int(rate * train.sum()) + 1]] = (
                True
            )
            parts += self.schema.scenes(data, frames, candidates)
            if data.rewards is not None:
                rewards.append(data.rewards[frames])
        return join_scenes(parts), np.concatenate(rewards) if len(rewards) == len(
            self.files
        ) else None

    def tests(self, candidates: int) -> Iterator[tuple[Trajectories, np.ndarray]]:
        """Each file with its held-out frames: the first of them, if all would be too many."""
        room = _MOST_HELD_OUT_SHARE * self._room(candidates) / len(self.files)
        least = -(-_LEAST_HELD_OUT_FRAMES // len(self.files))
        for data, held_out in zip(self.files, self.held_out, strict=True):
            objects = np.cumsum(data.observed.sum(-1) * held_out)
            fits = (objects <= room) | (np.cumsum(held_out) <= least)
            yield data, held_out & fits.reshape(held_out.shape)

    def _room(self, candidates: int) -> int:
        numbers = candidates + len(self.schema.origin) * (3 + self.schema.history)
        return min(_MOST_OBJECTS, _MOST_NUMBERS // (numbers + len(self.schema.type_names)))


def open_corpus(
    files: Sequence[Trajectories], config: DiscoverConfig, parts: Parts, rng: np.random.Generator
) -> Corpus:
    """Splits each file, and fits the schema to the first."""
    splits, type_names, crowd, objects = [], set[str](), 0, 0
    digest, truth = hashlib.sha256(), () if parts.true_parents else TRUTH
    for data in files:
        for name, value in data.fields().items():
            if name not in truth:
                digest.update(f"{name}{np.shape(value)}".encode())
                digest.update(np.ascontiguousarray(value).data)
        splits.append(split(data, config.held_out, rng))
        type_names.update(type_labels(data).values())
        crowd = max(crowd, int(data.presence.sum(-1).max()))
        objects += int((data.observed.sum(-1) * splits[-1].train).sum())
    require(crowd > 1, "the data never has two objects in a frame, so there is no edge to find")
    require(objects, "too little data: no transition is left for training after holding some out")

    first = next(i for i, masks in enumerate(splits) if masks.train.any())
    data = files[first]
    layout = find_layout(
        data.feature_names, data.states.shape[-1], config.position, config.velocity
    )
    require(
        layout.position or not config.candidates, "candidates needs positions to find the nearest"
    )
    schema = fit_schema(data, splits[first].train, layout, sorted(type_names), config.history)
    schema, arenas = dataclasses.replace(schema, true_parents=parts.true_parents), []
    for data in files:
        schema.columns(data)
        if parts.whole_frames:
            require_whole_frames(data, crowd)
        if data.bounds is not None:
            arenas.append(schema.corners(data))
    corners = None
    if len(arenas) == len(files):
        corners = np.stack([np.min(arenas, (0, 1)), np.max(arenas, (0, 1))])
    train, held_out = map(list, zip(*splits, strict=True))
    return Corpus(files, schema, train, held_out, crowd, objects, corners, digest.hexdigest())

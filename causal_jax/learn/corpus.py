"""The data of a run: its split, its schema, and bounded samples of it."""

import dataclasses
import hashlib
from collections.abc import Sequence

import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.splits import split
from causal_jax.data.trajectories import TRUTH, Trajectories
from causal_jax.learn.config import DiscoverConfig
from causal_jax.learn.recognition import fit_schema
from causal_jax.learn.series.table import series_schema
from causal_jax.learn.table import Restrict, Sample, concatenate, read_sample
from causal_jax.model.faults import KINDS
from causal_jax.model.observations import LAGS
from causal_jax.model.schema import Schema, type_labels

# Training makes about a million draws, so a larger sample would only cost memory.
_MOST_OBJECTS, _MOST_NUMBERS = 750_000, 24_000_000
_LEAST_HELD_OUT_FRAMES, _BLOCKS, _TESTED_BLOCK = 40, 16, 200
_KEPT_BYTES = 2**28  # A smaller folder is read only once.


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Files that are read one at a time.

    Attributes:
      files: the data.
      schema: how to read it.
      train, held_out: a mask `[E, T]` for each file.
      live: likewise, the steps with a transition.
      present: for each file, None or its `present` without the tracker's faults.
      set_aside: how many rows have each kind of fault.
      crowd: the most objects in any frame.
      objects: how many objects the training frames hold in all.
      corners: `[2, P]`, the arena of all files in common units, if each has one.
    """

    files: Sequence[Trajectories]
    schema: Schema
    train: list[np.ndarray]
    held_out: list[np.ndarray]
    live: list[np.ndarray]
    present: list[np.ndarray | None]
    set_aside: dict[str, int]
    crowd: int
    objects: int
    corners: np.ndarray | None

    def cleaned(self, file: int) -> Trajectories:
        data, present = self.files[file], self.present[file]
        return data if present is None else data.replace(present=present)

    def read(
        self,
        schema: Schema,
        frames: np.ndarray,
        candidates: int,
        within: list[np.ndarray] | None = None,
        restrict: Restrict | None = None,
        *,
        targets: bool = True,
    ) -> Sample:
        """The `frames [F, 3]`. See `read_sample`."""
        parts = [
            read_sample(
                schema,
                self.cleaned(file),
                frames[frames[:, 0] == file],
                self.crowd,
                candidates,
                within=within[file] if within else None,
                restrict=restrict,
                targets=targets,
            )
            for file in np.unique(frames[:, 0]).tolist()
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.argsort(frames[:, 0], kind="stable"))
        rows = (order[:, None] * self.crowd + np.arange(self.crowd)).ravel()
        return jax.tree.map(
            lambda x: x[order if len(x) == len(order) else rows], concatenate(parts)
        )

    def draw(
        self, schema: Schema, candidates: int, rng: np.random.Generator, most: int = _MOST_OBJECTS
    ) -> np.ndarray:
        """`[F, 3]`, random training frames, as many as there is room for, up to `most` objects."""
        frames = list_frames(self.train)
        numbers = candidates + len(schema.type_names)
        numbers += len(schema.origin) * (3 + schema.history + 3 * len(LAGS) * bool(schema.lookback))
        room = min(most, _MOST_NUMBERS // numbers) // self.crowd
        return frames[np.sort(rng.permutation(len(frames))[: room + 1])]

    def halved(self) -> "Corpus":
        """With every other block of the training frames held out, in place of the others."""
        size = np.clip(sum(mask.sum() for mask in self.train) // _BLOCKS, 16, 200)
        odd = [mask & (mask.cumsum().reshape(mask.shape) // size % 2 == 1) for mask in self.train]
        train = [mask & ~held_out for mask, held_out in zip(self.train, odd, strict=True)]
        return dataclasses.replace(self, train=train, held_out=odd, objects=self.objects // 2)

    def tests(self, objects: int) -> list[np.ndarray]:
        """The held-out masks, `thinned`."""
        return self.thinned(self.held_out, objects)

    def thinned(self, masks: list[np.ndarray], objects: int) -> list[np.ndarray]:
        """The `masks` or, if they hold over so many `objects`, blocks spread over them."""
        counts = [int(mask.sum()) for mask in masks]
        room = max(objects // self.crowd, _LEAST_HELD_OUT_FRAMES)
        size, share = min(_TESTED_BLOCK, room), min(1, room / max(1, sum(counts)))
        kept = []
        for mask, before in zip(masks, np.cumsum([0, *counts]), strict=False):
            block = (before + mask.cumsum().reshape(mask.shape) - 1) // size
            kept.append(mask & (block * share % 1 < share))
        return kept


def list_frames(masks: Sequence[np.ndarray]) -> np.ndarray:
    """`[F, 3]`, the file, episode and step of all that is true in each file's mask `[E, T]`."""
    found = (np.argwhere(mask).astype(np.int32) for mask in masks)
    return np.concatenate([np.insert(x, 0, file, axis=1) for file, x in enumerate(found)])


def digest(files: Sequence[Trajectories], with_truth: bool) -> str:
    """A hash of all that training can see."""
    total = hashlib.sha256()
    for data in files:
        for name, value in data.fields().items():
            if with_truth or name not in TRUTH:
                total.update(f"{name}{np.shape(value)}".encode())
                total.update(np.ascontiguousarray(value).data)
    return total.hexdigest()


def open_corpus(
    files: Sequence[Trajectories],
    config: DiscoverConfig,
    rng: np.random.Generator,
    *,
    raw: bool,
    series: bool = False,
    schema: Schema | None = None,
) -> Corpus:
    """Splits each file and, unless given a `schema`, fits one. For `raw`, see `fit_schema`.

    With `series`, data that is series is read as such, and not as objects of one feature.
    """
    splits, type_names, crowd, objects = [], set[str](), 0, 0
    live, kept, size = [], list[Trajectories](), 0
    for data in files:
        live.append(data.live)
        size += sum(np.asarray(field).nbytes for field in data.fields().values())
        kept = [*kept, data] if size < _KEPT_BYTES else []
        splits.append(split(data, config.held_out, rng, whole=raw))
        type_names.update(type_labels(data).values())
        crowd = max(crowd, int(data.presence.sum(-1).max()))
        objects += int((data.observed.sum(-1) * splits[-1].train).sum())
    require(crowd > 1, "the data never has two objects in a frame, so there is no edge to find")
    require(objects, "too little data: no transition is left for training after holding some out")

    files = kept or files
    first = next(i for i, masks in enumerate(splits) if masks.train.any())
    if schema is None and series and files[first].is_series:
        schema = series_schema(files[first], splits[first].train, config.max_lag)
    elif schema is None:
        schema = fit_schema(files[first], splits[first].train, sorted(type_names), config, raw=raw)
    present, set_aside, arenas = list[np.ndarray | None](), dict.fromkeys(KINDS, 0), []
    for data in files:
        cleaned, counts = schema.clean(data)
        present.append(None if cleaned is data else cleaned.present)
        set_aside = {kind: set_aside[kind] + counts[kind] for kind in KINDS}
        if data.bounds is not None:
            arenas.append(schema.corners(data))
    corners = None
    if len(arenas) == len(files):
        corners = np.stack([np.min(arenas, (0, 1)), np.max(arenas, (0, 1))])
    train, held_out = map(list, zip(*splits, strict=True))
    return Corpus(files, schema, train, held_out, live, present, set_aside, crowd, objects, corners)

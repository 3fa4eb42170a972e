"""Frames of the data as rows of encoded objects, from which batches are drawn."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from causal_jax.data.trajectories import NOBODY, Trajectories
from causal_jax.model.encoding import Batch, Encoding, Nodes, gather
from causal_jax.model.observations import Observations, changes, observe
from causal_jax.model.schema import Scenes, Schema
from causal_jax.model.smooth import HORIZONS
from causal_jax.model.space import nearest, wrap
from causal_jax.training.devices import map_on_cores, on_accelerator, tile_size
from causal_jax.training.layers import namespace

_ROWS_AT_ONCE, _PAIRS_AT_ONCE = 2**14, 2**13

Restrict = Callable[[Trajectories, Scenes, np.ndarray, int], np.ndarray]


class Sample(NamedTuple):
    """F whole frames of N objects, as M = F N rows, before they are encoded.

    Attributes:
      seen: what is known of each object.
      candidates: `[M, K]`, as places in its frame, nearest first.
      moves: `[M, H, D]`, its change over each horizon. The first is one step.
      recorded: `[M, H]`, where that is known.
      frames: `[F, 3]`, the file, episode and step of each frame.
      identities: `[F, N]`, who holds each place.
    """

    seen: Observations
    candidates: np.ndarray
    moves: np.ndarray
    recorded: np.ndarray
    frames: np.ndarray
    identities: np.ndarray


def read_sample(
    schema: Schema,
    data: Trajectories,
    frames: np.ndarray,
    crowd: int,
    candidates: int,
    *,
    within: np.ndarray | None = None,
    restrict: Restrict | None = None,
    targets: bool = True,
) -> Sample:
    """Reads `frames [F, 3]` of `data`. No horizon leaves the steps that are `within [E, T]`.

    Without `targets`, it looks only one step ahead.
    """
    horizons = np.array(HORIZONS[: len(HORIZONS) if schema.lookback and targets else 1])

    cut = schema.cutter(data, walls=np.zeros(0), crowd=crowd, ahead=horizons[-1])
    size = max(1, _ROWS_AT_ONCE // crowd)

    def read(start: int) -> Sample:
        scenes = cut(*frames[start : start + size, 1:].T)
        seen, scene = observe(schema, scenes.window), scenes.places.shape
        points = np.asarray(seen.state[:, np.array(schema.layout.position, int)])
        points = points.reshape(*scene, points.shape[1])
        near = nearest(points, np.reshape(seen.ready, scene), candidates, schema.period)
        near = restrict(data, scenes, near, candidates) if restrict else near
        moves, recorded = changes(schema, scenes.window, seen, scenes.outcome)
        recorded = recorded & seen.ready[:, None]
        at = scenes.episode[:, None], scenes.step[:, None]
        if within is not None:
            later = within[at[0], (at[1] + np.arange(horizons[-1])).clip(max=data.num_steps - 1)]
            recorded = recorded & np.logical_and.accumulate(later, 1).repeat(crowd, 0)
        ids = scenes.places if data.object_ids is None else data.object_ids[(*at, scenes.places)]
        kept = (np.asarray(x[:, horizons - 1]) for x in (moves, recorded))
        near = near.reshape(len(moves), candidates)
        return Sample(seen, near, next(kept), next(kept), frames[:0], ids)

    parts = map_on_cores(read, range(0, len(frames), size))
    return concatenate(list(parts))._replace(frames=frames)


def concatenate[Part](parts: Sequence[Part]) -> Part:
    """Joins pytrees along the first axis of every array."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table:
    """A `Sample`, encoded.

    Attributes:
      nodes: M objects.
      senders: `[M, K]`, rows of `nodes`, padded with `NOBODY`.
      future: `[M, H, D]`, the encoded change over each horizon.
      recorded: `[M, H]`.
      ready: `[M]`, whether an object can have edges.
      frames, identities: as in `Sample`.
      period: `[P]`, in encoded lengths.
      links: `[M, K]`, the probability that each sender is a partner, if only partners act.
    """

    nodes: Nodes
    senders: np.ndarray
    future: np.ndarray
    recorded: np.ndarray
    ready: np.ndarray
    frames: np.ndarray
    identities: np.ndarray
    period: np.ndarray
    links: np.ndarray | None = None

    @classmethod
    def encode(cls, sample: Sample, schema: Schema, encoding: Encoding) -> Self:
        nodes, crowd = encoding.encode(sample.seen, encoding.extent), sample.identities.shape[1]
        steps = np.array(HORIZONS, np.float32)[: sample.moves.shape[1], None, None]
        future = encoding.encode_change(nodes, sample.moves.swapaxes(0, 1), steps).swapaxes(0, 1)
        ready = np.asarray(sample.seen.ready)
        return cls(
            # NumPy would copy any other layout whole for every batch.
            nodes=jax.tree.map(np.ascontiguousarray, nodes),
            senders=as_rows(np.where(ready[:, None], sample.candidates, NOBODY), crowd),
            future=np.ascontiguousarray(np.where(sample.recorded[..., None], future, 0)),
            recorded=sample.recorded,
            ready=ready,
            frames=sample.frames,
            identities=sample.identities,
            period=(schema.period / encoding.length).astype(np.float32),
        )

    @property
    def change(self) -> np.ndarray:
        """`[M, D]`, over one step."""
        return self.future[:, 0]

    @property
    def usable(self) -> np.ndarray:
        """`[M]`, whether `change` is known."""
        return self.recorded[:, 0]

    @property
    def candidates(self) -> int:
        return self.senders.shape[1]

    @property
    def crowd(self) -> int:
        return self.identities.shape[1]

    def with_senders(self, senders: np.ndarray) -> Self:
        return dataclasses.replace(self, senders=senders)

    def alone(self) -> Self:
        """The same objects with no senders."""
        return self.with_senders(np.broadcast_to(np.int32(NOBODY), self.senders.shape))

    def offsets(self, rows: np.ndarray) -> np.ndarray:
        """`[R, K, P]`, from `rows [R]` to their candidates. Zero for padding."""
        senders = np.where(self.senders[rows] == NOBODY, rows[:, None], self.senders[rows])
        position = self.nodes.position
        return np.asarray(wrap(position[senders] - position[rows, None], self.period))

    def batch(self, rows: np.ndarray, weight: np.ndarray | None = None) -> Batch:
        """The batch of `rows [..., B]`, with any leading axes kept."""
        batch = gather(self.nodes, rows, self.senders[rows], self.period, self.crowd)
        future = namespace(self.future).moveaxis(self.future.take(rows, 0), -3, -1)
        return dataclasses.replace(
            batch,
            change=future[..., 0, :, :],
            weight=batch.weight if weight is None else weight,
            future=future,
            recorded=self.recorded[rows].swapaxes(-1, -2).astype(np.float32),
            links=None
            if self.links is None
            else self.links[rows].swapaxes(-1, -2)[..., None, :, :],
        )

    def device_batch(self, rows: np.ndarray, weight: np.ndarray | None = None) -> Batch:
        """`batch` for a jitted function. A lone accelerator keeps the table, and gathers it there.

        A CPU gathers as fast in NumPy, which needs no compiling.
        """
        if not on_accelerator() or jax.device_count() > 1:
            return self.batch(rows, weight)
        return _gather(self._on_device, rows, weight)

    @functools.cached_property
    def _on_device(self) -> "Table":
        """With rows up to a power of two, so that tables of about one size share their code."""
        spare = 2 ** len(self.senders).bit_length() - len(self.senders)
        names = "nodes", "senders", "future", "recorded", "ready", "links"
        padded = jax.tree.map(
            lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)),
            {name: getattr(self, name) for name in names},
        )
        frames, identities = self.frames[:0], self.identities[:0]  # A batch reads neither.
        return jax.device_put(
            dataclasses.replace(self, frames=frames, identities=identities, **padded)
        )

    def tiles(self, rows: np.ndarray) -> np.ndarray:
        """`rows [R]` as `[tiles, B]`, repeated to fill them, so that one size is compiled."""
        size = max(32, tile_size(_PAIRS_AT_ONCE, 8) // max(4, self.candidates))
        return np.resize(rows, (max(1, -(-len(rows) // size)), size))

    def map[Result](self, function: Callable[[Batch], Result], rows: np.ndarray) -> Result:
        """`function` of the batches of `rows [R]`, joined. The last axis of each result is R."""
        tiles = self.tiles(rows)
        return map_tiles(lambda tile: function(self.device_batch(tile)), tiles, len(rows))


_gather = jax.jit(Table.batch)


def map_tiles[Result](
    function: Callable[[np.ndarray], Result], tiles: np.ndarray, size: int
) -> Result:
    """The first `size` columns of the results, as NumPy arrays."""
    parts = map_on_cores(lambda tile: jax.device_get(function(tile)), tiles)
    return jax.tree.map(lambda *x: np.concatenate(x, -1)[..., :size], *parts)


def as_rows(places: np.ndarray, crowd: int) -> np.ndarray:
    """From `places [M, K]` within frames of `crowd` rows to rows."""
    first = np.arange(len(places), dtype=np.int32) // crowd * crowd
    return np.where(places == NOBODY, NOBODY, first[:, None] + places)

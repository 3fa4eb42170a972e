"""The encoded objects that training draws its batches from. They stay on the host."""

import dataclasses

import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.local.encoding import Encoding
from causal_jax.local.features import Batch
from causal_jax.local.schema import Scenes


@dataclasses.dataclass(frozen=True)
class Pool:
    """M encoded objects.

    Attributes:
      objects: `[M, F]`.
      senders: `[M, K]`, rows of `objects`, padded with `NOBODY`.
      change: `[M, D]`.
      usable: `[M]`, whether `change` is known.
      place: `[M]`, on the N axis.
    """

    objects: np.ndarray
    senders: np.ndarray
    change: np.ndarray
    usable: np.ndarray
    place: np.ndarray

    @classmethod
    def encode(cls, scenes: Scenes, encoding: Encoding, walls: np.ndarray) -> "Pool":
        objects = encoding.encode(scenes.seen, walls)
        change = encoding.encode_change(objects, scenes.change) * scenes.usable[:, None]
        return cls(
            objects, scenes.senders, change, scenes.usable, scenes.index[:, 2].astype(np.int32)
        )

    @property
    def candidates(self) -> int:
        return self.senders.shape[1]

    def with_senders(self, senders: np.ndarray) -> "Pool":
        return dataclasses.replace(self, senders=senders)

    def distances(self, axes: int) -> np.ndarray:
        """`[M, K]`, to each candidate. Zero for padding."""
        squares = np.zeros(self.senders.shape, np.float32)
        for axis in np.ascontiguousarray(self.objects[:, :axes].T):
            squares += (axis[self.senders] - axis[:, None]) ** 2
        return np.sqrt(squares) * (self.senders != NOBODY)

    def batch(self, rows: np.ndarray, weight: np.ndarray | None = None) -> Batch:
        """The batch of `rows [..., B]`, with any leading axes kept."""
        senders = self.senders[rows].swapaxes(-1, -2)
        valid = senders != NOBODY
        senders = np.where(valid, senders, rows[..., None, :])

        def columns(table: np.ndarray, at: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(np.moveaxis(table.take(at, 0), -1, rows.ndim - 1))

        return Batch(
            own=columns(self.objects, rows[..., None, :]),
            senders=columns(self.objects, senders),
            valid=valid,
            change=columns(self.change, rows),
            weight=np.ones(rows.shape, np.float32) if weight is None else weight,
            places=self.place[np.concatenate([rows[..., None, :], senders], -2)],
        )

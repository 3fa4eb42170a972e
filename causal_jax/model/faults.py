"""A tracker's faults: lost detections written as a number, jumps, and swapped names.

A faulty row is set aside, as if the object had not been seen, so no transition and no past spans
it. Jumps and swaps are judged from earlier frames alone.
"""

import numpy as np
from flax import struct

from causal_jax.model.space import wrap

KINDS = ("sentinels", "jumps", "swaps")
_RECENT, _SUDDEN = 4, 10  # A jump is so many times the shortest of so many steps before it.
_MOST_SENTINELS = 3
_SAMPLE = 2**18


class Faults(struct.PyTreeNode):
    """Limits measured in training, as distances in common units.

    Attributes:
      longest_step: a longer displacement that does not continue the last one is a jump.
      usual_miss: a smaller miss of a constant-velocity forecast is never a swap.
      largest_miss: with the names exchanged, both forecasts must miss by less than this.
      largest: `[D]`, the furthest from the origin that each recorded feature can be.
    """

    longest_step: float
    usual_miss: float
    largest_miss: float
    largest: np.ndarray

    def sentinels(self, recorded: np.ndarray, points: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """`[E, T+1, N]`, the rows at a repeated number, such as (-1, -1), that tracks jump to.

        `recorded` and `points` are positions `[E, T+1, N, P]`, in the user's and in common units.
        """
        lost = np.zeros(seen.shape, bool)
        for rows in sentinel_candidates(recorded, seen):
            crossing = (rows[:, 1:] != rows[:, :-1]) & seen[:, 1:] & seen[:, :-1]
            steps = np.linalg.norm(points[:, 1:][crossing] - points[:, :-1][crossing], axis=-1)
            if len(steps) and np.median(steps) > self.longest_step / 2:
                lost |= rows
        return lost

    def breaks(
        self, points: np.ndarray, seen: np.ndarray, period: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows `[E, T+1, N]` reached by a jump, and those just after a swap."""
        step, linked = displacements(points, seen, period)
        miss = np.diff(step, axis=1, prepend=np.float32(0))
        missed, lengths = norm(miss), np.where(linked, norm(step), np.inf)
        jumps = linked & (np.minimum(lengths, missed) > self.longest_step)
        e, t, n = np.nonzero(jumps)
        recent = lengths[e, (t - 1 - np.arange(_RECENT)[:, None]).clip(0), n].min(0)
        jumps[e, t, n] = np.isinf(recent) | (lengths[e, t, n] > _SUDDEN * recent)
        # A miss that goes on from the last one is a curve.
        new = np.minimum(missed, norm(np.diff(miss, axis=1, prepend=np.float32(0))))
        suspects = np.nonzero(linked & np.roll(linked, 1, 1) & (new > self.usual_miss))
        episode, frame, place = suspects
        swaps = np.zeros(seen.shape, bool)
        # A swap shows as the new frame meeting another's forecast or, where the two were too
        # close to tell, one frame later as the same with time reversed.
        for end in (frame, frame - 2):
            ends, moment = points[episode, end, place], episode * seen.shape[1] + frame
            swaps[suspects] |= self._exchanged(ends, ends - miss[suspects], moment)
        return jumps & ~swaps, swaps

    def _exchanged(self, found: np.ndarray, expected: np.ndarray, moment: np.ndarray) -> np.ndarray:
        """`[S]`: whether two of a `moment [S]` are each `found [S, P]` where the other was due."""
        if len(found) < 2:
            return np.zeros(len(found), bool)
        from scipy import spatial  # Slow to load.

        apart = 2.0 * self.largest_miss * moment[:, None]
        tree = spatial.KDTree(np.hstack([apart, expected]), balanced_tree=False)
        miss, other = tree.query(np.hstack([apart, found]), distance_upper_bound=self.largest_miss)
        row = np.arange(len(found))
        other = np.where(np.isfinite(miss), other, row)
        kept = np.square(found - expected).sum(1)
        better = 2 * (miss**2 + miss[other] ** 2) < kept + kept[other]
        return (other != row) & (other[other] == row) & better


def sentinel_candidates(recorded: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
    """The rows `[E, T+1, N]` at each of the commonest numbers that fill a whole position."""
    level = seen.copy()
    for axis in range(1, recorded.shape[-1]):
        level &= recorded[..., axis] == recorded[..., 0]
    numbers = recorded[..., 0][level]
    values, counts = np.unique(numbers[:: 1 + len(numbers) // _SAMPLE], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_SENTINELS]
    return [level & (recorded[..., 0] == values[i]) for i in common if counts[i] > 1]


def displacements(
    states: np.ndarray, seen: np.ndarray, period: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The step `[E, T+1, N, D]` that led to each frame or else zero, and where there is one."""
    linked = seen & np.roll(seen, 1, 1)
    linked[:, 0] = False
    step = np.where(linked[..., None], states - np.roll(states, 1, 1), 0)
    return np.asarray(wrap(step, period)) if period.any() else step, linked


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))

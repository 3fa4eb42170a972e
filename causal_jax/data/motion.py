"""What the values of features say about their meaning."""

import dataclasses

import numpy as np

from causal_jax.data.trajectories import Trajectories

_SAMPLE = 4000
_SPAN = 4  # Steps. Over a few, motion outgrows the noise of a tracker.
_SMOOTH = 0.3  # Largest change in a step, against the difference between unrelated states.


@dataclasses.dataclass(frozen=True)
class Motion:
    """Short stretches of single objects, `[S, W, D]`."""

    stretches: np.ndarray

    @classmethod
    def sample(cls, states: np.ndarray, present: np.ndarray) -> "Motion":
        """From `states [E, T+1, N, D]`, where `present [E, T+1, N]` holds throughout."""
        rng = np.random.default_rng(0)
        for span in (min(_SPAN, states.shape[1] - 1), 1):
            whole = present[:, span:].copy()
            for start in range(span):
                whole &= present[:, start : start - span]
            if whole.any():
                break
        starts = np.flatnonzero(whole)
        starts = rng.choice(starts, min(len(starts), _SAMPLE), replace=False)
        e, t, n = (index[:, None] for index in np.unravel_index(starts, whole.shape))
        stretches = states[e, t + np.arange(span + 1), n].astype(float)
        return cls(stretches.clip(-1e50, 1e50))  # Their squares must not overflow.

    @property
    def stride(self) -> np.ndarray:
        """`[D]`, the mean size of a step, less the rare jumps."""
        return abs(_clip(self.stretches[:, 1] - self.stretches[:, 0])).mean(0)

    @property
    def spread(self) -> np.ndarray:
        """`[D]`, the mean difference between unrelated states."""
        return abs(_clip(self.stretches[:, 0] - np.roll(self.stretches[:, 0], 1, 0))).mean(0)

    @property
    def roughness(self) -> np.ndarray:
        """`[D]`: near 0 for a feature that moves smoothly, 1 for noise, and NaN for a constant."""
        moves = self.stride > 0
        return np.where(moves, self.stride / np.maximum(self.spread, 1e-300), np.nan)

    @property
    def is_sine(self) -> np.ndarray:
        """`[D]`, true for the sine and cosine of an angle, which are not position or velocity."""
        squares = self.stretches[:100, 0].T ** 2
        return np.array([(abs(square + squares - 1).max(1) < 0.01).any() for square in squares])

    def coordinates(self) -> list[int]:
        """The features that move smoothly."""
        return [int(i) for i in np.flatnonzero((self.roughness < _SMOOTH) & ~self.is_sine)]

    def rates(self, positions: list[int], least_fit: float = 0.8) -> dict[int, int]:
        """For those of `positions` that have one, the feature that is its rate of change."""
        moved = _clip(self.stretches[:, -1, positions] - self.stretches[:, 0, positions])
        summed = _clip(np.trapezoid(self.stretches, axis=1))

        def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            lengths = np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0))
            return np.asarray(a.T @ b / np.maximum(lengths, 1e-300))

        # Any two positive features are nearly parallel, so they must also vary together.
        fit = np.minimum(
            cosine(moved, summed), cosine(moved - moved.mean(0), summed - summed.mean(0))
        )
        fit[np.arange(len(positions)), positions] = fit[:, self.is_sine] = 0
        found: dict[int, int] = {}
        for row in np.argsort(-fit.max(1, initial=0)):
            if fit[row].max() > least_fit and fit[row].argmax() not in found.values():
                found[positions[row]] = int(fit[row].argmax())
        # A velocity has a rate too, but that is an acceleration.
        return {i: found[i] for i in sorted(found) if i not in found.values()}


def along(data: Trajectories, axes: tuple[int, int, int]) -> Motion:
    """The motion that `data` has if its first three axes are put in the order `axes`."""
    return Motion.sample(data.states.transpose(*axes, 3), data.presence.transpose(axes))


def _clip(values: np.ndarray) -> np.ndarray:
    """Lost detections and swapped names make jumps that would outweigh all the motion."""
    limit = np.quantile(abs(values), 0.95, axis=0)
    return np.asarray(np.clip(values, -limit, limit))

"""Each object's best estimate of its own state, from its own past alone.

Noisy features are smoothed, and a missing velocity is taken from displacements. The amount of
smoothing is fitted to the data and is zero for clean data, whose frames then pass unchanged.
"""

import dataclasses
from typing import Any

import numpy as np

from causal_jax.data.layout import Layout

_MEMORIES = (0.3, 0.5, 0.65, 0.8, 0.9, 0.95)
_FIT_FRAMES, _FIT_OBJECTS = 200, 512
_FORGOTTEN, _LONGEST_WINDOW = 0.05, 16


@dataclasses.dataclass(frozen=True)
class Tracker:
    """A causal filter.

    Attributes:
      layout: the meaning of the features.
      dt: a step's displacement per unit of velocity.
      memory: `[D]`, the weight of each older frame relative to the next, from 0 to 1.
    """

    layout: Layout
    dt: float
    memory: np.ndarray

    @property
    def window(self) -> int:
        """How many frames a rollout shows it. Older ones would have next to no weight."""
        frames = np.log(_FORGOTTEN) / np.log(self.memory.max()) if self.memory.any() else 1
        needs_last = bool(self.layout.position) and not self.layout.velocity
        return min(int(np.ceil(frames)), _LONGEST_WINDOW) + needs_last

    def __call__(self, states: Any, present: Any) -> tuple[Any, Any]:
        """Filters `states [T, ..., D]` along time, in NumPy or in JAX.

        Returns:
          Estimates `[T, ..., D]`, and the displacement expected in the next step `[T, ..., P]`.
        """
        xp, layout = states.__array_namespace__(), self.layout
        position, velocity = (np.array(part, int) for part in (layout.position, layout.velocity))
        states = xp.where(present[..., None], states, 0)
        linked = (present & xp.concatenate([xp.zeros_like(present[:1]), present[:-1]]))[..., None]
        if layout.velocity:
            flight = self.dt * states[..., velocity]
            drift = (flight + xp.roll(flight, 1, 0)) / 2
        else:
            moved = linked * (states - xp.roll(states, 1, 0))[..., position]
            had_moved = linked & xp.roll(linked, 1, 0)
            drift = flight = _smooth(moved, xp.zeros_like(moved), had_moved, self.memory[position])
        if not self.memory.any():
            return states, flight
        drift = xp.concatenate([drift, xp.zeros_like(states[..., len(position) :])], -1)
        return _smooth(states, drift[..., np.argsort(layout.order)], linked, self.memory), flight


def _smooth(values: Any, drift: Any, linked: Any, memory: np.ndarray) -> Any:
    """A fading mean of past values, each carried forward by `drift`. It restarts after a gap."""
    if not memory.any():
        return values
    smooth, weight, memory = [values[0]], 1, memory.astype(values.dtype)
    for t in range(1, len(values)):
        weight = 1 + linked[t] * memory * weight
        smooth.append(values[t] + (smooth[-1] + drift[t] - values[t]) * (1 - 1 / weight))
    return values.__array_namespace__().stack(smooth)


def fit_tracker(states: np.ndarray, present: np.ndarray, layout: Layout) -> Tracker:
    """Fits to `states [T, M, D]` of M objects the memory that best foresees each next frame."""
    position, velocity = list(layout.position), list(layout.velocity)
    paired = present[:-1] & present[1:]
    busiest = np.argsort(-paired.sum(0), kind="stable")[:_FIT_OBJECTS]
    # Each object's own first frames, since objects may enter at any time.
    frames = paired[:, busiest].argmax(0) + np.arange(min(_FIT_FRAMES, len(states)))[:, None]
    inside, frames = frames < len(states), np.minimum(frames, len(states) - 1)
    states, present = states[frames, busiest].astype(np.float64), present[frames, busiest] & inside
    paired = present[:-1] & present[1:]

    dt = 1.0
    if velocity:
        rate = states[:-1][paired][:, velocity]
        moved = (states[1:][paired] - states[:-1][paired])[:, position]
        dt = _slope(rate.ravel(), moved.ravel())

    def error(memory: float) -> np.ndarray:
        guess, flight = Tracker(layout, dt, np.full(states.shape[-1], memory))(states, present)
        guess[..., position] += flight
        errors = np.abs(guess[:-1][paired] - states[1:][paired]).mean(0)
        for group in (position, velocity):
            errors[group] = errors[group].sum()
        return errors

    # Smoothing blurs real events, so it has to win clearly.
    errors = np.stack([0.95 * error(0), *map(error, _MEMORIES)])
    return Tracker(layout, dt, np.array([0, *_MEMORIES])[errors.argmin(0)])


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """The slope through the origin with the least absolute error, which collisions cannot bend."""
    x, y = x[x != 0], y[x != 0]
    if not len(x):
        return 0.0
    return float(np.quantile(y / x, 0.5, weights=np.abs(x), method="inverted_cdf"))

"""Trends and seasons. Series that follow one clock predict each other, and yet none acts."""

import numpy as np
from scipy import linalg, ndimage, stats

_MOST_SEASONS, _MOST_EPISODES = 12, 32
_NEARBY = 31  # Frequencies, whose median power a season must stand out from.
_CHANCE = 1e-3
_STEPS_A_CURVE = 4
_LEAST_OWN_CLOCK = 100  # Steps of an episode that is to have seasons of its own phase.


def find_seasons(changes: np.ndarray, episode: np.ndarray, step: np.ndarray) -> list[float]:
    """The frequencies, in radians a step, of sharp peaks in at least two of `changes [R, N]`."""
    index = np.unique(episode, return_inverse=True)[1]
    kept, count = index < _MOST_EPISODES, min(_MOST_EPISODES, int(index.max()) + 1)
    # A sample of a long recording is spread out. Its first stretch will do.
    kept &= step < step.min() + 2 * len(step)
    at, steps = (index[kept], step[kept] - step.min()), int(np.ptp(step[kept])) + 1
    if steps < _NEARBY:
        return []
    grid, seen = np.zeros((count, steps, changes.shape[1])), np.zeros((count, steps, 1))
    grid[at], seen[at] = changes[kept] - changes.mean(0), 1
    power = stats.gamma(count)
    needed = 1.5 * power.isf((_CHANCE / steps) ** 0.5 / changes.shape[1]) / power.median()
    found, time = list[float](), np.arange(steps)
    for _ in range(_MOST_SEASONS):
        spectrum = np.square(abs(np.fft.rfft(grid, axis=1))).sum(0)
        usual = ndimage.median_filter(spectrum, (_NEARBY, 1), mode="mirror") + 1e-12
        second = np.sort(spectrum / usual, 1)[:, -2]
        peak = 2 + int(second[2:].argmax())
        if second[peak] < needed:
            break
        tried = 2 * np.pi * (peak + np.linspace(-1, 1, 65)) / steps
        powers = np.square(abs(np.exp(1j * tried[:, None] * time) @ grid)) / usual[peak]
        found.append(float(tried[powers.sum((0, 2)).argmax()]))
        waves = seen * _waves(time, found[-1:])
        grid -= waves @ (np.linalg.pinv(waves, rcond=1e-6) @ grid)
    return found


def clock_basis(episode: np.ndarray, step: np.ndarray, seasons: list[float]) -> np.ndarray:
    """`[R, C]`, orthonormal: a constant, slow curves of time, and the `seasons`.

    Each curve that is taken out biases a test a little, so there are under √R of them.
    """
    index, lengths = np.unique(episode, return_inverse=True, return_counts=True)[1:]
    slow = int((len(step) ** 0.5) / 2)
    columns = [_slow(step, min(slow // 2, np.ptp(step) // 4) + 1), _waves(step, seasons)]
    for i in np.flatnonzero(lengths >= _LEAST_OWN_CLOCK)[: slow + _MOST_EPISODES]:
        time = step[index == i]
        own = [_slow(time, max(1, slow * len(time) // len(step)))]
        own += [_waves(time, seasons)] * (len(lengths) <= _MOST_EPISODES)
        columns.append(np.zeros((len(step), sum(x.shape[1] for x in own))))
        columns[-1][index == i] = np.hstack(own)
    return np.asarray(linalg.orth(np.hstack(columns), 1e-6))


def steady_basis(step: np.ndarray, seasons: list[float]) -> np.ndarray:
    """`[R, C]`, orthonormal: a constant and the `seasons`."""
    return np.asarray(linalg.orth(np.hstack([_slow(step, 1), _waves(step, seasons)]), 1e-6))


def beyond_own_clocks(
    x: np.ndarray, episode: np.ndarray, step: np.ndarray, seasons: list[float]
) -> np.ndarray:
    """`x [R, C]` less each episode's own level, slope and seasons, as far as its length allows."""
    _, starts, index, lengths = np.unique(episode, True, True, True)
    time, steady = step - step[starts][index], 2 * len(seasons)
    slow, waves = _slow(time, 3), _waves(time, seasons)
    paired = waves[:, np.arange(steady).reshape(2, -1).T.ravel()]
    own = np.hstack([slow[:, :2], paired, slow[:, 2:], waves[:, steady:]])
    own *= np.arange(own.shape[1]) < (lengths[index, None] - 1) / _STEPS_A_CURVE
    left = np.hstack([own[:, own.any(0)], x])
    while left.shape[1] > x.shape[1]:  # Gram-Schmidt, in all episodes at once.
        curve, sums = left[:, :1], np.add.reduceat(left[:, :1] * left, starts)
        left = left[:, 1:] - curve * (sums[:, 1:] / (sums[:, :1] + 1e-12))[index]
    return left


def _scaled(time: np.ndarray) -> np.ndarray:
    return np.asarray(2 * (time - time.min()) / max(1, np.ptp(time)) - 1)


def _slow(time: np.ndarray, count: int) -> np.ndarray:
    """`[R, count]`, polynomials from the constant on."""
    return np.polynomial.legendre.legvander(_scaled(time), count - 1)


def _waves(time: np.ndarray, seasons: list[float]) -> np.ndarray:
    """Four for each season, so that its size and its phase may drift."""
    phase = time[:, None] * np.array(seasons)
    steady = np.hstack([np.sin(phase), np.cos(phase)])
    return np.hstack([steady, steady * _scaled(time)[:, None]])

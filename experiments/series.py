"""Series with known links. Each function gives trajectories, with the truth where there is one."""

import numpy as np
from scipy import signal

import causal_jax as cj

_STEPS = 2000
_SHAPES = (np.tanh, lambda x: np.sin(1.5 * x), lambda x: abs(x).clip(max=3), lambda x: 0.6 * x)


def noise(rng: np.random.Generator, memory: float, count: int = 6) -> np.ndarray:
    """`[T, N]`, independent series that each keep `memory` of their last value."""
    return signal.lfilter([1], [1, -memory], rng.normal(size=(_STEPS, count)), axis=0)


def sparse(rng: np.random.Generator, count: int = 10) -> tuple[cj.Trajectories, np.ndarray]:
    """Two parents each, at lags of 1 to 8 and through a curve. Also the lags `[cause, effect]`."""
    x, lags, links = rng.normal(size=(_STEPS, count)), np.zeros((count, count), int), []
    for effect in range(count):
        for cause in rng.choice(np.delete(range(count), effect), 2, replace=False):
            lags[cause, effect] = rng.integers(1, 9)
            links.append((cause, effect, _SHAPES[rng.integers(4)], rng.choice([-0.6, 0.6])))
    for t in range(9, _STEPS):
        x[t] = 0.4 * x[t - 1] + 0.8 * rng.normal(size=count)
        for cause, effect, shape, weight in links:
            x[t, effect] += weight * shape(x[t - lags[cause, effect], cause])
    return cj.Trajectories(x[None]), lags


def stretches(rng: np.random.Generator, steps: int = 6000) -> cj.Trajectories:
    """0 acts on 1 in stretches of about 300 steps, and 2 on 3 always."""
    x, on = rng.normal(size=(steps + 1, 4)), np.cumsum(rng.random(steps) < 1 / 300) % 2
    for t in range(steps):
        x[t + 1] += 0.5 * x[t] + [0, 0.7 * on[t] * x[t, 0], 0, 0.5 * x[t, 2]]
    graphs = np.zeros((1, steps, 4, 4), bool)
    graphs[0, :, 0, 1], graphs[0, :, 2, 3] = on, True
    return cj.Trajectories(x[None], graphs=graphs)


def autocorrelated(rng: np.random.Generator) -> np.ndarray:
    return noise(rng, 0.98)


def random_walks(rng: np.random.Generator) -> np.ndarray:
    return noise(rng, 1.0)


def trend(rng: np.random.Generator) -> np.ndarray:
    time = np.arange(_STEPS)[:, None]
    return noise(rng, 0.5) + time * rng.uniform(0.005, 0.02, 6) + (time / 500) ** 2


def seasons(rng: np.random.Generator) -> np.ndarray:
    time = np.arange(_STEPS)[:, None]
    wave = np.sin(2 * np.pi * time / 24 + rng.uniform(0, 6, 6))
    return noise(rng, 0.5) + 3 * wave + 2 * (time % 7 == 0)


def shared_drift(rng: np.random.Generator) -> np.ndarray:
    return noise(rng, 0.3) + 0.2 * noise(rng, 1.0, 1)


def hidden_driver(rng: np.random.Generator) -> np.ndarray:
    return noise(rng, 0.3) + noise(rng, 0.98, 1) * rng.uniform(0.3, 1, 6)


def spikes(rng: np.random.Generator) -> np.ndarray:
    return (rng.random((_STEPS, 6)) < 0.02) * rng.exponential(3, (_STEPS, 6))


def episode_levels(rng: np.random.Generator) -> np.ndarray:
    """`[E, T, N]`, like the next two."""
    return rng.normal(size=(200, 40, 3)) + 2 * rng.normal(size=(200, 1, 1))


def episode_slopes(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=(60, 90, 3)) + rng.normal(size=(60, 1, 1)) * np.arange(90)[:, None] / 20


def episode_phases(rng: np.random.Generator) -> np.ndarray:
    phase = 2 * np.pi * np.arange(120)[:, None] / 24 + rng.uniform(0, 6, (40, 1, 1))
    return rng.normal(size=(40, 120, 3)) + 2 * np.sin(phase + np.arange(3))


WITHOUT_INTERACTION = (
    autocorrelated,
    random_walks,
    trend,
    seasons,
    shared_drift,
    hidden_driver,
    spikes,
    episode_levels,
    episode_slopes,
    episode_phases,
)

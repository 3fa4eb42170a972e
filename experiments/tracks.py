"""Simulated tracks like those that people record: with no interaction, or with a weak one.

Each maker takes a random generator, which also draws its constants, and gives positions alone.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

import causal_jax as cj

Field = Callable[[np.ndarray, int], np.ndarray]  # From positions [E, N] and the step to a push.
_BURN_IN = 40


def wander(
    rng: np.random.Generator,
    field: Field = lambda z, t: 0 * z,
    *,
    noise: float = 0.002,
    drag: float = 0.1,
    shape: tuple[int, int, int] = (12, 200, 10),
) -> np.ndarray:
    """Complex positions `[E, T, N]` in the unit box, of walkers that never see each other."""
    episodes, steps, count = shape
    z, v = (
        rng.uniform(0.1, 0.9, (episodes, count, 2)) @ [1, 1j],
        np.zeros((episodes, count), complex),
    )
    frames = []
    for t in range(-_BURN_IN, steps):
        v += field(z, t) - drag * v + noise * rng.normal(size=(*z.shape, 2)) @ [1, 1j]
        z = z + v
        for part in (1, 1j):
            beyond = (z / part).real - (z / part).real.clip(0, 1)
            z, v = z - 2 * part * beyond, v - 2 * part * (v / part).real * (beyond != 0)
        frames.append(z)
    return np.stack(frames[_BURN_IN:], 1)


def as_tracks(z: np.ndarray) -> cj.Trajectories:
    """From complex positions `[E, T, N]`, with NaN where an object is absent."""
    return cj.Trajectories(np.stack([z.real, z.imag], -1), ("x", "y"), present=np.isfinite(z))


def flow(rng: np.random.Generator) -> cj.Trajectories:
    """A steady current of random eddies."""
    waves, phases = rng.normal(0, 9, (6, 2)) @ [1, 1j], rng.uniform(0, 7, 6)

    def current(z: np.ndarray, t: int) -> np.ndarray:
        return (
            0.003 * np.cos((z[..., None] * waves.conj()).real + phases) @ (1j * waves / abs(waves))
        )

    return as_tracks(wander(rng, current, noise=0.0007, drag=0.4))


def lanes(rng: np.random.Generator) -> cj.Trajectories:
    """Traffic on a ring road, whose speed depends on the lane and on a bottleneck."""
    shape, radius = (12, 200, 10), 1 + 0.05 * rng.integers(3, size=(12, 10))
    angle, speed, frames = rng.uniform(0, 7, radius.shape), 0 * radius, []
    for _ in range(_BURN_IN + shape[1]):
        wanted = 0.6 * (radius - 0.95) * (1 - 0.6 * np.exp(4 * np.cos(angle) - 4))
        speed += 0.2 * (wanted - speed) + rng.normal(0, 0.002, radius.shape)
        angle = angle + speed
        frames.append((radius + rng.normal(0, 0.001, radius.shape)) * np.exp(1j * angle))
    return as_tracks(np.stack(frames[_BURN_IN:], 1))


def obstacles(rng: np.random.Generator) -> cj.Trajectories:
    """Posts that nobody tracked."""
    posts = rng.uniform(0.15, 0.85, (7, 2)) @ [1, 1j]

    def repulsion(z: np.ndarray, t: int) -> np.ndarray:
        away = z[..., None] - posts
        return (0.15 * np.maximum(0.1 - abs(away), 0) * away / abs(away)).sum(-1)

    return as_tracks(wander(rng, repulsion))


def round_arena(rng: np.random.Generator) -> cj.Trajectories:
    """Animals that keep to the rim of a dish, and circle it."""

    def rim(z: np.ndarray, t: int) -> np.ndarray:
        out = z - 0.5 - 0.5j
        return out * (0.002 + 0.003j - 0.5 * np.maximum(abs(out) - 0.4, 0))

    return as_tracks(wander(rng, rim))


def drift(rng: np.random.Generator) -> cj.Trajectories:
    """A camera that drifts and shakes."""
    z = wander(rng)
    moves = ndimage.gaussian_filter1d(rng.normal(size=(*z.shape[:2], 2)), rng.uniform(0.5, 4), 1)
    return as_tracks(z + 0.01 * (moves.cumsum(1) @ [1, 1j])[..., None])


def smoothed(rng: np.random.Generator) -> cj.Trajectories:
    """A tracker that smooths with later frames."""
    return as_tracks(ndimage.gaussian_filter1d(wander(rng), rng.uniform(1, 3), 1))


def interpolated(rng: np.random.Generator) -> cj.Trajectories:
    """Every fifth frame is marked, the same for all, and straight lines fill the rest."""
    z, time = wander(rng), np.arange(195)
    share = (time % 5 / 5)[:, None]
    return as_tracks((1 - share) * z[:, time // 5 * 5] + share * z[:, time // 5 * 5 + 5])


def shared_routes(rng: np.random.Generator) -> cj.Trajectories:
    """One long scene, which people enter at random times to walk one of three routes."""
    routes, z = rng.random((3, 4, 2)) @ [1, 1j], np.full((1, 2400, 10), np.nan + 0j)
    for place in range(z.shape[2]):
        start = rng.integers(60)
        while start + (frames := rng.integers(40, 90)) < z.shape[1]:
            route = np.interp(np.linspace(0, 3, frames), range(4), routes[rng.integers(3)])
            sway = rng.normal(0, 0.001, (frames, 2)).cumsum(0) @ [1, 1j]
            z[0, start : start + frames, place] = ndimage.gaussian_filter1d(route, 3) + sway
            start += frames + rng.integers(2, 40)
    return as_tracks(z)


def schedule(rng: np.random.Generator) -> cj.Trajectories:
    """A feeder that opens at the same steps of every trial."""
    feeder, period = rng.uniform(0.3, 0.7, 2) @ [1, 1j], rng.integers(50, 90)
    return as_tracks(wander(rng, lambda z, t: 0.008 * (feeder - z) * (t % period < period / 3)))


def swapped_names(rng: np.random.Generator) -> cj.Trajectories:
    """A tracker that mixes up two who pass close by."""
    z = wander(rng)
    for episode, t in np.ndindex(*z.shape[:2]):
        close = np.triu(abs(z[episode, t, :, None] - z[episode, t]) < 0.05, 1)
        for pair in np.argwhere(close & (rng.random(close.shape) < 0.15)):
            z[episode][t:, pair] = z[episode][t:, pair[::-1]]
    return as_tracks(z)


WITHOUT_INTERACTION = (
    flow,
    lanes,
    obstacles,
    round_arena,
    drift,
    smoothed,
    interpolated,
    shared_routes,
    schedule,
    swapped_names,
)


def followers(
    rng: np.random.Generator, episodes: int = 12, steps: int = 200, count: int = 5, delay: int = 6
) -> cj.Trajectories:
    """Cars on a straight road. Each matches the speed that the one before it had `delay` ago."""
    speed = np.ones((episodes, steps + _BURN_IN, count))
    for t in range(1, speed.shape[1]):
        wanted = np.insert(speed[:, max(0, t - delay), :-1], 0, 1, axis=1)
        speed[:, t] = 0.9 * speed[:, t - 1] + 0.1 * wanted + rng.normal(0, 0.01, wanted.shape)
    x = speed[:, _BURN_IN:].cumsum(1) - 12 * np.arange(count)
    return as_tracks(x + 1j * rng.normal(0, 0.005, x.shape))


def ducklings(
    rng: np.random.Generator,
    episodes: int = 1,
    steps: int = 3000,
    count: int = 6,
    pull: float = 0.08,
) -> cj.Trajectories:
    """Each takes up a little of the earlier velocity of one other, however far, in a box of 100.

    The last follows nobody, and nor does the first. Who is who differs between episodes.
    """
    position, velocity = rng.uniform(20, 80, (episodes, count, 2)), np.zeros((episodes, count, 2))
    frames, past = [], [velocity] * 5
    for _ in range(steps + 1):
        velocity = 0.9 * velocity + 0.3 * rng.normal(size=position.shape) + (50 - position) / 500
        velocity[:, 1:-1] += pull * (past[0][:, :-2] - velocity[:, 1:-1])
        position, past = position + velocity, [*past[1:], velocity]
        frames.append(position)
    order = rng.permuted(np.tile(np.arange(count), (episodes, 1)), axis=1)
    links = (order[:, :, None] + 1 == order[:, None]) & (order[:, None] < count - 1)
    states = np.take_along_axis(np.stack(frames, 1), order[:, None, :, None], 2)
    graphs = np.broadcast_to(
        (links | np.eye(count, dtype=bool))[:, None], (episodes, steps, count, count)
    )
    return cj.Trajectories(states, ("x", "y"), links=links, graphs=graphs)


def society(
    rng: np.random.Generator, episodes: int = 4, steps: int = 1000, noise: int = 0
) -> cj.Trajectories:
    """Six to nine animals, each of whom heeds up to two others, the same in every episode.

    `rng` draws the network and the rule: to match an earlier velocity, to approach, or to avoid
    at close range. With another `noise`, the same society is recorded again.
    """
    count, rule, delay = rng.integers(6, 10), rng.integers(3), rng.integers(1, 6)
    links = np.zeros((count, count), bool)
    for effect in range(count):
        others = np.delete(np.arange(count), effect)
        links[rng.choice(others, rng.choice(3, p=[0.2, 0.5, 0.3]), replace=False), effect] = True
    strengths = links * rng.uniform(0.7, 1.3, links.shape)
    rng = np.random.default_rng([int(rng.integers(2**32)), noise])
    z = rng.normal(0, 15, (episodes, count, 2)) @ [1, 1j]
    frames, past = [], [0 * z] * delay
    for _ in range(_BURN_IN + steps + 1):
        offset, v = z[:, :, None] - z[:, None], past[-1]
        towards = offset / (abs(offset) + 1)
        pull = (
            0.06 * (past[0][:, :, None] - v[:, None]),
            0.06 * towards,
            -0.3 * towards * np.exp(-abs(offset) / 8),
        )[rule]
        kick = 0.3 * rng.normal(size=(*z.shape, 2)) @ [1, 1j]
        v = 0.85 * v - z / 400 + (strengths * pull).sum(1) + kick
        z, past = z + v, [*past[1:], v]
        frames.append(z)
    tracks = as_tracks(np.stack(frames[_BURN_IN:], 1))
    return tracks.replace(links=np.broadcast_to(links, (episodes, *links.shape)))

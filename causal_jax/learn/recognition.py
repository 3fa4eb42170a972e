"""What the numbers say about a recording: its space, its angles, its faults and its noise."""

import itertools
from collections.abc import Sequence

import jax
import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.layout import Layout, find_feature, find_layout, infer_layout, is_geographic
from causal_jax.data.trajectories import Trajectories
from causal_jax.learn.config import DiscoverConfig
from causal_jax.learn.scaling import robust_fit
from causal_jax.model.faults import Faults, displacements, norm, sentinel_candidates
from causal_jax.model.schema import Schema
from causal_jax.model.smoothing import Filter, count_frames, slope
from causal_jax.model.space import Space

MAX_TYPES = 64
_SAMPLE = 200_000  # Object-steps.
_METRES_IN_DEGREE = 111_195.0
_LEAST_EVENTS = 5  # Crossings of a seam, or bounces, before one is believed.
_ALIGNED = 0.7  # The mean cosine between a heading and the direction of motion.
_MEMORIES = (0.3, 0.5, 0.65, 0.8, 0.9, 0.95)
_TRUE_RATE = np.array([1, -8, 37, 37, -8, 1]) / 60  # From six steps, by finite differences.
_FIT_FRAMES, _FIT_OBJECTS = 200, 512
_FORGOTTEN, _LONGEST_WINDOW = 0.05, 16


def fit_schema(
    data: Trajectories,
    train: np.ndarray,
    type_names: Sequence[str],
    config: DiscoverConfig,
    *,
    raw: bool = False,
) -> Schema:
    """Fits to the transitions in `train [E, T]`. With `raw`, numbers are taken as they stand."""
    require(
        len(type_names) <= MAX_TYPES,
        f"{len(type_names)} types are over the limit of {MAX_TYPES}; a type is a kind, not a name",
    )
    names, size = data.feature_names, data.states.shape[-1]
    sample = _sample(data, train)
    if raw:
        layout = find_layout(names, size, config.position, config.velocity)
    else:
        layout = infer_layout(data, config.position, config.velocity)
    position = list(layout.position)
    for name in ("candidates", "space", "period"):
        require(position or not getattr(config, name), f"{name} needs positions; see --position")

    seen = sample.presence
    for rows in sentinel_candidates(sample.states[..., position], seen) if position else ():
        seen = seen & ~rows if (seen & ~rows).sum() > sample.presence.sum() / 10 else seen
    origin = np.median(sample.states[seen].astype(np.float64), 0)
    origin[list(layout.velocity)] = 0
    states = np.where(sample.presence[..., None], sample.states - origin, 0).astype(np.float32)
    schema = Schema(
        origin=origin,
        space=Space.box(size, len(position)),
        filter=Filter(1.0, layout, (0.0,) * size, 1),
        faults=None,
        feature_names=names,
        type_names=tuple(type_names) if len(type_names) > 1 else (),
        actions=0 if data.actions is None else data.actions.shape[-1],
        history=config.history,
    )
    if position and not raw:
        schema = schema.replace(space=_fit_seams(schema, states, seen, data, config))
        schema = schema.replace(faults=_fit_faults(schema, states, seen))
    seen = schema.clean(sample)[0].presence
    if not raw:
        schema = schema.replace(space=_fit_angles(schema, states, seen, config))
    paths = np.asarray(schema.space.unwrap(states, anchor=0))
    schema = schema.replace(filter=_fit_filter(paths, seen, layout, schema.space.angles))
    if raw:
        return schema
    schema = schema.replace(space=_fit_walls(schema, states, seen, data, config))
    if position and not config.trust_velocity:
        schema = _without_leaks(schema, paths, seen)
    return schema.replace(warmup=int(bool(position) and not schema.layout.velocity))


def _sample(data: Trajectories, train: np.ndarray) -> Trajectories:
    """The first training frames, with all others absent."""
    frames = np.pad(train, ((0, 0), (0, 1))) | np.pad(train, ((0, 0), (1, 0)))
    episodes = np.flatnonzero(train.any(1))
    crowds = (data.presence[episodes].sum(-1) * frames[episodes]).sum(1)
    episodes = episodes[: 1 + np.searchsorted(crowds.cumsum(), _SAMPLE)]
    stop = frames[episodes[0]].argmax() + max(50, _SAMPLE // data.num_objects)
    present = data.presence[episodes, :stop] & frames[episodes, :stop, None]
    actions = None if data.actions is None else data.actions[episodes, : stop - 1]
    states = data.states[episodes, :stop]
    return Trajectories(states, data.feature_names, present=present, actions=actions)


def find_period(values: np.ndarray, seen: np.ndarray) -> float:
    """The period of `values [E, T+1, N]` if they leave at one end and enter at the other, or 0."""
    step, linked = displacements(values[..., None], seen, np.zeros(1))
    step, twice = step[..., 0], linked & np.roll(linked, 1, 1)
    span = np.ptp(np.quantile(values[seen], [0.002, 0.998]))
    long = abs(step) > span / 2
    first = long & twice & ~np.roll(long, 1, 1)
    if first.sum() < _LEAST_EVENTS or long.sum() > linked.sum() / 4:
        return 0.0
    # A crossing is the step before it, less one period.
    jumps = abs(step - np.roll(step, 1, 1))[first]
    period, slack = np.median(jumps), np.quantile(abs(step[linked & ~long]), 0.99)
    agree = abs(jumps - period) < min(2 * slack, span / 8) + 1e-3 * span
    return float(period) if agree.mean() > 0.6 and 0.97 < period / span < 1.25 else 0.0


def _fit_seams(
    schema: Schema, states: np.ndarray, seen: np.ndarray, data: Trajectories, config: DiscoverConfig
) -> Space:
    """The space of the positions, with no walls yet."""
    space, position = schema.space, list(schema.layout.position)
    period, low, scale = space.period.copy(), space.low.copy(), space.scale.copy()
    kind = config.space or ("periodic" if config.period else None)
    if kind == "geographic" or (not kind and is_geographic(data.feature_names, schema.layout)):
        require(
            len(position) > 1 and abs(schema.origin[position[1]]) <= 90,
            "a geographic position is longitude, then latitude, in degrees; see --position",
        )
        east, north = position[:2]
        scale[[east, north]] = _METRES_IN_DEGREE * np.cos(np.radians([schema.origin[north], 0]))
        period[east] = 360
        low[east] = -180 * (data.states[data.presence][:, east].max() <= 180) - schema.origin[east]
        return space.replace(period=period, low=low, scale=scale, kind="geographic")
    if kind in ("open", "box"):
        return space
    period[position] = config.periods(len(position)) or [
        find_period(states[..., axis], seen) for axis in position
    ]
    ends = np.quantile(states[seen][:, position], [0.0001, 0.9999], axis=0)
    if data.bounds is not None:
        ends = schema.corners(data)
    if kind and not period.any():
        period[position] = ends[1] - ends[0]
    low[position] = np.where(period[position], (ends.sum(0) - period[position]) / 2, np.nan)
    return space.replace(period=period, low=low, kind="periodic" if period.any() else "box")


def _fit_faults(schema: Schema, states: np.ndarray, seen: np.ndarray) -> Faults | None:
    position = list(schema.layout.position)
    step, linked = displacements((states * schema.space.scale)[..., position], seen, schema.period)
    # The median of five steps in a row follows real motion, and passes over a jump out and back.
    lengths = np.stack([np.roll(norm(step), lag, 1) for lag in range(5)])
    steady = np.all([np.roll(linked, lag, 1) for lag in range(5)], 0)
    speeds = np.median(lengths[:, steady], 0)
    if np.count_nonzero(speeds) < 100:
        return None
    fast = np.quantile(speeds[speeds > 0], 0.99)
    misses = norm(step - np.roll(step, 1, 1))
    usual, large = np.quantile(misses[steady & (lengths[0] > 0)], [0.75, 0.9]) + 1e-3 * fast
    # However rare it is, what lasts for three frames is real.
    holds = misses < lengths[0] / 2
    fastest = lengths[2][holds & np.roll(holds, 1, 1)].max(initial=0)
    sizes = abs(states) * seen[..., None]
    lasting = np.minimum(sizes, np.minimum(np.roll(sizes, 1, 1), np.roll(sizes, 2, 1))).max(
        (0, 1, 2)
    )
    largest = np.maximum(20 * np.quantile(sizes[seen], 0.99, axis=0), 3 * lasting)
    largest[position] = 0
    longest = float(max(5 * fast, 2 * fastest))
    return Faults(longest, float(usual), float(2 * large), np.where(largest, largest, np.inf))


def _fit_angles(
    schema: Schema, states: np.ndarray, seen: np.ndarray, config: DiscoverConfig
) -> Space:
    """An angle is named by a flag, wraps after a full turn, or follows the direction of motion."""
    space, layout = schema.space, schema.layout
    period, low, scale = space.period.copy(), space.low.copy(), space.scale.copy()
    named = {
        find_feature(schema.feature_names, len(period), name): turn
        for turn, names in ((2 * np.pi, config.radians), (360.0, config.degrees))
        for name in names
    }
    require(set(named) <= set(layout.other), "a position or a velocity cannot be an angle")
    position = list(layout.position)
    step, _ = displacements(states[..., position] * scale[position], seen, schema.period)
    motion = step[seen][:, :2] @ [1, 1j] if len(position) > 1 else np.zeros(seen.sum())
    direction = motion / (abs(motion).sum() or 1)
    angles, headings = [], []
    for feature in layout.other:
        values, wraps = states[..., feature][seen], find_period(states[..., feature], seen)
        turns = [t for t in (2 * np.pi, 360.0) if abs(wraps / t - 1) < 0.05]
        turns = [named[feature]] if feature in named else turns
        options = itertools.product(turns or (2 * np.pi, 360.0), (1, -1))
        alignment, turn, sign = max(
            (abs(direction @ np.exp(-2j * np.pi * sign * values / turn)), turn, sign)
            for turn, sign in options
        )
        aligned = alignment > max(_ALIGNED, (1 + abs(direction.sum())) / 2)
        if turns or aligned:
            angles.append(feature)
            headings += [feature] * bool(aligned)
            period[feature], scale[feature] = turn, (sign if aligned else 1) * 2 * np.pi / turn
            if np.ptp(values) <= 1.01 * turn:
                signed = values.min() + schema.origin[feature] < -0.01 * turn
                low[feature] = -turn / 2 * signed - schema.origin[feature]
    heading = headings[0] if headings else None
    return space.replace(period=period, low=low, scale=scale, angles=tuple(angles), heading=heading)


def _fit_walls(
    schema: Schema, states: np.ndarray, seen: np.ndarray, data: Trajectories, config: DiscoverConfig
) -> Space:
    """An axis has walls if objects that were about to leave its range stayed in it."""
    space, position = schema.space, list(schema.layout.position)
    if not position:
        return space
    points = states[..., position]
    step, linked = displacements(points, seen, space.period[position])
    due = (points + step)[linked & np.roll(linked, -1, 1)]
    bounces = ((due < points[seen].min(0)) | (due > points[seen].max(0))).sum(0)
    walled = bounces >= max(_LEAST_EVENTS, 2e-4 * len(due))
    walled |= config.space == "box" or data.bounds is not None
    walled &= (config.space != "open") & (
        (space.period[position] == 0) | (space.kind == "geographic")
    )
    kind = "open" if space.kind == "box" and not walled.any() else space.kind
    return space.replace(walled=tuple(walled.tolist()), kind=kind)


def _velocity_leaks(schema: Schema, paths: np.ndarray, seen: np.ndarray) -> bool:
    """Whether velocity is a fixed mix of displacements, of which the next is one."""
    step, linked = displacements(paths[..., schema.layout.position], seen, np.zeros(1))
    rate = schema.filter.dt * paths[..., schema.layout.velocity]
    lags = range(-3, 3)  # -1 is the step to the next frame.
    whole = np.all([np.roll(linked, lag, 1) for lag in lags], 0)
    turned = abs(np.roll(rate, -1, 1) - np.roll(rate, 1, 1))[whole].ravel()
    if np.count_nonzero(turned) < 100:
        return False
    busy = turned >= np.quantile(turned[turned > 1e-3 * turned.mean()], 0.5)
    steps = np.stack([np.roll(step, lag, 1)[whole].ravel()[busy] for lag in lags], 1)
    rates = rate[whole].ravel()[busy]
    taps = robust_fit(steps, rates)
    misfit = abs(rates - steps @ taps).mean() / turned[busy].mean()
    # The true rate of a smooth path is such a mix too, which weighs the step after next below zero.
    natural = _TRUE_RATE * slope(steps @ _TRUE_RATE, rates)
    fitted, true = (np.median(abs(rates - steps @ x)) for x in (taps, natural))
    if true < 2 * fitted + 1e-3 * np.median(turned[busy]):
        return False
    if taps[:3].sum() > 0.9:
        # So does a simulator that moves first and pushes afterwards, but contacts spoil its sums.
        return misfit < 0.002 and not schema.actions
    return misfit < 0.05 and taps[:3].sum() > 0.25 and taps[1] > -0.03


def _feature_leaks(schema: Schema, paths: np.ndarray, seen: np.ndarray, feature: int) -> bool:
    """Whether it is the length or the direction of a difference that reaches the next frame."""
    step, linked = displacements(paths[..., schema.layout.position], seen, np.zeros(1))
    whole = linked & np.roll(linked, -1, 1) & (norm(step) > 0)
    values, before, after = paths[..., feature][whole], step[whole], np.roll(step, -1, 1)[whole]

    def misfit(move: np.ndarray) -> float:
        if feature == schema.space.heading:
            turn = np.exp(1j * (values - np.arctan2(move[:, 1], move[:, 0])))
            return float(abs(np.angle(turn * turn.mean().conjugate())).mean())
        x = np.stack([norm(move), np.ones(len(move))], 1)
        return float(abs(values - x @ robust_fit(x, values)).mean())

    moves = [before + after] + [after] * (not schema.actions)
    return whole.sum() > 100 and min(map(misfit, moves)) < 0.02 * misfit(before)


def _without_leaks(schema: Schema, paths: np.ndarray, seen: np.ndarray) -> Schema:
    """The schema that does not read the features which hold the next position."""
    space, old = schema.space, schema.layout
    derived = old.velocity if old.velocity and _velocity_leaks(schema, paths, seen) else ()
    # Beside a true velocity, a speed or a heading says nothing more.
    suspects = old.other if derived or not old.velocity else ()
    ignored = tuple(i for i in suspects if _feature_leaks(schema, paths, seen, i))
    if not derived and not ignored:
        return schema
    schema = schema.replace(derived=derived, ignored=ignored)
    kept = schema.modelled.tolist()

    def among_kept(features: Sequence[int | None]) -> tuple[int, ...]:
        return tuple(kept.index(i) for i in features if i in kept)

    layout = Layout(among_kept(old.position), (), among_kept(old.other))
    space = jax.tree.map(lambda x: x[kept], space).replace(
        angles=among_kept(space.angles), heading=next(iter(among_kept([space.heading])), None)
    )
    filter = _fit_filter(paths[..., kept], seen, layout, space.angles)
    return schema.replace(space=space, filter=filter.replace(dt=schema.filter.dt))


def _fit_filter(
    paths: np.ndarray, seen: np.ndarray, layout: Layout, angles: tuple[int, ...]
) -> Filter:
    """The memory that best foresees each next frame of `paths [E, T+1, N, D]`."""
    position, velocity, size = list(layout.position), list(layout.velocity), paths.shape[-1]
    states = paths.swapaxes(0, 1).reshape(paths.shape[1], -1, size)
    present = seen.swapaxes(0, 1).reshape(paths.shape[1], -1)
    paired = present[:-1] & present[1:]
    require(paired.any(), "too little data: no object is seen in enough frames in a row")
    busiest = np.argsort(-paired.sum(0), kind="stable")[:_FIT_OBJECTS]
    # Each object's own first frames, since objects may enter at any time.
    frames = paired[:, busiest].argmax(0) + np.arange(min(_FIT_FRAMES, len(states)))[:, None]
    inside, frames = frames < len(states), np.minimum(frames, len(states) - 1)
    states, present = states[frames, busiest].astype(np.float64), present[frames, busiest] & inside
    paired = present[:-1] & present[1:]

    dt = 1.0
    if velocity:
        moved = (states[1:][paired] - states[:-1][paired])[:, position]
        dt = slope(states[:-1][paired][:, velocity].ravel(), moved.ravel())

    def error(memory: float, power: int = 1) -> np.ndarray:
        guess, flight = map(np.array, Filter(dt, layout, (memory,) * size, 1)(states, present))
        guess[..., position] += flight
        errors = (np.abs(guess[:-1][paired] - states[1:][paired]) ** power).mean(0)
        for group in (position, velocity):
            errors[group] = errors[group].sum()
        return errors

    # Smoothing blurs real events, so it has to win clearly.
    errors = np.stack([0.95 * error(0), *map(error, _MEMORIES)])
    memory = np.array([0, *_MEMORIES])[errors.argmin(0)]
    memory[list(angles)] = 0
    # Without velocities it spreads a collision over further steps, and its edges with it. Squared
    # errors show whether such rare events outweigh the noise.
    smooths = position and not velocity and memory[position[0]]
    if smooths and (error(memory[position[0]], 2) > error(0, 2))[position[0]]:
        memory[position] = 0
    window = count_frames(layout, memory.max(), _FORGOTTEN, _LONGEST_WINDOW)
    return Filter(dt, layout, tuple(memory.tolist()), window)

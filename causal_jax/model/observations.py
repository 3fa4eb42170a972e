"""What a window says about each of its objects, in common units, in NumPy or in JAX."""

from typing import NamedTuple

import numpy as np

from causal_jax.model.schema import Outcome, Schema, Window
from causal_jax.training.layers import Array, namespace

LAGS = (1, 2, 3, 4, 8, 16, 32)


class Observations(NamedTuple):
    """M = B N objects at the last frame of their windows, with D modelled features.

    Attributes:
      state: `[M, D]`, the filter's estimate.
      correction: `[M, D]`, that estimate less the recorded state.
      flight: `[M, P]`, the displacement of a step that meets nothing.
      attributes: `[M, X]`, the features that are neither position nor velocity, the type as
        one-hot, and any history.
      types: `[M]`.
      action: `[M, A]`.
      heading: `[M, 2]`, a unit vector, or `[M, 0]` if no smooth cause needs one.
      past: `[M, L, D]`, the mean rate of change over each of `LAGS`, less that over the lag before.
      known: `[M, L]`, whether the track reaches that far back unbroken.
      volatility: `[M, D]`, the mean size of its recent changes, and for position of the changes
        in its step. Zero unless the longest lag is in use, and `[M, 0]` if none is.
      ready: `[M]`, whether it is present, and has been for long enough to have edges.
    """

    state: Array
    correction: Array
    flight: Array
    attributes: Array
    types: Array
    action: Array
    heading: Array
    past: Array
    known: Array
    volatility: Array
    ready: Array


def observe(schema: Schema, window: Window) -> Observations:
    xp, layout, space = namespace(window.states), schema.layout, schema.space
    size, frames, count = window.present.shape
    paths = space.unwrap(window.states[..., schema.modelled] / schema.unit, anchor=frames - 1)
    states = paths.swapaxes(0, 1).reshape(frames, size * count, -1)
    present = window.present.swapaxes(0, 1).reshape(frames, -1)
    recent = slice(-schema.filter.frames, None)
    estimate, flight = (x[-1] for x in schema.filter(states[recent], present[recent]))

    # A jumpy feature may be noisy, or really jump. Without physics to tell, show it both ways.
    features = np.arange(states.shape[-1])
    jumpy = np.isin(features, layout.other) & (np.array(schema.filter.memory) > 0)
    state, types = xp.where(jumpy, states[-1], estimate), window.types.ravel()
    others = xp.where(np.isin(features, space.angles), xp.cos(state), state)
    attributes = [
        others[:, np.array(layout.other, int)],
        types[:, None] == np.arange(len(schema.type_names)),
        estimate[:, jumpy],
        xp.sin(state[:, np.array(space.angles, int)]),
    ]
    for lag in range(1, schema.history + 1):
        both = (present[-lag] & present[-lag - 1])[:, None]
        attributes.append(xp.where(both, states[-lag] - states[-lag - 1], 0))

    lags = np.array(LAGS[: len(LAGS) * bool(schema.lookback)], int)
    reached = lags.clip(max=frames - 1)
    unbroken = xp.cumsum(~present[::-1], 0) == 0
    known = unbroken[reached].T & (lags <= min(schema.lookback, frames - 1))
    rates = (state - states[::-1][reached]).swapaxes(0, 1) / lags[:, None].astype(np.float32)
    past = xp.diff(rates, axis=1, prepend=as_features(schema, flight)[:, None])
    return Observations(
        state=state,
        correction=state - states[-1],
        flight=flight,
        attributes=xp.concatenate(attributes, -1, dtype=np.float32),
        types=types,
        action=window.action.reshape(size * count, schema.actions),
        heading=_heading(schema, state, flight),
        past=xp.where(known[..., None], past, 0),
        known=known,
        volatility=_volatility(schema, states[::-1], unbroken),
        ready=xp.all(present[-1 - schema.warmup :], 0),
    )


def changes(
    schema: Schema, window: Window, seen: Observations, outcome: Outcome
) -> tuple[Array, Array]:
    """From `seen.state` to each later frame, `[M, H, D]`, and `[M, H]`, where that is recorded."""
    xp, (size, ahead, count) = namespace(outcome.states), outcome.present.shape
    states = xp.concatenate([window.states[:, -1:], outcome.states], 1)[..., schema.modelled]
    later = schema.space.unwrap(states / schema.unit, anchor=0)[:, 1:].swapaxes(1, 2)
    unbroken = (xp.cumsum(~outcome.present, 1) == 0) & window.present[:, -1:]
    unbroken = unbroken.swapaxes(1, 2).reshape(size * count, ahead)
    moved = later.reshape(size * count, ahead, -1) - seen.state[:, None]
    return xp.where(unbroken[..., None], moved, 0), unbroken


def as_features(schema: Schema, displacement: Array) -> Array:
    """A `displacement [M, P]` as a change `[M, D]` of position alone."""
    xp, order = namespace(displacement), schema.layout.order
    padded = xp.pad(displacement, ((0, 0), (0, len(order) - displacement.shape[1])))
    return padded[:, np.argsort(order)]


def _volatility(schema: Schema, states: Array, unbroken: Array) -> Array:
    """From `states [W, M, D]`, latest first, and where the track is `unbroken [W, M]`."""
    xp = namespace(states)
    if schema.lookback < LAGS[-1]:
        return xp.zeros_like(states[0, :, : states.shape[-1] * bool(schema.lookback)])
    steps, known = xp.diff(states, axis=0), unbroken[2:, :, None]
    is_position = np.isin(np.arange(states.shape[-1]), schema.layout.position)
    turned = xp.sqrt(xp.square(is_position * xp.diff(steps, axis=0)).sum(-1, keepdims=True) + 1e-30)
    sizes = xp.where(known, xp.where(is_position, turned, abs(steps[:-1])), 0)
    return sizes.sum(0) / xp.maximum(known.sum(0), 1)


def _heading(schema: Schema, state: Array, flight: Array) -> Array:
    xp = namespace(state)
    if not schema.lookback or flight.shape[1] < 2:
        return flight[:, :0]
    if schema.space.heading is None:
        angle = xp.arctan2(flight[:, 1], xp.where((flight[:, :2] == 0).all(1), 1, flight[:, 0]))
    else:
        angle = state[:, schema.space.heading]
    return xp.stack([xp.cos(angle), xp.sin(angle)], 1)

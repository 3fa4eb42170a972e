"""The scales, the linear part and the trained ranges of a model, fitted to a sample."""

import numpy as np

from causal_jax.data.errors import require
from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.table import Sample, Table, as_rows
from causal_jax.model.encoding import Encoding, Shape, linear_inputs
from causal_jax.model.observations import Observations
from causal_jax.model.schema import Schema
from causal_jax.model.space import wrap
from causal_jax.model.support import Support, measures

_ROWS = 20_000  # For robust fits.
_LEAST_BOUNCE = 0.2  # Of a typical step.
_LEAST_STEERING = 0.02  # The share of held-out error in position that the action must remove.


def fit_encoding(sample: Sample, schema: Schema, *, free_flight: bool = False) -> Encoding:
    """With `free_flight`, the linear part is not fitted: objects keep their velocity."""
    usable, layout = sample.recorded[:, 0], schema.layout
    require(usable.any(), "too little data: no object is seen in enough frames in a row")
    seen, change = Observations(*(x[usable] for x in sample.seen)), sample.moves[usable, 0]
    position, spacing = np.asarray(seen.state[:, layout.position]), _spacing(sample, schema)
    inputs, stride = np.concatenate([seen.attributes, seen.action], 1), _size(seen.flight)
    length = float(np.median(spacing)) if len(spacing) else stride or 1.0
    encoding = Encoding(
        length=length,
        stride=stride or length,
        extent=np.stack([position.min(0), position.max(0)]),
        centre=inputs.mean(0, dtype=np.float64),
        spread=np.where(inputs.min(0) < inputs.max(0), inputs.std(0, dtype=np.float64), np.inf),
        linear=np.zeros(0),
        scale=np.zeros(change.shape[1]),
        steering=None,
        layout=layout,
    )
    drivers = np.asarray(linear_inputs(encoding.encode(seen, encoding.extent)))
    rows = np.random.default_rng(0).permutation(len(change))[:_ROWS]
    if free_flight:
        linear = np.zeros((drivers.shape[1], change.shape[1]))
        linear[range(len(layout.position)), layout.position] = encoding.stride
    else:
        linear = np.stack([robust_fit(drivers[rows], y) for y in change[rows].T], -1)

    # An exactly linear feature leaves only rounding error, which must not be blown up.
    scale = np.sqrt(np.mean((change - drivers @ linear) ** 2, 0))
    scale = np.maximum(scale, 1e-2 * np.sqrt(np.mean(change**2, 0, np.float64)))
    scale = np.maximum(scale, 1e-4 * np.abs(seen.state).max(0))
    if layout.velocity:
        # Velocity carries the evidence. Magnifying position would turn an engine's small overlap
        # corrections into events.
        scale[list(layout.position)] = np.maximum(scale[list(layout.position)], stride)
    for group in map(list, (layout.position, layout.velocity)):
        scale[group] = _size(scale[group])
    encoding = encoding.replace(linear=linear, scale=scale * change.any(0))
    if free_flight or not layout.position or not schema.actions:
        return encoding

    types = max(1, len(schema.type_names))
    pushes, moved = encoding.steering_inputs(seen, types)[rows], change[rows][:, layout.position]
    x, half = np.concatenate([pushes, drivers[rows]], 1), len(rows) * 4 // 5
    fit = np.stack([robust_fit(x[:half], y) for y in moved[:half].T], -1)
    steered = abs(moved - x @ fit)[half:].sum()
    plain = abs(moved - drivers[rows] @ linear[:, layout.position])[half:].sum()
    if steered >= (1 - _LEAST_STEERING) * plain:
        return encoding
    return encoding.replace(steering=fit[: pushes.shape[1]].reshape(types, schema.actions, -1))


def place_walls(sample: Sample, encoding: Encoding, corners: np.ndarray) -> np.ndarray:
    """`[2, P]`: where objects bounce or, on a side where none did, the arena's `corners`.

    Objects that seldom go far leave the extent of their positions well inside the walls.
    """
    usable, axes, outward = sample.recorded[:, 0], encoding.layout.position, np.array([[-1], [1]])
    start = np.asarray(sample.seen.state)[usable][:, None, axes]
    free = start + np.asarray(sample.seen.flight)[usable, None]
    end = start + sample.moves[usable][:, :1, axes]
    bounced = (outward * (free - encoding.extent) > 0) & (
        outward * (free - end) > _LEAST_BOUNCE * encoding.stride
    )
    # Without velocities, a bounce is spread over two steps and does not place the wall.
    mirrors = (free + end) / 2 if encoding.layout.velocity else encoding.extent
    insets = np.ma.array(outward * (corners - mirrors) + 0 * free, mask=~bounced)
    usual = np.ma.median(insets) if bounced.any() else 0.0
    walls = outward * corners - np.ma.filled(np.ma.median(insets, 0), usual)
    return np.asarray(outward * np.maximum(walls, outward * encoding.extent), encoding.extent.dtype)


def fit_support(
    sample: Sample, schema: Schema, encoding: Encoding, corners: np.ndarray | None
) -> Support:
    values, spacing = measures(sample.seen)[sample.recorded[:, 0]], _spacing(sample, schema)
    return Support(
        limits=np.stack([values.min(0), values.max(0)], dtype=float),
        closest=float(np.quantile(spacing, 0.01)) if len(spacing) else 0.0,
        reach=np.inf,
        inset=None if corners is None else encoding.extent - corners,
    )


def measure_reach(table: Table, encoding: Encoding) -> float:
    """A little more than the distance to the farthest candidate, in common units."""
    parts = np.array_split(np.arange(len(table.senders)), 1 + table.senders.size // 2**20)
    squares = max(np.square(table.offsets(rows)).sum(-1).max() for rows in parts)
    return 1.1 * encoding.length * float(squares) ** 0.5


def network_shape(schema: Schema, encoding: Encoding) -> Shape:
    layout = schema.layout
    return Shape(
        axes=len(layout.position),
        actions=schema.actions,
        vectors=bool(layout.position) + bool(layout.velocity),
        changes=len(layout.order),
        walled=schema.space.walled,
        steered=encoding.steering is not None,
        pointed=encoding.pointer is not None,
        in_turn=encoding.in_turn,
    )


def robust_fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Least absolute error, by reweighting, so that rare events leave the fit alone."""
    x, weight = x.astype(np.float64), np.ones(len(y))
    least = 1e-5 * _size(y) or 1.0
    for _ in range(15):
        weighted = x.T * weight
        fit = np.linalg.lstsq(weighted @ x, weighted @ y, rcond=1e-10)[0]
        weight = 1 / np.maximum(np.abs(y - x @ fit), least)
    return fit


def _spacing(sample: Sample, schema: Schema) -> np.ndarray:
    """The distance from each object that has a neighbour to the nearest one, where not zero."""
    points = sample.seen.state[:, schema.layout.position]
    near = as_rows(sample.candidates[:, :1], sample.identities.shape[1])[:, 0]
    distance = np.linalg.norm(wrap(points - points[near], schema.period), axis=1)
    return distance[(near != NOBODY) & sample.seen.ready & (distance > 0)]


def _size(values: object) -> float:
    squares = np.square(np.asarray(values), dtype=np.float64)
    return float(np.sqrt(squares.mean())) if squares.size else 0.0

"""The scales, outlines and walls at which a source model's edges fall on the new data's surprises.

The typical distance between neighbours says nothing of how large objects are, so that is searched
for. These are only a few numbers, and a few contacts fix them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from causal_jax.learn import conversion, sampling
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.model import Model
from causal_jax.model.outlines import NUMBERS, Layer, outlined, with_outlines
from causal_jax.model.slots import closest_approach
from causal_jax.training.layers import Array, Params, dot, length
from causal_jax.training.log import CHUNK

SENDERS = 2  # The nearest, which are all that the search looks at.
_OBJECTS = 2000
_MOST_ZOOM, _ZOOM_STEPS = 20.0, (0.04, 0.004, 0.0005)  # Steps of its logarithm, coarse to fine.
# Of growth and of flat sides, in the distance at which edges occur. Below zero, a side is round.
_OUTLINE_RANGES = (-0.5, 0.5), (-0.3, 0.6)
_POPULATION, _GENERATIONS = 32, 30
_LEAST_GAIN = 1.05  # In agreement, for which outlines change or a wall moves.
_NEAR = 3  # Times the distance at which edges occur. No outline reaches further.
_WALL_SHIFTS = np.linspace(-6, 6, 121)  # In typical displacements.
_FARTHEST = 10.0  # In the source's distances between neighbours.
_USUAL, _MARGIN = 0.98, 1.5  # Edges are allowed within this times the range of that share of them.
_SURPRISING = 2.0  # In deviations of the change.
_ON_TIME = 0.15  # Steps.


class _Scales(NamedTuple):
    """What encoded numbers are multiplied by.

    Attributes:
      length, speed: for lengths and for velocities, to look like the source's.
      time: for `_time_left`, to be in steps. Zero if the data does not show it.
    """

    length: float
    speed: float
    time: float


class Aligned(NamedTuple):
    """A model with the scales, walls and range of contact at which the source fits best.

    Its `outlines` are None if the source's will do.
    """

    model: Model
    outlines: Layer | None


class _Agreement(NamedTuple):
    """The score of all the source's edges, and of those between objects that approach."""

    of_all: jax.Array
    of_closing: jax.Array

    @property
    def best(self) -> float:
        return max(float(self.of_all), float(self.of_closing))


def align(source: Model, model: Model, table: Table, rng: np.random.Generator) -> Aligned:
    """Fits `model` to the source, on a `table` in its encoding."""
    assert isinstance(model.causes, Gated)
    encoding, causes, networks = model.encoding, model.causes, model.causes.networks
    params = conversion.convert_weights(source, model, table.batch(np.zeros(1, int)))
    distance = np.linalg.norm(table.offsets(np.arange(len(table.senders)))[:, 0], axis=-1)
    plain = _as_layer(np.zeros((NUMBERS, table.nodes.attributes.shape[1] + 1)))
    params = jax.device_put(
        params if "outlines" in params["graph"] else with_outlines(params, plain)
    )
    batch, time = _draw(table, distance, table.usable, rng), _time_scale(model, table)
    contact = _measure_contact(source, networks, params, batch, rng)

    # Speeds either keep their ratio to sizes, or are made as large as those in the source.
    similar = float(
        encoding.stride / encoding.length * source.encoding.length / source.encoding.stride
    )
    agreement = functools.partial(_agreement, networks, params, batch, contact)
    _, scales = max(
        _scan(agreement, lambda zoom: _Scales(zoom, similar * zoom, time)),
        _scan(agreement, lambda zoom: _Scales(zoom, 1.0, time)),
    )
    linear = encoding.linear.copy()
    linear[: networks.shape.axes] /= scales.speed
    encoding = encoding.replace(
        length=encoding.length / scales.length, stride=encoding.stride / scales.speed, linear=linear
    )
    model = model.replace(encoding=encoding)

    outlines = None
    near = table.usable & (distance * scales.length < _NEAR * contact)
    if near.any():
        batch = _draw(table, distance, near, rng)
        outlines = _fit_outlines(model, params, batch, scales, contact, rng)
        params = with_outlines(params, outlines)
    layer = jax.device_get(params["graph"]["outlines"])
    growth, flat, *_ = layer["kernel"] @ table.nodes.attributes.T + layer["bias"]
    reach = _MARGIN * contact + 2 * float((growth + flat / 2).max())
    if "walls" in conversion.shared_kinds(source, model):
        batch = _draw(table, np.asarray(table.nodes.gap).min(1), table.usable, rng)
        shifts = _fit_walls(networks, params, batch, scales.speed) * model.schema.space.walled
        moves = encoding.stride * shifts * [[1], [-1]]
        if (np.diff(encoding.extent + moves, axis=0) > 0).all():
            encoding = encoding.replace(extent=(encoding.extent + moves).astype(np.float32))
    return Aligned(model.replace(encoding=encoding, causes=causes.replace(contact=reach)), outlines)


def _measure_contact(
    source: Model, networks: Networks, params: Params, batch: Batch, rng: np.random.Generator
) -> float:
    """How close the source's pairs must pass to have an edge, in states like those that it saw.

    In other states, such as far apart and very fast, its edges are arbitrary.
    """
    assert isinstance(source.causes, Gated)
    seen = source.support.reach / source.encoding.length
    farthest = min(seen, source.causes.contact or _FARTHEST)

    def moving(nodes: Nodes, position: np.ndarray) -> Nodes:
        course = rng.standard_normal(position.shape, np.float32)
        flight = course * np.float32(source.encoding.stride / source.encoding.length)
        return nodes._replace(position=position, flight=flight, course=course)

    heading = rng.standard_normal(batch.senders.position.shape, np.float32)
    apart = np.float32(farthest) * rng.random(heading.shape[1:], np.float32)
    own = moving(batch.own, np.zeros(batch.own.position.shape, np.float32))
    senders = moving(batch.senders, apart * heading / np.linalg.norm(heading, axis=0))
    logits, distance = jax.device_get(_probe(networks, params, own, senders))
    return float(np.quantile(distance[logits > 0], _USUAL)) if (logits > 0).any() else farthest


@functools.partial(jax.jit, static_argnums=0)
def _probe(
    networks: Networks, params: Params, own: Nodes, senders: Nodes
) -> tuple[jax.Array, jax.Array]:
    """`[K, B]` each: the log-odds of each pair, and how close its outlines pass."""
    passing = closest_approach(*outlined(params, own, senders))
    return networks.pairs(params, own, senders)[0], length(passing)[0]


def _time_scale(model: Model, table: Table) -> float:
    """`_Scales.time`. Many engines push only at the start or the end of a step."""
    assert isinstance(model.causes, Gated)
    surprises = table.change[np.linalg.norm(table.change, axis=1) > _SURPRISING]
    if not model.schema.layout.velocity or not len(surprises):
        return 0.0
    position, velocity = conversion.motion_scales(model)
    usual = np.median(_time_left(surprises.T, model.causes.networks.shape)) * position / velocity
    return float(position / velocity) if _ON_TIME < usual < 1 - _ON_TIME else 0.0


def _scan(
    agreement: Callable[[_Scales], _Agreement], scales: Callable[[float], _Scales]
) -> tuple[float, _Scales]:
    """The best score along a line of scales. Its peak is as narrow as a step is short."""
    centre, reach = 0.0, np.log(_MOST_ZOOM)
    for step in _ZOOM_STEPS:
        grid = centre + np.arange(-reach, reach + step / 2, step)
        scores = [agreement(scales(zoom)).best for zoom in np.exp(grid).tolist()]
        centre, reach = grid[np.argmax(scores)], step
    return max(scores), scales(float(np.exp(centre)))


def _fit_walls(networks: Networks, params: Params, batch: Batch, speed: float) -> np.ndarray:
    """`[2, P]`, how far inside the range of positions each wall stands, in typical displacements.

    Objects sink into soft walls, and in a short recording may never quite reach hard ones.
    """
    score = functools.partial(_wall_agreement, networks, params, batch, speed)
    scores = np.array([score(shift) for shift in _WALL_SHIFTS.tolist()])
    helps = scores.max(0) > _LEAST_GAIN * np.asarray(score(0.0))
    return _WALL_SHIFTS[scores.argmax(0)] * helps


def _fit_outlines(
    model: Model,
    params: Params,
    batch: Batch,
    scales: _Scales,
    contact: float,
    rng: np.random.Generator,
) -> Layer | None:
    """An outline for each type, or None if those in `params` do nearly as well."""
    assert isinstance(model.causes, Gated)
    networks, first = model.causes.networks, params["graph"]["outlines"]
    types = conversion.decoding(model)[conversion.type_columns(model.schema)]
    types = types if len(types) else np.eye(types.shape[1])[-1:]
    weights, unchanged = np.hstack([first["kernel"], first["bias"]]), np.zeros(2 * len(types))

    def outlines(added: np.ndarray, clearance: float = 0.0) -> Layer:
        growth, flat = contact * added.reshape(2, -1)
        # The smallest type comes nearest to the walls, and so sets the range of positions.
        inset = (growth - growth.min()) * model.encoding.length / model.encoding.stride
        numbers = np.stack([growth, flat.clip(0), inset, np.full_like(growth, clearance)])
        return _as_layer(weights + numbers @ types)

    def agreement(added: np.ndarray) -> _Agreement:
        return _agreement(networks, with_outlines(params, outlines(added)), batch, contact, scales)

    # The sizes of two types only fit together, so a search along one at a time gets stuck.
    found = optimize.differential_evolution(
        lambda added: -agreement(added).best,
        np.repeat(_OUTLINE_RANGES, len(types), 0),
        x0=unchanged,
        popsize=-(-_POPULATION // len(unchanged)),
        maxiter=_GENERATIONS,
        tol=1e-3,
        polish=False,
        seed=rng,
    )
    is_reshaped = -found.fun > _LEAST_GAIN * agreement(unchanged).best
    added = found.x if is_reshaped else unchanged
    # Where objects sink into each other, a source that never saw that still has edges as they part.
    of_all, of_closing = agreement(added)
    if of_closing > of_all * (1 if is_reshaped else _LEAST_GAIN):
        return outlines(added, clearance=contact)
    return outlines(added) if is_reshaped else None


def _as_layer(matrix: np.ndarray) -> Layer:
    kernel, bias = np.split(matrix.astype(np.float32), [-1], 1)
    return {"kernel": kernel, "bias": bias}


def _draw(
    table: Table, distance: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> Batch:
    """A weighted batch of the `wanted [M]` rows, mostly of surprises and of close neighbours."""
    rank = np.argsort(np.argsort(np.where(wanted & (distance > 0), distance, np.inf)))
    parts = [x * wanted for x in (sampling.surprise(table), 1 / (rank + wanted.sum() / 50))]
    priority = np.sum([x / x.sum() for x in parts], 0)
    rows, weight = next(sampling.by_priority(priority, _OBJECTS // CHUNK, rng))
    return jax.device_put(table.batch(rows.ravel(), weight.ravel()))


@functools.partial(jax.jit, static_argnums=0)
def _agreement(
    networks: Networks, params: Params, batch: Batch, contact: float, scales: _Scales
) -> _Agreement:
    """A score is a correlation of directions, so that other masses do not spoil it.

    An effect counts up to twice if it also comes at the right time within its step. Without that,
    each contact would place an outline only to within a step.
    """

    def scaled(nodes: Nodes) -> Nodes:
        return nodes._replace(
            position=nodes.position * scales.length,
            flight=nodes.flight * scales.length,
            course=nodes.course * scales.speed,
        )

    own, senders, shape = scaled(batch.own), scaled(batch.senders), networks.shape
    logits, effects = networks.pairs(params, own, senders)
    shown = outlined(params, own, senders)[1]
    is_near = length(closest_approach(own, shown, since=-1.0))[0] < _MARGIN * contact
    edges = jax.nn.sigmoid(logits) * batch.valid * is_near
    closing = dot(own.position - shown.position, own.flight - senders.flight)[0] < 0
    late = _time_left(effects.mean, shape) - _time_left(batch.change[:, None], shape)
    credit = 1 + 1 / (1 + jnp.square(scales.time * late / _ON_TIME))

    def score(edges: jax.Array) -> jax.Array:
        said = edges * _direction(effects.mean, shape)
        return _overlap((credit * said).sum(1), batch, shape) / _size(said.sum(1), batch)

    return _Agreement(score(edges), score(closing * edges))


@functools.partial(jax.jit, static_argnums=0)
def _wall_agreement(
    networks: Networks, params: Params, batch: Batch, speed: float, shift: float
) -> jax.Array:
    """`[2, P]`, the score of each wall, when it stands `shift` further in."""
    own = batch.own._replace(course=batch.own.course * speed, gap=batch.own.gap * speed - shift)
    logits, effects = networks.walls(params, own, own)
    # Behind a wall that was moved, the source has never seen an object on its way back.
    closing = (own.place * own.course)[:, 0] > 0
    said = closing * jax.nn.sigmoid(logits) * _direction(effects.mean, networks.shape)
    each = jax.vmap(lambda said: _overlap(said, batch, networks.shape) / _size(said, batch), 1)
    return jnp.stack([each(said * (side * own.place[:, 0] > 0)) for side in (-1, 1)])


def _kick(change: Array, shape: Shape) -> Array:
    """`[P, ...]`, the change of velocity or, if that is not recorded, of position."""
    return change[(shape.vectors - 1) * shape.axes :][: shape.axes]


def _direction(change: Array, shape: Shape) -> jax.Array:
    """`[P, ...]`, the kick, cut to a length below one."""
    kick = _kick(change, shape)
    return jnp.divide(kick, jnp.sqrt(1 + dot(kick, kick)))


def _time_left(change: Array, shape: Shape) -> jax.Array:
    """In the step, after a kick: the change of position is the kick times that."""
    kick = _kick(change, shape)
    return jnp.divide(dot(change[: shape.axes], kick), dot(kick, kick) + 1e-6)[0]


def _overlap(said: jax.Array, batch: Batch, shape: Shape) -> jax.Array:
    """Of directions `[P, B]` with those of the change, and at least 0."""
    return (batch.weight * dot(said, _direction(batch.change, shape))).sum().clip(0)


def _size(said: jax.Array, batch: Batch) -> jax.Array:
    return jnp.sqrt((batch.weight * dot(said, said)).sum() + batch.weight.min())

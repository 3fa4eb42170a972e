"""Gated causes that start from another model's: first its scales are fitted, and then its weights.

The typical distance between neighbours says nothing of how large objects are. So the scales are
searched for: those under which the source's edges fall where the new data has its surprises.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from causal_jax.learn import conversion, sampling, scaling
from causal_jax.learn.gated import Learner, Rates, count_chunks
from causal_jax.learn.objectives import FIXED_PRIOR
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch, Encoding, Nodes, Shape
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.model import Model
from causal_jax.training.layers import Array, Params, dot, length
from causal_jax.training.log import CHUNK
from causal_jax.training.loop import TrainState

_SEARCHED_OBJECTS, _SEARCHED_SENDERS = 2000, 2
_MOST_ZOOM, _ZOOM_STEPS = 20.0, (0.04, 0.004, 0.0005)  # Steps of its logarithm, coarse to fine.
# Of growth and of flat sides, in the distance at which edges occur. Below zero, a side is round.
_OUTLINE_RANGES = (-0.5, 0.5), (-0.3, 0.6)
_POPULATION, _GENERATIONS = 32, 30
_LEAST_GAIN = 1.05  # In agreement, for which outlines change or a wall moves.
_NEAR = 3  # Times the distance at which edges occur. No outline reaches further.
_WALL_SHIFTS = np.linspace(-6, 6, 121)  # In typical displacements.
# Of a fresh model's rate. At more, a few contacts blur the border that g learned from thousands.
_GRAPH_RATE, _RATE = 0.05, 0.5


class _Scales(NamedTuple):
    """What encoded lengths and velocities are multiplied by, to look like the source's."""

    length: float
    speed: float


class Carried(NamedTuple):
    """A fit that started from a source.

    Attributes:
      fit: with all its weights trained further.
      start: the source's weights for the same networks, before that.
    """

    fit: Fit
    start: Params


def carry(run: Run, source: Model) -> Carried | None:
    """Fits gated causes, from those of `source`. None if there is no step to train on."""
    assert isinstance(source.causes, Gated) and source.config is not None
    run = dataclasses.replace(
        run, config=dataclasses.replace(run.config, width=source.config.width)
    )
    corpus, schema = run.corpus, run.corpus.schema
    count = min(_SEARCHED_SENDERS, corpus.crowd - 1)
    sample = corpus.read(schema, corpus.draw(schema, count, run.rng), count)
    if not sample.recorded[:, 0].any():
        return None
    encoding = scaling.fit_encoding(sample, schema)
    table = Table.encode(sample, schema, encoding)
    networks = run.parts.networks(scaling.network_shape(schema, encoding), run.config.width)
    batch = table.batch(np.zeros(1, int))
    causes = Gated(networks.init(run.rng, batch), networks, count)
    model, outlines = Model(schema, encoding, source.support, causes), None
    if networks.shape.axes:
        model, outlines = _search(run, source, model, table)
    learner = _Rescaled(encoding=model.encoding, candidates=source.causes.candidates)
    if conversion.kinds(schema) != conversion.shared_kinds(source, model):
        # A new kind of cause needs the staged start, which would undo the source's.
        model = learner(run).model
    start = conversion.convert_weights(source, model, batch)
    params = _with_outlines(start, outlines) if outlines else start
    return Carried(_Continued(**vars(learner), params=params)(run), start)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Rescaled(Learner):
    """The usual stages, with a given encoding and at first the source's number of candidates."""

    encoding: Encoding
    candidates: int

    def first_candidates(self, run: Run) -> int:
        usual = super().first_candidates(run)
        is_free = run.corpus.schema.layout.position and not run.config.candidates
        return min(usual, self.candidates) if is_free else usual

    def rescale(self, run: Run, encoding: Encoding) -> Encoding:
        return self.encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Continued(_Rescaled):
    """From given weights, with half of the updates and without the staged start of EM."""

    params: Params

    def train(self, run: Run, model: Model, table: Table) -> tuple[TrainState, Table, int]:
        config = dataclasses.replace(run.config, updates=-(-run.config.updates // 2))
        shorter = dataclasses.replace(run, config=config)
        run.log.expect(sum(count_chunks(shorter)[:-1]) - sum(count_chunks(run)[:-1]))
        return super().train(shorter, model, table)

    def start(self, run: Run, networks: Networks, table: Table) -> TrainState:
        return self.trainer(run, networks).init(self.params)

    def stage(
        self,
        run: Run,
        networks: Networks,
        state: TrainState,
        table: Table,
        priority: np.ndarray,
        done: np.ndarray,
        rates: Rates,
        shown: Model | None = None,
    ) -> TrainState:
        assert isinstance(rates, np.ndarray)
        done = FIXED_PRIOR + (1 - FIXED_PRIOR) * done
        each = {"graph": _GRAPH_RATE * rates, "dynamics": _RATE * rates}
        return super().stage(run, networks, state, table, priority, done, each, shown)


def _search(run: Run, source: Model, model: Model, table: Table) -> tuple[Model, Params | None]:
    """`model` with the scales and walls at which the source fits best, and any outlines."""
    assert isinstance(model.causes, Gated)
    encoding, networks = model.encoding, model.causes.networks
    params = conversion.convert_weights(source, model, table.batch(np.zeros(1, int)))
    distance = np.linalg.norm(table.offsets(np.arange(len(table.senders)))[:, 0], axis=-1)
    plain = {
        "kernel": np.zeros((3, table.nodes.attributes.shape[1]), np.float32),
        "bias": np.zeros((3, 1), np.float32),
    }
    params = jax.device_put(_with_outlines(params, params["graph"].get("outlines", plain)))
    batch = _draw(table, distance, table.usable, run.rng)

    # Speeds either keep their ratio to sizes, or are made as large as those in the source.
    similar = float(
        encoding.stride / encoding.length * source.encoding.length / source.encoding.stride
    )
    score = functools.partial(_agreement, networks, params, batch)
    _, scales = max(
        _scan(score, lambda zoom: _Scales(zoom, similar * zoom)),
        _scan(score, lambda zoom: _Scales(zoom, 1.0)),
    )
    linear = encoding.linear.copy()
    linear[: networks.shape.axes] /= scales.speed
    encoding = encoding.replace(
        length=encoding.length / scales.length, stride=encoding.stride / scales.speed, linear=linear
    )
    model = model.replace(encoding=encoding)

    contact, outlines = float(score(scales)[1]), None
    near = table.usable & (distance * scales.length < _NEAR * contact)
    if near.any():
        batch = _draw(table, distance, near, run.rng)
        outlines = _fit_outlines(model, params, batch, scales, contact, run.rng)
        params = _with_outlines(params, outlines) if outlines else params
    if "walls" in conversion.shared_kinds(source, model):
        batch = _draw(table, np.asarray(table.nodes.gap).min(1), table.usable, run.rng)
        shifts = _fit_walls(networks, params, batch, scales.speed) * model.schema.space.walled
        moves = encoding.stride * shifts * [[1], [-1]]
        if (np.diff(encoding.extent + moves, axis=0) > 0).all():
            encoding = encoding.replace(extent=(encoding.extent + moves).astype(np.float32))
    return model.replace(encoding=encoding), outlines


def _scan(
    score: Callable[[_Scales], tuple[jax.Array, jax.Array]], scales: Callable[[float], _Scales]
) -> tuple[float, _Scales]:
    """The best score along a line of scales. Its peak is as narrow as a step is short."""
    centre, reach = 0.0, np.log(_MOST_ZOOM)
    for step in _ZOOM_STEPS:
        grid = centre + np.arange(-reach, reach + step / 2, step)
        scores = [float(score(scales(zoom))[0]) for zoom in np.exp(grid).tolist()]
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
) -> Params | None:
    """An outline for each type, or None if those in `params` do nearly as well."""
    assert isinstance(model.causes, Gated)
    networks, first = model.causes.networks, params["graph"]["outlines"]
    types = conversion.decoding(model)[conversion.type_columns(model.schema)]
    types = types if len(types) else np.eye(types.shape[1])[-1:]
    weights, unchanged = np.hstack([first["kernel"], first["bias"]]), np.zeros(2 * len(types))

    def outlines(added: np.ndarray) -> Params:
        growth, flat = contact * added.reshape(2, -1)
        # The smallest type comes nearest to the walls, and so sets the range of positions.
        inset = (growth - growth.min()) * model.encoding.length / model.encoding.stride
        matrix = (weights + np.stack([growth, flat.clip(0), inset]) @ types).astype(np.float32)
        return {"kernel": matrix[:, :-1], "bias": matrix[:, -1:]}

    def score(added: np.ndarray) -> float:
        return float(
            _agreement(networks, _with_outlines(params, outlines(added)), batch, scales)[0]
        )

    # The sizes of two types only fit together, so a search along one at a time gets stuck.
    found = optimize.differential_evolution(
        lambda added: -score(added),
        np.repeat(_OUTLINE_RANGES, len(types), 0),
        x0=unchanged,
        popsize=-(-_POPULATION // len(unchanged)),
        maxiter=_GENERATIONS,
        tol=1e-3,
        polish=False,
        seed=rng,
    )
    return outlines(found.x) if -found.fun > _LEAST_GAIN * score(unchanged) else None


def _with_outlines(params: Params, outlines: Params) -> Params:
    return {**params, "graph": {**params["graph"], "outlines": outlines}}


def _draw(
    table: Table, distance: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> Batch:
    """A weighted batch of the `wanted [M]` rows, mostly of surprises and of close neighbours."""
    rank = np.argsort(np.argsort(np.where(wanted & (distance > 0), distance, np.inf)))
    parts = [x * wanted for x in (sampling.surprise(table), 1 / (rank + wanted.sum() / 50))]
    priority = np.sum([x / x.sum() for x in parts], 0)
    rows, weight = next(sampling.by_priority(priority, _SEARCHED_OBJECTS // CHUNK, rng))
    return jax.device_put(table.batch(rows.ravel(), weight.ravel()))


@functools.partial(jax.jit, static_argnums=0)
def _agreement(
    networks: Networks, params: Params, batch: Batch, scales: _Scales
) -> tuple[jax.Array, jax.Array]:
    """How well the pairs' effects line up with the change, and the mean distance of their edges.

    The score is a correlation of directions, so that other masses do not spoil it. Pairs that part
    are scored by themselves: in an engine that lets objects overlap, the source is wrong on those.
    """

    def scaled(nodes: Nodes) -> Nodes:
        return nodes._replace(
            position=nodes.position * scales.length,
            flight=nodes.flight * scales.length,
            course=nodes.course * scales.speed,
        )

    own, senders = scaled(batch.own), scaled(batch.senders)
    logits, effects = networks.pairs(params, own, senders)
    edges = jax.nn.sigmoid(logits) * batch.valid
    offset = own.position - senders.position
    closing = dot(offset, own.flight - senders.flight)[0] < 0

    def correlation(among: jax.Array) -> jax.Array:
        said = (among * edges * _direction(effects.mean, networks.shape)).sum(1)
        return _correlation(said, batch, networks.shape)

    score = jnp.hypot(correlation(closing), correlation(~closing))
    return score, (edges * length(offset)).sum() / (edges.sum() + 1e-9)


@functools.partial(jax.jit, static_argnums=0)
def _wall_agreement(
    networks: Networks, params: Params, batch: Batch, speed: float, shift: float
) -> jax.Array:
    """`[2, P]`, the same of each wall, when it stands `shift` further in."""
    own = batch.own._replace(course=batch.own.course * speed, gap=batch.own.gap * speed - shift)
    logits, effects = networks.walls(params, own, own)
    # Behind a wall that was moved, the source has never seen an object on its way back.
    closing = (own.place * own.course)[:, 0] > 0
    said = closing * jax.nn.sigmoid(logits) * _direction(effects.mean, networks.shape)
    each = jax.vmap(lambda said: _correlation(said, batch, networks.shape), 1)
    return jnp.stack([each(said * (side * own.place[:, 0] > 0)) for side in (-1, 1)])


def _direction(change: Array, shape: Shape) -> jax.Array:
    """`[P, ...]`, the change of velocity or else of position, cut to a length below one."""
    motion = change[(shape.vectors - 1) * shape.axes :][: shape.axes]
    return jnp.divide(motion, jnp.sqrt(1 + dot(motion, motion)))


def _correlation(said: jax.Array, batch: Batch, shape: Shape) -> jax.Array:
    """Of directions `[P, B]` with those of the change, up to a constant factor, and at least 0."""
    right = (batch.weight * dot(said, _direction(batch.change, shape))).sum()
    return right.clip(0) / jnp.sqrt((batch.weight * dot(said, said)).sum() + batch.weight.min())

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
from causal_jax.learn.gated import Learner, Rates
from causal_jax.learn.objectives import FIXED_PRIOR, WARM_START
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch, Encoding, Nodes
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.model import Model
from causal_jax.training.layers import Array, Params, dot, length
from causal_jax.training.log import CHUNK
from causal_jax.training.loop import TrainState

_SEARCHED_OBJECTS, _SEARCHED_SENDERS = 2000, 2
_MOST_ZOOM, _ZOOM_STEPS = 20.0, (0.04, 0.004, 0.0005)  # Steps of its logarithm, coarse to fine.
_OUTLINE_RANGES = (-0.5, 0.5), (-0.3, 0.6)  # Of the distance at which edges occur. Below 0 is round.
_OUTLINE_TRIALS, _GENERATIONS = 32, 30
_LEAST_OUTLINE_GAIN = 1.05
_UPDATES, _RATE = 0.5, 0.5  # Of those of a fresh model.


class Carried(NamedTuple):
    """A fit that started from a source.

    Attributes:
      fit: with all its weights trained further.
      start: the source's weights for the same networks, before that.
    """

    fit: Fit
    start: Params


def carry(run: Run, source: Model) -> Carried:
    """Fits gated causes, from those of `source`. Both have the same number of axes."""
    assert isinstance(source.causes, Gated) and source.config is not None
    config = dataclasses.replace(run.config, width=source.config.width)
    corpus, schema = run.corpus, run.corpus.schema
    count = min(_SEARCHED_SENDERS, corpus.crowd - 1)
    sample = corpus.read(schema, corpus.draw(schema, count, run.rng), count)
    encoding = scaling.fit_encoding(sample, schema)
    table = Table.encode(sample, schema, encoding)
    networks = run.parts.networks(scaling.network_shape(schema, encoding), config.width)
    batch = table.batch(np.zeros(1, int))
    causes = Gated(networks.init(run.rng, batch), networks, count)
    model = Model(schema, encoding, source.support, causes)
    start = conversion.convert_weights(source, model, batch)
    if networks.shape.axes:
        scaled, outlines = _search(run, source, model, start, table)
        start = conversion.convert_weights(source, model.replace(encoding=scaled), batch)
        start = {**start, "graph": {**start["graph"], **outlines}}
        encoding = scaled
    is_new = conversion.kinds(schema) != conversion.shared_kinds(source, model)
    learner = _Continued(
        encoding=encoding,
        params=start,
        candidates=source.causes.candidates,
        begins=0.0 if is_new else WARM_START,
    )
    shorter = dataclasses.replace(config, updates=max(1, round(_UPDATES * config.updates)))
    fit = learner(dataclasses.replace(run, config=shorter))
    return Carried(fit._replace(model=fit.model.replace(config=config)), start)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Continued(Learner):
    """The usual stages from given scales and weights, entered where a share `begins` is done.

    Only a new kind of cause needs the warm start. Without it g waits until f fits the new data,
    since g learns from what f explains.
    """

    encoding: Encoding
    params: Params
    candidates: int
    begins: float

    def first_candidates(self, run: Run) -> int:
        usual = super().first_candidates(run)
        is_free = run.corpus.schema.layout.position and not run.config.candidates
        return min(usual, self.candidates) if is_free else usual

    def rescale(self, run: Run, encoding: Encoding) -> Encoding:
        return self.encoding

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
        done = self.begins + (1 - self.begins) * done
        waits = (done < FIXED_PRIOR) & (self.begins > 0)
        each = {"graph": _RATE * rates * ~waits, "dynamics": _RATE * rates}
        return super().stage(run, networks, state, table, priority, done, each, shown)


def _search(
    run: Run, source: Model, model: Model, params: Params, table: Table
) -> tuple[Encoding, dict[str, Params]]:
    """The encoding under which `params` agree best with the data, and any outlines that help."""
    assert isinstance(model.causes, Gated)
    encoding, networks = model.encoding, model.causes.networks
    distance = np.linalg.norm(table.offsets(np.arange(len(table.senders)))[:, 0], axis=-1)
    inherited = params["graph"].get("outlines")
    types = conversion.decoding(model)[conversion.type_columns(model.schema)]
    types = types if len(types) else np.eye(types.shape[1])[-1:]
    first = np.hstack([inherited["kernel"], inherited["bias"]]) if inherited else 0 * types[[0, 0]]

    def outlined(added: np.ndarray) -> dict[str, Params]:
        """With `added [2, types]`."""
        matrix = (first + added @ types).astype(np.float32)
        return {"outlines": {"kernel": matrix[:, :-1], "bias": matrix[:, -1:]}}

    def judge(wanted: np.ndarray) -> Callable[[float, float, np.ndarray], tuple[float, float]]:
        batch, weights = jax.device_put((_draw(table, distance, wanted, run.rng), params))

        def agreement(zoom: float, pace: float, added: np.ndarray) -> tuple[float, float]:
            ours = {**weights, "graph": {**weights["graph"], **outlined(added)}}
            found = _agreement(networks, ours, batch, np.float32(zoom), np.float32(pace))
            return tuple(np.asarray(found).tolist())

        return agreement

    agreement, plain = judge(table.usable), np.zeros((2, len(types)))
    # Speeds either keep their ratio to sizes, or are made as large as those in the source.
    similar = encoding.stride / encoding.length * source.encoding.length / source.encoding.stride
    paces: list[Callable[[float], float]] = [lambda zoom: similar * zoom, lambda zoom: 1.0]
    found = [_scan(lambda zoom: agreement(zoom, pace(zoom), plain)[0]) for pace in paces]  # noqa: B023
    best = int(np.argmax([score for score, _ in found]))
    zoom = found[best][1]
    pace = paces[best](zoom)
    linear = encoding.linear.copy()
    linear[: networks.shape.axes] /= pace
    scaled = encoding.replace(
        length=encoding.length / zoom, stride=encoding.stride / pace, linear=linear
    )

    contact = agreement(zoom, pace, plain)[1]
    near = table.usable & (distance * zoom < 3 * contact)
    if not near.any():
        return scaled, {}
    agreement = judge(near)

    def outline(x: np.ndarray) -> np.ndarray:
        return contact * np.maximum(x.reshape(plain.shape), [[-np.inf], [0]])

    result = optimize.differential_evolution(
        lambda x: -agreement(zoom, pace, outline(x))[0],
        np.repeat(_OUTLINE_RANGES, len(types), 0),
        x0=plain.ravel(),
        popsize=-(-_OUTLINE_TRIALS // plain.size),
        maxiter=_GENERATIONS,
        tol=1e-3,
        polish=False,
        rng=run.rng,
    )
    helps = -result.fun > _LEAST_OUTLINE_GAIN * abs(agreement(zoom, pace, plain)[0])
    if DEBUG: print('search', found, 'len', scaled.length, 'contact', contact*scaled.length, 'plain', agreement(zoom, pace, plain)[0], -result.fun, result.nfev, (outline(result.x)*scaled.length).round(3).tolist())
    return scaled, outlined(outline(result.x)) if helps else {}

DEBUG = True

def _scan(score: Callable[[float], float]) -> tuple[float, float]:
    """The best score, and the zoom that has it. Its peak is as narrow as a step is short."""
    centre, reach = 0.0, np.log(_MOST_ZOOM)
    for step in _ZOOM_STEPS:
        grid = centre + np.arange(-reach, reach + step / 2, step)
        scores = [score(zoom) for zoom in np.exp(grid)]
        centre, reach = grid[np.argmax(scores)], step
    return max(scores), float(np.exp(centre))


def _draw(
    table: Table, distance: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> Batch:
    """A weighted batch of the `wanted [M]` rows, mostly of surprises and of close neighbours."""
    rank = np.argsort(np.argsort(np.where(wanted & (distance > 0), distance, np.inf)))
    parts = [x * wanted for x in (sampling.surprise(table), 1 / (rank + wanted.sum() / 50))]
    priority = sum(x / x.sum() for x in parts)
    rows, weight = next(sampling.by_priority(priority, _SEARCHED_OBJECTS // CHUNK, rng))
    return table.batch(rows.ravel(), weight.ravel())


@functools.partial(jax.jit, static_argnums=0)
def _agreement(
    networks: Networks, params: Params, batch: Batch, zoom: Array, pace: Array
) -> jax.Array:
    """How well the pairs' effects line up with the change, and the mean distance of their edges.

    Lengths are multiplied by `zoom`, and velocities by `pace`. The score is a correlation of
    directions, so that other masses do not spoil it.
    """

    def scaled(nodes: Nodes) -> Nodes:
        return nodes._replace(
            position=nodes.position * zoom, flight=nodes.flight * zoom, course=nodes.course * pace
        )

    def direction(change: Array) -> jax.Array:
        motion = change[(networks.shape.vectors - 1) * networks.shape.axes :][: networks.shape.axes]
        return motion / jnp.sqrt(1 + dot(motion, motion))

    own, senders = scaled(batch.own), scaled(batch.senders)
    logits, effects = networks.pairs(params, own, senders)
    edges = jax.nn.sigmoid(logits) * batch.valid
    said = (edges * direction(effects.mean)).sum(1)
    right = (batch.weight * dot(said, direction(batch.change))).sum()
    score = right / jnp.sqrt((batch.weight * dot(said, said)).sum() + batch.weight.min())
    distance = (edges * length(own.position - senders.position)).sum() / (edges.sum() + 1e-9)
    return jnp.stack([score, distance])

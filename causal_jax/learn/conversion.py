"""A source model's weights, rewritten for networks with other inputs, outputs and scales.

Every change of features or units is affine, so it folds into the first and last layers. The
rewritten networks compute what the source's did.
"""

import functools

import jax
import numpy as np

from causal_jax.data.layout import fold
from causal_jax.learn.scaling import network_shape
from causal_jax.model.encoding import Batch, Nodes, Shape
from causal_jax.model.gated import Gated
from causal_jax.model.model import Model
from causal_jax.model.outlines import Layer
from causal_jax.model.schema import Schema
from causal_jax.model.slots import describe
from causal_jax.training.layers import Array, Params, join

_PROBES = 8  # Random objects for each input.
_SAME_UNITS = 1.5  # The most that the spread of a feature differs by, between two samples.


def convert_weights(source: Model, target: Model, batch: Batch) -> Params:
    """The weights of `target`, with those of `source` for every kind of slot that both have.

    `batch` is any of the target's. Inputs that the source lacked start with no weight.
    """
    assert isinstance(source.causes, Gated) and isinstance(target.causes, Gated)
    attributes = _match_attributes(source, target)
    inputs = _match_inputs(source, target, attributes, batch)
    graph, dynamics = (source.causes.params[name]["params"] for name in ("graph", "dynamics"))
    params = jax.tree.map(np.asarray, target.causes.params)
    gates, effects = params["graph"]["params"], params["dynamics"]["params"]

    def layer(
        network: dict[str, Layer], name: str, matrix: np.ndarray, *, last: bool = False
    ) -> dict[str, Layer]:
        start = network[name]["kernel"].shape[1] - len(matrix) if last else 0
        return {**network, name: _fold_inputs(network[name], matrix, start)}

    for kind, (features, with_cues) in inputs.items():
        gates[kind] = layer(layer(graph[kind], "Dense_0", with_cues), "Dense_1", with_cues)
        for name in (kind, "always") if kind == "own" else (kind,):
            effect = layer(layer(dynamics[name], "Dense_0", features), "last", features, last=True)
            heads = graph[kind]["last"]["bias"].size if name == kind else 1
            effects[name] = {**effect, "last": _fold_outputs(effect["last"], heads, source, target)}
    gates["Context_0"] = layer(graph["Context_0"], "Dense_0", inputs["parents"][0], last=True)
    if outlines := source.causes.params["graph"].get("outlines"):
        params["graph"]["outlines"] = _fold_inputs(outlines, attributes, 0)
    return jax.tree.map(lambda x: np.asarray(x, np.float32), params)


def type_columns(schema: Schema) -> slice:
    """Where the attributes hold the type."""
    return slice(len(schema.layout.other), len(schema.layout.other) + len(schema.type_names))


def _other_features(schema: Schema) -> list[str]:
    """The names of those that are neither position nor velocity."""
    return [fold(schema.names[schema.modelled[i]]) for i in schema.layout.other]


def _attribute_names(schema: Schema) -> list[tuple[str | int, str]]:
    """In the order of `observe`."""
    names = [fold(schema.names[i]) for i in schema.modelled]
    return [
        *(("value", name) for name in _other_features(schema)),
        *(("type", name) for name in schema.type_names),
        *(("mean", names[i]) for i in sorted(schema.layout.other) if schema.filter.memory[i]),
        *(("sine", names[i]) for i in schema.space.angles),
        *((lag, name) for lag in range(schema.history) for name in names),
    ]


def _match_attributes(source: Model, target: Model) -> np.ndarray:
    """`[X of the source, X + 1]`, from the target's encoded attributes and one, by name.

    A new type starts as the source's commonest, and a missing feature stays at its mean.
    """
    theirs, ours = _attribute_names(source.schema), _attribute_names(target.schema)
    centre, spread = source.encoding.centre[: len(theirs)], source.encoding.spread[: len(theirs)]
    raw = decoding(target)
    matrix, one = np.zeros((len(theirs), len(ours) + 1)), np.eye(len(ours) + 1)[-1]
    for i, name in enumerate(theirs):
        if name in ours and np.isfinite(spread[i]):
            j = ours.index(name)
            matrix[i] = (raw[j] - centre[i] * one) / spread[i]
            if not 1 / _SAME_UNITS < matrix[i, j] < _SAME_UNITS or abs(matrix[i, -1]) > 1:
                matrix[i] = np.eye(len(one))[j]
    if source.schema.type_names:
        at = type_columns(source.schema)
        is_type = np.array([raw[ours.index(x)] if x in ours else 0 * one for x in theirs[at]])
        is_type[centre[at].argmax()] += one - is_type.sum(0)
        matrix[at] = (is_type - centre[at, None] * one) / spread[at, None]
    return matrix


def decoding(model: Model) -> np.ndarray:
    """`[X, X + 1]`, from the encoded attributes and one to the attributes as they were."""
    count = len(model.encoding.centre) - model.schema.actions
    spread = np.nan_to_num(model.encoding.spread[:count], posinf=0)
    return np.column_stack([np.diag(spread), model.encoding.centre[:count]])


def _match_inputs(
    source: Model, target: Model, attributes: np.ndarray, batch: Batch
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each shared kind of slot, affine maps to the source's features, without and with cues.

    They are read off random objects, so that `describe` alone knows the order of the features.
    """
    rng, actions = np.random.default_rng(0), source.schema.actions
    size = _PROBES * sum(len(x) for x in (*batch.own, *batch.senders))
    own, senders = (
        Nodes(*(rng.standard_normal((len(x), 1, size), np.float32) for x in batch.own))
        for _ in range(2)
    )
    same_actions = actions == target.schema.actions

    def as_source(nodes: Nodes) -> Nodes:
        return nodes._replace(
            attributes=np.tensordot(attributes[:, :-1], nodes.attributes, 1)
            + attributes[:, -1:, None],
            action=nodes.action if same_actions else np.zeros((actions, 1, size)),
        )

    ours, theirs = (
        jax.device_get(
            _inputs(batch.replace(own=a, senders=b), network_shape(x.schema, x.encoding))
        )
        for x, a, b in ((target, own, senders), (source, as_source(own), as_source(senders)))
    )

    def affine(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.linalg.lstsq(np.vstack([x, np.ones(x.shape[1])]).T, y.T, rcond=1e-5)[0].T

    return {
        kind: (affine(ours[kind][0], theirs[kind][0]), affine(ours[kind][1], theirs[kind][1]))
        for kind in shared_kinds(source, target)
    }


@functools.partial(jax.jit, static_argnums=1)
def _inputs(batch: Batch, shape: Shape) -> dict[str, list[Array]]:
    """`[F, M]` each: the features of each kind of slot, without and with its cues."""
    return {
        kind: [x.reshape(len(x), -1) for x in (slots.features, join(slots.features, slots.cues))]
        for kind, slots in describe(batch, shape).items()
    }


def kinds(schema: Schema) -> list[str]:
    """The kinds of slot that can act in such data."""
    has = {"parents": True, "walls": any(schema.space.walled), "own": True}
    return [kind for kind, present in (has | {"action": schema.actions}).items() if present]


def shared_kinds(source: Model, target: Model) -> list[str]:
    """Those that the source has learned, and that the target can use."""
    shared = [kind for kind in kinds(target.schema) if kind in kinds(source.schema)]
    return [x for x in shared if x != "action" or source.schema.actions == target.schema.actions]


def _fold_inputs(layer: Layer, matrix: np.ndarray, start: int) -> Layer:
    """The layer whose inputs from `start` on are an affine `matrix [old, new + 1]` of new ones."""
    before, old, after = np.split(np.asarray(layer["kernel"]), [start, start + len(matrix)], 1)
    new = old @ matrix
    return {"kernel": np.hstack([before, new[:, :-1], after]), "bias": layer["bias"] + new[:, -1:]}


def _fold_outputs(layer: Layer, heads: int, source: Model, target: Model) -> Layer:
    """The last layer of an `Effect`, for the target's changes.

    A change of motion keeps its size in typical displacements, and any other in its own spread.
    """
    theirs, ours = (network_shape(x.schema, x.encoding) for x in (source, target))
    weights = np.hstack([layer["kernel"], layer["bias"]])
    weights = weights.reshape(-1, heads, weights.shape[1])
    mean, spread, turned = np.split(weights, [theirs.changes, 2 * theirs.changes])
    # A velocity that the source lacked changes as its displacement did.
    vectors = np.minimum(np.arange(ours.vectors), theirs.vectors - 1)
    gains = motion_scales(source)[vectors] / motion_scales(target)
    first = theirs.vectors * theirs.axes
    others = {name: first + i for i, name in enumerate(_other_features(source.schema))}
    rows = (vectors[:, None] * ours.axes + np.arange(ours.axes)).ravel().tolist()
    rows += [others.get(name, -1) for name in _other_features(target.schema)]
    gain = np.pad(gains.repeat(ours.axes), (0, len(target.schema.layout.other)), constant_values=1)
    # A feature that the source lacked takes the added row of zeros.
    mean, spread = (np.pad(x, ((0, 1), (0, 0), (0, 0)))[rows] for x in (mean, spread))
    spread[..., -1] += np.log(gain)[:, None]
    blocks = np.split(turned, max(1, theirs.vectors))
    turns = [size * blocks[vector] for vector, size in zip(vectors, gains, strict=True)]
    weights = np.vstack([mean * gain[:, None, None], spread, *turns]).reshape(-1, mean.shape[2])
    return {"kernel": weights[:, :-1], "bias": weights[:, -1:]}


def motion_scales(model: Model) -> np.ndarray:
    """`[vectors]`, the unit of an encoded change of position and of velocity, in displacements."""
    encoding, layout = model.encoding, model.schema.layout
    groups = (layout.position, 1.0), (layout.velocity, abs(model.schema.filter.dt))
    scales = [encoding.scale[list(group)].max() * dt for group, dt in groups if group]
    return np.array([scale / encoding.stride or 1.0 for scale in scales])

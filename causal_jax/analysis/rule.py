"""The rule that a model has learned: the mean effect of a sender, by where it is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from causal_jax.analysis import messages, series_messages
from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.corpus import Corpus
from causal_jax.learn.scoring import read_types
from causal_jax.learn.table import Table, map_tiles
from causal_jax.model.encoding import Batch
from causal_jax.model.factored import Factored
from causal_jax.model.gated import Gated
from causal_jax.model.linked import Linked
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.model import Model
from causal_jax.model.smooth import Smooth, turn, turn_change

_MOST_PAIRS = 600_000
_DISTANCES, _BEARINGS, _HEADINGS, _VALUES = 24, 16, 8, 12
_NOTABLE, _MARGIN = 0.1, 1.25  # A share of the largest effects, and a factor on their distance.
_RESTING = 0.02  # Of the typical speed.
_DIRECTIONS = ("forward", "left", "up")
_CELL = ["cause", "effect", "kind", "distance", "bearing", "heading"]


def find_rule(model: Model, corpus: Corpus) -> pd.DataFrame:
    """See `Network.rule`."""
    count = model.count_parents(corpus.crowd)
    masks = corpus.thinned(corpus.live, _MOST_PAIRS // count)
    if model.has_edges and model.schema.variables:
        return _of_series(model, corpus, masks)
    if not model.has_edges or not model.schema.layout.position:
        return pd.DataFrame(columns=[*_CELL, "steps"])
    tables = messages.read_tables(model, corpus, masks, count)
    pairs = pd.concat([_list_pairs(model, corpus, table) for table in tables])
    if pairs.empty:
        return pd.DataFrame(columns=[*_CELL, "steps"])
    reach = _find_reach(pairs)
    pairs, ring = pairs[pairs.distance < reach].copy(), reach / _DISTANCES
    pairs["distance"] = (pairs.distance // ring + 0.5) * ring
    for angle, cells in (("bearing", _BEARINGS), ("heading", _HEADINGS)):
        pairs[angle] = 180 - (180 - (pairs[angle] * cells / 360).round() * 360 / cells) % 360
    cells = pairs.groupby(_CELL, dropna=False)
    rule = cells.size().to_frame("steps").join(cells.mean()).reset_index()
    names = messages.name_types(model.schema)
    return rule.assign(cause=names[rule.cause], effect=names[rule.effect])


def _find_reach(pairs: pd.DataFrame) -> float:
    """A little beyond the last distance at which effects are notable, and short of the farthest."""
    changes = pairs.drop(columns=_CELL)
    squares = np.square(changes / changes.std().replace(0, 1)).sum(axis=1)
    rings = np.ceil(pairs.distance.rank(pct=True) * _DISTANCES)
    sizes, ends = squares.groupby(rings).mean() ** 0.5, pairs.distance.groupby(rings).max()
    notable = _MARGIN * ends[sizes >= _NOTABLE * sizes.max()].max()
    return float(min(notable, pairs.distance.quantile(0.99))) or 1.0


def _list_pairs(model: Model, corpus: Corpus, table: Table) -> pd.DataFrame:
    """A row for each sender at each step. With lasting links, only those that are linked."""
    causes, schema, rows = model.causes, model.schema, np.arange(len(table.senders))
    links = messages.infer_links(model, corpus, table, False) if model.has_links else None
    see = functools.partial(_seen_from_receiver, schema.space.heading is not None, causes)
    distance, bearing, heading, effects = (
        x.T
        for x in map_tiles(
            lambda tile: see(messages.batch_with(table, links, tile)),
            table.tiles(rows),
            len(rows),
        )
    )
    listed, kind = table.senders != NOBODY, np.zeros(table.senders.shape, int)
    if links is not None:
        listed, kind = listed & (links[..., 2] >= 0.5), kind + 1
    if links is not None and isinstance(causes, Linked):
        kind += abs(links[..., 1:2] - causes.kinds.strengths[1:]).argmin(-1)
    layout, types = schema.layout, read_types(model, table)
    order, axes = np.array(layout.order), len(layout.position)
    first = axes * bool(layout.velocity)  # A change of velocity says all that one of position does.
    unit = model.encoding.scale[order] / np.where(
        np.isin(order, layout.other), schema.space.scale[order], 1
    )
    others = [schema.names[i] for i in schema.modelled[order[first + axes :]]]
    names = [f"change_{name}" for name in (*_DIRECTIONS[:axes], *others)]
    cells = (
        types[table.senders],
        types[:, None] + 0 * kind,
        kind,
        distance * model.encoding.length,
        bearing,
        heading,
    )
    columns = dict(zip(_CELL, (x[listed] for x in cells), strict=True))
    changes = zip(names, (effects[listed] * unit).T[first:], unit[first:], strict=True)
    return pd.DataFrame(columns | {name: x for name, x, moves in changes if moves})


@functools.partial(jax.jit, static_argnums=0)
def _seen_from_receiver(
    has_heading: bool, causes: Gated | Smooth | Linked, batch: Batch
) -> tuple[jax.Array, ...]:
    """Each sender's distance, bearing and heading `[K, B]`, and its encoded effect `[D, K, B]`.

    Unless the data `has_heading`, an object heads where it moves.
    """
    offset = batch.senders.position - batch.own.position
    ours, theirs = (
        x.heading if has_heading and len(x.heading) else x.velocity
        for x in (batch.own, batch.senders)
    )
    if len(offset) == 1:  # On a line, the bearing is 0 or 180 degrees.
        ours, theirs, offset = (jnp.concatenate([x, 0 * x]) for x in (ours, theirs, offset))
    # An object at rest heads nowhere. It is taken to face its sender.
    rests, parked = (jnp.hypot(x[0], x[1]) < _RESTING for x in (ours, theirs))
    ours = jnp.where(rests, offset[:2], ours[:2])
    angle = jnp.arctan2(ours[1], ours[0])
    facing = jnp.stack([jnp.cos(angle), jnp.sin(angle)])
    bearing, heading = (
        jnp.degrees(jnp.arctan2(x[1], x[0])) for x in (turn(v, facing) for v in (offset, theirs))
    )
    shape = causes.networks.shape if isinstance(causes, Gated) else causes.shape
    if isinstance(causes, Smooth):
        effects = causes.mix(*causes.messages(batch))[0] * causes.scales.future[0, :, None, None]
        effects = turn_change(shape, effects, batch.own.heading, 1)
    else:
        effects = messages.split_forecast(causes(batch), len(batch.valid))
    if shape.axes == 1:
        effects = effects.at[: shape.vectors].multiply(facing[0])
    else:
        effects = turn_change(shape, effects, facing)
    bearing, heading = (
        jnp.where(rests, jnp.nan, bearing),
        jnp.where(rests | parked, jnp.nan, heading),
    )
    return jnp.linalg.norm(offset, axis=0), bearing, heading, effects


def _of_series(model: Model, corpus: Corpus, masks: list[np.ndarray]) -> pd.DataFrame:
    """By the value of each parent at its main lag, in groups of equal size."""
    causes, variables, names = model.causes, model.schema.variables, model.schema.series
    assert isinstance(causes, Mechanisms | Factored) and variables is not None
    unit, parts = np.asarray(series_messages.series_unit(causes)) * variables.unit, []
    lags = np.ones((len(names), len(names)), int)
    for (cause, effect), lag in series_messages.list_lags(model).items():
        lags[cause, effect] = lag
    for _, window, (senders, values, _, known) in series_messages.step_series(model, corpus, masks):
        frame, effect, _ = np.nonzero(acts := (values != 0) & known[..., None])
        cause = senders[acts]
        at = frame, -lags[cause, effect], cause
        found = {"cause": cause, "effect": effect, "change": values[acts] * unit[effect]}
        found["value"] = window.states[at][:, 0] + variables.origin[cause]
        parts.append(pd.DataFrame(found)[window.present[at]])
    rows, link = pd.concat(parts, ignore_index=True), ["cause", "effect"]
    rows["group"] = np.ceil(rows.groupby(link).value.rank(pct=True) * _VALUES)
    rule = rows.groupby([*link, "group"], as_index=False).agg(
        value=("value", "mean"), steps=("value", "size"), change=("change", "mean")
    )
    labels = np.array(names, object)
    return rule.drop(columns="group").assign(cause=labels[rule.cause], effect=labels[rule.effect])

"""What each sender adds to a model's forecasts, step by step, beside what really happened."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.corpus import Corpus, list_frames
from causal_jax.learn.scoring import read_types, within_reach
from causal_jax.learn.table import Table, concatenate, map_tiles
from causal_jax.model import predictions
from causal_jax.model.causes import Causes, Weighted
from causal_jax.model.encoding import Batch
from causal_jax.model.gated import Gated
from causal_jax.model.linked import Linked
from causal_jax.model.model import Model
from causal_jax.model.schema import Schema
from causal_jax.model.smooth import HORIZONS, Smooth, turn

_PAIRS_AT_ONCE = 2**20
_STRETCHES = 100
_NEARLY_AS_CLEAR = 0.6  # Of the significance at the model's own horizon.


class Messages(NamedTuple):
    """R steps of one receiver each. Sizes are in the unit of `influence`.

    Attributes:
      frames: `[R, 3]`, the file, episode and step.
      ids: `[R, 1 + K]`, the receiver and then its senders, as the file numbers them, or `NOBODY`.
      types: `[R, 1 + K]`, their indices into the schema's `type_names`.
      values: `[R, K, D]`, what each sender adds to the forecast.
      residual: `[R, D]`, what happened, less the forecast without any of them.
      weight: `[R]`, the precision that was expected of that.
      controls: `[R, X, D]`, parts of the receiver's own state, which no sender may take credit for.
      surprises: `[R, 2, P]`, of its motion in one step, without the senders and with them.
    """

    frames: np.ndarray
    ids: np.ndarray
    types: np.ndarray
    values: np.ndarray
    residual: np.ndarray
    weight: np.ndarray
    controls: np.ndarray
    surprises: np.ndarray


def name_types(schema: Schema) -> np.ndarray:
    """What `Messages.types` index."""
    return np.array(schema.type_names or ["all"], object)


def read_tables(
    model: Model, corpus: Corpus, masks: list[np.ndarray], candidates: int
) -> Iterator[Table]:
    """The steps of `masks`, a part at a time. No horizon leaves them."""
    frames, size = list_frames(masks), max(1, _PAIRS_AT_ONCE // (corpus.crowd * candidates))
    restrict = model.causes.networks.restrict if isinstance(model.causes, Gated) else None
    for start in range(0, len(frames), size):
        sample = corpus.read(
            model.schema, frames[start : start + size], candidates, masks, restrict
        )
        yield within_reach(model, Table.encode(sample, model.schema, model.encoding))


def infer_links(model: Model, corpus: Corpus, table: Table, past: bool) -> np.ndarray:
    """`[M, K, 3]`, the `Window.links` of each row's senders."""
    links = np.zeros((*table.senders.shape, 3), np.float32)
    file, episode, step = table.frames.repeat(table.crowd, 0).T
    for index in np.unique(file).tolist():
        data, touched = corpus.cleaned(index), np.unique(episode[file == index])
        for group in predictions.group_episodes(data, touched, table.crowd):
            rows = np.flatnonzero((file == index) & np.isin(episode, group))
            at = (x[:, None] for x in (group.searchsorted(episode[rows]), step[rows]))
            ends = table.senders[rows] % table.crowd, rows[:, None] % table.crowd
            links[rows] = predictions.follow(model, data, group, past)[*at, *ends]
    return links


def batch_with(table: Table, links: np.ndarray | None, rows: np.ndarray) -> Batch:
    return table.device_batch(rows).replace(links=None if links is None else links[rows].T)


def list_ends(table: Table, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`[R, 1 + K]`, the `values [M]` of `rows [R]` and of their senders, or `NOBODY`."""
    ends = np.column_stack([rows, table.senders[rows]])
    return np.where(ends == NOBODY, NOBODY, values[ends]).astype(np.int32)


def choose_horizon(model: Model, corpus: Corpus) -> Model:
    """With influence measured one step ahead, unless the model's own horizon shows it far better.

    One step leaves no time for an influence to pass through a third object.
    """
    causes, count = model.causes, model.count_parents(corpus.crowd)
    if not isinstance(causes, Smooth):
        return model
    first = np.eye(len(HORIZONS), dtype=np.float32)[0]
    short = model.replace(causes=causes.replace(scales=causes.scales.replace(reported=first)))
    if causes.scales.reported[0] or model.has_links or not model.has_edges:
        return short
    masks = corpus.thinned(corpus.live, _PAIRS_AT_ONCE // count)

    def sigmas(option: Model) -> float:
        found = concatenate(list(among_objects(option, corpus, masks, count)))
        total = found.values.sum(1)
        signal, noise = (
            found.weight * (total * x).sum(1) for x in (found.residual, found.residual - total)
        )
        sums = [x.sum() for x in np.array_split(noise, _STRETCHES)]
        return float(signal.sum() / (np.linalg.norm(sums) + 1e-12))

    return short if sigmas(short) > _NEARLY_AS_CLEAR * sigmas(model) else model


def among_objects(
    model: Model, corpus: Corpus, masks: list[np.ndarray], candidates: int
) -> Iterator[Messages]:
    """On the steps of `masks`. Lasting links are inferred from the past of each step alone."""
    causes = model.causes
    horizon = int(np.argmax(causes.scales.reported)) if isinstance(causes, Smooth) else 0
    measure = functools.partial(_smooth, horizon) if isinstance(causes, Smooth) else _sudden
    for table in read_tables(model, corpus, masks, candidates):
        rows = np.flatnonzero(table.recorded[:, horizon])
        if not len(rows):
            continue
        links = infer_links(model, corpus, table, True) if isinstance(causes, Linked) else None
        values, *rest = (
            x.T
            for x in map_tiles(
                lambda tile: measure(causes, batch_with(table, links, tile)),  # noqa: B023
                table.tiles(rows),
                len(rows),
            )
        )
        ends = (
            list_ends(table, x, rows) for x in (table.identities.ravel(), read_types(model, table))
        )
        frames = table.frames[rows // table.crowd]
        yield Messages(frames, next(ends), next(ends), values * model.has_edges, *rest)


def split_forecast(found: Causes | Weighted, count: int) -> jax.Array:
    """`[D, K, B]`, what the forecast loses without each of the first `count` causes."""
    if isinstance(found, Causes):
        return (found.effects.mean * found.expected)[:, :count]
    on, slots = found.expected, jnp.arange(len(found.expected))[:, None]
    each = jax.lax.map(lambda k: found.predict(on * (slots != k)), jnp.arange(-1, count))
    return (each[0] - each[1:]).swapaxes(0, 1)


@jax.jit
def _sudden(causes: Gated | Linked, batch: Batch) -> tuple[jax.Array, ...]:
    """The fields of `Messages` from `values` on, transposed."""
    found, (size, rows) = causes(batch), batch.change.shape
    values = split_forecast(found, len(batch.valid))
    residual = values.sum(1) - found.predict(found.expected) + batch.change
    nothing = jnp.zeros((size, 0, rows)), jnp.zeros((0, 2, rows))
    return values / size**0.5, residual / size**0.5, jnp.ones(rows), *nothing


@functools.partial(jax.jit, static_argnums=0)
def _smooth(horizon: int, causes: Smooth, batch: Batch) -> tuple[jax.Array, ...]:
    """Likewise, at that index into `HORIZONS`."""
    (mean, variance), (values, weights) = causes.own(batch), causes.messages(batch)
    if causes.scales.turns is None:
        values = causes.mix(values, weights)
    else:  # Each sender is tried as the only partner.
        values *= weights / (causes.scales.rest + weights + 1e-12)
    residual, own, (_, size, rows) = causes.targets(batch) - mean, batch.own, mean.shape
    spread, axes = jnp.asarray(causes.scales.spread)[horizon, :, None], causes.shape.axes
    unit, motion = (
        spread * size**0.5,
        slice((causes.shape.vectors - 1) * axes, causes.shape.vectors * axes),
    )

    # An object may be slower, more damped or more restless than the rest, whoever is near.
    vectors = jnp.concatenate([turn(x, own.heading) for x in (own.velocity, own.place)], 1)
    controls = jnp.concatenate(
        [
            mean[horizon, :, None],
            jnp.zeros((size, 2, rows)).at[motion].set(vectors),
            jnp.eye(size)[..., None] * jnp.ones(rows),
        ],
        1,
    )
    explained = values[0].sum(1) * (causes.scales.turns is None)
    errors = jnp.stack([residual[0], residual[0] - explained], 1) / variance[0, :, None] ** 0.5
    return (
        values[horizon] / unit[:, None],
        residual[horizon] / unit,
        1 / (variance[horizon] / spread**2).mean(0),
        controls / unit[:, None],
        turn(errors[motion], own.heading, 1),
    )

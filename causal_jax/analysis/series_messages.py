"""The `Messages` among series: what a forecast loses without each parent."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.analysis.messages import Messages, split_forecast
from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.corpus import Corpus, list_frames
from causal_jax.model import predictions
from causal_jax.model.factored import Factored
from causal_jax.model.mechanisms import Mechanisms
from causal_jax.model.model import Model
from causal_jax.model.schema import Outcome, Window

_VALUES_AT_ONCE = 2**14


def among_series(model: Model, corpus: Corpus, masks: list[np.ndarray]) -> Iterator[Messages]:
    """On the steps of `masks`. Ids are places in the schema."""
    for frames, _, (senders, values, residual, known) in step_series(model, corpus, masks):
        frame, effect = np.nonzero(known)
        ids, count = np.column_stack([effect, senders[known]]), len(effect)
        yield Messages(
            frames[frame],
            ids,
            np.where(ids == NOBODY, NOBODY, 0),
            values[known][..., None] * model.has_edges,
            residual[known][:, None],
            np.ones(count, np.float32),
            np.ones((count, 1, 1), np.float32),
            np.zeros((count, 2, 0), np.float32),
        )


def step_series(
    model: Model, corpus: Corpus, masks: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, Window, tuple[np.ndarray, ...]]]:
    """Some frames `[B, 3]`, their window, and what `_series` finds in them."""
    count, frames = len(model.schema.series), list_frames(masks)
    size = max(1, _VALUES_AT_ONCE // count)
    for file in np.unique(frames[:, 0]).tolist():
        data, mine = corpus.cleaned(file), frames[frames[:, 0] == file]
        walls = np.asarray(predictions.walls(model, data), np.float32)
        for start in range(0, len(mine), size):
            part = mine[start : start + size]
            episode, step = part[np.arange(size) % len(part), 1:].T  # So that it compiles once.
            (scenes,) = model.schema.scenes(data, episode, step, size, walls=walls, crowd=count)
            found = jax.device_get(_series(model, scenes.window, scenes.outcome))
            yield part, scenes.window, tuple(x[: len(part)] for x in found)


def list_lags(model: Model) -> dict[tuple[int, int], int]:
    """The main lag of each link among series, by the places of its cause and its effect."""
    place = {name: i for i, name in enumerate(model.schema.series)}
    links = model.report["series"]["links"]
    return {
        (place[x["cause"]], place[x["effect"]]): x["lag"]
        for x in links
        if x["cause"] in place and x["effect"] in place
    }


def series_unit(causes: Mechanisms | Factored) -> jax.Array:
    """`[N]`, the spread that each series' own past leaves, as an encoded change."""
    if isinstance(causes, Factored):
        return jnp.asarray(causes.alone * causes.scale)
    return jnp.asarray(causes.alone * causes.sources.spread[: len(causes.alone)])


@jax.jit
def _series(model: Model, window: Window, outcome: Outcome) -> tuple[jax.Array, ...]:
    """The senders and values `[B, N, K]`, the residuals `[B, N]`, and where those are known."""
    causes, scene = model.causes, window.types.shape
    assert isinstance(causes, Mechanisms | Factored)
    senders, found = causes(window, model.schema.unit, None, None)
    count = min(len(senders), causes.parents) if isinstance(causes, Mechanisms) else len(senders)
    values = split_forecast(found, count)[0].T.reshape(*scene, count)
    listed = found.expected[:count] if isinstance(causes, Mechanisms) else found.valid[:count]
    senders = jnp.where(listed, senders[:count] % scene[1], NOBODY).T
    change = (outcome.states[:, 0] - window.states[:, -1]) / model.schema.unit
    residual = values.sum(-1) + change[..., 0] - found.predict(found.expected).reshape(scene)
    unit = jnp.where(series_unit(causes) > 0, series_unit(causes), jnp.inf)
    known = jnp.logical_and(outcome.present[:, 0], window.present[:, -1])
    return senders.reshape(values.shape), values / unit[:, None], residual / unit, known

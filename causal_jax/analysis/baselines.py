"""Plain forecasts that a model has to keep up with. They see what it sees."""

import jax
import numpy as np

from causal_jax.analysis.company import HeldOut
from causal_jax.learn.run import Run
from causal_jax.learn.scoring import within_reach
from causal_jax.learn.table import Table
from causal_jax.model.observations import as_features
from causal_jax.training.regression import Regressor, fit_mlp

_OBJECTS = 30_000
_SENDERS, _SENDERS_WITHOUT_POSITION = 3, 16

_forecast = jax.jit(Regressor.__call__)


def baseline_errors(run: Run, held_out: HeldOut) -> dict[str, np.ndarray]:
    """The encoded errors `[R, D]` of constant velocity, least squares and an ungated network."""
    model, corpus, test, rows = held_out.model, run.corpus, held_out.table, held_out.rows
    frames = corpus.draw(model.schema, test.candidates, run.rng, most=_OBJECTS)
    sample = corpus.read(model.schema, frames, test.candidates)
    train = within_reach(model, Table.encode(sample, model.schema, model.encoding))
    known = np.flatnonzero(train.usable)
    flight = as_features(model.schema, test.nodes.velocity * model.encoding.stride)
    guesses = {"constant_velocity": model.encoding.encode_change(test.nodes, flight)[rows]}
    if len(known):
        x, y, x_test = _inputs(train, known), train.change[known], _inputs(test, rows)
        guesses["least_squares"] = x_test @ np.linalg.lstsq(x, y, rcond=1e-5)[0]
        updates = min(run.config.updates // 5, len(known) // 10)
        network = fit_mlp(x, y, run.rng, width=run.config.width, updates=updates)
        guesses["ungated_network"] = np.asarray(_forecast(network, x_test))
    return {name: test.change[rows] - guess for name, guess in guesses.items()}


def _inputs(table: Table, rows: np.ndarray) -> np.ndarray:
    """`[R, X]`: an object, and where its nearest senders are and how they move."""
    count = _SENDERS if len(table.period) else _SENDERS_WITHOUT_POSITION
    batch = table.with_senders(table.senders[:, :count]).batch(rows)
    own, other = batch.own, batch.senders
    pairs = other.position - own.position, other.velocity - own.velocity, other.attributes
    parts = [own.velocity, own.place, own.attributes, own.action, own.past]
    parts += [x * batch.valid for x in pairs] + [np.ones((1, len(rows)), np.float32)]
    return np.concatenate([np.reshape(x, (-1, len(rows))) for x in parts]).T

"""Gated causes that start from another model's: first their scales are fitted, then the weights."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import optax

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn import alignment, conversion, scaling
from causal_jax.learn.gated import Learner
from causal_jax.learn.objectives import FIXED_PRIOR, Metrics, Update, stochastic_em
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Encoding
from causal_jax.model.gated import Gated, Networks, passing_distance
from causal_jax.model.model import Model
from causal_jax.model.outlines import with_outlines
from causal_jax.training.layers import Params
from causal_jax.training.loop import TrainState
from causal_jax.training.optimizers import ADAM, trapezoid

# Of a fresh model's rate. At more, a few contacts blur the border that g learned from thousands.
_GRAPH_RATE, _DYNAMICS_RATE = 0.05, 0.5


class Carried(NamedTuple):
    """A fit that started from a source.

    Attributes:
      fit: with its weights trained further.
      start: the source's weights for the same networks, before that.
      has_new_outlines: whether both have other outlines than the source.
    """

    fit: Fit
    start: Params
    has_new_outlines: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Resumed(Learner):
    """The usual stages, with a given encoding, and from given weights if there are any."""

    encoding: Encoding
    params: Params | None = None
    contact: float | None = None  # As in `Gated`. Pairs that pass further apart are not trained on.

    def rescale(self, run: Run, encoding: Encoding) -> Encoding:
        return self.encoding

    def train(self, run: Run, model: Model, table: Table) -> tuple[TrainState, Table, int]:
        if self.contact is None:
            return super().train(run, model, table)
        distance = table.map(jax.jit(passing_distance), np.arange(len(table.senders))).T
        near = table.with_senders(np.where(distance > self.contact, NOBODY, table.senders))
        state, _, candidates = super().train(run, model, near)
        return state, table, candidates

    def start(self, run: Run, networks: Networks, table: Table) -> TrainState:
        if self.params is None:
            return super().start(run, networks, table)
        return self.trainer(run, networks).init(self.params)


def carry(run: Run, source: Model) -> Carried | None:
    """Fits gated causes, from those of `source`. None if there is no step to train on."""
    assert isinstance(source.causes, Gated) and source.config is not None
    run = dataclasses.replace(
        run, config=dataclasses.replace(run.config, width=source.config.width)
    )
    corpus, schema = run.corpus, run.corpus.schema
    count = min(alignment.SENDERS, corpus.crowd - 1)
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
        model, outlines = alignment.align(source, model, table, run.rng)
    assert isinstance(model.causes, Gated)
    learner, contact = _Resumed(selects=False, encoding=model.encoding), model.causes.contact
    if conversion.kinds(schema) != conversion.shared_kinds(source, model):
        # A new kind of cause needs the staged start, which would undo the source's.
        model = learner(run).model
    start = with_outlines(conversion.convert_weights(source, model, batch), outlines)
    learner = dataclasses.replace(learner, params=start, contact=contact)
    return Carried(_tune(run, learner, source.causes.candidates), start, outlines is not None)


def _tune(run: Run, learner: _Resumed, candidates: int) -> Fit:
    """Trains for half of the updates, and with positions on the source's number of `candidates`."""
    config = dataclasses.replace(run.config, updates=-(-run.config.updates // 2))
    if run.corpus.schema.layout.position:
        config = dataclasses.replace(config, candidates=config.candidates or candidates)
    parts = run.parts.replace(objective=_late_em, schedule=_schedule, optimizer=_OPTIMIZER)
    model, alone, _ = learner(dataclasses.replace(run, config=config, parts=parts))
    assert isinstance(model.causes, Gated)
    # With fewer objects than that, the model is still to be as good in a crowd as the source.
    candidates = config.candidates or model.causes.candidates
    causes = model.causes.replace(candidates=candidates, contact=learner.contact)
    return Fit(model.replace(causes=causes, config=run.config), alone)


def _late_em(networks: Networks, params: Params, update: Update) -> tuple[jax.Array, Metrics]:
    """The part of training that follows the staged start."""
    progress = FIXED_PRIOR + (1 - FIXED_PRIOR) * update.progress
    return stochastic_em(networks, params, update._replace(progress=progress))


def _schedule(done: np.ndarray) -> dict[str, np.ndarray]:
    return {"graph": _GRAPH_RATE * trapezoid(done), "dynamics": _DYNAMICS_RATE * trapezoid(done)}


def _mark_borders(params: Params) -> Params:
    """True for the outlines and the gates' hidden layers, which say where a contact begins."""

    def is_border(path: tuple[jax.tree_util.DictKey, ...], _: object) -> bool:
        names = {entry.key for entry in path}
        return "graph" in names and not names & {"Context_0", "last"}

    return jax.tree.map_with_path(is_border, params)


_OPTIMIZER = optax.chain(ADAM, optax.freeze(_mark_borders))

"""The stages in which gated causes are trained."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from causal_jax.learn import sampling, scaling
from causal_jax.learn.actions import recognise_traits
from causal_jax.learn.config import MAX_CANDIDATES
from causal_jax.learn.objectives import Objective, Update
from causal_jax.learn.rewards import fit_rewards
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.scoring import score, within_reach
from causal_jax.learn.table import Table
from causal_jax.model import predictions
from causal_jax.model.chains import Kinematics
from causal_jax.model.encoding import Batch, Encoding
from causal_jax.model.gated import Gated, Networks
from causal_jax.model.model import Model
from causal_jax.model.observations import observe
from causal_jax.training import log as logs
from causal_jax.training.devices import meanwhile, round_batch
from causal_jax.training.layers import Array, Params
from causal_jax.training.log import CHUNK, Log
from causal_jax.training.loop import Trainer, TrainState

_STAGES = (0.25, 0.35, 0.4)  # Shares of the updates. Between them the table is reviewed.
# Rare edges are still sharpening by then. Each further stage has this share, and rates from and to.
_FURTHER_SHARE, _FURTHER_RATES = 0.5, ((0.6, 0.3), (0.3, 0.0))
_RARE, _ENOUGH_EDGES = 0.02, 1000  # Edges for each object-step, and in all.
_WITHOUT_EDGES = 0.1  # Further updates, for the model that the verdict compares with.
_MOST_PASSES = 25  # With more, the networks learn small data by heart.
_REVIEWED_PAIRS = 3_000_000
_MISSABLE_EDGES, _STRAY_EDGES = 0.003, 3  # A share and a number.
_FIRST_CANDIDATES, _FEWEST_CANDIDATES = 20, 4
_MOST_CANDIDATES_FOR_CHAINS = 8
_CHAIN_TRIAL_OBJECTS = 60_000
_CLEAR_OF_WALLS = 3  # In typical displacements.
_NETWORKS = ("graph", "dynamics")

Rates = np.ndarray | dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Loss:
    """Compares by value, so that a second run reuses the compiled loop."""

    objective: Objective
    networks: Networks

    def __call__(self, params: Params, carry: None, update: Update) -> tuple[jax.Array, tuple]:
        value, metrics = self.objective(self.networks, params, update)
        return value, (carry, {name: metric.mean() for name, metric in metrics.items()})


@dataclasses.dataclass(frozen=True)
class Learner:
    """Three stages, or five for rare edges. Between them, candidates and priorities are renewed.

    Attributes:
      selects: whether the data may choose chains or smooth causes, and the verdict rule edges out.
    """

    selects: bool = True

    raw: ClassVar[bool] = False  # Whether it takes numbers as they stand. See `fit_schema`.
    sees_truth: ClassVar[bool] = False  # Only a baseline may.

    def __call__(self, run: Run) -> Fit:
        model, table = self._prepare(run)
        run.log.expect(sum(count_chunks(run)))
        stages = len(run.log.stages)
        state, trained_on, candidates = self.train(run, model, table)
        curves = logs.curves(run.log.stages[stages:][-self.count_stages() :])
        # Starting from the trained weights makes the rival a fair one.
        assert isinstance(model.causes, Gated)
        networks = model.causes.networks
        left = np.linspace(1, 0, count_chunks(run)[-1] * CHUNK).reshape(-1, CHUNK)
        alone, priority = trained_on.alone(), sampling.surprise(trained_on)
        rival = self.stage(run, networks, state, alone, priority, np.ones_like(left), 0.3 * left)
        model = self._adopt(model, state, trained_on, candidates)
        model = model.replace(reward_model=fit_rewards(run, table), curves=curves)
        rival_params = self.finish(networks, rival.params, alone)
        return Fit(model, Gated(rival_params, networks, candidates))

    def fit_causes(self, run: Run) -> Model:
        """Only what it takes to measure influence: no further stages, rival or rewards."""
        model, table = self._prepare(run)
        run.log.expect(sum(count_chunks(run)[:-1]))
        return self._adopt(
            model, *dataclasses.replace(self, selects=False).train(run, model, table)
        )

    def _prepare(self, run: Run) -> tuple[Model, Table]:
        """A model without weights, and the table to train it on."""
        corpus, schema = run.corpus, run.corpus.schema
        first = self.first_candidates(run)
        frames = corpus.draw(schema, first, run.rng)
        sample = corpus.read(schema, frames, first, restrict=self.restrict(run))
        encoding = self.rescale(run, scaling.fit_encoding(sample, schema))
        if self.selects and not run.keeps_weights:
            encoding = recognise_traits(sample, schema, encoding)
        networks = run.parts.networks(scaling.network_shape(schema, encoding), run.config.width)
        support = scaling.fit_support(sample, schema, encoding, corpus.corners)
        model = Model(schema, encoding, support, Gated({}, networks, first), config=run.config)
        return model, Table.encode(sample, schema, encoding)

    def _adopt(self, model: Model, state: TrainState, table: Table, candidates: int) -> Model:
        """With the results of `train`."""
        assert isinstance(model.causes, Gated)
        networks = model.causes.networks
        return model.replace(
            support=model.support.replace(reach=scaling.measure_reach(table, model.encoding)),
            causes=Gated(self.finish(networks, state.params, table), networks, candidates),
        )

    def first_candidates(self, run: Run) -> int:
        wanted = _FIRST_CANDIDATES if run.corpus.schema.layout.position else run.corpus.crowd
        return min(run.config.candidates or wanted, run.corpus.crowd - 1)

    def restrict(self, run: Run) -> Callable[..., np.ndarray] | None:
        """What to leave out of the candidates. See `Networks.restrict`."""
        return None

    def rescale(self, run: Run, encoding: Encoding) -> Encoding:
        return encoding

    def count_stages(self) -> int:
        return len(_STAGES) + len(_FURTHER_RATES)

    def finish(self, networks: Networks, params: Params, table: Table) -> Params:
        """The weights, ready to predict with."""
        return params

    def train(self, run: Run, model: Model, table: Table) -> tuple[TrainState, Table, int]:
        """The trained state, the table with the candidates that matter, and the model's K."""
        assert isinstance(model.causes, Gated)
        networks, chunks = model.causes.networks, count_chunks(run)[:-1]
        done, priority, saturated = progress(sum(chunks)), sampling.surprise(table), False
        rates, state = run.parts.schedule(done), self.start(run, networks, table)
        with meanwhile(*self._precompile(run, model, table)):
            for stage, rows in enumerate(np.split(np.arange(len(done)), np.cumsum(chunks)[:-1])):
                causes = Gated(state.params, networks, table.candidates)
                if stage == 1 and networks.shape.axes and run.config.candidates is None:
                    table, saturated = _choose_candidates(run, model, causes, table)
                if stage:
                    priority, edges = _review(run, causes, table)
                now = jax.tree.map(lambda rate: rate[rows], rates)  # noqa: B023
                state = self.stage(run, networks, state, table, priority, done[rows], now, model)
        if self.selects and edges * table.usable.sum() > _ENOUGH_EDGES and edges < _RARE:
            state = self._train_further(run, model, state, table)
        # If even the farthest object mattered, so may further ones in a larger crowd.
        return state, table, max(table.candidates, _FIRST_CANDIDATES * saturated)

    def trainer(self, run: Run, networks: Networks) -> Trainer:
        return Trainer(Loss(run.parts.objective, networks), apart(run.parts.optimizer))

    def start(self, run: Run, networks: Networks, table: Table) -> TrainState:
        params = networks.init(run.rng, table.batch(np.zeros(1, int)))
        return self.trainer(run, networks).init(params)

    def draws(
        self, run: Run, table: Table, priority: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Endless chunks of rows and weights."""
        size = round_batch(run.config.batch_size * min(1, 7 / table.candidates))
        return run.parts.sampler(priority, size, run.rng)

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
        """Runs one stage. `done` and `rates` are `[chunks, CHUNK]`. The observer sees `shown`."""
        draws, slots = self.draws(run, table, priority), networks.count_slots(table.candidates)
        peak = run.config.learning_rate or run.parts.learning_rate
        each = rates if isinstance(rates, dict) else dict.fromkeys(_NETWORKS, rates)

        def chunk(index: int) -> tuple[Update, dict[str, np.ndarray]]:
            rows, weight = next(draws)
            uniform = run.rng.random((CHUNK, slots, rows.shape[1]), np.float32).clip(1e-7)
            share = np.tile(np.float32(done[index, :, None]), rows.shape[1])
            noise = np.log(uniform / (1 - uniform))
            update = Update(table.device_batch(rows, weight), noise, share)
            return update, {name: (peak * x[index]).astype(np.float32) for name, x in each.items()}

        def show(state: TrainState) -> None:
            if shown and run.observe:
                causes = Gated(jax.device_get(state.params), networks, table.candidates)
                run.observe(shown.replace(causes=causes))

        chunks = map(chunk, range(len(done)))
        return self.trainer(run, networks).run(state, chunks, run.log, show)

    def _train_further(self, run: Run, model: Model, state: TrainState, table: Table) -> TrainState:
        assert isinstance(model.causes, Gated)
        networks = model.causes.networks
        chunks = max(1, round(_FURTHER_SHARE * sum(count_chunks(run)[:-1])))
        run.log.expect(chunks * len(_FURTHER_RATES))
        for ends in _FURTHER_RATES:
            priority, _ = _review(run, Gated(state.params, networks, table.candidates), table)
            rates = np.linspace(*ends, chunks * CHUNK).reshape(-1, CHUNK)
            done = np.ones_like(rates)
            state = self.stage(run, networks, state, table, priority, done, rates, model)
        return state

    def _precompile(self, run: Run, model: Model, table: Table) -> list[Callable[[], object]]:
        """Jobs that compile what the later stages need if the candidates are cut to the fewest.

        They mostly are, and compilation takes as long as training.
        """
        assert isinstance(model.causes, Gated)
        networks, few = (
            model.causes.networks,
            table.with_senders(table.senders[:, :_FEWEST_CANDIDATES]),
        )
        if run.config.candidates or not networks.shape.axes or few.candidates == table.candidates:
            return []
        spare = dataclasses.replace(run, rng=np.random.default_rng(0), log=Log())
        state = self.start(spare, networks, few)
        causes, zeros = Gated(state.params, networks, few.candidates), np.zeros((1, CHUNK))
        return [
            lambda: self.stage(spare, networks, state, few, 1.0 * few.usable, zeros, zeros),
            lambda: few.map(functools.partial(_beliefs, causes), np.arange(1)),
            lambda: _chain_errors(spare, model.replace(causes=causes), objects=1),
        ]


@functools.cache
def apart(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """f's gradients are far larger than g's, and would take all of a shared clip."""
    return optax.partition(dict.fromkeys(_NETWORKS, optimizer), {name: name for name in _NETWORKS})


def count_chunks(run: Run) -> list[int]:
    """The length of each stage, and last of the training without edges."""
    most = run.config.updates
    updates = np.clip(_MOST_PASSES * run.corpus.objects / run.config.batch_size, 0.4 * most, most)
    return [max(1, round(share * updates / CHUNK)) for share in (*_STAGES, _WITHOUT_EDGES)]


def progress(chunks: int) -> np.ndarray:
    """`[chunks, CHUNK]`, the share of training that is done at each update."""
    return np.arange(1, chunks * CHUNK + 1).reshape(-1, CHUNK) / (chunks * CHUNK + 1)


def choose_chains(run: Run, model: Model) -> Model:
    """Follows chains within a step if that predicts the training data clearly better.

    Chains have no weights of their own, so the training data cannot flatter them.
    """
    assert isinstance(model.causes, Gated)
    if min(model.causes.candidates, run.corpus.crowd - 1) > _MOST_CANDIDATES_FOR_CHAINS:
        return model
    errors = _chain_errors(run, model, _CHAIN_TRIAL_OBJECTS)
    if not errors:
        return model
    (total, clear), (_, clear_with_chains) = errors
    return _with_chains(model) if clear - clear_with_chains > 0.05 * total else model


def _with_chains(model: Model) -> Model:
    assert isinstance(model.causes, Gated)
    candidates = min(model.causes.candidates, _MOST_CANDIDATES_FOR_CHAINS)
    units = Kinematics.of(model.encoding, model.schema.filter.dt)
    return model.replace(causes=model.causes.replace(units=units, candidates=candidates))


def _chain_errors(run: Run, model: Model, objects: int) -> list[np.ndarray]:
    """Without chains and with them, the squared error in all and away from walls.

    A second look at walls may help where there are no chains.
    """
    if not model.schema.layout.velocity or not model.encoding.judges_lone_pairs:
        return []
    file = int(np.argmax([train.sum() for train in run.corpus.train]))
    data, train = run.corpus.cleaned(file), run.corpus.train[file]
    frames = train & (train.cumsum().reshape(train.shape) <= max(1, objects // run.corpus.crowd))

    def sums(errors: Array, gap: Array) -> np.ndarray:
        squares = np.square(errors).sum(-1).ravel()
        return np.array([squares.sum(), squares[gap.min(1) > _CLEAR_OF_WALLS].sum()])

    # A table spares compiling a second step, and the verdict needs its program anyway.
    listed = np.insert(np.argwhere(frames), 0, file, axis=1)
    sample = run.corpus.read(model.schema, listed, model.count_candidates(run.corpus.crowd))
    table = within_reach(model, Table.encode(sample, model.schema, model.encoding))
    rows, chained = np.flatnonzero(table.usable), np.zeros(2)
    if not len(rows):
        return []
    plain = table.map(functools.partial(score, model.causes), rows)[1].T
    for scenes, step in predictions.steps(_with_chains(model), data, frames):
        assert step.posterior is not None
        nodes = model.encoding.encode(observe(model.schema, scenes.window), scenes.window.walls)
        chained += sums(step.posterior.error, nodes.gap)
    return [sums(plain, table.nodes.gap[rows]), chained]


@jax.jit
def _beliefs(causes: Gated, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The probability `[S, B]` of every cause, before and after seeing the change."""
    found = causes(batch)
    logits = found.logits, found.infer(batch.change)[1]
    prior, posterior = (jnp.where(found.valid, jax.nn.sigmoid(x), 0) for x in logits)
    return prior, posterior


def _review(run: Run, causes: Gated, table: Table) -> tuple[np.ndarray, float]:
    """New priorities, and the edges for each row. Of a large table, a random part is reviewed."""
    most = min(_REVIEWED_PAIRS // table.candidates, run.config.updates * run.config.batch_size)
    rows = np.sort(run.rng.permutation(np.flatnonzero(table.usable))[:most])
    causes, priority = causes.replace(candidates=table.candidates), np.zeros(len(table.usable))
    prior, posterior = table.map(functools.partial(_beliefs, causes), rows)
    priority[rows] = sampling.uncertainty(prior, posterior)
    return priority, float((posterior[: table.candidates] > 0.5).sum() / len(rows))


def _choose_candidates(run: Run, model: Model, causes: Gated, table: Table) -> tuple[Table, bool]:
    """Keeps the nearest candidates that hold all but a trace of the edges found so far.

    If that is all of them, it tries more, and says so.
    """
    priority, count = sampling.surprise(table), table.candidates
    rows = run.rng.choice(len(priority), 200_000 // count, p=priority / priority.sum())
    found = (np.minimum(*table.map(functools.partial(_beliefs, causes), rows)) > 0.5)[:count].sum(1)
    needed = int((np.cumsum(found[::-1]) > max(_STRAY_EDGES, _MISSABLE_EDGES * found.sum())).sum())
    if needed < count:
        return table.with_senders(table.senders[:, : max(_FEWEST_CANDIDATES, needed + 1)]), False
    wider, schema = min(MAX_CANDIDATES // 2, run.corpus.crowd - 1), model.schema
    if wider > count:
        sample = run.corpus.read(schema, run.corpus.draw(schema, wider, run.rng), wider)
        table = Table.encode(sample, schema, model.encoding)
    return table, True

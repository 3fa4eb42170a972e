"""Fits smooth causes, and chooses their lags, map, horizons and threshold on held-out blocks.

The object's own past and place come first, so that a message has to add something to them.
Without the past, a follower looks like a cause of its leader, since it remembers what the leader
did. Without the place, any neighbour helps by giving the place away.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn import partners, scaling
from causal_jax.learn.corpus import list_frames
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.table import Table
from causal_jax.model import links, smooth
from causal_jax.model.encoding import Batch
from causal_jax.model.model import Model
from causal_jax.model.observations import LAGS
from causal_jax.model.smooth import HORIZONS, Scales, Smooth
from causal_jax.training import log as logs
from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Params, init_params
from causal_jax.training.log import CHUNK
from causal_jax.training.regression import minimise

_CANDIDATES = 20
_PAIRS_IN_BATCH = 3072
_VALIDATED_OBJECTS = 10_000
_EVERY = 6  # One block of time in so many is kept for the choices.
_RATE = 6e-3
_SHRINKAGE = 0.03  # In nats, for each unit of faint influence.
_PRIOR = 10  # On the squared weights, against the whole of the data.
_TRIAL, _FULL = 0.1, 0.9  # Shares of the updates, for a choice and for a network.
_LARGE = 60_000  # Object-steps, from which all updates are used.
_BLOCKS = 16
_LEFT_OUT = (0.3, 0.15, 0.08, 0.04, 0.02)
# The influence beyond which added and averaged messages are shrunk ever less. Added ones can
# cancel, so that a bystander only mends the error of a real sender.
_KNEES = (1.0, 0.05)
_LOOKBACKS = (32, 8, 2)
_NOTABLE, _NEAR_BEST = 1 / 6, 0.85  # Of the best horizon's gain, and of the best gain per step.
_SCORED = 3  # Horizons, from the chosen one on, or from the first where the data cannot tell.
_CLEAR = 3.5  # Standard errors.
_KEPT_GAIN = 0.9  # The share of the messages' gain that the edges must keep.
_WORTH_PARTNERS = 0.5  # What they must gain beyond one rule for all, as a share of its gain.
_LEAST_PARTNERS, _MOST_PARTNERS = 0.01, 0.6  # Shares of the pairs.
_PARTNER_ROUNDS = (0.2, 0.4)  # Shares of the updates.
_WAVE_GAIN, _LEAST_FREEDOM = 0.5, 0.2


class _Data(NamedTuple):
    """A table, with the rows to train on and those to choose by."""

    table: Table
    train: np.ndarray
    validation: np.ndarray

    def looking_back(self, lookback: int) -> "_Data":
        nodes = self.table.nodes
        nodes = nodes._replace(
            known=nodes.known * (np.array(LAGS) <= lookback),
            volatility=nodes.volatility * (lookback == LAGS[-1]),
        )
        return self._replace(table=dataclasses.replace(self.table, nodes=nodes))

    def alone(self) -> "_Data":
        return self._replace(table=self.table.with_senders(self.table.senders[:, :0]))


def fit_smooth(run: Run, model: Model) -> Fit | None:
    """The same model with smooth causes. None if there is too little data to choose anything."""
    schema = model.schema.replace(lookback=LAGS[-1])
    data = _tabulate(run, model.replace(schema=schema))
    if not len(data.train) or not len(data.validation):
        return None
    start = _initialise(run, model, data)
    alone, lookback = _fit_own(run, start, data.alone())
    # An object may have no use for its own past, and yet answer a partner's.
    longer = max(lookback, _LOOKBACKS[1])
    data, paired = data.looking_back(lookback), data.looking_back(longer)
    stages = len(run.log.stages)
    causes = _fit_messages(run, alone, data)
    causes = _replace_scales(causes, threshold=_choose_threshold(causes, data))
    reach = scaling.measure_reach(data.table, model.encoding)
    model = model.replace(
        schema=schema.replace(lookback=lookback),
        support=model.support.replace(reach=reach),
        causes=causes,
        curves=logs.curves(run.log.stages[stages:]),
    )
    partnered = None
    if all(links.fits(x) and x.num_objects == run.corpus.crowd for x in run.corpus.files):
        # With randomness of its own, a trial that fails changes nothing that follows.
        trial = dataclasses.replace(run, rng=run.rng.spawn(1)[0])
        if found := _fit_partners(trial, alone, causes, data, paired):
            schema = schema.replace(lookback=longer, packed=False)
            partnered = Fit(model.replace(causes=found[0], schema=schema), found[1])
    return Fit(model, alone.replace(scales=causes.scales), partnered)


def refit_smooth(run: Run, model: Model) -> Model | None:
    """With the scales and choices of `model`, and new weights. None without any data."""
    assert isinstance(model.causes, Smooth)
    data = _tabulate(run, model, validated=False).looking_back(model.schema.lookback)
    if not len(data.train):
        return None
    start = _draw_weights(run, _replace_scales(model.causes, share=None), "own", "pairs")
    alone = _train(run, start, data.alone(), _FULL / 2)
    if model.has_links:
        pair = partners.label_pairs(data.table, bool(start.scales.by_name))
        beliefs = partners.suspect_pairs(alone, data.table, pair, data.train)
        return model.replace(causes=_train_partners(run, alone, data, pair, beliefs)[0])
    causes = _train(run, alone, data, 2 * _TRIAL)
    return model.replace(causes=_train(run, causes, data, _FULL, _SHRINKAGE * start.scales.freedom))


def _tabulate(run: Run, model: Model, validated: bool = True) -> _Data:
    corpus, schema = run.corpus, model.schema
    count = min(run.config.candidates or _CANDIDATES, corpus.crowd - 1)
    total = len(list_frames(corpus.train))
    size, phase = int(np.clip(total // (5 * _EVERY), 8, 100)), run.rng.integers(_EVERY)
    chosen = [
        train
        & ((train.cumsum().reshape(train.shape) // size + phase + file) % _EVERY == 0)
        & validated
        for file, train in enumerate(corpus.train)
    ]
    frames = corpus.draw(schema, count, run.rng)
    table = Table.encode(corpus.read(schema, frames, count, corpus.train), schema, model.encoding)
    # No horizon may reach from one side into the other.
    later = np.zeros((len(frames), HORIZONS[-1]), bool)
    for file, mask in enumerate(chosen):
        _, episode, step = frames[frames[:, 0] == file].T
        steps = (step[:, None] + np.arange(HORIZONS[-1])).clip(max=mask.shape[1] - 1)
        later[frames[:, 0] == file] = mask[episode[:, None], steps]
    same = np.logical_and.accumulate(later == later[:, :1], 1)[:, np.array(HORIZONS) - 1]
    table = dataclasses.replace(table, recorded=table.recorded & same.repeat(table.crowd, 0))
    validates = later[:, 0].repeat(table.crowd)
    validation = run.rng.permutation(np.flatnonzero(table.usable & validates))
    train = np.flatnonzero(table.usable & ~validates)
    return _Data(table, train, np.sort(validation[:_VALIDATED_OBJECTS]))


def _initialise(run: Run, model: Model, data: _Data) -> Smooth:
    shape, table = scaling.network_shape(model.schema, model.encoding), data.table
    rows = run.rng.choice(data.train, 4096)
    own, (geometry, motion), valid, future, recorded = table.map(
        functools.partial(_features, shape), rows
    )

    def standardiser(values: np.ndarray) -> np.ndarray:
        values = values if values.size else np.zeros((len(values), 1))
        spread = values.std(1)
        return np.stack([values.mean(1), 1 / np.where(spread > 1e-5, spread, np.inf)])

    size, pairs = _root_mean_square(future, recorded), np.concatenate([geometry, motion])
    # Small data gets the pair's geometry and simple effects at full strength, and the rest faintly.
    freedom = float(np.clip(len(data.train) / _LARGE, _LEAST_FREEDOM, 1))
    faint = np.ones((2, len(pairs)))
    faint[1, len(geometry) :] = freedom
    scales = Scales(
        own=standardiser(own[:, 0]),
        pairs=standardiser(pairs[:, valid]) * faint,
        future=size,
        spread=np.ones_like(size),
        horizons=np.full(len(HORIZONS), 1 / len(HORIZONS)),
        reported=np.full(len(HORIZONS), 1 / len(HORIZONS)),
        rest=1.0,
        freedom=freedom,
        threshold=1.0,
    )
    causes = Smooth({}, jax.tree.map(np.float32, scales), shape, run.config.width, table.candidates)
    return _draw_weights(run, causes, "own", "pairs")


def _draw_weights(run: Run, causes: Smooth, *names: str) -> Smooth:
    params = dict(causes.params)
    for name in names:
        x = np.zeros((getattr(causes.scales, name).shape[1], 1, 1), np.float32)
        params[name] = init_params(functools.partial(causes.networks[name].init, x=x), run.rng)
    return causes.replace(params=params)


def _fit_own(run: Run, start: Smooth, data: _Data) -> tuple[Smooth, int]:
    """The best model without messages, and its longest lag."""

    def attempt(lookback: int, waves: float) -> tuple[float, Smooth, int]:
        gain = np.array(start.scales.own)
        gain[1, -smooth.WAVE_FEATURES :] = waves
        shown = data.looking_back(lookback)
        causes = _train(run, _replace_scales(start, own=gain), shown, _TRIAL)
        return float(_validate(causes, shown).fit.mean()), causes, lookback

    reached = data.table.nodes.known[data.train].any(0)
    longest, *shorter = [x for x in _LOOKBACKS if reached[LAGS.index(x)]] or _LOOKBACKS[-1:]
    tried = [attempt(longest, waves) for waves in (0, _WAVE_GAIN)]
    waves = _WAVE_GAIN * (tried[1][0] > tried[0][0])
    tried += [attempt(lookback, waves) for lookback in shorter]
    _, causes, lookback = max(tried, key=lambda result: result[0])
    data = data.looking_back(lookback)
    causes = _train(run, causes, data, _FULL)
    found = _validate(causes, data)
    return _replace_scales(causes, spread=_root_mean_square(found.error, found.recorded)), lookback


def _fit_messages(run: Run, alone: Smooth, data: _Data) -> Smooth:
    """Adds messages. The own network goes on learning, and so hands back what was theirs."""
    # With no shrinkage yet, which would silence them before they had learned anything.
    added, averaged = (
        _train(run, _replace_scales(alone, rest=r), data, _TRIAL)
        for r in np.array([1, 0], np.float32)
    )
    fits = [_validate(causes, data).fit for causes in (added, averaged)]
    lead, error = _mean_by_blocks((fits[1] - fits[0]).mean(0))
    pilot, fit = (averaged, fits[1]) if lead > error else (added, fits[0])
    gains, errors = _mean_by_blocks(fit - _validate(pilot, data, np.inf).fit)

    # The shortest horizon that shows the influence well places it best in time.
    rates = (
        gains / np.array(HORIZONS) * ((gains > _CLEAR * errors) & (gains >= _NOTABLE * gains.max()))
    )
    place = np.arange(len(HORIZONS)) - np.argmax(rates >= _NEAR_BEST * rates.max())
    scored = _weights((place >= 0) & (place < _SCORED))
    pilot = _replace_scales(
        pilot, horizons=scored, reported=_weights(place == 0) if rates.any() else scored
    )
    share = _FULL * (1 + (rates.any() and len(data.train) > _LARGE))
    return _train(run, pilot, data, share, _SHRINKAGE * pilot.scales.freedom)


def _fit_partners(
    run: Run, alone: Smooth, shared: Smooth, data: _Data, paired: _Data
) -> tuple[Smooth, Smooth] | None:
    """Causes that act only between partners, and their rival without edges, both on `paired`.

    None unless they may validate far better than the `shared` rule does on `data`.
    """
    labels = [partners.label_pairs(data.table, by_name) for by_name in (False, True)]
    promises = partners.measure_promise(shared, data.table, labels, data.train)
    promise, by_name = max(promises), promises[1] > promises[0]
    pair = labels[by_name]
    horizons = np.asarray(shared.scales.horizons)
    shared_gain, error = _gain_of_messages(shared, data)
    if promise * (horizons @ HORIZONS) <= max(0, _WORTH_PARTNERS * (shared_gain - error)):
        return None
    alone = _train(run, alone, paired.alone(), 2 * _TRIAL)
    beliefs = partners.suspect_pairs(alone, paired.table, pair, data.train)
    if not _LEAST_PARTNERS < beliefs[beliefs > 0].mean() <= _MOST_PARTNERS:
        return None
    # One rule for all may have been shrunk to nothing, so the messages start afresh.
    turns = partners.scale_turns(shared, paired.table, data.train)
    causes = _replace_scales(shared, turns=turns, by_name=by_name)
    causes = _draw_weights(run, causes.replace(params=alone.params), "pairs")
    causes, linked, share = _train_partners(run, causes, paired, pair, beliefs)
    if sum(_gain_of_messages(causes, linked)) < max(0, (1 + _WORTH_PARTNERS) * shared_gain):
        return None
    causes = _replace_scales(causes, threshold=_choose_threshold(causes, linked), share=share)
    return causes, alone.replace(scales=shared.scales)


def _gain_of_messages(causes: Smooth, data: _Data) -> tuple[np.ndarray, np.ndarray]:
    together, alone = (_validate(causes, data, threshold).fit for threshold in (0.0, np.inf))
    return _mean_by_blocks(np.asarray(causes.scales.horizons) @ (together - alone))


def _train_partners(
    run: Run, causes: Smooth, data: _Data, pair: np.ndarray, beliefs: np.ndarray
) -> tuple[Smooth, _Data, float]:
    """From `beliefs` in each label of `pair`: the causes, the data with links, and their share."""

    def believing(beliefs: np.ndarray) -> _Data:
        links = np.asarray(beliefs[pair], np.float32)
        return data._replace(table=dataclasses.replace(data.table, links=links))

    linked, met = believing(beliefs), np.unique(pair[data.table.senders != NOBODY])
    for updates in _PARTNER_ROUNDS:
        causes = _train(run, causes, linked, updates, _SHRINKAGE * causes.scales.freedom)
        evidence = partners.weigh_pairs(causes, linked.table, pair, data.train)
        beliefs = special.expit(evidence + special.logit(beliefs[met].mean().clip(0.01, 0.99)))
        linked = believing(beliefs)
    return causes, linked, float(beliefs[met].mean().clip(0.01, 0.99))


def _weights(chosen: np.ndarray) -> np.ndarray:
    return (chosen / chosen.sum()).astype(np.float32)


def _mean_by_blocks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the last axis, which runs through time, and its standard error."""
    size = values.shape[-1] / _BLOCKS
    blocks = np.stack([part.sum(-1) / size for part in np.array_split(values, _BLOCKS, -1)])
    return blocks.mean(0), blocks.std(0, ddof=1) / _BLOCKS**0.5


def _train(run: Run, causes: Smooth, data: _Data, share: float, shrinkage: float = 0.0) -> Smooth:
    """Takes a `share` of the updates, or less on small data."""
    table, count = data.table, len(data.train)
    size = round_batch(min(run.config.batch_size, _PAIRS_IN_BATCH / max(1, table.candidates)))
    updates = int(share * run.config.updates * np.clip(count / _LARGE, 0.4, 1))

    def draw() -> Batch:
        return table.batch(run.rng.choice(data.train, (CHUNK, size)))

    carry = causes.replace(params={}), np.array([_PRIOR / count, shrinkage], np.float32)
    trained = {name: causes.params[name] for name in ("own", "pairs")[: 1 + bool(table.candidates)]}
    params = minimise(_loss, trained, draw, updates, _RATE, run.log, carry=carry)
    return causes.replace(params={**causes.params, **params})


def _loss(params: Params, carry: tuple[Smooth, jax.Array], batch: Batch) -> tuple[jax.Array, tuple]:
    causes, (decay, shrinkage) = carry[0].replace(params=params), carry[1]
    # The next frame is always trained, since every forecast is made of it.
    weights = jnp.asarray(causes.scales.horizons).at[0].max(1 / len(HORIZONS))
    (mean, variance), penalty = causes.own(batch), decay * optax.tree.norm(params, squared=True)
    if len(batch.valid):
        messages = causes.mix(*causes.messages(batch))
        mean += messages.sum(-2)
        influence = causes.size(messages, weights)
        knee = jnp.where(causes.scales.rest, *_KNEES)
        penalty += shrinkage * knee * jnp.log1p(influence / knee).sum(0).mean()
    loss = -(weights[:, None] * causes.fit(batch, mean, variance)).sum(0).mean()
    return loss + penalty, (carry, {"dynamics_loss": loss})


def _choose_threshold(causes: Smooth, data: _Data) -> float:
    """The largest that keeps nearly all of the messages' held-out gain, to within its error."""

    def score(threshold: float) -> np.ndarray:
        return np.asarray(causes.scales.horizons) @ _validate(causes, data, threshold).fit

    sizes = np.sort(_validate(causes, data).strength, axis=None)
    # Each option leaves out a given share of the summed squares.
    left_out = np.cumsum(np.square(sizes, dtype=float))
    options = sizes[np.searchsorted(left_out, left_out[-1] * np.array(_LEFT_OUT))].tolist()
    wanted = _KEPT_GAIN * score(0.0) + (1 - _KEPT_GAIN) * score(np.inf)
    return next((x for x in options if sum(_mean_by_blocks(score(x) - wanted)) >= 0), options[-1])


class _Validation(NamedTuple):
    fit: np.ndarray  # [H, R], the log-likelihood
    error: np.ndarray  # [H, D, R]
    recorded: np.ndarray  # [H, R]
    strength: np.ndarray  # [K, R]


def _validate(causes: Smooth, data: _Data, threshold: float = 0.0) -> _Validation:
    """On the validation rows, with the senders whose strength reaches `threshold`."""
    return _Validation(
        *data.table.map(functools.partial(_score, causes, threshold), data.validation)
    )


@jax.jit
def _score(causes: Smooth, threshold: float, batch: Batch) -> tuple:
    (mean, variance), strength = causes.own(batch), 0.0 * batch.valid
    if len(batch.valid):
        values, weights = causes.messages(batch)
        strength = causes.strength(values, weights)
        mean += causes.mix(values, weights * (strength >= threshold)).sum(-2)
    return (
        causes.fit(batch, mean, variance),
        causes.targets(batch) - mean,
        batch.recorded,
        strength,
    )


@functools.partial(jax.jit, static_argnums=0)
def _features(shape: smooth.Shape, batch: Batch) -> tuple:
    future = smooth.turn_change(shape, batch.future.swapaxes(0, 1), batch.own.heading[:, 0])
    own, pairs = smooth.own_features(shape, batch.own), smooth.pair_features(shape, batch)
    return own, pairs, batch.valid, future.swapaxes(0, 1), batch.recorded


def _root_mean_square(values: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """`[H, D]` of `values [H, D, R]` where `recorded [H, R]`, with the very largest cut down."""
    values = abs(values) * recorded[:, None]
    values = np.minimum(values, np.quantile(values, 0.995, axis=-1, keepdims=True))
    size = np.sqrt(np.square(values).sum(-1) / recorded.sum(-1, keepdims=True).clip(1))
    return np.maximum(size, 0.02).astype(np.float32)


def _replace_scales(causes: Smooth, **changes: object) -> Smooth:
    return causes.replace(scales=causes.scales.replace(**changes))

"""Fits lasting links, and chooses their kinds, whether they are mutual, and whether they switch.

Discrete links would trap the messages in whatever form they took first. So at first each pair has
any strength that fits, which least squares gives. The kinds are the clusters of those strengths.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.learn import mixtures, scaling
from causal_jax.learn.corpus import Corpus
from causal_jax.learn.rewards import fit_rewards
from causal_jax.learn.run import Run
from causal_jax.learn.table import Table
from causal_jax.model import inference, kinds, links
from causal_jax.model.encoding import Encoding
from causal_jax.model.kinds import Kinds
from causal_jax.model.linked import Episodes, Linked, LinkNetworks
from causal_jax.model.model import Model
from causal_jax.model.schema import Schema
from causal_jax.model.smoothing import count_frames
from causal_jax.training import log as logs
from causal_jax.training.devices import map_on_cores, round_batch
from causal_jax.training.layers import Params, init_params, length
from causal_jax.training.log import CHUNK
from causal_jax.training.regression import minimise

STRETCH, LEAST_STRETCH = 48, 12  # Steps of a training example.
_PAIRS_IN_BATCH, _PAIRS_KEPT, _PAIRS_FOR_KINDS = 4800, 2_000_000, 300_000  # Each for one step.
_RATE = 1e-2
_OPEN = 0.15  # Of the largest error that the own past leaves in a feature.
_TYPICAL = 512  # Objects.
_TRIAL, _STAGES = 0.1, (0.1, 0.1, 0.3)  # Shares of the updates.
_LEAST_CHANGED, _ONE_SIDED = 0.03, 0.5  # Of the disagreement between kinds drawn independently.
_RATES = (1e-4, 0.05)  # The least and the most redraws of a kind in a step.
_LASTING = 6  # Steps, after which a switch is counted.
_SWITCHED_OBJECTS, _GAIN_OF_SWITCHES = 150, 0.15  # The latter is the log of a ratio of errors.
_SLACK, _LEAST_SLACK = 0.04, 0.1  # Of a large message, and of the steps with a link.
_ANY = Kinds(np.full(2, 0.5, np.float32), np.zeros(2, np.float32), np.ones(2, np.float32), 0.0, 0.0)


class Stretches(NamedTuple):
    """Encoded stretches of a corpus, with a model that reads them and has no weights yet."""

    model: Model
    train: Episodes
    held_out: Episodes


def read_stretches(run: Run) -> Stretches | None:
    """None if the data cannot show lasting links: objects come and go, or episodes are short."""
    corpus = run.corpus
    if not all(data.num_objects == corpus.crowd and links.fits(data) for data in corpus.files):
        return None
    lengths = np.concatenate([stop - start for _, start, stop in map(_runs, corpus.train)])
    steps = min(STRETCH, int(np.median(lengths)))
    if steps < LEAST_STRETCH:
        return None
    schema = _schema(corpus.schema)
    sample = corpus.read(schema, corpus.draw(schema, 1, run.rng, most=30_000), 1)
    if not sample.recorded.any():
        return None
    encoding = scaling.fit_encoding(sample, schema, free_flight=True)
    if corpus.corners is not None and any(schema.space.walled):
        encoding = encoding.replace(extent=scaling.place_walls(sample, encoding, corpus.corners))
    most = max(8, _PAIRS_KEPT // (steps * corpus.crowd**2))
    train, held_out = (
        _read(corpus, schema, encoding, masks, steps, _starts(masks, steps, run.rng)[:count])
        for masks, count in ((corpus.train, most), (corpus.held_out, most // 8 + 2))
    )
    if not train or not held_out:
        return None
    support = scaling.fit_support(sample, schema, encoding, corpus.corners)
    causes = _blank(run, schema, encoding, train)
    return Stretches(Model(schema, encoding, support, causes, config=run.config), train, held_out)


def try_links(run: Run, data: Stretches) -> Linked:
    """A short fit with links of any strength, which is enough to tell whether there are any."""
    causes = data.model.causes
    assert isinstance(causes, Linked)
    period, typical = causes.period, causes.typical
    first = jax.tree.map(lambda x: x[:, :1, :1, :1], data.train.nodes)
    networks = LinkNetworks(causes.shape, causes.width)
    params = {
        "networks": init_params(
            lambda key: networks.init(key, first, first, period, typical), run.rng
        ),
        "sensor": np.zeros((1, causes.shape.changes), np.float32),
    }
    causes = causes.replace(params=params)
    if not causes.shape.axes:
        # Links are told by the features that the own past leaves open. Of the others, messages
        # would only learn the own term's errors.
        causes = _train(
            run, causes.replace(receives=0 * causes.varies), data.train, _TRIAL / 2, 0.0, 1.0
        )
        left = np.median(
            map_stretches(
                functools.partial(_residuals, causes),
                take(data.train, np.arange(8) % data.train.known.shape[-1]),
            ),
            0,
        )
        causes = causes.replace(receives=np.float32(left > _OPEN * left.max()))
        # The last change in those would give away the force, and so hide its senders.
        causes = causes.replace(shown=_shown(data.model.schema, causes))
        # Free strengths would at once turn the messages into more of the receiver's own term.
        causes = _train(run, causes, data.train, 3 * _TRIAL, 1.0, 0.01, span=2)
    return _train(run, causes, data.train, _TRIAL, *_start(causes))


def fit_rival(run: Run, data: Stretches, causes: Linked) -> Linked:
    """The same networks with every pair linked alike, so that the state must tell all."""
    return _train(run, causes, data.train, 2 * _TRIAL, 1.0, 0.01)


def fit_links(run: Run, data: Stretches, causes: Linked) -> Model:
    """The model, from the `causes` of a trial."""
    stages, train = len(run.log.stages), data.train
    count, steps = train.known.shape[:2]
    some = take(
        train, np.arange(train.known.shape[-1])[: _PAIRS_FOR_KINDS // (steps * count**2) + 4]
    )
    causes = _train(run, causes, train, _STAGES[0], *_start(causes))
    causes = _choose_switching(run, data.model, _choose_kinds(causes, some), some)
    for share in _STAGES[1:]:
        known = some if causes.switches else train
        spread = float(causes.kinds.shares @ causes.kinds.spreads)
        causes = _train(run, causes, known, share, _strengths(causes, known), spread)
        causes = _choose_kinds(causes, some)
    model = data.model.replace(
        causes=causes.replace(slack=_choose_slack(causes, some)),
        curves=logs.curves(run.log.stages[stages:]),
    )
    if any(data.rewards is None for data in run.corpus.files):
        return model
    sample = run.corpus.read(model.schema, run.corpus.draw(model.schema, 1, run.rng), 1)
    return model.replace(
        reward_model=fit_rewards(run, Table.encode(sample, model.schema, model.encoding))
    )


def take(episodes: Episodes, index: np.ndarray) -> Episodes:
    """The stretches at `index [B]`."""
    return jax.tree.map(lambda x: x[..., index], episodes)


def map_stretches[Result](function: Callable[[Episodes], Result], episodes: Episodes) -> Result:
    """Over a few stretches at a time. The first axis of each result runs over them."""
    count, steps, total = episodes.known.shape
    size = max(2, 4 * _PAIRS_IN_BATCH // (steps * count**2))
    tiles = np.resize(np.arange(total), (-(-total // size), size))
    parts = map_on_cores(lambda index: jax.device_get(function(take(episodes, index))), tiles)
    return jax.tree.map(lambda *x: np.concatenate(x)[:total], *parts)


def _schema(schema: Schema) -> Schema:
    """Frames are read as they stand, since the likelihood allows for the sensor's noise.

    Without positions an object is also shown its last change, which tells its phase.
    """
    layout = schema.layout
    history = max(schema.history, int(not layout.position))
    plain = schema.filter.replace(
        memory=(0.0,) * len(layout.order), frames=count_frames(layout, 0, 0, 1)
    )
    return schema.replace(
        filter=plain, history=history, warmup=max(schema.warmup, history), packed=False
    )


def _blank(run: Run, schema: Schema, encoding: Encoding, data: Episodes) -> Linked:
    """Causes with no weights, and links of any strength."""
    shape, scale = scaling.network_shape(schema, encoding), encoding.scale[schema.layout.order]
    moving = np.repeat([1, 1 / schema.filter.dt], shape.axes)[: shape.vectors * shape.axes]
    rebound = np.pad(moving, (0, len(scale) - len(moving))) / np.where(scale, scale, np.inf)
    typical = run.rng.choice(np.asarray(data.nodes.attributes)[:, data.ready], _TYPICAL, axis=1)
    varies = (scale > 0).astype(np.float32)
    return Linked(
        params={},
        kinds=_ANY,
        period=(schema.period / encoding.length).astype(np.float32),
        typical=typical,
        shown=np.ones(len(typical), np.float32),
        rebound=(-2 * encoding.stride * rebound).astype(np.float32),
        largest=np.abs(data.change * data.known).max((1, 2, 3)),
        varies=varies,
        receives=varies,
        slack=0.0,
        shape=shape,
        width=run.config.width,
        candidates=len(data.ready) - 1,
    )


def _shown(schema: Schema, causes: Linked) -> np.ndarray:
    """The history comes last among the attributes. Only features that receive nothing keep it."""
    kept = np.tile(1 - np.asarray(causes.receives), schema.history)
    return np.pad(kept, (len(causes.shown) - len(kept), 0), constant_values=1)


def _runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The episode, first step and end of each unbroken run in `mask [E, T]`."""
    episode, step = np.nonzero(np.diff(mask, prepend=False, append=False))
    return episode[::2], step[::2], step[1::2]


def _starts(masks: list[np.ndarray], steps: int, rng: np.random.Generator) -> np.ndarray:
    """`[B, 3]`: the file, episode and first step of every stretch, shuffled."""
    starts = [
        (file, episode, first)
        for file, mask in enumerate(masks)
        for episode, start, stop in zip(*_runs(mask), strict=True)
        for first in range(start, stop - LEAST_STRETCH + 1, steps)
    ]
    return rng.permutation(np.reshape(starts, (-1, 3)))


def _read(
    corpus: Corpus,
    schema: Schema,
    encoding: Encoding,
    masks: list[np.ndarray],
    steps: int,
    starts: np.ndarray,
) -> Episodes | None:
    parts = []
    for file in np.unique(starts[:, 0]).tolist():
        at, mask = starts[starts[:, 0] == file, 1:], np.pad(masks[file], ((0, 0), (0, steps)))
        read = links.read_episodes(
            schema, encoding, corpus.cleaned(file), at, steps, encoding.extent
        )
        inside = np.logical_and.accumulate(mask[at[:, 0], at[:, 1] + np.arange(steps)[:, None]])
        parts.append(read._replace(known=read.known & inside))
    return jax.tree.map(lambda *x: np.concatenate(x, -1), *parts) if parts else None


def _start(causes: Linked) -> tuple[float, float]:
    """The mean and deviation of the strengths before there are kinds."""
    return float(not causes.shape.axes), 1.0


def _train(
    run: Run,
    causes: Linked,
    data: Episodes,
    share: float,
    strengths: np.ndarray | float,
    spread: float,
    span: int = 0,
) -> Linked:
    """A `share` of the updates, with links `spread` around `strengths [B, effect, T, cause]`."""
    count, steps, total = data.known.shape
    # Enough steps to tell all of an object's links apart, and no more, so that batches are varied.
    span = min(steps, span or max(STRETCH // 2, 5 * count // max(1, causes.shape.axes)))
    size = round_batch(_PAIRS_IN_BATCH / (span * count**2))
    updates = (
        share * run.config.updates * min(1, 4 * _PAIRS_IN_BATCH / (size * span * count**2)) ** 0.7
    )
    given = np.broadcast_to(np.float32(strengths), (total, count, steps, count))

    def draw() -> tuple:
        index = run.rng.integers(total, size=(CHUNK, 1, size))
        time = run.rng.integers(steps - span + 1, size=index.shape) + np.arange(span)[:, None]
        noise = run.rng.standard_normal((CHUNK, count, 1, count, size), np.float32)
        episodes = jax.tree.map(lambda x: np.moveaxis(x[..., time, index], -3, 0), data)
        return episodes, given[index, :, time].transpose(0, 3, 1, 4, 2), noise

    prior = _ANY.replace(spreads=np.full(2, spread, np.float32))
    carry = causes.replace(params={}, kinds=prior, switches=False)
    return causes.replace(
        params=minimise(_loss, causes.params, draw, int(updates), _RATE, run.log, carry=carry)
    )


def _loss(params: Params, carry: Linked, batch: tuple) -> tuple[jax.Array, tuple]:
    """Stochastic EM: draws the strengths from their posterior, and fits the networks to them."""
    episodes, given, noise = batch
    terms = carry.replace(params=params).terms(episodes)
    terms = terms._replace(
        residual=terms.residual - (given.transpose(2, 0, 1, 3) * terms.messages).sum(1)
    )
    equations = jax.lax.stop_gradient(terms).equations()
    drawn = kinds.infer(equations, carry.kinds, rounds=2, noise=jnp.moveaxis(noise, -1, 0)).sample
    fit = inference.log_likelihood(terms.errors(drawn)[None], jnp.ones(1))
    fit -= 0.5 * jnp.log(jnp.moveaxis(terms.factors[:, 0], 0, 2))
    loss = -(fit * terms.used).sum() / jnp.maximum(terms.used.sum(), 1)
    return loss, (carry, {"dynamics_loss": loss})


def _equations(causes: Linked, episodes: Episodes) -> kinds.Equations:
    """They do not depend on the kinds, so one compiled program serves all."""
    return links.equations(causes.replace(kinds=_ANY, switches=False), episodes)


def _infer(causes: Linked, data: Episodes) -> kinds.Links:
    """With the kinds on the last axis of `probs`."""
    steps = data.known.shape[1]
    pad = links.count_steps(causes, steps) - steps

    def infer(episodes: Episodes) -> kinds.Links:
        found = _equations(causes, episodes)
        found = jax.tree.map(
            lambda x: np.pad(x, [(0, pad * (i == 2)) for i in range(x.ndim)]), found
        )
        result = jax.tree.map(lambda x: np.asarray(x)[..., :steps, :], links.infer(causes, found))
        return result._replace(probs=np.moveaxis(result.probs, 0, -1))

    return map_stretches(infer, data)


def _strengths(causes: Linked, data: Episodes) -> np.ndarray:
    """`[B, effect, T, cause]`."""
    (count, steps, total), probs = data.known.shape, _infer(causes, data).probs
    return np.broadcast_to(probs @ causes.kinds.strengths, (total, count, steps, count))


def _seen(causes: Linked, data: Episodes) -> np.ndarray:
    """`[B, effect, C, cause]`, which of the links that `_infer` gives the data can show."""
    count, steps, _ = data.known.shape
    seen = data.ready[:, None] & data.known & ~np.eye(count, dtype=bool)[..., None, None]
    seen = np.transpose(seen, (3, 1, 2, 0))
    return seen if causes.switches else seen.sum(2, keepdims=True) >= steps / 4


def _choose_kinds(causes: Linked, data: Episodes) -> Linked:
    """The kinds that the strengths cluster into, and how they go together in pairs and in time."""
    seen, found = _seen(causes, data), _infer(causes, data)
    prior = mixtures.fit_kinds(found.estimate[seen], found.precision[seen])
    prior = prior.replace(rate=causes.kinds.rate)
    probs, both = _infer(causes.replace(kinds=prior), data).probs, seen & seen.swapaxes(1, 3)
    one_sided = mixtures.disagreement(probs[both], probs.swapaxes(1, 3)[both], prior)
    prior = prior.replace(mutual=float(one_sided < _ONE_SIDED))
    # The tails of other kinds pass for absent links, until both ends of each pair have had a say.
    shares = _infer(causes.replace(kinds=prior), data).probs[seen].mean(0) + 1e-4
    prior = prior.replace(shares=shares / shares.sum())
    if causes.switches:
        both = seen[:, :, _LASTING:] & seen[:, :, :-_LASTING]
        later, earlier = probs[:, :, _LASTING:][both], probs[:, :, :-_LASTING][both]
        rate = mixtures.disagreement(later, earlier, prior) / _LASTING
        prior = prior.replace(rate=float(np.clip(rate, *_RATES)))
    return causes.replace(kinds=prior)


def _choose_switching(run: Run, model: Model, causes: Linked, data: Episodes) -> Linked:
    """Lets links switch if the halves of stretches disagree, and switches explain that.

    Rare switches show only between distant stretches of an episode.
    """
    steps, seen = data.known.shape[1], _seen(causes, data)
    early = (np.arange(steps) < steps // 2)[:, None]
    first, second = (_infer(causes, data._replace(known=data.known & x)) for x in (early, ~early))
    changed = mixtures.disagreement(first.probs[seen], second.probs[seen], causes.kinds)
    distant, apart = _compare_distant(run, model, causes, steps, data.known.shape[-1])
    if distant > _LEAST_CHANGED + 2 * changed:
        prior = causes.kinds.replace(rate=float(np.clip(distant / apart, *_RATES)))
        return causes.replace(kinds=prior, switches=True)
    if changed < _LEAST_CHANGED:
        return causes
    prior = causes.kinds.replace(rate=float(np.clip(2 * changed / steps, *_RATES)))
    options = causes, causes.replace(kinds=prior, switches=True)
    data = take(data, np.arange(data.known.shape[-1])[: 4 + _SWITCHED_OBJECTS // len(data.known)])
    messages, changes = map_stretches(functools.partial(_equations, causes), data)
    errors = (changes - (_strengths(x, data)[:, :, :, None] * messages).sum(-1) for x in options)
    stays, switches = (np.log1p(x**2).sum((2, 3)) + 1e-9 for x in errors)
    return options[bool(np.log(stays / switches).mean() > _GAIN_OF_SWITCHES)]


def _compare_distant(
    run: Run, model: Model, causes: Linked, steps: int, most: int
) -> tuple[float, float]:
    """The disagreement between two stretches of one episode, and how many steps apart they are."""
    masks = run.corpus.train
    starts = _starts(masks, steps, run.rng.spawn(1)[0])
    starts = starts[np.lexsort((starts[:, 1], starts[:, 0]))]
    index = np.flatnonzero((starts[1:, :2] == starts[:-1, :2]).all(1))
    index = index[:: 1 + len(index) // most]
    first, second = (
        _read(run.corpus, model.schema, model.encoding, masks, steps, starts[index + i])
        for i in (0, 1)
    )
    if not first or not second:
        return 0.0, 1.0
    seen = _seen(causes, first) & _seen(causes, second)
    probs = _infer(causes, first).probs[seen], _infer(causes, second).probs[seen]
    apart = abs(starts[index + 1, 2] - starts[index, 2]).mean()
    return mixtures.disagreement(probs[0], probs[1], causes.kinds), float(apart)


def _choose_slack(causes: Linked, data: Episodes) -> float:
    """Zero unless linked pairs often send next to nothing."""
    sizes = map_stretches(functools.partial(_sizes, causes), data)
    sizes = sizes[
        (abs(_strengths(causes, data)) > abs(causes.kinds.strengths[1:]).min() / 2) & (sizes > 2e-6)
    ]
    slack = _SLACK * float(np.quantile(sizes, 0.75)) if sizes.size else 0.0
    return slack if sizes.size and (sizes < slack).mean() > _LEAST_SLACK else 0.0


@jax.jit
def _residuals(causes: Linked, episodes: Episodes) -> jax.Array:
    """`[B, D]`, the mean size of what the own term leaves."""
    return abs(causes.terms(episodes).residual).mean((1, 2)).T


@jax.jit
def _sizes(causes: Linked, episodes: Episodes) -> jax.Array:
    """`[B, effect, T, cause]`, of the messages."""
    return length(causes.terms(episodes).messages)[0].transpose(3, 1, 2, 0)

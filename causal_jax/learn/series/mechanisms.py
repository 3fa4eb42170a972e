"""Fits the mechanisms of series to their graph: the terms first, then networks to what is left."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.run import Run
from causal_jax.learn.series import parents, stepwise
from causal_jax.learn.series.graph import Graph
from causal_jax.learn.series.parents import Term
from causal_jax.learn.series.regimes import Regimes, find_regimes
from causal_jax.learn.series.table import NO_WALLS, Rows, Table
from causal_jax.model.causes import MAX_LOGIT
from causal_jax.model.encoding import Encoding
from causal_jax.model.factored import Factored
from causal_jax.model.mechanisms import CURVES, Mechanisms, networks
from causal_jax.model.model import Model
from causal_jax.model.support import Support
from causal_jax.training import log as logs
from causal_jax.training.devices import round_batch
from causal_jax.training.layers import Params, draw_params
from causal_jax.training.log import CHUNK
from causal_jax.training.regression import Mlp, minimise

_CANDIDATES = 24
_RATE, _BATCH, _EPOCHS = 1e-2, 128, 40
_MOST_WORK = 200_000  # Updates times effects.
_BLOCKS = 24  # Of the training rows. Every sixth checks the networks.
_GAP_FRAMES = 2  # Kept beyond the longest lag, to fill a gap from.


def fit_mechanisms(run: Run, table: Table, graph: Graph) -> Model:
    train, count, stages = table.train, table.count, len(run.log.stages)
    links = [link for link in graph.links if max(link.cause, link.effect) < count]
    regimes = _find_regimes(table, graph, [(link.cause, link.effect) for link in links])
    logits = special.logit(graph.chances.clip(special.expit(-2 * MAX_LOGIT))).T
    logits[range(count), range(count)] = -np.inf
    acted, rates, shares = np.full(count, -MAX_LOGIT), *np.zeros((2, count, count))
    for link in graph.links:
        logit = min(MAX_LOGIT, (link.evidence - parents.threshold(table)) / 2 + 1e-3)
        if link.effect < count <= link.cause:
            acted[link.effect] = max(acted[link.effect], logit)
        elif link.effect < count:
            logits[link.effect, link.cause] = logit
    most = max(1, (logits >= 0).sum(1).max())
    senders = np.argsort(-logits, 1)[:, : max(most, min(count - 1, _CANDIDATES))]
    gates = dict[tuple[int, int], np.ndarray]()
    for link, on, rate, share in zip(links, regimes.on.T, *regimes[1:], strict=True):
        rates[link.effect, link.cause], shares[link.effect, link.cause] = rate, share
        gates |= {(link.cause, link.effect): on} if rate else {}

    read = [sorted({slot for term in terms for slot in term.slots}) for terms in graph.terms]
    slots = np.zeros((len(read), max(1, *map(len, read))), np.int32)
    owners = np.full_like(slots, NOBODY)
    for j, own in enumerate(read):
        slots[j] = np.resize(own or [table.actions + j % count], slots.shape[1])
        for s, source in enumerate(table.source[slots[j]] if j < count else ()):
            if source != j:
                owners[j, s] = (
                    most + source - count if source >= count else (senders[j] == source).argmax()
                )
    params, x, errors = _fit_terms(table, graph, slots, gates)
    network, gain = _fit_networks(run, x, errors, train.known.T)
    logits, sizes, rates, shares = (
        np.take_along_axis(v, senders, 1) for v in (logits, graph.sizes.T, rates, shares)
    )
    alone = [forecast_errors(table, train, j, graph.own[j]) for j in range(count)]
    causes = Mechanisms(
        params={**params, "network": network, "gain": gain},
        sources=table.sources,
        slots=slots,
        owners=owners,
        senders=senders.astype(np.int32),
        logits=np.column_stack([logits, acted]),
        sizes=sizes * (logits < 0),
        alone=_deviation(np.array(alone), train.known.T[:count]),
        noise=_deviation(errors[:count], train.known.T[:count]),
        rates=rates[:, :most],
        shares=shares[:, :most],
        rewards=table.rewards,
        width=_width(run),
        parents=int(most),
        switches=bool(gates),
    )
    gaps = _GAP_FRAMES * (not train.known.all())
    return assemble(table, causes, int(table.lag[slots].max()) + gaps).replace(
        config=run.config, curves=logs.curves(run.log.stages[stages:])
    )


def forecast_errors(table: Table, rows: Rows, effect: int, terms: list[Term]) -> np.ndarray:
    """`[R]`, on `rows`, of these terms as fitted to the training rows. Zero where not known."""
    train, known = table.train, table.train.known[:, effect]
    weights = stepwise.fit(parents.design(train, terms)[known], train.effects[known, effect])
    errors = rows.effects[:, effect] - parents.design(rows, terms) @ weights
    return np.asarray(errors * rows.known[:, effect])


def _find_regimes(table: Table, graph: Graph, links: list[tuple[int, int]]) -> Regimes:
    train, source = table.train, table.source
    brought, errors = np.zeros((2, len(train.step), len(links)))
    effects = [effect for _, effect in links]
    for effect in set(effects):
        terms, known = graph.terms[effect], train.known[:, effect]
        x, y = parents.design(train, terms), train.effects[:, effect]
        weights = stepwise.fit(x[known], y[known])
        for i in np.flatnonzero(np.equal(effects, effect)):
            part = x @ (weights * [0, *(links[i][0] in source[[*term.slots]] for term in terms)])
            brought[:, i], errors[:, i] = part - part.mean(), y - x @ weights
    return find_regimes(brought, errors, train.known[:, effects])


def _fit_terms(
    table: Table, graph: Graph, slots: np.ndarray, gates: dict[tuple[int, int], np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Their weights, each effect's gated slots `[M, S, R]`, and the errors `[M, R]` left."""
    (effects, size), train, source = slots.shape, table.train, table.source
    bias, weights = np.zeros(effects), np.zeros((effects, CURVES + size, size))
    x, errors = train.slots.T[slots], np.zeros((effects, len(train.step)), np.float32)
    for j, terms in enumerate(graph.terms):
        switched = {slot: gates[source[slot], j] for slot in slots[j] if (source[slot], j) in gates}
        terms = terms + [Term(slot, 0) for slot in switched]
        columns, known = parents.design(train, terms), train.known[:, j]
        for slot, on in switched.items():
            x[j, slots[j] == slot] *= on
            columns[:, [False, *(slot in term.slots for term in terms)]] *= on[:, None]
        found = stepwise.fit(columns[known], train.effects[known, j])
        bias[j], errors[j] = found[0], known * (train.effects[:, j] - columns @ found)
        place = slots[j].tolist().index
        for term, weight in zip(terms, found[1:], strict=True):
            row = term.curve if term.other is None else CURVES + place(term.other)
            weights[j, row, place(term.slot)] = weight
    params = {"bias": bias, "curves": weights[:, :CURVES], "products": weights[:, CURVES:]}
    return {name: value.astype(np.float32) for name, value in params.items()}, x, errors


def _fit_networks(
    run: Run, x: np.ndarray, errors: np.ndarray, known: np.ndarray
) -> tuple[Params, np.ndarray]:
    """Their weights, and the gain on each: as much of it as holds on rows that it has not seen."""
    (effects, _, total), scale, width = x.shape, _deviation(errors, known), _width(run)
    checks = np.arange(total) * _BLOCKS // total % 6 == 5
    y, rows, size = errors / scale[:, None], np.flatnonzero(~checks), round_batch(_BATCH)

    def draw() -> list[np.ndarray]:
        index = run.rng.choice(rows, (CHUNK, size))
        return [np.moveaxis(v[..., index], -2, 0) for v in (x, y, known)]

    shapes = jax.eval_shape(Mlp(width, 1).init, jax.random.key(0), x[0, :, :1])
    params = jax.tree.map(lambda *v: np.stack(v), *(draw_params(shapes, run.rng) for _ in x))
    updates = min(run.config.updates, _EPOCHS * total // _BATCH, _MOST_WORK // effects)
    params = minimise(_Loss(width), params, draw, updates, _RATE, run.log)
    guess = np.asarray(jax.jit(networks, static_argnums=2)(params, x[..., checks], width))
    guess = guess * known[:, checks]
    agreement = guess * y[:, checks]
    gain = (agreement.sum(1) - np.linalg.norm(agreement, axis=1)) / (np.square(guess).sum(1) + 1e-9)
    return params, np.asarray(scale * gain.clip(0, 1), np.float32)


@dataclasses.dataclass(frozen=True)
class _Loss:
    width: int

    def __call__(self, params: Params, carry: None, batch: list) -> tuple[jax.Array, tuple]:
        x, y, known = batch
        loss = jnp.mean(known * jnp.square(networks(params, x, self.width) - y))
        return loss, (carry, {"dynamics_loss": loss})


def assemble(table: Table, causes: Mechanisms | Factored, frames: int) -> Model:
    """A model that reads so many `frames`. The schema's units are all the encoding it needs."""
    schema, count, train = table.schema, table.count, table.train
    spread = np.nan_to_num(table.sources.spread[count:], posinf=0)
    actions = train.slots[:, : table.actions] * spread + table.sources.centre[count:]
    actions = actions.reshape(-1, schema.actions) if schema.actions else actions
    limits = np.column_stack([[-1, 1], [actions.min(0), actions.max(0)]])
    ones = np.ones(1 + schema.actions)
    return Model(
        schema.replace(filter=schema.filter.replace(frames=min(schema.window, frames))),
        Encoding(
            1.0, 1.0, NO_WALLS, 0 * ones, ones, np.zeros((2, 1)), ones[:1], None, schema.layout
        ),
        Support(limits, closest=0.0, reach=np.inf, inset=None),
        causes,
    )


def _width(run: Run) -> int:
    return 2 * run.config.width // 3


def _deviation(errors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`[M]`, of `errors [M, R]`."""
    deviation = np.sqrt(np.square(errors).sum(1) / known.sum(1).clip(1))
    return np.asarray(np.maximum(deviation, 1e-6), np.float32)

"""The choice between gated and smooth causes, by held-out score."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.analysis.verdict import SIGMAS, Evidence, examine
from causal_jax.learn.gated import choose_chains
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.smooth import fit_smooth
from causal_jax.learn.table import Table
from causal_jax.model.encoding import PAST_FIELDS, Batch
from causal_jax.model.gated import Gated, passing_distance

_LEFT_BY_CLEAR_EDGES = 0.2  # Of the error without edges.
_LEFT_BY_NOTABLE_EDGES = 0.9
_FAR_WORSE = 1.5
_TIE = 1.1  # Gated causes win a tie, since their edges say more.
ENOUGH_OBJECTS = 10_000  # Held-out object-steps, for one test.
_TRIED_OBJECTS = 150_000
_RINGS, _EXCEPTIONAL = 20, 0.1  # The latter is of the largest share of pairs that have an edge.
_LEAST_EDGES = 100
_LEAST_OF_A_TYPE = 200  # Held-out object-steps.
_LESS_HELPFUL = 2 / 3  # Of the gain of the nearer edges over the own past.
_LEAST_CUT = 0.2  # Of the edges. A thin rim of weak ones is no sign of a fault.


def select(
    run: Run, gated: Fit, test: Callable[[Run, Fit], Evidence | None] = examine
) -> tuple[Fit, Evidence | None]:
    """The fit that the data chooses, with the evidence for its verdict. `test` is for `gated`."""
    if not run.parts.learner.selects:
        return gated, examine(run, gated)
    gated = gated._replace(model=choose_chains(run, gated.model))
    first = test(run, gated)
    # Where the present state explains nearly all, the past could only hide a sender, by giving
    # away the force that it has been exerting.
    if not first or (first.interacts and first.error < _LEFT_BY_CLEAR_EDGES * first.error_alone):
        return gated, first
    smooth = fit_smooth(run, gated.model) if gated.model.schema.layout.position else None
    second = smooth and examine(run, smooth)
    if not smooth or not second:
        return gated, first
    if smooth.partnered and not second.common_cause:
        third = examine(run, smooth._replace(model=smooth.partnered))
        second = third if third and (third.interacts or not second.interacts) else second
    if (limited := _limit_contact(run, gated, second)) is not gated:
        first = test(run, limited) or first
    if first.interacts and _explains_a_type(first, second):
        return first.fit, first
    if first.error > _FAR_WORSE * second.error_alone:
        first = dataclasses.replace(first, loses_to=("own_past_alone",))
    if second.company.sigmas <= SIGMAS and (first.loses_to or first.company.sigmas <= SIGMAS):
        second = _look_again(run, second)
    if first.interacts and second.interacts:
        notable = first.error < _LEFT_BY_NOTABLE_EDGES * first.error_alone
        best = first if first.error < (_TIE if notable else 1 / _TIE) * second.error else second
    elif first.loses_to and first.company.sigmas < 2 * SIGMAS:
        best = second  # A neighbour may stand in for the past that the gated causes lack.
    else:
        best = max(first, second, key=_standing)
    return best.fit, best


def _explains_a_type(gated: Evidence, smooth: Evidence) -> bool:
    """Whether gated edges forecast some type of object far better than anything else does.

    Summed over all types, a ball's rare hits are lost beside the jitter of the paddles.
    """
    ours, theirs = gated.held_out.types, smooth.held_out.types
    for kind in range(len(gated.fit.model.schema.type_names)):
        if min((ours == kind).sum(), (theirs == kind).sum()) >= _LEAST_OF_A_TYPE:
            error, alone = (
                np.square(x[ours == kind]).mean() for x in (gated.errors, gated.errors_alone)
            )
            if _FAR_WORSE * error < min(alone, np.square(smooth.errors[theirs == kind]).mean()):
                return True
    return False


def _look_again(run: Run, evidence: Evidence) -> Evidence:
    """Adds a test on half of the training data, of causes fitted to the other half.

    The held-out part of a small recording is too little to show a weak influence. No model that
    is tested has seen the frames of its own test or of a later one, so the two tests add up.
    """
    if len(evidence.held_out.rows) > ENOUGH_OBJECTS:
        return evidence
    fit = fit_smooth(
        half := dataclasses.replace(run, corpus=run.corpus.halved()), evidence.fit.model
    )
    if fit and fit.partnered and evidence.fit.model.has_links:
        fit = fit._replace(model=fit.partnered)
    more = fit and examine(half, fit)
    return pool_tests(evidence, more) if more else evidence


def pool_tests(evidence: Evidence, more: Evidence) -> Evidence:
    """With the gains of `more`, which is of a model fitted to half of the training data."""
    share, shared = share_of_second(evidence, more), evidence.gains.keys() & more.gains.keys()
    pooled = {name: evidence.gains[name].pooled(more.gains[name], share) for name in shared}
    return dataclasses.replace(evidence, gains=more.gains | evidence.gains | pooled)


def share_of_second(evidence: Evidence, more: Evidence) -> float:
    """The second model had half the data to learn from, so its rows count for less."""
    return len(more.held_out.rows) / (len(more.held_out.rows) + 2 * len(evidence.held_out.rows))


def _standing(evidence: Evidence) -> tuple[bool, bool, bool, float]:
    sigmas, error = evidence.company.sigmas, min(evidence.error, evidence.error_alone)
    return evidence.interacts, sigmas > SIGMAS, sigmas > SIGMAS - 1, -error


def _limit_contact(run: Run, gated: Fit, smooth: Evidence) -> Fit:
    """Drops the gated edges from afar, if they are exceptions and add little to the own past.

    A ball that has just hit another slides for a while, and the other is then only a reminder.
    """
    model, causes, held_out = gated.model, gated.model.causes, smooth.held_out
    assert isinstance(causes, Gated)
    count = min(causes.candidates, run.corpus.crowd - 1)
    frames = run.corpus.draw(model.schema, count, run.rng, most=_TRIED_OBJECTS)
    train = Table.encode(run.corpus.read(model.schema, frames, count), model.schema, model.encoding)
    distance, is_edge = train.map(functools.partial(_edges, causes), np.flatnonzero(train.usable))
    if is_edge.sum() < _LEAST_EDGES:
        return gated
    # Rings that each hold the same number of edges, and the share of their pairs that have one.
    limits = np.quantile(distance[is_edge], np.linspace(0, 1, _RINGS + 1))
    edges, pairs = (np.histogram(x, limits)[0] for x in (distance[is_edge], distance))
    share = edges / pairs.clip(1)
    rings = 1 + np.flatnonzero(share >= _EXCEPTIONAL * share.max())[-1]
    if rings > _RINGS * (1 - _LEAST_CUT):
        return gated

    nodes = held_out.table.nodes
    nodes = nodes._replace(**{name: getattr(nodes, name)[:, :0] for name in PAST_FIELDS})
    test = dataclasses.replace(
        held_out.table, nodes=nodes, senders=held_out.table.senders[:, :count]
    )
    distance, is_edge = test.map(functools.partial(_edges, causes), held_out.rows)
    alone, together = (
        np.log1p(np.square(x).sum(1)) for x in (smooth.errors_alone, held_out.errors(causes, test))
    )
    near = (is_edge & (distance <= limits[rings])).any(0)
    gain, far = alone - together, is_edge.any(0) & ~near
    if gain[far].sum() * near.sum() > _LESS_HELPFUL * gain[near].sum() * far.sum():
        return gated
    return gated._replace(model=model.replace(causes=causes.replace(contact=float(limits[rings]))))


@jax.jit
def _edges(causes: Gated, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """`[K, B]` each: how close each pair passes, and whether it has an edge."""
    distance = jnp.where(batch.valid, passing_distance(batch), jnp.inf)
    return distance, causes(batch).expected[: len(distance)]

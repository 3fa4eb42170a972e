"""The choice between gated and smooth causes, by held-out score."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.analysis.company import HeldOut, within_reach
from causal_jax.analysis.verdict import SIGMAS, Evidence, examine
from causal_jax.learn.gated import choose_chains
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.smooth import fit_smooth
from causal_jax.learn.table import Table
from causal_jax.model.encoding import Batch
from causal_jax.model.gated import Gated, passing_distance

_LEFT_BY_CLEAR_EDGES = 0.2  # Of the error without edges.
_LEFT_BY_NOTABLE_EDGES = 0.9
_TIE = 1.1  # Gated causes win a tie, since their edges say more.
_ENOUGH_OBJECTS = 10_000  # Held-out object-steps, for one test.
_TRIED_OBJECTS = 150_000
_LEAST_CUT = 0.2  # Of the edges. A thin rim of weak ones is no sign of a fault.


def select(run: Run, gated: Fit) -> tuple[Fit, Evidence | None]:
    """The fit that the data chooses, with the evidence for its verdict."""
    if not run.parts.learner.selects:
        return gated, examine(run, gated)
    gated = gated._replace(model=choose_chains(run, gated.model))
    first = examine(run, gated)
    # Where the present state explains nearly all, the past could only hide a sender, by giving
    # away the force that it has been exerting.
    if not first or (first.interacts and first.error < _LEFT_BY_CLEAR_EDGES * first.error_alone):
        return gated, first
    smooth = fit_smooth(run, gated.model) if gated.model.schema.layout.position else None
    second = smooth and examine(run, smooth)
    if not smooth or not second:
        return gated, first
    if (limited := _limit_contact(run, gated, smooth)) is not gated:
        first = examine(run, limited) or first
    if max(first.company.sigmas, second.company.sigmas) <= SIGMAS:
        second = _look_again(run, second)
    import os
    if os.environ.get("DBG"):
        for e in (first, second): print(type(e.fit.model.causes).__name__, round(e.error,3), round(e.error_alone,3), {k:(round(v.value,4),round(v.sigmas,1)) for k,v in e.gains.items()}, round(e.shared.value,3), e.frame_wide, getattr(e.fit.model.causes,'contact',None), flush=True)
    if first.interacts and second.interacts:
        notable = first.error < _LEFT_BY_NOTABLE_EDGES * first.error_alone
        best = first if notable and first.error < _TIE * second.error else second
    else:
        best = max(first, second, key=_standing)
    return best.fit, best


def _look_again(run: Run, evidence: Evidence) -> Evidence:
    """Adds a test on half of the training data, of causes fitted to the other half.

    The held-out part of a small recording is too little to show a weak influence. No model that
    is tested has seen the frames of its own test or of a later one, so the two tests add up.
    """
    if len(evidence.held_out.rows) > _ENOUGH_OBJECTS:
        return evidence
    fit = fit_smooth(half := dataclasses.replace(run, corpus=run.corpus.halved()), evidence.fit.model)
    more = fit and examine(half, fit)
    if not more:
        return evidence
    import os
    if os.environ.get("DBG"): print("again", evidence.company, more.company)
    # The second model had half the data to learn from, so its rows count for less.
    share = len(more.held_out.rows) / (len(more.held_out.rows) + 2 * len(evidence.held_out.rows))
    shared = evidence.gains.keys() & more.gains.keys()
    pooled = {name: evidence.gains[name].pooled(more.gains[name], share) for name in shared}
    return dataclasses.replace(evidence, gains=more.gains | evidence.gains | pooled)


def _standing(evidence: Evidence) -> tuple[bool, bool, float]:
    helps = evidence.company.sigmas > SIGMAS
    return evidence.interacts, helps, -min(evidence.error, evidence.error_alone)


def _limit_contact(run: Run, gated: Fit, smooth: Fit) -> Fit:
    """Drops the gated edges from afar if they predict no better than the object's own past.

    A ball that has just hit another slides for a while, and the other is then only a reminder.
    """
    model, causes, schema = gated.model, gated.model.causes, smooth.model.schema
    assert isinstance(causes, Gated)
    count = min(causes.candidates, run.corpus.crowd - 1)
    frames = run.corpus.draw(schema, count, run.rng, most=_TRIED_OBJECTS)
    table = Table.encode(run.corpus.read(schema, frames, count), schema, model.encoding)
    tried = HeldOut(model, run.corpus, within_reach(model, table))
    distance = tried.table.map(functools.partial(_nearest_parent, causes), tried.rows)
    with_edges, with_past = (
        np.square(tried.errors(*x), dtype=float).sum(1)
        for x in ((causes, tried.table), (smooth.alone, table.alone()))
    )
    if not np.isfinite(distance).any():
        return gated
    shares = np.arange(0.1, 1.01 - _LEAST_CUT, 0.025)
    for limit in np.quantile(distance[np.isfinite(distance)], shares).tolist():
        beyond = np.isfinite(distance) & (distance > limit)
        if tried.mean(beyond * (with_past - with_edges)).sigmas < SIGMAS:
            return gated._replace(model=model.replace(causes=causes.replace(contact=limit)))
    return gated


@jax.jit
def _nearest_parent(causes: Gated, batch: Batch) -> jax.Array:
    """`[B]`, the least `passing_distance` of a parent. Infinite without one."""
    parents = causes(batch).expected[: len(batch.valid)]
    return jnp.where(parents, passing_distance(batch), jnp.inf).min(0)

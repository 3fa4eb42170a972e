"""The choice between gated and smooth causes, by held-out score."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from causal_jax.analysis.company import HeldOut
from causal_jax.analysis.verdict import SIGMAS, Evidence, examine
from causal_jax.learn.gated import choose_chains
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.smooth import fit_smooth
from causal_jax.learn.table import Table
from causal_jax.model.encoding import PAST_FIELDS, Batch
from causal_jax.model.gated import Gated, passing_distance
from causal_jax.model.model import Model

_LEFT_BY_CLEAR_EDGES = 0.2  # Of the error without edges.
_LEFT_BY_NOTABLE_EDGES = 0.9
_FAR_WORSE = 1.5
_TIE = 1.1  # Gated causes win a tie, since their edges say more.
ENOUGH_OBJECTS = 10_000  # Held-out object-steps, for one test.
_PROMISING = 1.0  # Standard errors. Gated causes with fewer are not worth a second test.
_TRIED_OBJECTS = 150_000
_RINGS, _EXCEPTIONAL = 20, 0.1  # The latter is of the largest share of pairs that have an edge.
_LEAST_EDGES = 100
_SUDDEN = 0.1  # The share of steps without an edge whose errors count as sudden.
_HOPELESS = 4  # Times the size of the error that the own past leaves.
_LESS_HELPFUL = 2 / 3  # Of the gain of the nearer edges over the own past.
_LEAST_CUT = 0.2  # Of the edges. A thin rim of weak ones is no sign of a fault.


def select(run: Run, gated: Fit, halved: Evidence | None = None) -> tuple[Fit, Evidence | None]:
    """The fit that the data chooses, with the evidence for its verdict.

    `halved` is the second test of the gated causes, if it was already made. See `_look_again`.
    """
    if not run.parts.learner.selects:
        return gated, examine(run, gated)

    def test(fit: Fit) -> Evidence | None:
        evidence = examine(run, fit)
        return pool_tests(evidence, halved) if evidence and halved else evidence

    def retest(evidence: Evidence) -> Evidence:
        is_due = not halved and not evidence.loses_to and evidence.company.sigmas > _PROMISING
        return _look_again(run, evidence, run.parts.learner) if is_due else evidence

    gated = gated._replace(model=choose_chains(run, gated.model))
    first = test(gated)
    # Where the present state explains nearly all, the past could only hide a sender, by giving
    # away the force that it has been exerting.
    if not first or (first.interacts and first.error < _LEFT_BY_CLEAR_EDGES * first.error_alone):
        return gated, first
    smooth = fit_smooth(run, gated.model) if gated.model.schema.layout.position else None
    second = smooth and examine(run, smooth)
    if not smooth or not second:
        return gated, retest(first)
    if smooth.partnered and not second.common_cause:
        third = examine(run, smooth.partnered)
        second = third if third and _favours_partners(second, third) else second
    if (limited := _limit_contact(run, gated, second)) is not gated:
        first = test(limited) or first
    sudden = _marks_sudden_changes(first, second)
    if sudden and first.interacts:
        return first.fit, first
    if not sudden and first.error > _FAR_WORSE * second.error_alone:
        first = dataclasses.replace(first, loses_to=("own_past_alone",))
    if first.loses_to or first.company.sigmas <= SIGMAS:
        second = _look_again(run, second, functools.partial(_fit_like, second.fit.model))
    if sudden and second.interacts:
        # A few contacts are too little for a test of the gated causes. Once the smooth ones have
        # shown that the objects interact, they are enough to say how.
        gains = second.gains | {"no_edges": first.gains["no_edges"]}
        return first.fit, dataclasses.replace(first, gains=gains, frame_wide=second.frame_wide)
    best = _prefer(first if second.interacts else retest(first), second)
    return best.fit, best


def _favours_partners(shared: Evidence, partnered: Evidence) -> bool:
    if shared.interacts:
        return partnered.interacts and partnered.company.value > _FAR_WORSE * shared.company.value
    return partnered.company.sigmas > shared.company.sigmas


def _prefer(gated: Evidence, smooth: Evidence) -> Evidence:
    if gated.interacts and smooth.interacts:
        notable = gated.error < _LEFT_BY_NOTABLE_EDGES * gated.error_alone
        return gated if gated.error < (_TIE if notable else 1 / _TIE) * smooth.error else smooth
    if gated.loses_to and gated.company.sigmas < 2 * SIGMAS:
        return smooth  # A neighbour may stand in for the past that the gated causes lack.
    return max(gated, smooth, key=_standing)


def _marks_sudden_changes(gated: Evidence, smooth: Evidence) -> bool:
    """Whether gated edges fall where some type of object does what its own past cannot foresee.

    Errors summed over all steps cannot tell: a few collisions are lost beside the noise, and a
    ball's hits beside the jitter of the paddles. So each stretch of a track that has edges counts
    once, and most must be sudden, by more than chance.
    """
    held_out, causes = smooth.held_out, gated.fit.model.causes
    assert isinstance(causes, Gated)
    _, is_edge, errors = _forecast(causes, held_out)
    together, alone = (np.linalg.norm(x, axis=1) for x in (errors, smooth.errors_alone))
    excess = together - _HOPELESS * alone
    for kind in np.unique(held_out.types):
        marked, others = ((held_out.types == kind) & (is_edge.any(0) == x) for x in (True, False))
        # A braking car is hard to foresee too, but its own past still does far better.
        if marked.any() and others.any() and np.median(excess[marked]) < 0:
            is_sudden = alone[marked] > np.quantile(alone[others], 1 - _SUDDEN)
            _, stretch = np.unique(held_out.groups["object_stretches"][marked], return_inverse=True)
            sudden = np.bincount(stretch, is_sudden) >= np.bincount(stretch) / 2
            # Both ends of a collision are marked, and are one piece of evidence.
            by_chance = special.bdtrc((sudden.sum() - 1) // 2, (len(sudden) + 1) // 2, _SUDDEN)
            if sudden.mean() > 0.5 and by_chance < special.ndtr(-SIGMAS):
                return True
    return False


def _look_again(run: Run, evidence: Evidence, refit: Callable[[Run], Fit | None]) -> Evidence:
    """If the test fell short, adds one on half of the training data, of a `refit` to the rest.

    The held-out part of a small recording is too little to show a weak or a rare influence. No
    model that is tested has seen the frames of its own test or of a later one, so they add up.
    """
    if evidence.company.sigmas > SIGMAS or len(evidence.held_out.rows) > ENOUGH_OBJECTS:
        return evidence
    fit = refit(half := dataclasses.replace(run, corpus=run.corpus.halved(), observe=None))
    more = fit and examine(half, fit)
    return pool_tests(evidence, more) if more else evidence


def _fit_like(model: Model, run: Run) -> Fit | None:
    fit = fit_smooth(run, model)
    return fit.partnered if fit and fit.partnered and model.has_links else fit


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
    model, causes = gated.model, gated.model.causes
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

    distance, is_edge, errors = _forecast(causes, smooth.held_out)
    alone, together = (np.log1p(np.square(x).sum(1)) for x in (smooth.errors_alone, errors))
    near = (is_edge & (distance <= limits[rings])).any(0)
    gain, far = alone - together, is_edge.any(0) & ~near
    if gain[far].sum() * near.sum() > _LESS_HELPFUL * gain[near].sum() * far.sum():
        return gated
    return gated._replace(model=model.replace(causes=causes.replace(contact=float(limits[rings]))))


def _forecast(causes: Gated, smooth: HeldOut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On the rows that test `smooth` causes, the `_edges [K, R]` and the errors `[R, D]`."""
    table, count = smooth.table, min(causes.candidates, smooth.corpus.crowd - 1)
    nodes = table.nodes._replace(**{x: getattr(table.nodes, x)[:, :0] for x in PAST_FIELDS})
    table = dataclasses.replace(table, nodes=nodes, senders=table.senders[:, :count])
    distance, is_edge = table.map(functools.partial(_edges, causes), smooth.rows)
    return distance, is_edge, smooth.score(causes, table).errors


@jax.jit
def _edges(causes: Gated, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """`[K, B]` each: how close each pair passes, and whether it has an edge."""
    distance = jnp.where(batch.valid, passing_distance(batch), jnp.inf)
    return distance, causes(batch).expected[: len(distance)]

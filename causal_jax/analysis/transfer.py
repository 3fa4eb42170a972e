"""What is kept of a source model, and whether to start from it at all, by held-out score."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from causal_jax.analysis.company import Estimate, HeldOut
from causal_jax.analysis.selection import ENOUGH_OBJECTS, select, share_of_second
from causal_jax.analysis.verdict import Evidence, examine
from causal_jax.learn import conversion
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.scoring import within_reach
from causal_jax.learn.table import Table
from causal_jax.learn.transfer import Carried, carry
from causal_jax.model import inference
from causal_jax.model.causes import MAX_LOGIT, Causes
from causal_jax.model.encoding import Batch
from causal_jax.model.gated import Gated
from causal_jax.model.model import Model
from causal_jax.training.identity import fingerprint
from causal_jax.training.loop import DivergedError

_NAMES = {"parents": "pairs", "walls": "walls", "own": "own_motion", "action": "action"}
# The standard errors by which a part must gain to count as changed. Further training mostly harms
# a g that was right, so less is needed there.
_SIGMAS = {"when": 1.0, "effect": 2.0}
_TOLERANCE = 0.15  # Of an effect's size. What is right to within that has not changed.
_LEAST_GAIN = 0.03  # In nats, for each object-step in which something happens.

Report = dict[str, object]
Kept = set[tuple[str, str]]  # Kinds of slot, each with a part of it.


class _Trial(NamedTuple):
    """A carried fit, and what data that it was not trained on says of it."""

    carried: Carried
    evidence: Evidence


def identify(source: Model | None) -> str:
    """What a checkpoint knows its source by. It is the same before and after saving."""
    if source is None:
        return "None"
    numbers = [np.asarray(leaf, float) for leaf in jax.tree.leaves(source)]
    names = source.schema.feature_names, source.schema.type_names
    return fingerprint((numbers, names, source.has_edges))


def afresh(reason: str) -> Report:
    """The report of a run that kept nothing of its source."""
    return {"used": False, "explanation": f"Started afresh: {reason}.", "mechanisms": {}}


def transfer(run: Run, source: Model, fresh: Evidence | None) -> tuple[Evidence | None, Report]:
    """The evidence of `source` on the data, or `fresh` if that is no worse, and a report."""
    if reason := _obstacle(run, source):
        return fresh, afresh(reason)
    # With randomness of its own, a source that is not used changes nothing.
    run = dataclasses.replace(run, rng=run.rng.spawn(1)[0], observe=None)
    try:
        trials = _try(run, source) if fresh else []
    except DivergedError:
        return fresh, afresh("training from the source's weights diverged")
    if not fresh or not trials:
        return fresh, afresh("too few transitions are held out to judge the source by")
    kept, mechanisms = _keep_shared(source, trials)
    fit, *halves = (_restore(trial, kept) for trial in trials)

    _, carried = select(run, fit, trials[1].evidence if halves else None)
    if not carried or not carried.interacts or not isinstance(carried.fit.model.causes, Gated):
        return fresh, afresh("the source's edges do not pass the verdict's test on this data")
    gain = _gain_over(fresh, carried.fit.model)
    if halves and fresh.interacts and isinstance(fresh.fit.model.causes, Gated):
        # A few held-out contacts cannot tell two models apart, so both get the second test too.
        half = dataclasses.replace(run, corpus=run.corpus.halved())
        if rival := examine(half, run.parts.learner(half)):
            gain = gain.pooled(_gain_over(rival, halves[0].model), share_of_second(fresh, rival))
    figures = {"gain_over_fresh": gain._asdict()}
    if fresh.interacts and gain.value <= 0:
        return fresh, afresh("a fresh model predicts held-out steps better") | figures
    return carried, {
        "used": True,
        "explanation": _explain(mechanisms),
        "mechanisms": mechanisms,
        "length_ratio": carried.fit.model.encoding.length / source.encoding.length,
        **figures,
    }


def _obstacle(run: Run, source: Model) -> str | None:
    """Why nothing of `source` can be carried, if that is so."""
    if not isinstance(source.causes, Gated):
        return "only gated causes are carried, and the source has none"
    assert source.config is not None
    shape, axes = source.causes.networks.shape, len(run.corpus.schema.layout.position)
    if source.causes.networks != run.parts.networks(shape, source.config.width):
        return "the source has other networks than the default ones"
    if not source.encoding.judges_lone_pairs:
        return "the source's gates read a pointer or the order of the objects"
    if not source.has_edges:
        return "the source has no edges"
    if shape.axes != axes:
        return f"positions have {shape.axes} axes in the source, and {axes} in this data"
    return None


def _try(run: Run, source: Model) -> list[_Trial]:
    """A trial on the held-out data and, if that is small, another on half of the training data."""
    trials = []
    for corpus in (run.corpus, run.corpus.halved()):
        part = dataclasses.replace(run, corpus=corpus)
        carried = carry(part, source)
        evidence = carried and examine(part, carried.fit)
        if not carried or not evidence:
            break
        trials.append(_Trial(carried, evidence))
        if len(evidence.held_out.rows) > ENOUGH_OBJECTS:
            break
    return trials


def _keep_shared(source: Model, trials: Sequence[_Trial]) -> tuple[Kept, dict[str, Report]]:
    """The parts whose old weights fit held-out data about as well as the new, and a report."""
    (fit, _, has_new_outlines), held_out = trials[0].carried, trials[0].evidence.held_out
    shared, kept = conversion.shared_kinds(source, fit.model), set[tuple[str, str]]()
    eventful = np.square(held_out.table.change[held_out.rows]).sum(1).clip(max=1).mean()
    best, mechanisms = _fits(trials, kept), dict[str, Report]()
    for kind in conversion.kinds(fit.model.schema):
        gains, changed = {}, []
        for part in _SIGMAS if kind in shared else ():
            fits = _fits(trials, kept | {(kind, part)})
            gain = _pooled_mean(trials, [a - b for a, b in zip(best, fits, strict=True)])
            gains[part] = gain._asdict()
            if gain.sigmas > _SIGMAS[part] and gain.value > _LEAST_GAIN * eventful:
                changed.append(part)
            else:
                kept, best = kept | {(kind, part)}, fits
        changed += ["outlines"] * (kind == "parents" and has_new_outlines)
        status = "new" if kind not in shared else "changed" if changed else "kept"
        mechanisms[_NAMES[kind]] = {"status": status, "changed": changed, "gains": gains}
    return kept, mechanisms


def _restore(trial: _Trial, kept: Kept) -> Fit:
    """The trial's fit, with the source's weights for what is `kept`."""
    (fit, start, _), causes = trial.carried, trial.evidence.held_out.causes
    assert isinstance(causes, Gated)
    params = jax.tree.map_with_path(
        lambda path, old, new: old if _owner(path) in kept else new, start, causes.params
    )
    return fit._replace(model=fit.model.replace(causes=causes.replace(params=params)))


def _owner(path: tuple[jax.tree_util.DictKey, ...]) -> tuple[str, str]:
    """The kind of slot that the weight at `path` serves, and which part of it that is."""
    network, _, module = (str(entry.key) for entry in path[:3])
    kind = {"Context_0": "parents", "always": "own"}.get(module, module)
    return kind, "when" if network == "graph" else "effect"


def _fits(trials: Sequence[_Trial], kept: Kept) -> list[np.ndarray]:
    """For each trial, `_log_likelihood` of its held-out rows."""
    tests = [(trial.evidence.held_out, _restore(trial, kept).model.causes) for trial in trials]
    return [x.table.map(functools.partial(_log_likelihood, causes), x.rows) for x, causes in tests]


@jax.jit
def _log_likelihood(gated: Gated, batch: Batch) -> jax.Array:
    """`[B]`, of the change together with its likeliest causes, so that noise is judged too."""
    causes = gated(batch)
    assert isinstance(causes, Causes)
    mean, variance = causes.effects
    slack = _TOLERANCE**2 * jnp.square(mean).mean(0)
    causes = causes._replace(effects=causes.effects._replace(variance=variance + slack))
    active, _ = causes.infer(batch.change)
    mean, variance = inference.total(causes.base, causes.effects, active)
    logits = jnp.clip(jnp.where(active, causes.logits, -causes.logits), -MAX_LOGIT, MAX_LOGIT)
    prior = jnp.where(causes.valid, jax.nn.log_sigmoid(logits), 0).sum(0)
    return prior + inference.log_likelihood(batch.change[:, None] - mean, variance)[0]


def _pooled_mean(trials: Sequence[_Trial], values: Sequence[np.ndarray]) -> Estimate:
    """Over the rows of all trials."""
    means = np.array([t.evidence.held_out.mean(x) for t, x in zip(trials, values, strict=True)])
    value, error = means.T * [len(x) for x in values] / sum(map(len, values))
    return Estimate(float(value.sum()), float(np.linalg.norm(error)))


def _gain_over(fresh: Evidence, model: Model) -> Estimate:
    """How much better `model` forecasts the rows of `fresh`, in nats a number."""
    theirs, corpus = fresh.held_out, fresh.held_out.corpus
    count = min(model.causes.candidates, corpus.crowd - 1)
    sample = corpus.read(model.schema, theirs.table.frames, count, corpus.held_out)
    table = within_reach(model, Table.encode(sample, model.schema, model.encoding))
    scales = [x.encoding.scale[list(x.schema.layout.order)] for x in (model, theirs.model)]
    ours = HeldOut(model, corpus, table)
    errors = ours.real.errors * scales[0] / np.where(scales[1], scales[1], np.inf)
    before, after = (np.log1p(np.square(x).mean(1)) for x in (fresh.errors, errors))
    return theirs.mean(0.5 * (before - after))


def _explain(mechanisms: Mapping[str, Report]) -> str:
    groups: dict[object, list[str]] = {"kept": [], "changed": [], "new": []}
    for name, found in mechanisms.items():
        parts = found["changed"]
        assert isinstance(parts, list)
        groups[found["status"]].append(
            name.replace("_", " ") + f" ({', '.join(parts)})" * bool(parts)
        )
    listed = [f"{str(status).title()}: {', '.join(x)}." for status, x in groups.items() if x]
    return " ".join(["Started from the source model.", *listed])

"""Whether the found edges mean anything, judged on held-out data without any truth."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from causal_jax.analysis.baselines import baseline_errors
from causal_jax.analysis.company import Estimate, HeldOut, frame_sums
from causal_jax.data.trajectories import NOBODY
from causal_jax.learn.corpus import list_frames
from causal_jax.learn.run import Fit, Run
from causal_jax.learn.scoring import within_reach
from causal_jax.learn.table import Table
from causal_jax.model.model import Model

SIGMAS = 3.0  # Well under one test in a hundred passes by chance, and a run makes up to three.
WITHOUT_EDGES = ("no_interaction", "common_cause", "too_little_data")  # Verdicts.
_TESTED_PAIRS = 300_000
_LEAST_HELD_OUT, _LEAST_TRAINED_FOR_NONE = 20, 1000  # Transitions.
_LEAST_SHARED = 0.03  # A correlation.
_WORSE, _NEGLIGIBLE = 1.25, 0.02  # Times a baseline's error, and a share of the linear part's.
_MISSED_SWAPS = 0.1  # In nats a number, for each row that was found to be swapped.
_LEARNED_NUMBERS = 200  # About how many it takes to describe a rule between two objects.


class Verdict(NamedTuple):
    """A name, a sentence that explains it, and whether it lets the model keep its edges."""

    name: str
    explanation: str
    has_edges: bool


class Finding(NamedTuple):
    """A model that agrees with its verdict, the figures behind that, and more for the report."""

    model: Model
    verdict: Verdict
    figures: Mapping[str, object]
    details: Mapping[str, object]


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What held-out data says about one fit.

    Attributes:
      fit: the model, and its rival without edges.
      held_out: the data.
      errors, errors_alone: `[R, D]`, encoded, of each one's forecast of a step.
      gains: log-likelihood per number, over being alone and over each kind of other company.
      shared: the correlation of `errors_alone` across a frame.
      frame_wide: whether that is notable, and as high between any two as between neighbours.
      from_swaps: the gain that swapped names could give. Where some are found, others are missed.
      loses_to: simpler models that are already known to do far better.
    """

    fit: Fit
    held_out: HeldOut
    errors: np.ndarray
    errors_alone: np.ndarray
    gains: dict[str, Estimate]
    shared: Estimate
    frame_wide: bool
    from_swaps: float
    loses_to: tuple[str, ...] = ()

    @property
    def error(self) -> float:
        return float(np.square(self.errors, dtype=float).mean())

    @property
    def error_alone(self) -> float:
        return float(np.square(self.errors_alone, dtype=float).mean())

    @property
    def company(self) -> Estimate:
        """The gain over other times or, where episodes are too short, over other episodes."""
        return self.gains.get("other_times") or self.gains.get("other_episodes") or Estimate(0, 0)

    @property
    def common_cause(self) -> str | None:
        """What accounts for the objects' likeness in place of edges, if anything does."""
        senders, helps = self.gains.get("other_senders"), self.company.sigmas > SIGMAS
        if self.frame_wide and not (helps and senders and senders.sigmas > SIGMAS):
            return (
                "such as wind or camera shake: the objects' surprises are correlated across the "
                f"whole frame ({self.shared.value:.2f}), and any one tells as much as a neighbour"
            )
        if helps and self._may_be_scheduled:
            ours, theirs = self.company, self.gains["other_episodes"]
            if ours.value - theirs.value > 2 * np.hypot(ours.standard_error, theirs.standard_error):
                return "such as a shared schedule: the objects of another episode tell as much"
        return None

    @property
    def _may_be_scheduled(self) -> bool:
        gain = self.gains.get("other_episodes")
        return gain is not None and gain.sigmas < 2 and gain.value < self.company.value / 2

    @property
    def interacts(self) -> bool:
        gain = self.company
        doubtful = gain.value <= self.from_swaps or self._may_be_scheduled or self.common_cause
        return gain.sigmas > SIGMAS and not doubtful


def examine(run: Run, fit: Fit) -> Evidence | None:
    """None if too few transitions are held out for a test."""
    corpus, model = run.corpus, fit.model
    count = model.count_candidates(corpus.crowd)
    count = min(count, model.causes.candidates) if model.chains else count
    frames = list_frames(corpus.tests(_TESTED_PAIRS // max(5, count)))
    if len(frames) < _LEAST_HELD_OUT:
        return None
    sample = corpus.read(
        model.schema, frames, count, corpus.held_out, run.parts.learner.restrict(run)
    )
    table = within_reach(model, Table.encode(sample, model.schema, model.encoding))
    if table.usable.reshape(-1, table.crowd).any(1).sum() < _LEAST_HELD_OUT:
        return None
    held_out = HeldOut(model, corpus, table)
    together, errors = held_out.real
    alone, errors_alone = held_out.score(fit.alone, table.alone())
    shared, frame_wide = _shared_errors(held_out, errors_alone)
    gains = {"no_edges": held_out.mean(together - alone), "other_times": held_out.other_times()}
    if not gains["other_times"] or gains["other_times"].sigmas > 1:
        gains["other_episodes"] = held_out.other_episodes(run.rng)
    if frame_wide and model.schema.layout.position:
        gains["other_senders"] = held_out.other_senders(run.rng)
    elif frame_wide:
        gains["other_senders"] = held_out.beyond_frame_mean(errors, errors_alone)
    measured = {name: gain for name, gain in gains.items() if gain}
    from_swaps = _MISSED_SWAPS * corpus.set_aside["swaps"] / corpus.objects
    return Evidence(fit, held_out, errors, errors_alone, measured, shared, frame_wide, from_swaps)


def judge(run: Run, evidence: Evidence | None) -> tuple[Verdict, dict[str, object]]:
    """The verdict, and the figures behind it."""
    if evidence is None:
        reason = f"a test needs {_LEAST_HELD_OUT} held-out transitions"
        return Verdict("too_little_data", f"Too little data: {reason}.", False), {}
    held_out, trained = evidence.held_out, sum(int(train.sum()) for train in run.corpus.train)
    baselines = baseline_errors(run, held_out)
    # Against a common cause or none, the fair forecast may be the one without edges.
    errors = evidence.errors if evidence.error < evidence.error_alone else evidence.errors_alone
    better = [name for name, theirs in baselines.items() if _loses(held_out, errors, theirs)]
    better += evidence.loses_to
    tested = evidence.errors.size
    missable = max(
        2 * (SIGMAS + 1) / tested**0.5,
        (_LEARNED_NUMBERS / (run.corpus.objects * evidence.errors.shape[1])) ** 0.5,
        (2 * max(0, evidence.company.value + 2 * evidence.company.standard_error)) ** 0.5,
    )
    linear = float(np.square(held_out.table.change[held_out.rows], dtype=float).mean()) or 1.0
    squares = {"model": evidence.errors, "no_edges": evidence.errors_alone, **baselines}
    figures: dict[str, object] = {
        **{f"gain_over_{name}": gain._asdict() for name, gain in evidence.gains.items()},
        "shared_error_without_edges": evidence.shared._asdict(),
        "relative_errors": {
            n: float(np.square(x, dtype=float).mean() / linear) for n, x in squares.items()
        },
        "object_stretches": int(held_out.groups["object_stretches"].max()) + 1,
        "missable_influence": missable,
    }
    return _decide(evidence, better, trained, missable), figures


def _decide(evidence: Evidence, better: list[str], trained: int, missable: float) -> Verdict:
    company, cause = evidence.company, evidence.common_cause
    if cause and evidence.company.sigmas > SIGMAS:
        better = []  # A baseline that reads the wind from its neighbours shows no fault in the fit.
    if better:
        names = " and ".join(name.replace("_", " ") for name in better)
        reason = f"on held-out data the model loses to {names}, so its graph is not to be trusted"
        return Verdict("poor_fit", f"Poor fit: {reason}.", evidence.interacts)
    if cause:
        reason = f"Signs of a common cause in place of interaction, {cause}."
        return Verdict("common_cause", reason, False)
    if evidence.interacts:
        besides = " Their surprises are also alike across the frame, so a common cause may act too."
        reason = (
            "The objects interact: their real neighbours predict held-out steps better than other "
            f"company in the same place, by {company.value:.2g} nats a number, or "
            f"{company.sigmas:.1f} standard errors.{besides * evidence.frame_wide}"
        )
        return Verdict("interaction", reason, True)
    if company.sigmas > SIGMAS - 1:
        reason = "the real neighbours seem to predict better than other company, but within chance"
        if company.sigmas > SIGMAS:
            other = "swapped names" if company.value <= evidence.from_swaps else "a shared schedule"
            reason = f"the real neighbours predict a little better, but {other} could do that"
        return Verdict("too_little_data", f"Too little data: {reason}.", False)
    if trained < _LEAST_TRAINED_FOR_NONE or not evidence.gains.keys() - {"no_edges"}:
        reason = f"no evidence of interaction, but {trained} such transitions could easily hide it"
        return Verdict("too_little_data", f"Too little data: {reason}.", False)
    reason = (
        "No evidence of interaction: the real neighbours predict no better than other company. A "
        f"steady influence below about {missable:.2g} of the spread that an object's own past "
        "leaves could have been missed, and so could a larger one that is rare."
    )
    return Verdict("no_interaction", reason, False)


def pool(reports: Sequence[Mapping[str, object]]) -> dict[str, object]:
    """One verdict from the reports of several seeds: the majority's, or else too little data."""
    counts = collections.Counter(report["verdict"] for report in reports)
    (name, votes), total = counts.most_common(1)[0], len(reports)
    explanation = f"All {total} seeds say {name}."
    if votes < total:
        listed = ", ".join(f"{count} say {verdict}" for verdict, count in counts.most_common())
        name = name if 2 * votes > total else "too_little_data"
        explanation = f"The seeds disagree: {listed}. Together they say {name}."
    return {"verdict": name, "explanation": explanation, "seeds_agree": votes == total}


def _loses(held_out: HeldOut, errors: np.ndarray, baseline: np.ndarray) -> bool:
    """Clearly, in both squared and plain distance: the model is not fitted to either."""
    change = held_out.table.change[held_out.rows]
    ours, theirs, usual = (
        np.linalg.norm(x, axis=1).astype(float) for x in (errors, baseline, change)
    )
    return all(
        held_out.mean(
            ours**p - _WORSE ** (p / 2) * theirs**p - _NEGLIGIBLE * np.mean(usual**p)
        ).sigmas
        > 2
        for p in (1, 2)
    )


def _shared_errors(held_out: HeldOut, errors: np.ndarray) -> tuple[Estimate, bool]:
    """In the feature with most, the correlation of `errors [R, D]` between objects of a frame."""
    table, rows = held_out.table, held_out.rows
    limit = 3 * np.sqrt(np.square(errors).mean(0))
    errors, frame = np.clip(errors - np.median(errors, 0), -limit, limit), rows // table.crowd
    # Errors too small to be worth an edge say nothing.
    errors = (errors - errors.mean(0)) / np.sqrt(errors.var(0) + 1e-3)
    others = (frame_sums(errors, frame) - errors) / np.maximum(
        np.bincount(frame)[frame, None] - 1, 1
    )
    feature = (errors * others).mean(0).argmax()
    shared, by_row = held_out.mean((errors * others)[:, feature]), np.zeros(len(table.senders) + 1)
    by_row[rows] = errors[:, feature]
    neighbour = table.senders[rows, 0]
    near = (by_row[rows] * by_row[neighbour]).sum() / max(1, (neighbour != NOBODY).sum())
    return shared, shared.value > max(_LEAST_SHARED, float(near) / 2) and shared.sigmas > SIGMAS

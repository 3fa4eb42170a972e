"""Whether the found edges mean anything, judged on held-out data without any truth."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from causal_jax.data.trajectories import NOBODY
from causal_jax.local.forecast import Forecaster
from causal_jax.local.model import Outlook

_BLOCKS = 20  # Stretches of held-out time, taken as independent for the standard errors.
_SIGMAS = 3.0
_LEAST_GAIN, _LEAST_SHARED = 0.01, 0.03
_LEAST_HELD_OUT, _LEAST_TRAINED_FOR_NONE = 20, 1000  # Transitions.


class Residuals(NamedTuple):
    """Encoded errors `[M, D]` of three predictions, for M held-out objects."""

    with_edges: np.ndarray
    without_edges: np.ndarray
    other_senders: np.ndarray
    has_edge: np.ndarray  # [M]
    drivers: np.ndarray  # [M, X], the object's own state
    frame: np.ndarray  # [M]


class Estimate(NamedTuple):
    value: float
    standard_error: float

    def exceeds(self, least: float) -> bool:
        return self.value >= least and self.value > _SIGMAS * self.standard_error


def residuals(
    outlook: Outlook,
    forecaster: Forecaster,
    rival: Forecaster,
    direct: int,
    drivers: np.ndarray,
    rng: np.random.Generator,
) -> Residuals:
    """Compares the outlook with `rival`, which has no edges, and with other senders for g's."""
    pool, frame, usable = outlook.pool, outlook.scenes.frame, outlook.pool.usable
    found = outlook.edge_probs >= 0.5
    pool = pool.with_senders(pool.senders[:, :direct])

    # Anyone in the frame but the object and its parent. A pair alone has nobody else.
    counts = np.bincount(frame)
    start, others = (np.cumsum(counts) - counts)[frame, None], counts[frame, None] - 2
    strangers = start + (rng.random(pool.senders.shape) * others).astype(int)
    for taken in np.sort(np.broadcast_arrays(np.arange(len(frame))[:, None], pool.senders), 0):
        strangers += strangers >= taken
    swappable = found[:, :direct] & (others > 0) & (pool.senders != NOBODY)

    predictions = (
        outlook.change,
        rival.obey(pool, np.zeros_like(swappable)),
        forecaster.obey(pool.with_senders(strangers), swappable),
    )
    with_edges, without_edges, swapped = ((pool.change - p)[usable] for p in predictions)
    return Residuals(
        with_edges,
        without_edges,
        swapped,
        np.asarray(found[usable].any(1)),
        drivers[usable],
        frame[usable],
    )


def judge(parts: Sequence[Residuals], trained_transitions: int) -> dict[str, Any]:
    """The verdict, a sentence that explains it, and the evidence behind it."""
    seen = Residuals(*map(np.concatenate, zip(*parts, strict=True)))
    frame = np.cumsum(np.concatenate([np.diff(part.frame, prepend=-1) > 0 for part in parts])) - 1
    frames = frame.max(initial=-1) + 1
    if frames < _LEAST_HELD_OUT:
        reason = f"only {frames} held-out transitions, and a test needs {_LEAST_HELD_OUT}"
        return {"verdict": "too_little_data", "explanation": f"Too little data: {reason}."}
    block, counts = frame * _BLOCKS // frames, np.bincount(frame)[frame, None]
    worst = np.square(seen.without_edges).sum(1).max()

    def share(part: np.ndarray, whole: np.ndarray) -> Estimate:
        top, bottom = np.bincount(block, part), np.bincount(block, whole)
        value = top.sum() / (bottom.sum() or 1)
        spread = np.std(top - value * bottom, ddof=1) * _BLOCKS**0.5
        return Estimate(float(value), float(spread / (bottom.sum() or 1)))

    def size(error: np.ndarray) -> np.ndarray:
        # A stranger can give any wild prediction, and one such must not drown the test.
        return np.minimum(np.square(error, dtype=float).sum(1), worst)

    def gain(better: np.ndarray, worse: np.ndarray, whole: np.ndarray) -> Estimate:
        # Only where g gave an edge, so that a better own term cannot pass for interaction.
        return share(seen.has_edge * (size(worse) - size(better)), size(whole))

    def shared(error: np.ndarray) -> Estimate:
        """The correlation of errors between objects of a frame, in the feature with most."""
        error = np.clip(error - error.mean(0), -3, 3)
        products = error * (_frame_sums(error, frame) - error) / np.maximum(counts - 1, 1)
        # Errors too small to be worth an edge say nothing.
        return max(map(share, products.T, error.T**2 + 1e-3))

    def without_common(error: np.ndarray) -> np.ndarray:
        """The error left once the frame's mean, and any bias by own state, are taken out."""
        error, drivers = (x - _frame_sums(x, frame) / counts for x in (error, seen.drivers))
        return error - drivers @ np.linalg.lstsq(drivers, error, rcond=1e-6)[0]

    controlled = [without_common(error) for error in (seen.with_edges, seen.without_edges)]
    evidence = {
        "gain_over_no_edges": gain(seen.with_edges, seen.without_edges, seen.without_edges),
        "gain_over_other_senders": gain(seen.with_edges, seen.other_senders, seen.other_senders),
        "gain_over_common_cause": gain(controlled[0], controlled[1], seen.without_edges),
        "shared_error_without_edges": shared(seen.without_edges),
        "shared_error_with_edges": shared(seen.with_edges),
    }
    verdict, explanation = _decide(trained_transitions, **evidence)
    figures = {name: estimate._asdict() for name, estimate in evidence.items()}
    return {"verdict": verdict, "explanation": explanation, "evidence": figures}


def _decide(
    trained_transitions: int,
    gain_over_no_edges: Estimate,
    gain_over_other_senders: Estimate,
    gain_over_common_cause: Estimate,
    shared_error_without_edges: Estimate,
    shared_error_with_edges: Estimate,
) -> tuple[str, str]:
    helps = all(gain.exceeds(_LEAST_GAIN) for gain in (gain_over_no_edges, gain_over_other_senders))
    if shared_error_without_edges.exceeds(_LEAST_SHARED) and not (
        helps and gain_over_common_cause.exceeds(_LEAST_GAIN)
    ):
        return "common_cause", (
            "Signs of a common cause, such as wind or camera shake, in place of interaction: the "
            f"objects' surprises are correlated ({shared_error_without_edges.value:.2f}), and "
            "edges add nothing to what the whole frame shares."
        )
    if helps:
        besides = " What is left is shared by the objects, so a common cause may act as well."
        return "interaction", (
            f"The objects interact: edges remove {gain_over_no_edges.value:.0%} of the error of a "
            f"model without them, and {gain_over_other_senders.value:.0%} of the error with other "
            f"senders.{besides * shared_error_with_edges.exceeds(_LEAST_SHARED)}"
        )
    if gain_over_no_edges.value >= _LEAST_GAIN and not gain_over_no_edges.exceeds(_LEAST_GAIN):
        return "too_little_data", "Too little data: edges seem to help, but within chance."
    if trained_transitions < _LEAST_TRAINED_FOR_NONE:
        return "too_little_data", (
            f"Too little data: no evidence of interaction, but {trained_transitions} transitions "
            "could easily hide it."
        )
    return "no_interaction", (
        "No evidence of interaction: g's edges do not improve held-out predictions, or no more "
        "than other senders would."
    )


def _frame_sums(values: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """For each row of `values [M, X]`, the sum over its frame."""
    return np.stack([np.bincount(frame, column) for column in values.T], 1)[frame]

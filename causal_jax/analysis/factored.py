"""The verdict on a machine's variables, and their links in the user's names."""

import jax
import numpy as np

from causal_jax.analysis.company import Estimate
from causal_jax.analysis.gains import gain_of_links
from causal_jax.analysis.verdict import SIGMAS, Verdict
from causal_jax.learn.series import sparse, stepwise
from causal_jax.learn.series.factored import NOTABLE, measure_slopes, standardised
from causal_jax.learn.series.table import Table
from causal_jax.learn.signals import Steps
from causal_jax.model.factored import Factored
from causal_jax.model.signals import Signals
from causal_jax.training.layers import Array

_CLEAR_SIGN = 0.5  # The mean slope, as a share of its mean size.
_FORETOLD, _NEGLIGIBLE = 1.3, 1e-4  # Times what lags leave, and a share of a change's variance.
_POOR = 0.5  # Of a signal's variance. A network that leaves more has found no parents.
_SHOWN = 2000  # Rows.


def joint_errors(causes: Factored, table: Table) -> np.ndarray:
    """`[N]`, the share of each held-out change's variance that the joint network leaves."""
    x, y = standardised(causes, table, held_out=True)
    errors = np.square(np.asarray(sparse.apply(causes.joint, x)) - y)
    return np.asarray(errors.sum(1) / max(1, y.shape[1]) * (causes.scale > 0))


def misses_lags(causes: Factored, table: Table) -> bool:
    """Whether earlier frames foretell much of some error that the joint network makes."""
    shown = table.lag <= max(2, len(table.train.step) // (20 * table.count))
    sides = []
    for rows in (table.train, table.held_out):
        x, y = standardised(causes, table, held_out=rows is table.held_out)
        slots = rows.slots[rows.known[:, : table.count].all(1)][:, shown]
        errors = (y - np.asarray(sparse.apply(causes.joint, x))).T * (causes.scale > 0)
        sides.append((np.insert(slots, 0, 1, 1).astype(float), errors))
    slots, errors = sides[1]
    left = errors - slots @ stepwise.fit(*sides[0])
    return bool((errors.var(0) > _FORETOLD * left.var(0) + _NEGLIGIBLE).any())


def judge(causes: Factored, table: Table, slopes: np.ndarray) -> tuple[Verdict, Estimate]:
    """From the held-out `slopes [R, N, S]`. The gain is of f with g's edges over f with none."""
    (x, y), count = standardised(causes, table, held_out=True), table.count
    edges = (abs(slopes) > causes.thresholds)[..., :count].transpose(1, 2, 0)
    linked = edges.any((1, 2))
    together, alone = (
        (np.asarray(jax.jit(Factored.forecast)(causes, x, on)) - y)[linked]
        for on in (edges, np.zeros_like(edges))
    )
    gain = gain_of_links(alone, together, alone.size)
    if gain.sigmas > SIGMAS:
        reason = (
            "The variables interact: some predict others beyond their own value and the action. On "
            f"held-out steps that gains {gain.value:.2g} nats a number."
        )
        return Verdict("interaction", reason, True), gain
    if linked.any():
        reason = "Too little data: the links that training found did not hold on held-out steps."
        return Verdict("too_little_data", reason, False), gain
    reason = (
        "No evidence of interaction: each variable follows from its own value and the action. A "
        f"slope below {NOTABLE} of its change's deviation gets no edge."
    )
    return Verdict("no_interaction", reason, False), gain


def held_out_slopes(causes: Factored, table: Table) -> np.ndarray:
    return measure_slopes(causes, standardised(causes, table, held_out=True)[0])


def describe_links(
    causes: Factored, table: Table, slopes: np.ndarray, names: list[str]
) -> list[dict[str, object]]:
    """Those that are on in any held-out step, the strongest first."""
    on, x = abs(slopes) > causes.thresholds, standardised(causes, table, held_out=True)[0]
    owners = causes.inputs.owners
    values = np.where(np.bincount(owners) > 1, 1, x[np.unique(owners, return_index=True)[1]].T)
    influence = abs(slopes * values[:, None]).mean(0) / causes.alone[:, None]
    signs = _signs(slopes * on) * (np.bincount(owners) == 1)
    return [
        _link(names[i], names[j], signs[j, i])
        | {"influence": float(influence[j, i]), "on": float(on[:, j, i].mean())}
        for j, i in sorted(np.argwhere(on.any(0)).tolist(), key=lambda at: -influence[*at])
    ]


def describe_signals(
    signals: Signals, table: Table, unseen: Steps, names: list[str]
) -> list[dict[str, object]]:
    """The parents of the reward and of termination: the sources without which they change.

    A network that fits noise changes too. So only one that foretells the `unseen` steps has any.
    """
    some, owners = slice(None, None, 1 + len(table.train.step) // _SHOWN), signals.inputs.owners
    before, links = np.asarray(signals.inputs.from_slots(table.train.slots[some])), []
    x = np.stack([before, before])
    x[1, : table.count] += table.train.effects[some, : table.count].T
    others = np.roll(x, x.shape[2] // 2, 2)
    value, truths = jax.jit(Signals.__call__), (unseen.rewards, unseen.ends)
    guesses, wholes = value(signals, unseen.rows.T), value(signals, x)
    for head, effect in enumerate(("reward", "termination")):
        if not getattr(signals, effect) or not _foretells(guesses[head], truths[head]):
            continue
        for source, name in enumerate(names):
            mine = owners == source
            moved = np.asarray(
                wholes[head] - value(signals, np.where(mine[:, None], others, x))[head]
            )
            if moved.std() > NOTABLE * wholes[head].std():
                rise = moved * np.sign(x - others)[head, mine][0]
                links.append(_link(name, effect, _signs(rise) * (mine.sum() == 1)))
    return links


def _foretells(guess: Array, truth: np.ndarray) -> bool:
    return bool(np.nanmean(np.square(guess - truth)) < _POOR * np.nanvar(1.0 * truth))


def _signs(slopes: np.ndarray) -> np.ndarray:
    """Over the first axis. Zero if they both rise and fall."""
    mean = slopes.mean(0)
    return np.asarray(np.sign(mean) * (abs(mean) > _CLEAR_SIGN * abs(slopes).mean(0)))


def _link(cause: str, effect: str, sign: np.ndarray) -> dict[str, object]:
    return {"cause": cause, "effect": effect, "lag": 1, "lags": [1], "sign": int(sign)}

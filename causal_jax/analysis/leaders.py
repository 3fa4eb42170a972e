"""Who leads: the influence that each object gives, against what it receives."""

import numpy as np
import pandas as pd
from scipy import sparse

from causal_jax.analysis.pairs import NORMAL, Estimates

_DRAWS = 400


def rank_leaders(
    found: Estimates,
    names: np.ndarray,
    types: np.ndarray,
    steps: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """`Network.leaders`, for objects seen in so many `steps [N]`, by a bootstrap over blocks.

    A crowd raises what an object gives and what it receives alike, and so leaves their ratio.
    """
    noise, totals, draws = rng.normal(size=(found.errors.shape[0], _DRAWS)), [], []
    # A pair that clearly does the opposite of the rule must not cancel the others.
    influence = np.where(found.influence < -2 * found.margin, 0, found.influence)
    untested = found.margin / NORMAL * (abs(found.errors).sum(0) == 0)
    for end in (found.cause, found.effect):
        entries = found.exposure / steps[end].clip(1), (end, np.arange(len(end)))
        summed, missable = sparse.csr_array(entries, (len(steps), len(end))), np.zeros(len(steps))
        np.maximum.at(missable, end, untested * entries[0])
        errors = (summed @ found.errors.T) @ noise + missable[:, None] * rng.normal(
            size=(len(steps), _DRAWS)
        )
        totals.append((summed @ influence).clip(0))
        draws.append((totals[-1][:, None] + errors).clip(0))
    # The mean of the draws is near zero for an object of which little is known.
    leads = (draws[0] - draws[1]) / (draws[0] + draws[1] + 1e-12)
    low, high = np.quantile(leads, [0.025, 0.975], axis=1)
    lead, unknown = leads.mean(1).clip(low, high), totals[0] + totals[1] == 0
    lead[unknown], low[unknown], high[unknown] = 0, -1, 1
    table = pd.DataFrame({"name": names, "type": types, "lead": lead, "low": low, "high": high})
    table = table.assign(given=totals[0], received=totals[1])
    table.insert(0, "rank", table.lead.rank(ascending=False, method="min").astype(int))
    return table.sort_values("rank", kind="stable", ignore_index=True)

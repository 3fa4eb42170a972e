"""Smooth causes that act only between partners, as a duckling follows one sibling and no other.

Whether an ordered pair is linked is hidden, and holds for a whole episode. Each step adds to the
log-odds of a link as much as the sender's message makes that step likelier.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from causal_jax.data.trajectories import NOBODY
from causal_jax.model.schema import Scenes

if TYPE_CHECKING:
    from causal_jax.model.model import Step

_PASSES = 2  # Each weighs a sender beside the others, as the last one left them.


def follow(
    steps: Callable[[np.ndarray], Iterable[tuple[Scenes, Step]]],
    episodes: np.ndarray,
    shape: tuple[int, int],
    share: float,
    past: bool,
) -> np.ndarray:
    """See `predictions.follow`.

    Args:
      steps: runs the model over the episodes, under links like the result.
      episodes: `[E]`, in order.
      shape: T and N.
      share: how many of the pairs are linked.
      past: whether the first entry is to see only earlier steps.
    """
    size = (len(episodes), shape[0], shape[1], shape[1])
    links = np.ones((*size, 3), np.float32) * np.asarray([share, 1, share], np.float32)
    for _ in range(_PASSES):
        evidence = np.zeros(size)
        for scenes, step in steps(links):
            assert step.posterior is not None and step.posterior.evidence is not None
            listed = np.asarray(step.senders != NOBODY)
            frame, effect, _ = np.nonzero(listed)
            at = np.searchsorted(episodes, scenes.episode[frame]), scenes.step[frame]
            evidence[*at, step.senders[listed], effect] = step.posterior.evidence[listed]
        odds = special.logit(share) + evidence.cumsum(1)
        links[..., 0], links[..., 2] = special.expit(odds - evidence), special.expit(odds[:, -1:])
    links[..., 0] = links[..., 0 if past else 2]
    return links * ~np.eye(shape[1], dtype=bool)[..., None]

"""What the links among series gain on held-out steps."""

import numpy as np

from causal_jax.analysis.company import Estimate

_STRETCH = 16  # Steps that count as one piece of evidence.


def gain_of_links(alone: np.ndarray, together: np.ndarray, numbers: int) -> Estimate:
    """In nats for each of so many `numbers`, from errors `[M, R]` without links and with them."""
    scale = 3 * np.square(alone).mean(1, keepdims=True) + 1e-12
    gains = 2 * (np.log1p(alone**2 / scale) - np.log1p(together**2 / scale))
    sums = np.bincount(np.arange(alone.shape[1]) // _STRETCH, gains.sum(0)) / max(1, numbers)
    return Estimate(float(sums.sum()), float(sums.std() * len(sums) ** 0.5))

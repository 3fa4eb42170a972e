"""The optimiser and the schedule of rates that every learner starts from."""

import numpy as np
import optax

ADAM = optax.flatten(
    optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.scale_by_adam(b2=0.99),
        optax.add_decayed_weights(0.01),
    )
)


def trapezoid(done: np.ndarray) -> np.ndarray:
    """The share of the peak rate, when a share `done` of the updates has been made."""
    return np.clip(np.minimum(100 * done, (1 - done) / 0.8), 0, 1)

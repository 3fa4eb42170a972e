"""The optimiser and the schedule of rates that every learner starts from."""

import jax
import numpy as np
import optax

ADAM = optax.flatten(
    optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.scale_by_adam(b2=0.99),
        optax.add_decayed_weights(0.01),
    )
)


def _label_layers(params: optax.Params) -> optax.Params:
    def label(path: tuple[jax.tree_util.DictKey, ...], _: object) -> str:
        layer, name = (entry.key for entry in path[-2:])
        return "hidden" if name == "kernel" and layer != "last" else "rest"

    return jax.tree.map_with_path(label, params)


def _as_matrices(params: optax.Params) -> optax.Params:
    return jax.tree.map(
        lambda x: optax.contrib.MuonDimensionNumbers(x.ndim - 1, x.ndim - 2), params
    )


# Muon (Jordan et al., 2024) fits a noiseless function more closely than Adam does.
MUON = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.partition(
        {
            "hidden": optax.chain(
                optax.contrib.scale_by_muon(
                    ns_steps=4, beta=0.9, weight_dimension_numbers=_as_matrices
                ),
                optax.scale(2.0),  # To about the size of Adam's steps.
            ),
            "rest": optax.scale_by_adam(b2=0.99),
        },
        _label_layers,
    ),
    optax.add_decayed_weights(0.01),
)


def trapezoid(done: np.ndarray) -> np.ndarray:
    """The share of the peak rate, when a share `done` of the updates has been made."""
    return np.clip(np.minimum(100 * done, (1 - done) / 0.8), 0, 1)

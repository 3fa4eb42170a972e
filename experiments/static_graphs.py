"""Where one graph for all time fails (thesis 3.3), and actions that switch the graph (3.5.2)."""

from typing import Any

import jax
import numpy as np

import causal_jax as cj
from causal_jax import scm

_UNITS, _ACTIONS = 5, 3


def gases(objects: int, episodes: int, seed: int) -> dict[str, Any]:
    """Static discovery on one gas, and on as many discs in two boxes that never meet."""
    keys, half = jax.random.split(jax.random.key(seed), 4), objects // 2
    one, left, right = (
        cj.simulate(cj.HardSpheres(count), key, episodes)
        for count, key in zip((objects, half, objects - half), keys, strict=False)
    )
    others, in_left = ~np.eye(objects, dtype=bool), np.arange(objects) < half
    together = in_left[:, None] == in_left

    def transitions(states: np.ndarray) -> list[np.ndarray]:
        return [x.reshape(-1, objects, 4) for x in (states[:, :-1], states[:, 1:])]

    whole = scm.static_graph(*transitions(one.states))
    before, after = transitions(np.concatenate([left.states, right.states], 2))
    split = scm.static_graph(before, after)
    few, test = slice(10_000), slice(-10_000, None)

    def error(graph: np.ndarray) -> float:
        updates = min(1000, 4 * episodes)
        predict = scm.fit_masked(before[few], after[few], graph, keys[3], updates=updates)
        return float(np.mean((predict(before[test]) - after[test]) ** 2))

    assert one.graphs is not None
    return {
        "true_share_of_a_step": one.graphs[:64][..., others].mean(),
        "static_share": whole[others].mean(),
        "share_within_groups": split[together & others].mean(),
        "share_between_groups": split[~together].mean(),
        "masked_mse": error(split),
        "unmasked_mse": error(np.ones_like(split)),
        "graphs": [x.tolist() for x in (one.graphs[0, -1], whole, split)],
    }


def switching(episodes: int, seed: int) -> dict[str, Any]:
    """Each unit becomes a scaled sum of its parents. Action 0 keeps all edges, the others some."""
    rng, eye = np.random.default_rng(seed), np.eye(_UNITS, dtype=bool)
    graphs = (rng.random((_ACTIONS, _UNITS, _UNITS)) < 0.4) | eye
    graphs[0] = True
    actions = rng.integers(_ACTIONS, size=(episodes, 200))
    states = rng.normal(size=(episodes, 201, _UNITS))
    for t in range(200):  # Noise keeps the units from all becoming one number.
        summed = np.einsum("ei,eij->ej", states[:, t], graphs[actions[:, t]]) / _UNITS
        states[:, t + 1] = summed + 0.1 * states[:, t + 1]
    before, after = states[:, :-1], states[:, 1:]
    found = np.stack(
        [scm.static_graph(before[actions == a], after[actions == a]) for a in range(_ACTIONS)]
    )
    blind = scm.static_graph(before.reshape(-1, _UNITS), after.reshape(-1, _UNITS))
    return {
        "right_for_each_action": (found == graphs).mean(),
        "share_ignoring_actions": blind[~eye].mean(),
        "graphs": [x.tolist() for x in (*graphs, *found)],
    }

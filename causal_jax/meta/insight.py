"""A look inside an agent: what it tries, and what its memory knows of the graph."""

from typing import Any

import numpy as np

EPISODES = 4000
MOST_UNITS = 512  # Of the memory, that the graph is read from.


def describe_probes(probes: np.ndarray, num_visible: int) -> dict[str, Any]:
    """For `probes [E, S]`: how often each step tries each node, and a node not yet tried."""
    tried = probes[..., None] == np.arange(num_visible)
    first_time = (tried & (tried.cumsum(1) == 1)).any(-1)
    return {"probe_shares": tried.mean(0).tolist(), "new_probe_share": first_time.mean(0).tolist()}


def read_graphs(memories: np.ndarray, edges: np.ndarray) -> dict[str, Any]:
    """How well a linear map reads each visible edge (none, + or -) from memory after each step.

    The map is fitted to three quarters of `memories [E, S, M]` and `edges [E, V, V]`, and scored
    on the rest. The agent never sees it.
    """
    edges = edges[:, ~np.eye(edges.shape[1], dtype=bool)]
    targets = (edges[..., None] == np.arange(3)).reshape(len(edges), -1).astype(float)
    fitted = 3 * len(edges) // 4
    usual = targets[:fitted].mean(0)

    def accuracy(scores: np.ndarray) -> float:
        return float((scores.reshape(len(scores), -1, 3).argmax(-1) == edges[fitted:]).mean())

    def read(memory: np.ndarray) -> float:
        x = memory - memory[:fitted].mean(0, dtype=float)
        gram = x[:fitted].T @ x[:fitted]
        ridge = (1e-3 * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram))
        return accuracy(
            usual + x[fitted:] @ np.linalg.solve(gram + ridge, x[:fitted].T @ targets[:fitted])
        )

    return {
        "graph_accuracy": [read(memory) for memory in memories.swapaxes(0, 1)],
        "graph_accuracy_without_memory": accuracy(usual[None]),
    }

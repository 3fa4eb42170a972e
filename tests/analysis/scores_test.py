import numpy as np
import pytest
from sklearn import metrics

import causal_jax as cj
from causal_jax.analysis.scores import GraphScorer


def score(graphs, probs, **options):
    episodes, steps, count, _ = graphs.shape
    data = cj.Trajectories(np.zeros((episodes, steps + 1, count, 1)), graphs=graphs)
    listed = (probs > 0) & ~np.eye(count, dtype=bool)
    scorer = GraphScorer(**options)
    scorer.add(data, np.ones((episodes, steps), bool), np.argwhere(listed), probs[listed])
    return scorer.result()


@pytest.mark.parametrize("seed", range(3))
def test_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    graphs = (rng.random((2, 20, 5, 5)) < 0.2) | np.eye(5, dtype=bool)
    probs = np.clip(0.3 * graphs + rng.normal(0.2, 0.3, graphs.shape), 0, 1).round(1)
    true, guess = (array[..., ~np.eye(5, dtype=bool)].ravel() for array in (graphs, probs))
    assert score(graphs, probs) == pytest.approx(
        {
            "precision": metrics.precision_score(true, guess >= 0.5),
            "recall": metrics.recall_score(true, guess >= 0.5),
            "f1": metrics.f1_score(true, guess >= 0.5),
            "average_precision": metrics.average_precision_score(true, guess),
            "true_edge_share": true.mean(),
            "collision_l2": np.linalg.norm((guess - true).reshape(40, -1), axis=1).mean(),
        }
    )


@pytest.mark.parametrize(("shift", "f1"), [(-1, 0), (0, 1), (1, 1), (2, 0)])
def test_a_delay_of_one_step_is_allowed_but_no_other(shift, f1):
    graphs = np.zeros((1, 6, 2, 2), bool)
    graphs[0, 2, 0, 1] = True
    assert score(graphs, np.roll(graphs, shift, 1) * 1.0, delay=True)["f1"] == f1

import types

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.analysis import selection
from causal_jax.model.gated import Gated
from experiments.video_scores import score_edges

ROWS = np.arange(3200)  # A hundred stretches. One in four is a ball's, and the rest are paddles'.
IS_BALL = ROWS // 32 % 4 == 0


@pytest.fixture
def marks_sudden_changes(monkeypatch):
    def judge(is_edge, alone, together):
        found = None, is_edge[None], together[:, None]
        monkeypatch.setattr(selection, "_forecast", lambda *_: found)
        space = types.SimpleNamespace
        held_out = space(types=1 * IS_BALL, groups={"object_stretches": ROWS // 32})
        gated = space(fit=space(model=space(causes=Gated({}, None, 1))))
        smooth = space(held_out=held_out, errors_alone=alone[:, None])
        return selection._marks_sudden_changes(gated, smooth)

    return judge


def test_a_few_hits_are_sudden_beside_larger_jitter(marks_sudden_changes):
    noise = np.random.default_rng(0).normal(size=len(ROWS)) * np.where(IS_BALL, 1, 20)
    hits = ROWS % 640 == 7
    assert marks_sudden_changes(hits, noise + 8 * hits, noise)
    # Two could be luck, and a forecast that is far worse than the own past explains nothing.
    assert not marks_sudden_changes(hits & (ROWS < 1000), noise + 8 * hits, noise)
    assert not marks_sudden_changes(hits, noise + 8 * hits, noise + 80 * hits)


def test_edges_at_random_steps_are_seldom_sudden(marks_sudden_changes):
    rng = np.random.default_rng(0)
    draws = ((rng.random(len(ROWS)) < 0.004, rng.standard_t(3, len(ROWS))) for _ in range(1000))
    assert sum(marks_sudden_changes(edges, errors, errors) for edges, errors in draws) < 5


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "seed"), [(0.1, 0), (0.3, 1)])
def test_a_few_dozen_collisions_in_noisy_positions_get_gated_causes(noise, seed):
    world = cj.HardSpheres(6, radius=15, box=350, speed=400)
    gas = cj.simulate(world, jax.random.key(seed), episodes=1, steps=900)
    points = np.random.default_rng(seed).normal(gas.states[..., :2], noise)
    data = cj.Trajectories(points, ("x", "y"))
    model = cj.discover(data, jax.random.key(0))
    assert model.report["verdict"] == "interaction" and model.report["chosen"]["causes"] == "gated"
    found = model.predict(data).edge_probs >= 0.5
    edges = (np.argwhere(x[0] & ~np.eye(6, dtype=bool)) for x in (found, np.asarray(gas.graphs)))
    assert score_edges(*edges)["f1"] > 0.6  # Smooth causes reach 0.4.

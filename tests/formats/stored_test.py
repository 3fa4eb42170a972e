"""Files that a release wrote must open whole in every later one. Each folder is one version."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import meta

FIRST, SECOND = Path(__file__).parent / "1", Path(__file__).parent / "2"


def test_a_stored_model_still_reads_stored_trajectories():
    report = cj.evaluate(cj.load_model(FIRST), cj.load(FIRST / "trajectories.npz"))
    assert report["f1"] > 0.95 and report["velocity_mse_ratio"] < 0.1


def test_a_stored_model_with_steering_and_rewards():
    report = cj.evaluate(cj.load_model(SECOND), cj.load(SECOND / "trajectories.npz"))
    assert report["f1"] > 0.95 and report["action"]["f1"] > 0.95
    assert report["velocity_mse_ratio"] < 0.1 and report["reward_mse_ratio"] < 0.05


@pytest.mark.parametrize(
    "folder",
    sorted(path.parent for path in FIRST.parent.glob("**/prediction.npz")),
    ids=lambda path: path.name,
)
def test_a_stored_model_predicts_what_its_release_did(folder, tmp_path):
    cj.save_model(cj.load_model(folder), tmp_path)
    data, expected = cj.load(folder / "trajectories.npz"), np.load(folder / "prediction.npz")
    found, spread = cj.load_model(tmp_path).predict(data), data.states.std((0, 1, 2))
    np.testing.assert_array_equal(found.edge_probs >= 0.5, expected["edges"])
    np.testing.assert_allclose(
        found.next_states / spread, expected["next_states"] / spread, atol=1e-4
    )


def test_a_stored_checkpoint_of_discover_continues_from_its_weights(tmp_path):
    folder = shutil.copytree(SECOND / "unfinished/checkpoint", tmp_path / "run")
    before = [json.loads(line)["dynamics_loss"] for line in (folder / "metrics.jsonl").open()]
    data, config = (
        cj.load(SECOND / "unfinished/trajectories.npz"),
        cj.DiscoverConfig(updates=1000, width=8),
    )
    chunks = []

    def observe(model):
        chunks.append(model)
        if len(chunks) > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cj.discover(
            data, jax.random.key(0), config, checkpoints=cj.Checkpoints(folder, 0), observe=observe
        )
    *kept, new = (json.loads(line)["dynamics_loss"] for line in (folder / "metrics.jsonl").open())
    assert kept == before and new < before[-1] < before[0]


@pytest.mark.parametrize("folder", [FIRST, SECOND / "lstm"], ids=["pairs", "lstm"])
def test_a_stored_agent_acts_as_it_did_in_its_release(folder, tmp_path):
    meta.Agent.load(folder).save(tmp_path)
    agent, recorded, memory = meta.Agent.load(tmp_path), np.load(folder / "actions.npz"), None
    for vector, expected in zip(recorded["observations"], recorded["actions"], strict=True):
        seen = meta.Observation(*np.split(vector[:, :-1], [4, 8], 1), vector[:, -1])
        actions, memory = jax.vmap(agent.act, (None, 0, 0))(jax.random.key(0), memory, seen)
        np.testing.assert_array_equal(actions, expected)

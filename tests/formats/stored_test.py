"""Files that a release wrote must open whole in every later one. Each folder is one version."""

from pathlib import Path

import jax
import jax.numpy as jnp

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


def test_a_stored_agent_still_names_the_node_that_rises():
    agent, memory, nodes = meta.Agent.load(FIRST), None, jnp.eye(4)
    for node in range(4):  # Node 0 pushes node 2 the other way, and is then cued.
        values = 5 * nodes[node] - 5 * nodes[2] * (node == 0)
        seen = meta.Observation(values, nodes[0] * (node == 3), jnp.eye(8)[node], jnp.zeros(()))
        action, memory = agent.act(jax.random.key(0), memory, seen)
    assert action == 4 + 2

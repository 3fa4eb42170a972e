import json

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import meta, scm
from causal_jax.cli.main import main
from experiments import quiz as experiment

KEY = jax.random.key(0)


@pytest.mark.slow
def test_the_command_trains_an_agent_that_can_be_loaded_and_stepped(tmp_path):
    assert main(["quiz", "--episodes=64000", f"--out={tmp_path}"]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["reward"] > 0.98 * report["cause_effect_oracle"] > report["associative_oracle"]
    assert report["counterfactual_oracle"] > report["bayes_optimal"] > report["reward"] - 0.02
    assert (
        report["graph_accuracy"][-1]
        > report["graph_accuracy"][0]
        > report["graph_accuracy_without_memory"]
    )
    unconfounded = report["cases"]["not_has_parents"]  # Seeing a root is the same as setting it.
    assert unconfounded["associative_oracle"] == pytest.approx(unconfounded["cause_effect_oracle"])

    runs = {"active_interventional": [report]}
    assert experiment.answer(runs, "active_interventional", "associative_oracle").startswith("Yes")
    assert len(experiment.table(runs).splitlines()) == 3
    assert len(experiment.plot_experiment(runs, [*runs], "cause_effect_oracle").axes) == 2

    agent = meta.Agent.load(tmp_path)
    quiz = agent.quiz()
    step, rewards = jax.jit(quiz.step), []
    for episode in range(30):
        keys = jax.random.split(jax.random.key(episode), 6)
        (state, observation), memory = jax.jit(quiz.init)(keys[0]), None
        best = state.model.do(state.cue + 1, -5).mean[1:].max()
        for key in keys[1:]:
            action, memory = agent.act(key, memory, observation)
            state, observation, done = step(key, state, action)
        rewards.append(observation.reward - best)
    assert done and np.median(rewards) > -0.2


def test_the_lstm_learns_on_the_users_own_models():
    def own(key):
        weights = meta.RandomModels(num_nodes=4, real_weights=True)(key).params[0]
        return scm.additive(weights, 0.2, link=jax.nn.leaky_relu, noise=jax.random.laplace)

    config = meta.AgentConfig(architecture="lstm", episodes=60_000, width=32, info_steps=2)
    agent = meta.train(KEY, config, own)
    report = meta.evaluate(agent, KEY, own, episodes=2000)
    assert report["reward"] > agent.curves["reward"][0] + 0.3
    assert report["bayes_optimal"] is None and report["associative_oracle"] is None
    assert report["cause_effect_oracle"] > report["reward"]


def test_one_fixed_graph_cannot_be_split():
    with pytest.raises(cj.InputError, match="more kinds of graph"):
        meta.train(KEY, models=lambda key: scm.linear_gaussian(np.eye(4, k=1)))

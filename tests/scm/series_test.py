import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causal_jax import InputError, scm

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
START, MOVES = np.array([0.2, 0.3, 0.5]), RNG.dirichlet(np.ones(3), (3, 2))
REWARDS, POLICY = RNG.normal(size=(3, 2, 3)), RNG.dirichlet(np.ones(2), 3)


def test_the_thesis_example_unrolls_and_is_alone_in_its_class():
    series = scm.time_series(
        dict.fromkeys("xyz", lambda noise: 0.1 * noise),
        {
            "x": lambda x_before, y_before: x_before + y_before,
            "y": lambda y_before, z_before: y_before * z_before,
            "z": lambda z_before: jnp.exp(z_before),
        },
    )
    unrolled = series.unroll(2)
    for values in (series.sample(KEY, 2), unrolled.sample(KEY).reshape(3, 3)):
        x, y, z = values[:-1].T
        np.testing.assert_allclose(values[1:].T, [x + y, y * z, np.exp(z)], rtol=1e-5)
    dag = scm.as_networkx(unrolled)
    assert set(dag.predecessors("y[2]")) == {"y[1]", "z[1]"}
    forwards = [m for m in scm.equivalence_class(dag) if all(a[2] < b[2] for a, b in m.edges)]
    assert len(forwards) == 1
    assert unrolled.do("z[1]", 0).sample(KEY)[7] == 0


@pytest.mark.parametrize("policy", [None, POLICY])
def test_an_mdp_has_the_distribution_of_its_markov_chain(policy):
    model = scm.from_mdp(START, MOVES, REWARDS, policy).unroll(2)
    values = {k: np.asarray(v) for k, v in model.named(model.sample(KEY, 20_000)).items()}
    chain = np.einsum("sa,sat->st", np.full((3, 2), 0.5) if policy is None else policy, MOVES)
    before, action, after = (values[k].astype(int) for k in ("state[1]", "action[1]", "state[2]"))
    np.testing.assert_allclose(np.bincount(after) / len(after), START @ chain @ chain, atol=0.015)
    np.testing.assert_allclose(values["reward[2]"], REWARDS[before, action, after], rtol=1e-5)
    assert scm.d_separated(model, "state[0]", "action[0]") == (policy is None)
    assert scm.d_separated(model, "state[0]", "state[2]", ["state[1]", "action[1]"])


def test_an_updating_policy_is_a_variable():
    def update(policy, state, action, reward, after):
        return policy.at[state].set(0.5 * policy[state] + 0.5 * jnp.eye(2)[action * (reward > 0)])

    values = np.asarray(scm.from_mdp(START, MOVES, REWARDS, POLICY, update).sample(KEY, 6))
    policy = jnp.asarray(POLICY)
    for before, now in itertools.pairwise(values):
        policy = update(policy, int(before[0]), int(before[1]), now[2], int(now[0]))
        np.testing.assert_allclose(now[3:], policy.ravel(), rtol=1e-5)
    with pytest.raises(InputError, match="sum to 1"):
        scm.from_mdp(START, 2 * MOVES, REWARDS)


def test_static_discovery_and_the_masked_model_on_a_linear_process():
    weights = np.array([[0.5, 0.4, 0], [0, 0.5, -0.4], [0, 0, 0.5]])
    states = np.zeros((4001, 3))
    for t, noise in enumerate(RNG.standard_t(4, (4000, 3))):
        states[t + 1] = states[t] @ weights + noise
    graph = scm.static_graph(states[:-1], states[1:])
    np.testing.assert_array_equal(graph, weights != 0)
    predict = scm.fit_masked(states[:-1], states[1:], graph, KEY, width=8, updates=400)
    assert np.abs(predict(states) - states @ weights).mean() < 0.15
    np.testing.assert_array_equal(
        predict(states + np.array([9, 0, 0]))[:, 2], predict(states)[:, 2]
    )

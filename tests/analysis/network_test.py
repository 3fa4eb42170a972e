import jax
import numpy as np
import pytest
from scipy import signal, stats

import causal_jax as cj
from causal_jax.analysis import lags, leaders, pairs
from causal_jax.analysis.messages import Messages
from causal_jax.analysis.network import _list_pairs
from causal_jax.learn.corpus import open_corpus
from causal_jax.learn.folds import split_folds

KEY = jax.random.key(0)


def receive(rng, gains, steps=1280, memory=0.7):
    """One receiver, whose messages and noise both linger, and whose senders are correlated."""
    count = len(gains)
    values, noise = (
        signal.lfilter([1], [1, -memory], rng.normal(size=shape), axis=0)
        for shape in ((steps, count, 2), (steps, 2))
    )
    values = 0.1 * (values + values.mean(1, keepdims=True))
    ids = np.tile(np.arange(count + 1), (steps, 1))
    residual, nothing = np.einsum("k,rkd->rd", gains, values) + noise, np.zeros((steps, 0, 2))
    return Messages(None, ids, 0 * ids, values, residual, np.ones(steps), nothing, nothing)


def test_p_values_are_uniform_without_a_link_and_intervals_cover_the_truth():
    rng, gains = np.random.default_rng(0), np.array([3.0, 0, 0, 0])
    truth = 3 * np.linalg.norm(receive(rng, gains, 200_000).values[:, 0], axis=-1).mean()
    draws = [receive(rng, gains) for _ in range(300)]
    found = [pairs.estimate(x, x.ids, np.arange(len(x.ids)) // 32) for x in draws]
    assert stats.kstest(np.ravel([x.p_value[1:] for x in found]), "uniform").pvalue > 0.01
    assert 0.91 < np.mean([abs(x.influence[0] - truth) < x.margin[0] for x in found]) < 0.99


def test_a_sender_that_does_the_opposite_is_not_ruled_out_and_cancels_nothing():
    rng, names = np.random.default_rng(0), np.array([*"abc"])
    messages = receive(rng, np.array([5.0, -5.0]))
    found = pairs.estimate(messages, messages.ids, np.arange(1280) // 32)
    table = _list_pairs(found, names, lambda links: np.nan, 1).set_index("cause")
    assert table.q_value["c"] > 0.5 and table.high["c"] > table.low["b"] > 0
    ranks = leaders.rank_leaders(found, names, names, np.full(3, 1280), rng).set_index("name")
    assert ranks.received["a"] == pytest.approx(table.influence["b"])
    assert tuple(ranks.loc["c", ["lead", "low", "high"]]) == (0, -1, 1)


def test_one_event_proves_nothing():
    found = receive(np.random.default_rng(0), np.zeros(1))
    found.values[:] = 0
    found.values[7], found.residual[7] = 50, 50
    assert pairs.estimate(found, found.ids, np.arange(1280) // 32).p_value[0] > 0.2


def test_the_lag_is_the_delay_of_a_response():
    steps, rng = 3000, np.random.default_rng(0)
    surprises = rng.normal(size=(steps, 2, 1, 2)).repeat(2, 2)
    surprises[5:, 1, 0] += 0.2 * surprises[:-5, 0, 1]
    ids = np.tile([[0, 1], [1, 0]], (steps, 1))
    found = Messages(None, ids, *[None] * 5, surprises.reshape(-1, 2, 2))
    delays = lags.find_lags(found, ids, np.arange(steps).repeat(2), ids[:2])
    np.testing.assert_array_equal(delays, [np.nan, 5])


@pytest.mark.parametrize("shape", [(1, 3001, 3), (40, 31, 3, 2), (3, 700, 3, 2)])
def test_each_step_is_tested_once_by_a_model_that_never_saw_it(shape):
    rng = np.random.default_rng(0)
    data = cj.Trajectories(rng.normal(size=shape).cumsum(1))
    corpus = open_corpus([data, data], cj.DiscoverConfig(), rng, raw=False, series=True)
    folds = split_folds(corpus, rng)
    np.testing.assert_array_equal(np.sum([fold.tested for fold in folds], 0), corpus.live)
    for rest, tested in folds:
        assert not np.any(np.array(rest.train) & tested) and np.any(rest.held_out)
        assert not data.is_series or not np.any(np.array(rest.held_out) & tested)
        assert 0.4 < np.mean(tested) < 0.6


def test_series_get_their_links_lags_leader_and_rule():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    x[2:, 1] += 0.6 * x[:-2, 0]
    x[1:, 2] -= 0.5 * x[:-1, 1]
    data = cj.Trajectories(10 * x[None] + 5, tuple("abcd"))
    reordered = cj.Trajectories(data.states[:, :, ::-1, 0], tuple("dcba"))
    network = cj.find_network(cj.discover(data, KEY), reordered, KEY)
    graph = network.to_networkx()
    assert len(network.pairs) == 12 and set(graph) == set("abcd")
    assert set(graph.edges(data="lag")) == {("a", "b", 2), ("b", "c", 1)}
    expected = 0.6 * (2 / np.pi) ** 0.5 / np.hypot(1, 0.6)  # The mean size over b's deviation.
    assert graph["a"]["b"]["influence"] == pytest.approx(expected, abs=0.04)
    assert [*network.leaders.name.iloc[[0, -1]]] == ["a", "c"]
    assert network.leaders.low.iloc[0] < 0.95  # A weak cause of a could have been missed.
    rule = network.rule.query("cause == 'a' and effect == 'b'")
    assert np.polyfit(rule.value, rule.change, 1)[0] == pytest.approx(0.6, abs=0.06)


def test_collisions_push_away_and_have_no_leader(gas, gas_model):
    network = cj.find_network(gas_model, gas, KEY)
    assert len(network.pairs) == 15 * 14 and (network.pairs.q_value < 0.05).mean() > 0.95
    assert abs(network.leaders.lead).max() < 0.15
    rule = network.rule.query("steps >= 20")
    push = rule.change_forward + 1j * rule.change_left
    along = (push * np.exp(-1j * np.radians(rule.bearing))).to_numpy().real
    assert along.sum() < -0.9 * abs(push).sum()


def test_a_verdict_without_edges_gives_no_links(fresh_gas, gas_model):
    model = gas_model.replace(report={"verdict": "too_little_data"})
    network = cj.find_network(model, fresh_gas, KEY)
    assert (network.pairs.q_value == 1).all() and not network.pairs.influence.any()
    assert len(network.pairs) and network.rule.empty and not network.leaders.lead.any()

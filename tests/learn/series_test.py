import json

import jax
import numpy as np
import pandas as pd
import pytest

import causal_jax as cj
from causal_jax import control
from causal_jax.cli.main import main
from causal_jax.data.splits import split
from causal_jax.learn.series.graph import find_graph
from causal_jax.learn.series.table import read_table, series_schema
from experiments import series

pytestmark = pytest.mark.xdist_group("series")
KEY, CONFIG = jax.random.key(0), cj.DiscoverConfig(updates=200)
NAMES = ("rain", "river", "sun", "soil", "level", "gauge")


def graph_of(states):
    given = isinstance(states, cj.Trajectories)
    data = states if given else cj.Trajectories(np.array(states, ndmin=3))
    train, held_out = split(data, 0.15, np.random.default_rng(0))
    return find_graph(read_table(series_schema(data, train, 12), [data], [train], [held_out]))


def lags_of(graph):
    return {(link.cause, link.effect): link.lags[0] for link in graph.links}


def weather(seed):
    """Rain raises the river 3 steps later, and sun dries the soil. The units are far apart."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 6))
    for t in range(3, len(x)):
        x[t] += 0.5 * x[t - 1] + [0, 0.8 * x[t - 3, 0], 0, -0.7 * x[t - 1, 2], 0, 0]
    x[:, 4], x[:, 5] = 7, x[:, 0]
    x[rng.random(x.shape) < 0.03] = np.nan
    return cj.Trajectories((x * [1, 100, 1e-3, 1, 1, 2] + [0, 5e9, 0, 0, 0, 1])[None], NAMES)


@pytest.fixture(scope="module")
def model():
    return cj.discover(weather(0), KEY, CONFIG)


def test_links_have_names_lags_and_signs(model):
    found = model.report["series"]
    links = {(x["cause"], x["effect"], x["lag"], x["sign"]) for x in found["links"]}
    assert model.report["verdict"] == "interaction" and not found["same_step"]
    assert links == {("rain", "river", 3, 1), ("sun", "soil", 1, -1)}
    assert found["constant"] == ["level"] and found["duplicates"] == {"gauge": "rain"}
    assert model.report["mse"]["river"] == pytest.approx(100**2, rel=0.25)


def test_edges_hold_at_every_step_and_columns_go_by_name(model, tmp_path):
    data, order = weather(1), [3, 0, 5, 1, 2, 4]
    found = model.predict(data)
    both = data.presence[0, :-1, :, None] & data.presence[0, :-1, None]
    true = np.eye(6, dtype=bool)
    true[[0, 2], [1, 3]] = True
    np.testing.assert_array_equal(found.edge_probs[0] >= 0.5, true & both)
    # The sun's deviation is 1 / sqrt(0.75), and alone the soil is left with 1 + 0.49 * 1.2 or so.
    expected = 0.7 / 0.75**0.5 * (2 / np.pi) ** 0.5 / (1 + 0.49 * 1.2) ** 0.5
    assert found.influence[0, both[:, 2, 3], 2, 3].mean() == pytest.approx(expected, rel=0.1)
    cj.save_model(model, tmp_path)
    other = cj.Trajectories(data.states[..., order, 0], [NAMES[i].upper() for i in order])
    again = cj.load_model(tmp_path).predict(other)
    assert again.next_states.shape == (1, 2999, 6)
    np.testing.assert_array_equal(again.next_states, found.next_states[..., order])
    with pytest.raises(cj.InputError, match="'sun'"):
        model.predict(cj.Trajectories(data.states[..., 0] * [1, 1, 1000, 1, 1, 1], NAMES))


def test_a_forecast_obeys_the_graph_that_it_is_given(model):
    data, graphs = weather(1).episode(0, 50), np.zeros((1, 50, 6, 6), bool)
    moved = data.replace(states=data.states + np.eye(6)[0, :, None])
    for graphs[..., 0, 1] in (False, True):
        before, after = (model.next_states(x, graphs)[..., 1] for x in (data, moved))
        assert np.median(after - before) == pytest.approx(80 * graphs[0, 0, 0, 1], rel=0.15)


def test_what_if_follows_the_lag_and_the_size(model):
    data = weather(1).episode(0, 400)
    assert data.presence[0, 20:24, :2].all() and not data.presence[0, 100:, :2].all()
    wetter = control.Set(20, 0, 0, data.states[0, 20, 0, 0] + 1)
    result = control.counterfactual(control.Learned(model, data), data, wetter)
    change = np.nan_to_num(result.counterfactual.states - result.fact.states)[0, :, :, 0]
    assert not change[:, 2:].any() and not change[:23, 1].any()
    assert (abs(change[100:, :2]) < [1e-3, 0.1]).all()  # The gaps do not keep it alive.
    assert change[23, 1] == pytest.approx(80, rel=0.15)


@pytest.mark.slow
def test_the_commands_take_a_table_of_series(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2010-01-01", periods=3000, name="date")
    names = [name.replace("sun", "sun (kW)") for name in NAMES]
    pd.DataFrame(weather(0).states[0, ..., 0], days, names).to_csv("a.csv")
    assert main(["discover", "--data=a.csv", "--updates=200", "--out=run"]) == 0
    assert "rain raises river at lag 3" in capsys.readouterr().out
    assert main(["predict", "--model=run", "--data=a.csv", "--out=edges.csv"]) == 0
    assert set(pd.read_csv("edges.csv").effect) == {"river", "soil"}
    line = (
        f"whatif --model=run --data=a.csv --step={days[2980].date()} --set=sun=0.001 --out=whatif"
    )
    assert main(line.split()) == 0
    assert [*json.loads((tmp_path / "whatif/report.json").read_text())["affected"]] == [
        "sun (kW)",
        "soil",
    ]


def test_a_link_that_is_on_in_stretches_is_followed():
    train, test = (series.stretches(np.random.default_rng(seed), 4000) for seed in (0, 1))
    found = cj.discover(train, KEY, CONFIG).predict(test)
    assert ((found.edge_probs >= 0.5) == test.graphs)[0, :, 0, 1].mean() > 0.9
    assert ((found.edge_posteriors >= 0.5) == test.graphs)[0, :, 0, 1].mean() > 0.97
    assert (found.edge_probs[0, :, 2, 3] > 0.99).all()


def test_each_column_of_the_action_is_a_cause_and_the_reward_has_parents():
    rng = np.random.default_rng(0)
    actions, x = rng.uniform(-1, 1, (36, 30, 2)), np.zeros((36, 31, 2))
    for t in range(30):
        x[:, t + 1] = 0.8 * x[:, t] + actions[:, t, ::-1] + 0.01 * rng.normal(size=(36, 2))
    data = cj.Trajectories(x, actions=actions, rewards=-(x[:, :-1, 0] ** 2))
    model = cj.discover(data, KEY, CONFIG)
    found = model.predict(data)
    np.testing.assert_array_equal(found.action_influence.mean((0, 1)) > 0.01, [[0, 1], [1, 0]])
    np.testing.assert_allclose(found.rewards, data.rewards, atol=0.02)
    assert model.report["verdict"] == "no_interaction"


def test_lorenz_96_gets_its_three_parents():
    data = cj.simulate(cj.envs.Lorenz96(8), KEY, episodes=1, steps=1000)
    found, true = lags_of(graph_of(data)), {tuple(pair): 1 for pair in np.argwhere(data.links[0])}
    # Within a whole step, a little also passes through a parent.
    assert found.items() >= true.items() and len(found) <= len(true) + 2


def test_sparse_curved_links_get_their_lags():
    data, lags = series.sparse(np.random.default_rng(7))
    assert lags_of(graph_of(data)) == {(i, j): lags[i, j] for i, j in np.argwhere(lags)}


def test_parents_that_only_multiply_are_found():
    x = series.noise(np.random.default_rng(0), 0.3)
    x[3:, 2] += 0.7 * x[:-3, 0] * x[2:-1, 1]
    assert lags_of(graph_of(x)) == {(0, 2): 3, (1, 2): 1}


def test_influence_within_a_step_is_undirected():
    x = series.noise(np.random.default_rng(0), 0.0)
    for t in range(1, len(x)):
        x[t, 0] += 0.9 * x[t - 1, 0]
        x[t, 1] += 0.3 * x[t - 1, 1] + 0.7 * x[t, 0]
    graph = graph_of(x)
    assert not graph.links and np.argwhere(graph.same_step).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_a_level_does_not_act_back_on_its_inflow(seed):
    x = np.random.default_rng(seed).normal(size=(2000, 3))
    x[:, 1] = np.cumsum(np.append(0, x[:-1, 0])) + 0.3 * x[:, 1]
    assert lags_of(graph_of(x)) == {(0, 1): 1}


def test_a_link_holds_in_short_episodes_with_their_own_levels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 16, 3))
    x[:, 2:, 1] += 0.6 * x[:, :-2, 0]
    assert lags_of(graph_of(x + rng.normal(size=(400, 1, 3)))) == {(0, 1): 2}


def test_a_number_that_stands_for_a_gap_is_set_aside():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    x[3:, 1] += 0.8 * x[:-3, 0]
    x[500, [0, 2]], x[rng.choice(2000, 100, replace=False), 1] = -99999, 999
    report = cj.discover(cj.Trajectories(x[None]), KEY, CONFIG).report
    assert [(x["cause"], x["effect"], x["lag"]) for x in report["series"]["links"]] == [
        ("0", "1", 3)
    ]
    assert report["set_aside"]["sentinels"] == 102 and not report["series"]["duplicates"]


def test_a_series_with_no_two_steps_in_a_row_is_named_and_not_cleared():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[3:, 1] += 0.8 * x[:-3, 0]
    x[1::2, 1] = np.nan
    report = cj.discover(cj.Trajectories(x[None], NAMES[:3]), KEY, CONFIG).report
    assert report["verdict"] == "too_little_data" and "river" in report["explanation"]
    assert report["series"]["untested"] == ["river"] and not report["series"]["constant"]


@pytest.mark.parametrize("make", series.WITHOUT_INTERACTION)
def test_series_that_do_not_interact_get_no_links(make):
    assert not graph_of(make(np.random.default_rng(100))).links

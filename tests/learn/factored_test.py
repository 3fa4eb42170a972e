import json
import warnings

import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import causal_jax as cj
from causal_jax import control
from causal_jax.analysis.factored import describe_signals
from causal_jax.analysis.independence import find_groups
from causal_jax.cli.main import main
from causal_jax.control.gym import ModelEnv
from causal_jax.learn.series.factored import always_holds, is_noiseless
from causal_jax.learn.series.table import read_table, series_schema
from causal_jax.learn.signals import Steps

pytestmark = pytest.mark.xdist_group("factored")
KEY, NAMES = jax.random.key(0), ("height", "speed", "dial", "other")


def advance(state, action):
    """A floor pushes back only below zero. The last two turn by themselves."""
    height, speed, dial, other = np.moveaxis(state, -1, 0)
    push = np.array([0.0, 0.3, -0.3])[action] + 0.8 * np.maximum(-height, 0)
    turned = 0.95 * dial + 0.3 * other, 0.95 * other - 0.3 * dial
    return np.stack([height + 0.3 * speed, 0.8 * speed + push, *turned], -1)


def record(seed, episodes):
    rng = np.random.default_rng(seed)
    states, actions = [rng.uniform(-1, 1, (episodes, 4))], rng.integers(3, size=(episodes, 6))
    for action in actions.T:
        states.append(advance(states[-1], action))
    states = np.stack(states, 1)
    ends = states[:, 1:, 0] > 1.2
    return cj.Trajectories(
        states,
        NAMES,
        present=np.pad(np.cumsum(ends, 1) - ends == 0, [(0, 0), (1, 0)], constant_values=True)[
            ..., None
        ].repeat(4, -1),
        actions=actions[..., None],
        discrete_actions=True,
        rewards=1 + states[:, :-1, 2] / 4,
        terminals=ends,
    )


@pytest.fixture(scope="module")
def model():
    return cj.discover(record(0, 900), KEY, cj.DiscoverConfig(updates=1600, width=24))


@pytest.fixture(scope="module")
def fresh():
    return record(1, 100)


def test_edges_follow_the_state_and_those_that_always_hold_do_not_flicker(model, fresh):
    assert model.report["verdict"] == "interaction"
    found, states = model.predict(fresh), fresh.states[:, :-1, :, 0][fresh.live]
    edges = found.edge_probs[fresh.live] >= 0.5
    assert edges[:, [1, 2, 3], [0, 3, 2]].all()
    assert not edges[:, :2, 2:].any() and not edges[:, 2:, :2].any()
    assert (edges[:, 0, 1] == (states[:, 0] < 0))[abs(states[:, 0]) > 0.15].mean() > 0.97
    miss = (found.next_states - fresh.states[:, 1:, :, 0])[fresh.live]
    assert np.sqrt(np.square(miss).mean()) < 0.02
    pushes = found.action_influence[fresh.live].mean(0)[0]
    assert pushes[1] > 0.1 and not pushes[2:].any()


def test_reward_and_termination_have_parents(model, fresh):
    links = {(x["cause"], x["effect"]) for x in model.report["series"]["links"]}
    assert {x for x in links if x[1] not in NAMES} == {
        ("dial", "reward"),
        ("height", "termination"),
    }
    found = model.predict(fresh)
    assert abs(found.rewards - fresh.rewards)[fresh.live].mean() < 0.01
    said, true = (found.terminals > 0.5)[fresh.live], fresh.terminals[fresh.live]
    assert (said != true).sum() <= 0.2 * true.sum()


def test_a_signal_that_fails_on_unseen_steps_has_no_parents(model, fresh):
    table = read_table(model.schema, [fresh], [fresh.live], [fresh.live])
    rows = np.float32(np.random.default_rng(0).normal(size=(500, 7, 2)))
    rewards, chances = map(np.asarray, model.signals(rows.T))

    def effects(ends):
        found = describe_signals(model.signals, table, Steps(rows, rewards, ends), [*NAMES, "push"])
        return {x["effect"] for x in found}

    assert effects(chances > 0.5) == {"reward", "termination"}
    assert effects(chances[::-1] > 0.5) == {"reward"}


def test_endings_that_come_by_chance_have_no_parents_and_a_steady_probability():
    rng = np.random.default_rng(0)
    ends = (np.arange(6) == 5) & (rng.random((150, 1)) < 0.5)
    data = cj.Trajectories(rng.normal(size=(150, 7, 4)), terminals=ends)
    model = cj.discover(data, KEY, cj.DiscoverConfig(updates=1000, width=24, max_lag=1))
    assert "termination" not in {x["effect"] for x in model.report["series"]["links"]}
    np.testing.assert_allclose(model.predict(data).terminals, 0.5 / 6, atol=0.03)


def test_a_slope_that_passes_through_zero_keeps_its_edge_and_one_that_rests_there_does_not():
    x = np.linspace(0, 2 * np.pi, 1000)
    wave, floor, faint = 2.5 * abs(np.cos(x)), 2.5 * (x > 1.6), 1.2 * abs(np.cos(x))
    sizes = np.stack([wave, floor, faint], 1)[:, None].repeat(2, 1)
    found = always_holds(sizes, np.array([[0.01], [0.3]]))
    assert found.tolist() == [[True, False, False], [False] * 3]


def test_a_few_missed_impacts_are_no_noise_unless_they_are_much_of_the_change():
    noise, impacts = np.random.default_rng(0).normal(size=2000), np.arange(2000) % 200 == 0
    errors = np.stack([0.1 * noise + 4 * impacts, 0.3 * noise, 10 * impacts])
    assert is_noiseless(errors).tolist() == [True, False, False]


def test_the_forecast_is_constant_in_non_parents_and_is_stored(model, fresh, tmp_path):
    cj.save_model(model, tmp_path)
    stored, found = cj.load_model(tmp_path), model.predict(fresh)
    np.testing.assert_equal(vars(stored.predict(fresh)), vars(found))
    graphs = found.edge_probs >= 0.5
    np.testing.assert_allclose(model.next_states(fresh, graphs), found.next_states, atol=1e-5)
    graphs[..., 0, 1:] = False
    moved = fresh.replace(states=fresh.states + np.eye(4)[0, :, None] / 5)
    before, after = (model.next_states(x, graphs)[..., 1:] for x in (fresh, moved))
    np.testing.assert_array_equal(before, after)


def test_augmentation_joins_only_the_independent_parts(model, fresh):
    world = control.Learned(model, fresh)
    real = control.transitions(world, fresh)
    new, kept = jax.device_get(control.augment(world, KEY, real))
    assert kept.mean() > 0.3
    true = advance(new.state, new.action[:, 0].astype(int))
    np.testing.assert_allclose(new.next_state[kept], true[kept], atol=1e-5)
    assert (new.terminated == (true[:, 0] > 1.2))[kept].mean() > 0.99


def test_variables_that_are_unexplained_or_bound_to_others_are_not_independent():
    x = np.random.default_rng(0).normal(size=(1, 3000, 12))
    x[..., 3] = x[..., 0] * x[..., 1]
    data, train = cj.Trajectories(x), np.arange(2999)[None] < 2500
    table = read_table(series_schema(data, train, 1), [data], [train], [~train])
    links, nothing = np.zeros((12, 12), bool), np.zeros(12)
    links[0, 1] = True
    assert len(set(find_groups(table, links, nothing, 0.0 * links)[:12])) == 1
    links[1, 3] = True
    assert find_groups(table, links, nothing, 0.0 * links)[:5] == [0, 0, 1, 0, 2]
    assert len(set(find_groups(table, links, nothing + 0.1, 0.0 * links))) == 1


@pytest.mark.slow
def test_a_variable_with_a_memory_of_its_own_gets_no_edge_from_one_that_shares_its_action():
    actions, x = np.random.default_rng(0).normal(size=3000), np.zeros((3002, 2))
    for t, action in enumerate(actions, 1):
        x[t + 1] = 0.5 * x[t, 0] + action, x[t, 1] - 0.3 * x[t - 1, 1] + action
    data = cj.Trajectories(x[None, 1:], actions=actions[None, :, None])
    model = cj.discover(data, KEY, cj.DiscoverConfig(updates=1000, width=24))
    assert model.report["verdict"] == "no_interaction"


def test_the_model_is_an_environment_and_plans_make_choices_that_avoid_the_end(model, fresh):
    env = ModelEnv(model, fresh)
    with warnings.catch_warnings(action="ignore"):
        check_env(env, skip_render_check=True)
    state, _ = env.reset(seed=0)
    np.testing.assert_allclose(env.step(2)[0], advance(state, 2), atol=0.05)
    plan = control.Planner(env.world, moves=3, hold=1)(KEY, np.float32([0.9, 0.6, 0, 0]))
    assert plan[0, 0] == 2 and set(plan.ravel().tolist()) <= {0, 1, 2}


def test_predict_writes_the_terminals(model, fresh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cj.save_model(model, "model")
    cj.save(fresh, "data.npz")
    assert main(["predict", "--model=model", "--data=data.npz", "--out=found.npz"]) == 0
    np.testing.assert_array_equal(np.load("found.npz")["terminals"], model.predict(fresh).terminals)
    assert json.dumps(model.report, allow_nan=False)

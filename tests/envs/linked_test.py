import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import causal_jax as cj
from causal_jax import envs
from causal_jax.cli.main import main

KEY = jax.random.key(0)


def solve(rate, first, duration):
    return solve_ivp(lambda _, x: rate(x), (0, duration), first, rtol=1e-9, atol=1e-9).y[:, -1]


def distances(states):
    return np.linalg.norm(states[..., :, None, :2] - states[..., None, :, :2], axis=-1)


@pytest.fixture(scope="module")
def springs():
    return cj.simulate(envs.Springs(box=3.0), KEY, episodes=30, steps=48)


def test_springs_keep_their_energy_between_the_walls(springs):
    stretch = (springs.links[:, None] * distances(springs.states) ** 2).sum((2, 3))
    energy = (springs.states[..., 2:] ** 2).sum((2, 3)) / 2 + 0.1 * stretch / 4
    np.testing.assert_allclose(energy / energy[:, :1], 1, rtol=2e-3)
    assert 1.49 < abs(springs.states[..., :2]).max() <= 1.5
    assert springs.links.sum() / (30 * 20) == pytest.approx(0.5, abs=0.1)
    assert (springs.graphs == springs.links[:, None] + np.eye(5)).all()


def test_two_bodies_on_a_spring_follow_the_closed_form():
    state = np.array([[1.0, 0, 0, 0], [-1, 0, 0, 0]])
    after = envs.Springs(num_objects=2, dt=2.0).advance(state, 1 - np.eye(2, dtype=int)).state
    w = np.sqrt(0.2)
    np.testing.assert_allclose(after[0], [np.cos(2 * w), 0, -w * np.sin(2 * w), 0], atol=1e-4)


def test_given_links_a_world_replays_an_episode_and_a_cut_frees_it(springs):
    env, state = envs.Springs(box=3.0).given(springs.links[0]), springs.states[0, 0]
    step = jax.jit(env.step)
    np.testing.assert_allclose(step(KEY, state).state, springs.states[0, 1], atol=1e-5)
    free = step(KEY, state, blocked=np.ones((5, 5), bool))
    np.testing.assert_array_equal(abs(free.state[:, 2:]), abs(state[:, 2:]))
    assert cj.control.Simulated(env).read_kinds(springs).shape == (30, 5)


def test_springs_that_switch_or_go_slack_act_only_where_the_graph_says():
    world = envs.Springs(num_objects=2, switch_rate=0.1, slack=1.0, box=100.0)
    data = cj.simulate(world, KEY, episodes=40, steps=48)
    acts, apart = data.graphs[..., 0, 1], distances(data.states)[..., 0, 1]
    assert data.links is None and (acts == data.graphs[..., 1, 0]).all()
    pushed = np.diff(data.states[..., 0, 2:], axis=1).any(-1)
    assert not pushed[~acts].any() and pushed[acts].mean() > 0.99
    assert not acts[apart[:, :-1] < 0.8].any()
    taut = apart[:, 1:-1] > 1.3
    assert (acts[:, 1:] != acts[:, :-1])[taut].mean() == pytest.approx(0.1, abs=0.03)
    assert np.ptp(data.states[..., 2:].sum(2), axis=1).max() < 1e-4  # Momentum.


def test_charges_follow_coulombs_law():
    data = cj.simulate(envs.Charges(), KEY, episodes=8, steps=1)
    episode = (distances(data.states[:, 0]) + 9 * np.eye(5)).min((1, 2)).argmax()
    charge = np.where(data.links[episode, 0] == 2, -1, 1)
    product = np.outer(charge, charge) * (1 - np.eye(5))
    np.testing.assert_array_equal(data.links[episode], (product > 0) + 2 * (product < 0))

    def rate(flat):
        state = flat.reshape(5, 4)
        away = state[:, None, :2] - state[:, :2]
        force = (product / (distances(state) + np.eye(5)) ** 3)[..., None] * away
        return np.hstack([state[:, 2:], force.sum(1)]).ravel()

    first, second = data.states[episode].reshape(2, -1)
    np.testing.assert_allclose(second, solve(rate, first, 0.1), atol=1e-4)


def test_oscillators_follow_kuramotos_equation_and_lone_ones_keep_their_rate():
    world = envs.Kuramoto()
    state, links = map(np.array, jax.jit(world.init)(KEY))
    links[:, 0] = links[0] = 0
    links[1, 2], links[2, 1] = 1, 0

    def rate(phase):
        return state[:, 1] + (links * np.sin(phase[:, None] - phase)).sum(0)

    phase = solve(rate, state[:, 0], 0.1)
    seen = jax.jit(lambda *scene: world.observe(KEY, world.step(KEY, envs.Scene(*scene))[0]))
    expected = np.stack([rate(phase), np.sin(phase), state[:, 1]], -1)
    np.testing.assert_allclose(seen(state, links), expected, atol=1e-4)
    assert expected[0, 0] == state[0, 1] >= 1


def test_lorenz96_is_a_series_that_follows_its_equation(tmp_path):
    flags = "--env=lorenz96 --num_objects=200 --episodes=1 --steps=9 --measurement_noise=0"
    assert main(["simulate", *flags.split(), f"--out={tmp_path}/a.npz"]) == 0
    data = cj.load(tmp_path / "a.npz")
    x, i = data.states[0, ..., 0], np.arange(200)
    assert data.is_series and 3.5 < x[0].std() < 5.5
    expected = solve(lambda x: (x[(i + 1) % 200] - x[i - 2]) * x[i - 1] - x + 10, x[0], 0.05)
    np.testing.assert_allclose(x[1], expected, atol=1e-3)
    assert np.flatnonzero(data.links[0, :, 7]).tolist() == [5, 6, 8]
    assert np.flatnonzero(data.graphs[0, 3, :, 0]).tolist() == [0, 1, 198, 199]

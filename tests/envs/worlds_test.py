import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import envs

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "env",
    [
        envs.HardSpheres(dt=0.03),
        envs.MixedGas(box=90.0, dt=0.03),
        envs.SoftForces(),
        envs.FoodChain(),
        envs.Switchboard(),
        envs.Pusher(box=80.0, process_noise=1.0),
        envs.Drifters(wind=1.0),
    ],
    ids=lambda env: type(env).__name__,
)
def test_the_graph_is_the_nonzero_blocks_of_the_jacobian(env):
    data = cj.simulate(env, KEY, episodes=1, steps=150)
    actions = np.zeros((150, 0)) if data.actions is None else data.actions[0]

    def step(state, action):
        result = env.step(KEY, state, action)
        return result.state, result

    (by_state, by_action), result = jax.jit(jax.vmap(jax.jacfwd(step, (0, 1), has_aux=True)))(
        data.states[0, :-1], actions
    )
    assert np.isfinite(by_state).all()
    depends = (np.asarray(by_state) != 0).any((2, 4)).swapaxes(1, 2)
    np.testing.assert_array_equal(result.graph, depends)
    np.testing.assert_array_equal(data.graphs[0], depends)
    assert len(data.true_edges()) > 20 or isinstance(env, envs.Drifters)
    if env.action_size:
        np.testing.assert_array_equal(data.action_graphs[0], (by_action != 0).any((2, 3)))


def test_soft_forces_often_give_three_parents():
    graphs = cj.simulate(envs.SoftForces(), KEY, episodes=1, steps=150).graphs
    assert (graphs.sum(2) - 1 >= 3).mean() > 0.3


def test_the_food_chain_is_one_way():
    data = cj.simulate(envs.FoodChain(), KEY, episodes=1, steps=150)
    _, _, cause, effect = data.true_edges().T
    np.testing.assert_array_equal(data.types[cause] + 1, data.types[effect])


def test_mujoco_balls_fall_freely_unless_they_touch():
    env = envs.MujocoBalls()
    data = cj.simulate(env, KEY, episodes=2, steps=60)
    position = data.states[..., :3]
    inside = (abs(position - env.side / 2) < env.side / 2 - 0.22).all(-1)
    falls = np.isclose(np.diff(data.states[..., 3:], axis=1), [0, 0, -9.81 * 0.02], atol=1e-4)
    away, touched = inside[:, 1:] & inside[:, :-1], data.graphs.sum(2) > 1
    assert falls.all(-1)[away & ~touched].all()
    assert falls.all(-1)[away & touched].mean() < 0.05


def test_the_sensor_adds_its_share_of_noise_and_drops_velocity(gas):
    seen = envs.Sensor(observation_noise=0.02, positions_only=True)(gas, KEY)
    assert seen.feature_names == ("x", "y")
    clean = gas.states[..., :2]
    assert (seen.states - clean).std() / clean.std() == pytest.approx(0.02, rel=0.02)


@pytest.mark.parametrize("name", ["hard_spheres", "switchboard", "springs"])
def test_episodes_on_the_device_are_those_of_simulate_and_need_no_copy(name):
    env, key = envs.WORLDS[name](), jax.random.key(3)
    expected = envs.simulate(env, key, 3, 6)
    with jax.transfer_guard("disallow"):
        envs.simulate_on_device(env, key, 3, 6)
    found = jax.jit(lambda key: envs.simulate_on_device(env, key, 3, 6))(key)
    assert not found.pop("overflow")
    assert {"states", "graphs"} <= found.keys()
    for field, values in found.items():
        np.testing.assert_allclose(values, getattr(expected, field), rtol=1e-4, atol=1e-3)

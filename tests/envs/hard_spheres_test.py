import billiards
import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import distance

import causal_jax as cj
from causal_jax import envs

KEY = jax.random.key(0)


def billiards_step(env, state):
    """The next state and its graph, from an outside simulator in double precision."""
    corners = env.side * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    walls = [billiards.InfiniteWall(corners[i - 1], corners[i]) for i in range(4)]
    table = billiards.Billiard(walls)
    for disc in state.astype(float):
        table.add_ball(disc[:2], disc[2:], env.radius)
    graph = np.eye(len(state), dtype=bool)
    for _, a, b in table.evolve(env.dt):
        if not isinstance(b, billiards.InfiniteWall):
            graph[:, a] = graph[:, b] = graph[:, a] | graph[:, b]
    return np.concatenate([table.balls_position, table.balls_velocity], 1), graph


class StepTest(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_a_chain_worked_by_hand(self):
        # 0 hits 1 at t = 0.002, and 1 hits 2 at t = 0.005. Disc 3 meets the wall at t = 0.005.
        env = cj.HardSpheres(4, box=150.0)
        state = jnp.array([[30, 50, 1000, 0], [52, 50, 0, 0], [75, 50, 0, 0], [99, 11, 0, -200.0]])
        result = self.variant(env.step)(KEY, state)
        expected = [[32, 50, 0, 0], [55, 50, 0, 0], [80, 50, 1000, 0], [99, 11, 0, 200]]
        np.testing.assert_allclose(result.state, expected, atol=1e-3)
        np.testing.assert_array_equal(
            result.graph, [[1, 1, 1, 0], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]]
        )

    @chex.variants(with_jit=True)
    def test_a_disc_bounces_off_a_heavier_square(self):
        env = envs.MixedGas(2)
        state = jnp.array([[100, 101, 700, 0], [119.5, 100, 0, 0.0]])
        result = self.variant(env.step)(KEY, state)
        # One dimension, masses 1 and 6: v' = -5/7 v and 2/7 v, from t = 0.005.
        np.testing.assert_allclose(
            result.state, [[101, 101, -500, 0], [120.5, 100, 200, 0]], atol=1e-3
        )


@pytest.mark.parametrize(("count", "steps"), [(15, 150), (60, 25)])
def test_each_transition_matches_billiards(count, steps):
    env = cj.HardSpheres(count, dt=0.02)
    data = cj.simulate(env, KEY, episodes=1, steps=steps)
    stepped = jax.jit(jax.vmap(env.step, (None, 0)))(KEY, data.states[0, :-1])
    assert not stepped.overflow.any()
    states, graphs = map(
        np.stack, zip(*(billiards_step(env, s) for s in data.states[0, :-1]), strict=True)
    )
    assert (graphs != graphs.swapaxes(1, 2)).any(), "the episode should have chains"
    for ours, our_graphs in ((data.states[0, 1:], data.graphs[0]), (stepped.state, stepped.graph)):
        np.testing.assert_allclose(ours[..., :2], states[..., :2], atol=2e-3)
        np.testing.assert_allclose(ours[..., 2:], states[..., 2:], atol=0.1)
        np.testing.assert_array_equal(our_graphs, graphs)


@pytest.mark.parametrize("env", [cj.HardSpheres(), envs.MixedGas(box=120.0)])
def test_energy_is_kept_and_nothing_overlaps_or_escapes(env):
    states = cj.simulate(env, KEY, episodes=2, steps=10_000).states.astype(float)
    bodies = jax.device_get(env.bodies)
    energy = (bodies.mass[:, None] * states[..., 2:] ** 2).sum((2, 3))
    np.testing.assert_allclose(energy / energy[:, :1], 1, atol=1e-4)
    a, b = np.triu_indices(env.num_objects, 1)
    radius, half = bodies.joint_shape(a, b)
    out = abs(states[:, :, a, :2] - states[:, :, b, :2]) - (0 if half is None else half[:, None])
    gap = np.linalg.norm(np.maximum(out, 0), axis=-1) + np.minimum(out.max(-1), 0) - radius
    assert gap.min() > -1e-2
    assert (
        abs(states[..., :2] - env.side / 2) + bodies.extent[:, None]
    ).max() < env.side / 2 + 1e-2


def test_a_large_gas_misses_no_collision_and_lists_its_edges():
    env = cj.HardSpheres(1000)
    data = cj.simulate(env, KEY, episodes=1, steps=30)
    assert data.graphs is None
    assert min(distance.pdist(frame[:, :2]).min() for frame in data.states[0]) > 19.99
    before, after = data.states[0, :-1, :, 2:], data.states[0, 1:, :, 2:]
    has_parent = np.zeros((30, 1000), bool)
    has_parent[data.edges[:, 1], data.edges[:, 3]] = True
    np.testing.assert_array_equal(has_parent, (abs(before) != abs(after)).any(-1))


def test_an_overflow_is_flagged_and_simulate_recovers():
    env = cj.HardSpheres(40, dt=0.3)
    data = cj.simulate(env, KEY, episodes=1, steps=2)
    assert jax.jit(env.step)(KEY, data.states[0, 0]).overflow
    np.testing.assert_array_equal(data.graphs[0, 0], billiards_step(env, data.states[0, 0])[1])


def test_an_episode_depends_only_on_the_key_and_its_number():
    whole = cj.simulate(cj.HardSpheres(), KEY, episodes=70, steps=5)
    part = cj.simulate(cj.HardSpheres(), KEY, episodes=2, steps=5, first_episode=67)
    np.testing.assert_allclose(part.states, whole.states[67:69], atol=1e-2)


def test_resting_discs_stay():
    data = cj.simulate(cj.HardSpheres(speed=0.0), KEY, episodes=1, steps=3)
    np.testing.assert_array_equal(data.states[:, -1], data.states[:, 0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_objects": 60, "box": 150}, "do not fit"),
        ({"num_objects": 0}, "at least 1"),
        ({"num_objects": 10**7}, "at most"),
        ({"dt": float("nan")}, "finite"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(cj.InputError, match=message):
        cj.HardSpheres(**settings)


def test_too_much_data_is_refused_at_once():
    with pytest.raises(cj.InputError, match="over the limit"):
        cj.simulate(cj.HardSpheres(), KEY, episodes=10**6, steps=10**3)

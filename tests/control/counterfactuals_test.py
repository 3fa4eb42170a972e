from pathlib import Path

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.control import Act, Cut, Remove, Set

KEY = jax.random.key(0)
# Disc 0 hits the resting disc 1 in step 4, and stops. Disc 2 flies by, far away.
TRIO = cj.HardSpheres(3, box=150)
START = np.float32([[31, 40, 200, 0], [60, 40, 0, 0], [40, 120, 50, 0]])
TRUE = control.Simulated(TRIO)


@pytest.fixture(scope="module")
def recording():
    states = control.rollout(TRUE, KEY, START, steps=12).states[None]
    return cj.Trajectories(states, TRIO.feature_names, bounds=TRIO.bounds)


@pytest.fixture(scope="module")
def worlds(gas_model, recording):
    return TRUE, control.Learned(gas_model, recording)


def test_an_empty_intervention_returns_the_recording(worlds, recording):
    for world in worlds:
        for changes in ([], [Set(2, 0, "vx", 200)]):
            result = control.counterfactual(world, recording, *changes)
            np.testing.assert_array_equal(result.counterfactual.states, recording.states)
            assert result.affected == {} and result.edges.tolist() == [[4, 0, 1], [4, 1, 0]]


@pytest.mark.parametrize(
    ("change", "affected"),
    [(Set(1, 0, "vx", -50), {0: 1, 1: 5}), (Remove(2, 0), {0: 2, 1: 5}), (Cut(0, 0, 1), {1: 5})],
)
def test_a_prevented_collision_is_an_effect(worlds, recording, change, affected):
    for world in worlds:
        result = control.counterfactual(world, recording, change)
        assert result.affected.items() >= affected.items() and 2 not in result.affected
        np.testing.assert_allclose(result.counterfactual.states[0, -1, 1, :2], [60, 40], atol=2)
        np.testing.assert_array_equal(
            result.counterfactual.states[0, :, 2], recording.states[0, :, 2]
        )


@pytest.mark.parametrize(("dropped", "steps"), [(1, 12), (10, 7)])
def test_a_replay_ends_where_the_recording_skips_time(recording, dropped, steps):
    frames = np.arange(13)[None]
    present = np.repeat(frames[..., None] != 8, 3, -1)
    numbers = np.where(frames == 8, 0, frames + (dropped - 1) * (frames > 8))
    data = recording.replace(present=present, frame_numbers=numbers)
    assert control.counterfactual(TRUE, data, Set(1, 0, "vx", -50)).fact.num_steps == steps
    assert control.counterfactual(TRUE, data, Set(9, 0, "vx", -50)).fact.num_steps == 12


def test_a_new_collision_is_an_effect(worlds, recording):
    changes = [
        Set(0, 2, name, x)
        for name, x in zip(("x", "y", "vx", "vy"), (60, 65, 0, -200), strict=True)
    ]
    for world in worlds:
        assert control.counterfactual(world, recording, *changes).affected == {2: 0, 1: 3, 0: 5}


def test_a_rollout_of_the_model_steps_as_predict_does(gas_model, fresh_gas):
    world, expected = control.Learned(gas_model, fresh_gas), gas_model.predict(fresh_gas)
    result = jax.vmap(lambda state: control.rollout(world, KEY, state, steps=1))(
        fresh_gas.states[0, :-1]
    )
    gaps = abs(result.states[:, 1] - expected.next_states[0]).max(-1)
    assert np.quantile(gaps, 0.99) < 0.01
    off_diagonal = (expected.edge_probs[0] >= 0.5) & ~np.eye(15, dtype=bool)
    np.testing.assert_array_equal(result.graphs[:, 0], off_diagonal)


def test_the_chain_behind_a_state(worlds, recording):
    for world in worlds:
        assert control.trace(world, recording, step=10, object=1) == [(4, 0, 1)]
        assert control.trace(world, recording, step=4, object=1) == []


def test_a_counterfactual_keeps_the_noise_that_a_rollout_was_drawn_with():
    env = envs.Pusher(3, process_noise=5)
    world, actions = control.Simulated(env), np.tile(np.float32([1, 0]), (12, 1))
    start, key, change = START * [1, 1, 0, 0], jax.random.key(7), Act(0, [-1, 0])
    fact, other = (control.rollout(world, key, start, *c, actions=actions) for c in ([], [change]))
    data = cj.Trajectories(
        fact.states[None], env.feature_names, actions=actions[None], rewards=fact.rewards[None]
    )
    result = control.counterfactual(world, data, change)
    assert result.affected.keys() == {0, 1}
    np.testing.assert_allclose(result.counterfactual.states[0], other.states, atol=0.01)

    effects = control.action_effects(world, data, instead=[-1, 0])
    assert effects[0] == pytest.approx(float((fact.rewards - other.rewards).sum()), abs=1e-4)
    hit = np.argwhere(fact.graphs)[0, 0]
    assert abs(effects[0]) > 0.01 and abs(effects[hit + 1 :]).max() < 1e-6  # Rounding.
    short = control.action_effects(world, data, instead=[-1, 0], horizon=hit + 1)
    for step in range(12):
        changed = control.rollout(world, key, start, Act(step, [-1, 0]), actions=actions)
        lost = np.asarray(fact.rewards - changed.rewards)
        assert short[step] == pytest.approx(lost[step : step + hit + 1].sum(), abs=1e-4)
    assert abs(short).max() > 1e-3 and abs(short - effects).max() > 1e-3
    links = control.trace(world, data, step=hit + 1)
    assert links[:hit] == [(t, None, 0) for t in range(hit)] and (hit, 0, 1) in links


@pytest.mark.parametrize("env", [envs.SoftForces(4), envs.Switchboard(6), envs.FoodChain(6)])
def test_cutting_every_edge_into_an_object_frees_it_from_the_rest(env):
    world, start = control.Simulated(env), env.init(KEY)
    cuts = [Cut(0, cause, 1) for cause in range(env.num_objects) if cause != 1]
    first, second = (
        control.rollout(world, KEY, state, *cuts, steps=60)
        for state in (start, env.init(jax.random.key(1)).at[1].set(start[1]))
    )
    np.testing.assert_array_equal(first.states[:, 1], second.states[:, 1])
    assert first.graphs.any() and not first.graphs[..., 1].any()


def test_map_coordinates_gaps_and_positions_alone(fresh_gas):
    present = np.ones(fresh_gas.states.shape[:3], bool)
    present[0, 20:22, 3] = False
    states = np.where(present[..., None], fresh_gas.states[..., :2] + [5e6, 6e6], np.nan)
    data = cj.Trajectories(states, ("x", "y"), present=present)
    model = cj.discover(data, KEY, cj.DiscoverConfig(updates=200, candidates=4))
    world = control.Learned(model, data)
    assert control.counterfactual(world, data).affected == {}
    result = control.counterfactual(world, data, Set(18, 3, "x", states[0, 18, 3, 0] + 0.125))
    shift = (result.counterfactual.states - states)[0, :, 3, 0]
    assert shift[18] == pytest.approx(0.125, abs=1e-4) and shift[19] == pytest.approx(
        0.125, abs=0.1
    )
    np.testing.assert_array_equal(result.counterfactual.present, present[:1])
    assert result.differs[23, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Set(12, 0, "vx", 1), "no step 12"),
        (Set(0, 3, "vx", 1), "no object 3"),
        (Set(0, 0, "mass", 1), "no feature"),
        (Set(0, 0, "vx", np.nan), "finite"),
        (Set(0, 0, "vx", 1e6), "far outside"),
        (Set(0, 0, "vx", [1, 2]), "one number"),
        (Remove(0, [1, 2]), "no object"),
        (Cut(0, 1, 1), "itself"),
        (Act(0, [1]), "no actions"),
    ],
)
def test_bad_interventions_are_refused(worlds, recording, change, message):
    with pytest.raises(cj.InputError, match=message):
        control.counterfactual(worlds[1], recording, change)


def test_a_rollout_says_where_it_left_the_trained_states(worlds):
    result = control.rollout(worlds[1], KEY, START, Set(3, 2, "vx", 5000.0), steps=5)
    assert result.valid.tolist() == [True, True, True, False, False]


@pytest.mark.slow
def test_a_stored_model_answers_in_double_precision():
    folder = Path(__file__).parents[1] / "formats/1"
    model, data = cj.load_model(folder), cj.load(folder / "trajectories.npz")
    change = Set(55, 3, "vx", 50.0)
    single = control.counterfactual(control.Learned(model, data), data, change)
    with jax.enable_x64():
        double = control.counterfactual(control.Learned(model, data), data, change)
    assert double.affected == single.affected
    np.testing.assert_allclose(double.counterfactual.states, single.counterfactual.states, atol=0.1)

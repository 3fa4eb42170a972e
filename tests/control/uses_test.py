import functools
import warnings

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from causal_jax import InputError, control, envs
from causal_jax.envs.gym import PusherEnv
from experiments import control_trials

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def learned(pusher_model, pusher):
    return control.Learned(pusher_model, pusher)


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_simulator_confirms_augmented_transitions(pusher_model, learned, pusher, shuffle):
    world = control.Simulated(envs.Pusher()) if shuffle else learned
    real = jax.tree.map(lambda x: x[:3000], control.transitions(world, pusher))
    new, kept = jax.device_get(control.augment(world, KEY, real, shuffle=shuffle))
    new = jax.tree.map(lambda x: x[kept], new)
    report = control_trials.confirm(envs.Pusher(), real, new)
    assert kept.mean() > 0.5 and report["with_interaction"] > 0.02
    assert report["confirmed"] >= 0.99 and report["confirmed_with_interaction"] >= 0.95
    assert not {x.tobytes() for x in new.state} & {x.tobytes() for x in real.state}
    distance = np.linalg.norm(new.next_state[:, 1, :2] / 150 - 0.5, axis=1)
    assert np.abs(new.reward + distance).mean() < 0.02


def test_planning_with_the_learned_model_and_its_reward_beats_random_actions(pusher_model, learned):
    planned, random = (
        jax.lax.map(
            functools.partial(control_trials.play, envs.Pusher(), planner), jax.random.split(KEY, 8)
        )
        for planner in (control.Planner(learned, samples=16), None)
    )
    assert planned.mean() > random.mean() + 1


def test_what_does_not_fit_the_world_is_refused(pusher_model, learned, pusher):
    real, state = control.transitions(learned, pusher.episode(0, 9)), pusher.states[0, 0]
    vector = control.Simulated(envs.Pusher(), lambda state, action, after: action)
    for call, cause in (
        (lambda: control.augment(learned, KEY, real._replace(action=real.action[:, :1])), "shape"),
        (lambda: control.Planner(learned)(KEY, state, np.zeros(2)), "last plan"),
        (lambda: control.rollout(vector, KEY, state, actions=real.action), "one number"),
        (lambda: control.action_effects(learned, pusher, instead=[50, 50]), "far outside"),
        (lambda: control.counterfactual(pusher_model, pusher), "not a world"),
    ):
        with pytest.raises(InputError, match=cause):
            call()


def test_the_pusher_is_a_gymnasium_environment():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*infinity")
        env = gymnasium.make("causal_jax/Pusher-v0", render_mode=None)
        check_env(env.unwrapped, skip_render_check=True)
    env = PusherEnv(steps=60, num_objects=12)
    state, edges, true_step = env.reset(seed=0)[0], 0, jax.jit(env.world.step)
    for step in range(60):
        after, _, _, cut_off, info = env.step([1, 0])
        expected = true_step(KEY, state, np.float32([1, 0]))
        np.testing.assert_array_equal(info["graph"], expected.graph)
        state, edges = after, edges + info["graph"].sum() - 12
        assert cut_off == (step == 59)
    assert edges > 0


def test_augmentation_keeps_nothing_out_of_range_and_needs_a_verdict_that_allows_it(
    pusher_model, learned, pusher
):
    real = jax.tree.map(lambda x: x[:3000], control.transitions(learned, pusher))
    assert not control.augment(learned, KEY, real._replace(action=real.action + 50))[1].any()
    windy = control.Learned(pusher_model.replace(report={"verdict": "common_cause"}), pusher)
    with pytest.warns(match="keeps nothing: the model's verdict is common_cause"):
        assert not control.augment(windy, KEY, real)[1].any()

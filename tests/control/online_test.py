import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import control, envs
from causal_jax.envs.gym import PusherEnv
from causal_jax.learn import scaling
from causal_jax.learn.actions import recognise_traits
from causal_jax.learn.corpus import open_corpus
from experiments import control_trials

KEY = jax.random.key(0)


def test_experience_becomes_episodes_whose_motion_is_named(pusher):
    real = control.transitions(control.Simulated(envs.Pusher()), pusher)
    order = [2, 0, 3, 1]
    data = control.as_trajectories(
        real._replace(state=real.state[..., order], next_state=real.next_state[..., order])
    )
    np.testing.assert_array_equal(data.states, pusher.states[..., order])
    assert data.feature_names == ("vx", "x", "vy", "y")


def test_the_buffer_gives_new_transitions_that_the_simulator_confirms(
    pusher_model, pusher, monkeypatch
):
    sb3 = pytest.importorskip("causal_jax.control.sb3")
    lessons, env = [], PusherEnv()

    def learn_world(key, experience, **settings):
        lessons.append(control.as_trajectories(experience))
        return control.Learned(pusher_model, pusher)

    monkeypatch.setattr(sb3, "learn_world", learn_world)
    buffer = sb3.CausalReplayBuffer(
        1000, env.observation_space, env.action_space, n_envs=8, first=900
    )
    for t in range(150):
        before, after = pusher.states[:8, t], pusher.states[:8, t + 1]
        buffer.add(
            before, after, pusher.actions[:8, t], pusher.rewards[:8, t], np.zeros(8), [{}] * 8
        )
        assert t > 100 or (buffer.sample(4).rewards.shape == (4, 1) and not lessons)
    batch = buffer.sample(500)
    np.testing.assert_array_equal(lessons[0].states, pusher.states[:8, 25:])  # The ring has turned.
    new = control.Transitions(*(x.cpu().numpy() for x in batch[:3]))
    assert control_trials.confirm(env.world, new, new)["confirmed"] > 0.98
    recorded = {x.tobytes() for x in pusher.states[:8].reshape(-1, 24)}
    assert np.mean([x.tobytes() not in recorded for x in new.state]) == pytest.approx(0.8, abs=0.07)


def test_mixing_leaves_a_batch_alone_where_nothing_is_shown_to_be_independent(pusher_model, pusher):
    report = {"verdict": "no_interaction", "evidence": {"missable_influence": 0.3}}
    world = control.Learned(pusher_model.replace(report=report), pusher)
    real = control.transitions(world, pusher.episode(0, 9))
    with pytest.warns(match="could have been missed"):
        np.testing.assert_equal(jax.device_get(control.mix(world, KEY, real)), real)


def test_mixing_a_batch_with_rewards_needs_a_reward(pusher_model, pusher):
    world = control.Learned(pusher_model.replace(reward_model=None), pusher)
    with pytest.raises(cj.InputError, match="there is no reward"):
        jax.eval_shape(lambda x: control.mix(world, KEY, x), control.transitions(world, pusher))


def test_the_explorer_meets_others_more_often_than_chance(pusher_model, pusher):
    planner = control.explorer(control.Learned(pusher_model, pusher), samples=12)
    true = control.Simulated(envs.Pusher())

    def meetings(state, actions):
        return control.rollout(true, KEY, state, actions=actions).graphs[:, 0].sum()

    count = jax.jit(jax.vmap(meetings))
    state = pusher.states[:, 20:80:20].reshape(-1, 6, 4)
    plans = np.stack([planner(KEY, x) for x in state]).repeat(planner.hold, 1)
    assert count(state, plans).sum() > 1.5 * count(state, np.roll(plans, 1, 0)).sum()


@pytest.mark.parametrize("clicks", [False, True])
def test_clicks_and_turns_are_recognised(clicks):
    rng = np.random.default_rng(0)
    position, velocity = rng.uniform(0, 50, (3000, 4, 2)), rng.normal(0, 4, (3000, 4, 2))
    action, after, turned = rng.uniform(-1, 1, (3000, 2)), position.copy(), velocity.copy()
    nearest = np.linalg.norm(position - 25 - 25 * action[:, None], axis=-1).argmin(1)
    turned[range(3000), nearest if clicks else 0] += rng.normal(size=(3000, 2))
    for i in range(4):
        others = np.delete(after if clicks else position + velocity, i, 1)
        hits = (np.linalg.norm(others - (position + velocity)[:, [i]], axis=-1) < 6).any(1)
        after[~hits, i] += velocity[~hits, i]
        turned[hits, i] *= -1
    states = np.stack([np.dstack([position, velocity]), np.dstack([after, turned])], 1)
    data = cj.Trajectories(states, ("x", "y", "vx", "vy"), actions=action[:, None])
    corpus = open_corpus([data], cj.DiscoverConfig(), rng, raw=False)
    sample = corpus.read(corpus.schema, corpus.draw(corpus.schema, 3, rng), 3)
    found = recognise_traits(sample, corpus.schema, scaling.fit_encoding(sample, corpus.schema))
    assert (found.pointer is not None, found.in_turn) == (clicks, clicks)

import gymnasium
import pytest

import causal_jax as cj
from causal_jax.envs.gym import PusherEnv
from causal_jax.meta.gym import QuizEnv

pytestmark = pytest.mark.filterwarnings("ignore:.*infinity")


def length(env):
    env.reset(seed=0)
    return next((step for step in range(1, 200) if env.step([0, 0])[3]), None)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, 100),
        ({"max_episode_steps": 130}, 130),
        ({"max_episode_steps": 5}, 5),
        ({"max_episode_steps": -1}, None),
        ({"steps": 130}, 130),
        ({"steps": 5}, 5),
    ],
)
def test_an_episode_is_as_long_as_asked(settings, steps):
    assert length(gymnasium.make("causal_jax/Pusher-v0", **settings)) == steps


def test_the_limit_survives_other_ways_to_make_the_pusher():
    assert length(PusherEnv()) == 100
    assert length(gymnasium.make(gymnasium.make("causal_jax/Pusher-v0", steps=130).spec)) == 130
    assert length(gymnasium.make_vec("causal_jax/Pusher-v0", max_episode_steps=130).envs[0]) == 130


def test_the_quiz_takes_a_render_mode():
    assert QuizEnv(render_mode=None).render_mode is None
    with pytest.raises(cj.InputError, match="does not render"):
        QuizEnv(render_mode="human")

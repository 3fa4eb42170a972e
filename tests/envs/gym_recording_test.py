import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import causal_jax as cj
from causal_jax.cli.main import main


class Counter(gymnasium.Env):
    """It returns the same array at every step, as some environments do."""

    observation_space = spaces.Dict(total=spaces.Box(0, 99, (2,)), time=spaces.Discrete(9))
    action_space = spaces.Dict(add=spaces.MultiDiscrete([2, 5]), idle=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        self.seen = {"time": 0, "total": np.zeros(2)}
        return self.seen, {}

    def step(self, action):
        self.seen["total"] += action["add"]
        self.seen["time"] += 1
        return self.seen, 1, False, self.seen["time"] == 4, {}


def test_cartpole_ends_when_the_pole_falls_and_repeats_under_its_seed(tmp_path):
    flags = ["--env=gym:CartPole-v1", "--transitions=300", "--seed=3", f"--out={tmp_path}/a.npz"]
    assert main(["simulate", *flags]) == 0
    data = cj.load(tmp_path / "a.npz")
    assert data.is_series and data.action_choices == (2,) and data.live.sum() == 300
    np.testing.assert_array_equal(data.terminals, abs(data.states[:, 1:, 2, 0]) > np.radians(12))
    pushed = np.diff(data.states[:, :, 1, 0]) > 0
    np.testing.assert_array_equal(pushed[data.live], data.actions[data.live][:, 0])
    again = cj.record_gym("CartPole-v1", seed=3, episodes=2, steps=5)
    np.testing.assert_array_equal(again.states, data.states[:2, :6])
    assert not again.terminals.any()


def test_dictionaries_name_variables_and_a_time_limit_is_no_termination():
    data = cj.record_gym(Counter(), episodes=3)
    assert data.num_steps == 4 and not data.terminals.any()
    assert (data.action_names, data.action_choices) == (("add_0", "add_1", "idle"), (2, 5, 0))
    totals = [data.object_names.index(name) for name in ("total_0", "total_1")]
    np.testing.assert_array_equal(
        np.diff(data.states[..., totals, 0], axis=1), data.actions[..., :2]
    )


def test_unknown_environments_and_images_are_refused():
    with pytest.raises(cj.InputError, match="cannot make"):
        cj.record_gym("Nowhere-v0")
    env = Counter()
    env.observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    with pytest.raises(cj.InputError, match="only numbers, vectors"):
        cj.record_gym(env)

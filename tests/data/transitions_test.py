import gymnasium
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import causal_jax as cj
from causal_jax.data.account import account, account_lines

# Episodes of 3, 2 and 1 steps: one terminates, one times out, and one is unfinished.
FLAT = {
    "observations": np.arange(24.0).reshape(6, 4),
    "actions": np.array([0, 2, 1, 1, 0, 2]),
    "rewards": np.arange(1.0, 7),
    "terminals": np.arange(6) == 2,
    "timeouts": np.arange(6) == 4,
}


@pytest.fixture
def read(tmp_path):
    def read(arrays, **flags):
        np.savez(tmp_path / "a.npz", **{k: x for k, x in arrays.items() if x is not None})
        return cj.load(tmp_path / "a.npz", cj.Columns(**flags))

    return read


@pytest.mark.parametrize("name", ["a.hdf5", "a.h5"])
def test_a_last_step_keeps_its_reward_but_gets_no_next_state(tmp_path, name):
    with h5py.File(tmp_path / name, "w") as file:
        file.update({**FLAT, "infos/qpos": np.zeros(6)})
    data = cj.load(tmp_path / name)
    cj.save(data, tmp_path / "a.npz")
    for same in (data, cj.load(tmp_path / "a.npz")):
        assert same.is_series and same.action_choices == (3,)
        assert same.live.sum(1).tolist() == [2, 1, 0]
        assert same.rewards.tolist() == [[1, 2, 3], [4, 5, 0], [6, 0, 0]]
        assert np.argwhere(same.terminals).tolist() == [[0, 2]]
    assert account_lines(account(data))[1:] == [
        "  Columns: 0, 1, 2, 3 (series); action 0 (action with 3 choices).",
        "  Set aside: infos (not a field).",
        "  Rows unused: 3 without a next state.",
    ]


def test_next_observations_complete_episodes_and_show_resets(read):
    after = FLAT["observations"] + 4
    after[[0, 2]] = -1
    data = read({**FLAT, "next_observations": after, "actions": FLAT["actions"] / 2})
    assert data.live.sum(1).tolist() == [1, 2, 2, 1] and data.action_choices == (0,)
    np.testing.assert_array_equal(data.states[:, 1:, :, 0][data.live], after)
    np.testing.assert_array_equal(data.states[:, :-1, :, 0][data.live], FLAT["observations"])


def test_one_long_episode_among_short_ones_is_cut_and_loses_nothing(read):
    step = np.arange(200_000)
    x = step[:, None].astype(np.float32)
    ends = (step > 100_000) & (step % 20 == 19)
    data = read({"observations": x, "next_observations": x + 1, "terminals": ends})
    assert data.states.size < 3 * len(step) and data.terminals.sum() == ends.sum()
    np.testing.assert_array_equal(data.states[:, 1:, 0, 0][data.live], step + 1)
    assert data.episode_names[1] == f"0 from {data.num_steps}"


def test_variables_are_named_and_grouped(read):
    flags = {"column_names": ("ann_x", "ann_y", "bob_x", "bob_y"), "action_names": ("push",)}
    assert read(FLAT, **flags).object_names == flags["column_names"]
    data = read(FLAT, groups=("bob=bob_x+bob_y", "ann=0:2"), discrete_actions=False, **flags)
    assert not data.is_series and data.states[0, 0].tolist() == [[2, 3], [0, 1]]
    assert (data.object_names, data.feature_names) == (("bob", "ann"), ("x", "y"))
    assert (data.action_names, data.action_choices) == (("push",), (0,))
    assert read(FLAT, groups=("a=0", "b=1")).source.set_aside == dict.fromkeys("23", "in no group")


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"rewards": np.zeros(5)}, {}, r"rewards has shape \[5\]"),
        ({"terminals": None, "timeouts": None}, {}, "where episodes end"),
        ({"terminals": np.full(6, 0.99)}, {}, "true or false"),
        ({"actions": -FLAT["actions"]}, {}, "count from 0"),
        ({"actions": FLAT["actions"] / 4}, {"discrete_actions": True}, "whole numbers"),
        ({}, {"groups": ("a=0:3", "b=3")}, "one size"),
        ({}, {"groups": ("a=0:2", "b=3:5")}, "no variable '3:5'"),
        ({}, {"column_names": ("a",)}, "1 names for 4 variables"),
    ],
)
def test_bad_transitions_are_refused(read, changes, flags, message):
    with pytest.raises(cj.InputError, match=message):
        read(FLAT | changes, **flags)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_data_sets_load_and_are_never_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spaces, x = gymnasium.spaces, FLAT["observations"]
    episode = EpisodeBuffer(
        observations={"arm": x[:3, :2], "goal": x[:3, 2:3]},
        actions=np.array([-1, 0]),
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    dataset = minari.create_dataset_from_buffers(
        "toy-v0",
        [episode],
        observation_space=spaces.Dict(arm=spaces.Box(0, 99, (2,)), goal=spaces.Box(0, 99, (1,))),
        action_space=spaces.Discrete(3, start=-1),
    )
    for data in (cj.load(dataset), cj.load("minari:toy-v0")):
        np.testing.assert_array_equal(data.states[0, ..., 0], x[:3, :3])
        assert data.object_names == ("arm_0", "arm_1", "goal") and data.action_choices == (3,)
        assert data.actions.ravel().tolist() == data.terminals.ravel().tolist() == [0, 1]
    with pytest.raises(cj.InputError, match="minari download other-v0"):
        cj.load("minari:other-v0")

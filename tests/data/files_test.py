import numpy as np
import pytest

import causal_jax as cj
from causal_jax.data import outputs, splits

STATES = np.arange(2 * 3 * 4 * 2, dtype=np.float32).reshape(2, 3, 4, 2)


def test_every_field_survives_a_file(tmp_path, pusher):
    data = pusher.replace(object_names=list("=abcdé"), present=pusher.presence)
    cj.save(data, tmp_path / "a.npz")
    np.testing.assert_equal(cj.load(tmp_path / "a.npz").fields(), data.fields())


def test_a_file_as_numpy_users_save_it(tmp_path):
    np.savez_compressed(
        tmp_path / "a.npz",
        States=STATES.astype(int),
        feature_names=np.array([b"X", b"Y"]),
        present=np.ones((2, 3, 4)),
        notes=np.array([{"never": "loaded"}]),
    )
    data = cj.load(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.states, STATES)
    assert data.feature_names == ("X", "Y")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"positions": STATES}, "no array called states"),
        ({"states": STATES[0, 0]}, "4 axes"),
        ({"states": STATES[:, :1]}, "one frame"),
        ({"states": STATES[:0]}, "empty"),
        ({"states": np.where(STATES == 35, np.nan, STATES)}, "episode 1, frame 1, object 1"),
        ({"states": STATES.astype(str)}, "real numbers"),
        ({"states": STATES.astype(object)}, "Python objects"),
        ({"states": STATES, "graphs": np.ones((2, 3, 4, 4))}, r"needs \[2, 2, 4, 4\]"),
        ({"states": STATES, "types": [0, 0.5, 1, 1]}, "whole numbers"),
        ({"states": STATES, "edges": [[0, 0, 0, 4]]}, "does not have"),
        ({"states": STATES, "feature_names": ["x", "X"]}, "repeat"),
        ({"states": STATES, "bounds": [[1, 1], [0, 0]]}, "low corner"),
        ({"states": STATES, "format_version": 2}, "upgrade"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(cj.InputError, match=message):
        cj.load(tmp_path / "a.npz")


def test_nan_is_fine_where_an_object_is_absent():
    states = np.where(STATES == 35, np.nan, STATES)
    data = cj.Trajectories(states, present=~np.isnan(states).any(-1))
    assert data.observed.sum() == 2 * 2 * 4 - 2


def test_a_cut_file(tmp_path):
    cj.save(cj.Trajectories(STATES), tmp_path / "a.npz")
    (tmp_path / "b.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:200])
    with pytest.raises(cj.InputError, match="cut short"):
        cj.load(tmp_path / "b.npz")


def test_a_failed_write_keeps_the_earlier_result_and_leaves_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(cj.InputError, match="already exists"), outputs.new_file(tmp_path / "a"):
        pass
    with pytest.raises(ZeroDivisionError), outputs.new_file(tmp_path / "a", True) as path:
        path.write_text("half")
        raise ZeroDivisionError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_overwriting_a_folder_replaces_only_results(tmp_path):
    for name in ("part-1", "part-2", "notes"):
        (tmp_path / name).write_text("old")
    with outputs.new_folder(tmp_path, ["part-*"], overwrite=True) as folder:
        (folder / "part-1").write_text("new")
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {"part-1": "new", "notes": "old"}


def test_whole_episodes_are_held_out(gas):
    train, held_out = splits.split(gas, 0.25, np.random.default_rng(0))
    assert held_out.all(1).sum() == held_out.any(1).sum() == 12
    np.testing.assert_array_equal(train, ~held_out)


def test_one_episode_is_held_out_in_blocks_with_a_gap():
    data = cj.Trajectories(np.zeros((1, 1001, 2, 1)))
    train, held_out = map(np.flatnonzero, splits.split(data, 0.15, np.random.default_rng(0)))
    assert len(held_out) == 150 and len(train) > 700
    assert abs(train[:, None] - held_out).min() > 10


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_large_whole_numbers_stay_apart(dtype):
    states = np.arange(515_000_000, 515_000_016, dtype=dtype).reshape(1, 4, 2, 2)
    assert (cj.Trajectories(states).states - 515_000_000).ravel().tolist() == list(range(16))


def test_whole_numbers_that_no_float_holds_are_refused():
    with pytest.raises(cj.InputError, match="subtract an offset"):
        cj.Trajectories(STATES.astype(np.int64) + 2**60)
    with pytest.raises(cj.InputError, match="rewards has whole numbers"):
        cj.Trajectories(STATES, rewards=np.full((2, 2), 515_000_001))


@pytest.mark.parametrize("wrap", [lambda states: states, list])
def test_a_masked_object_is_absent(wrap):
    data = cj.Trajectories(wrap(np.ma.masked_equal(STATES, 35)))
    assert np.argwhere(~data.presence).tolist() == [[1, 1, 1]]
    assert type(data.states) is np.ndarray


def test_other_masks_are_not_dropped():
    with pytest.raises(cj.InputError, match="rewards has NaN"):
        cj.Trajectories(STATES, rewards=np.ma.masked_equal([[0, 1], [2, 3]], 2))
    with pytest.raises(cj.InputError, match="types has masked"):
        cj.Trajectories(STATES, types=np.ma.masked_equal([0, 1, 2, 3], 2))

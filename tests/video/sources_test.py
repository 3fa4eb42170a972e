import sys

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import causal_jax as cj
from causal_jax.cli import clips
from causal_jax.cli.main import main
from causal_jax.data import files
from causal_jax.video import Footage, write_tracks


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: main(line.split())


def read(source):
    return np.stack([frame.read() for frame in Footage(source)])


def test_track_writes_a_table_and_a_preview_and_replaces_nothing(run, encode, frames, collision):
    encode("clip.mp4", frames[:20])
    assert run("track --video=clip.mp4 --out=tracks.csv") == 0
    table = pd.read_csv("tracks.csv")
    assert list(table) == ["frame", "object", "x", "y", "type"]
    found = table.sort_values(["frame", "x"])[["x", "y"]].to_numpy()
    np.testing.assert_allclose(found.reshape(20, 2, 2), collision[:20], atol=0.4)
    with av.open("tracks.preview.mp4") as preview:
        assert preview.streams.video[0].frames == 20
    assert run("track --video=clip.mp4 --out=tracks.csv") == 1
    assert run("track --video=tracks.preview.mp4 --out=tracks.csv --overwrite") == 1
    assert pd.read_csv("tracks.csv").equals(table)


def test_images_are_read_in_the_order_of_their_numbers(tmp_path, frames):
    for i, frame in enumerate(frames[:12, :63, :95]):
        Image.fromarray(frame).save(tmp_path / f"frame{i}.png")
    np.testing.assert_array_equal(read(tmp_path), frames[:12, :63, :95])
    Image.fromarray(frames[0]).save(tmp_path / "frame12.png")
    with pytest.raises(cj.InputError, match=r"frame 12 .* is 96 × 64"):
        read(tmp_path)


@pytest.mark.parametrize("step", [1, 5])
def test_missing_images_become_gaps_and_keep_their_actions(run, frames, collision, capsys, step):
    kept = np.delete(np.arange(30), [5, 6, 22])
    for i in kept:
        Image.fromarray(frames[i]).save(f"cam2_{100 + step * i}.bmp")
    np.save("actions.npy", np.arange(30.0))
    assert run("track --video=. --out=tracks.csv") == 0
    assert "left as gaps: 3." in capsys.readouterr().out
    table = pd.read_csv("tracks.csv")
    assert table["frame"].tolist() == table["action_0"].tolist() == kept.repeat(2).tolist()
    np.testing.assert_allclose(table["y"], collision[kept, :, 1].ravel(), atol=0.4)
    assert cj.load("tracks.csv").observed.sum() == 2 * 24


@pytest.mark.parametrize("names", ["0 33 67 100", "1_8 1_9 2_0 2_1", "a b d e", "1 2 4 empty"])
def test_names_that_are_no_counter_leave_no_gaps(tmp_path, frames, names):
    for name, frame in zip(names.split(), frames, strict=False):
        Image.fromarray(frame).save(tmp_path / f"{name}.bmp")
    assert [frame.number for frame in Footage(tmp_path)] == [0, 1, 2, 3]


def test_a_phone_s_video_is_turned_upright(tmp_path, encode, frames):
    # FFmpeg's rotation is the one that shows the stored frames upright, anticlockwise.
    path = encode(tmp_path / "phone.mov", np.rot90(frames[:4], -1, (1, 2)), rotation=90)
    assert abs(read(path).astype(int) - frames[:4]).mean() < 4


def test_dropped_frames_become_gaps_and_not_jumps(tmp_path, encode, frames):
    kept = np.delete(np.arange(30), [5, 6, 22])
    data = cj.track(encode(tmp_path / "clip.mkv", frames[kept], kept))
    steps = np.diff(data.states[0], axis=0)[data.observed[0]]
    assert len(steps) == 2 * 24
    np.testing.assert_allclose(steps[:, 1], 0.8, atol=0.4)


def test_an_environment_s_frames_bring_their_actions_and_episodes(tmp_path, frames):
    actions, ends = np.arange(30) % 3, np.arange(30) == 19
    np.savez(tmp_path / "play.npz", observations=frames, actions=actions, terminals=ends)
    data = cj.track(tmp_path / "play.npz")
    assert data.live.sum(1).tolist() == [19, 9]
    np.testing.assert_array_equal(data.actions[1, :9], np.eye(3)[actions[20:29]])
    with pytest.raises(cj.InputError, match="30 frames need a row for each"):
        cj.track(frames, actions[:20])


def test_edges_are_drawn_over_the_right_frame(tmp_path, encode, frames, collision):
    clip = clips.open_clip(str(encode(tmp_path / "clip.mp4", frames)), None)
    with clip:
        clip.write(tmp_path, clip.read(cj.Columns()), np.array([[0, 5, 0, 1]]), 0, range(4, 6))
    with Image.open(tmp_path / "episode.gif") as gif:
        x, y = (collision[5].mean(0) + 0.5) * gif.width / 96
        before = gif.convert("RGB").getpixel((x, y))
        gif.seek(1)
        after = gif.convert("RGB").getpixel((x, y))
    assert before[1] > before[0] and after[0] > 200 > after[1]  # The green floor, then the arrow.
    assert len(pd.read_csv(tmp_path / "tracks.csv")) == 60


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, encode, frames, name):
    options = {"movflags": "faststart"} if name == "clip.mp4" else {}
    path = encode(tmp_path / name, frames, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(cj.InputError, match=r"damaged|cut short"):
        Footage(path)


@pytest.mark.parametrize(
    "text",
    [
        "no video at all",
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_text_and_playlists_are_no_video(run, tmp_path, encode, frames, capsys, text):
    encode("other.mp4", frames[:5])
    (tmp_path / "clip.mp4").write_text(text)
    assert run("track --video=clip.mp4 --out=tracks.csv") == 1
    assert "no video in a supported format" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", "other.mp4"]


def test_large_frames_are_shrunk_or_refused(tmp_path, encode):
    assert read(np.zeros((3, 2160, 1000), np.uint8)).shape == (3, 1080, 500, 3)
    with pytest.raises(cj.InputError, match=r"4098 × 16 .* to 4096"):
        Footage(encode(tmp_path / "wide.mp4", np.zeros((3, 16, 4098, 3), np.uint8)))


def test_a_missing_extra_is_named(run, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "causal_jax.video")
    monkeypatch.delitem(vars(cj), "video")
    assert run("track --video=clip.mp4 --out=tracks.csv") == 1
    assert "causal_jax[video]" in capsys.readouterr().err


def test_grey_observations_are_frames_and_other_arrays_are_objects(tmp_path, frames):
    path, grey = tmp_path / "play.npz", frames[:3, ..., 0]
    for observations in (grey.astype(float), grey[..., :15], grey):
        np.savez(path, observations=observations)
        assert files.is_video(path) == (observations is grey)
    np.testing.assert_array_equal(read(path)[..., 1], grey)


def test_a_folder_of_frames_brings_its_actions(run, tmp_path, frames):
    for i, frame in enumerate(frames[:8]):
        Image.fromarray(frame).save(tmp_path / f"{i}.bmp")
    pd.DataFrame({"action": np.arange(8) / 2}).to_csv("actions.csv")
    np.testing.assert_array_equal(cj.track(tmp_path).actions[0, :, 0], np.arange(7) / 2)
    assert run("track --video=. --out=actions.csv --overwrite") == 1
    np.save("actions.npy", np.zeros(8))
    with pytest.raises(cj.InputError, match="choose one with --actions"):
        cj.track(tmp_path)


@pytest.mark.parametrize("columns", [{"feature_columns": ("x",)}, {"ignore_columns": ("x",)}])
def test_a_clip_without_its_x_or_y_is_refused_as_it_is_read(tmp_path, frames, columns):
    np.savez(tmp_path / "play.npz", observations=frames[:8])
    clip = clips.open_clip(str(tmp_path / "play.npz"), None)
    with clip, pytest.raises(cj.InputError, match="both must be features"):
        clip.read(cj.Columns(**columns))


@pytest.mark.parametrize("flag", ["terminals", "timeouts"])
def test_each_episode_keeps_its_last_reward_and_how_it_ended(tmp_path, frames, flag):
    ends, pictures = np.isin(np.arange(20), [9, 19]), frames[np.r_[:10, 20:30]]
    pictures[4] = np.median(frames, 0)  # No object, and so no row for its reward.
    rewards = 5.0 * ends + (np.arange(20) == 4)
    np.savez(tmp_path / "play.npz", observations=pictures, rewards=rewards, **{flag: ends})
    tracked = write_tracks(tmp_path / "tracks.csv", Footage(tmp_path / "play.npz"))
    assert "no object is located in them: 1." in tracked.describe()[-1]
    data = cj.load(tmp_path / "tracks.csv")
    assert data.feature_names == ("x", "y")
    np.testing.assert_array_equal(data.rewards, 5 * ends.reshape(2, 10))
    np.testing.assert_array_equal(data.terminals, ends.reshape(2, 10) & (flag == "terminals"))

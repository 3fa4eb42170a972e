import tracemalloc

import numpy as np
import pytest

import causal_jax as cj
from causal_jax.video import blobs, survey, touching
from experiments import video_scenes

TIME = np.arange(30)[:, None]


def errors(data, points):
    """`[T, N]`, from each true object to the one track that starts nearest to it."""
    assert data.num_objects == points.shape[1]
    found, (steps, objects) = np.full(points.shape, np.nan), np.nonzero(data.presence[0])
    found[data.numbers(0)[steps].astype(int), objects] = data.states[0, steps, objects]
    apart = np.linalg.norm(found[:, None] - points[:, :, None], axis=-1)
    return apart[:, range(points.shape[1]), np.nanmean(apart[:5], 0).argmin(1)]


def line(start, velocity):
    return (start + TIME * np.array(velocity))[:, None]


@pytest.mark.parametrize(
    "look", ["light", "dark", "flicker", "shadows", "short shadows", "dark rim"]
)
def test_look_alikes_keep_their_names_and_places_through_a_touch(film, frames, collision, look):
    pictures = {
        "light": lambda: frames,
        "dark": lambda: 255 - frames,
        "flicker": lambda: (frames * (0.85 + 0.15 * np.sin(2 * TIME[..., None, None]))).astype("B"),
        "shadows": lambda: film(collision, shadow=(5, 3)),
        "short shadows": lambda: film(collision, shadow=(2, 1)),
        "dark rim": lambda: film(collision, colours=(20, 20, 120), shadow=(0, -3)),
    }[look]()
    data = cj.track(pictures)
    assert errors(data, collision).max() < 0.4
    assert len(data.type_names) == 1


def test_objects_that_pass_over_each_other_are_not_pushed_apart(film):
    points = np.hstack([line([18, 30], [2, 0]), line([78, 34], [-2, 0])])
    missed = errors(cj.track(film(points)), points)
    assert np.nanmax(missed) < 0.5
    assert np.isfinite(missed[[13, 17, 29]]).all()  # They overlap in frames 13 to 17.


def test_objects_that_touch_from_the_first_frame_are_two(film, collision):
    points = collision[15:]
    assert errors(cj.track(film(points)), points).max() < 0.4


def test_a_hidden_object_has_no_rows_and_keeps_its_name(film):
    points = line([10, 30], [2.5, 0.3])
    pictures = film(points)
    pictures[:, :, 40:56] = 30
    missed = errors(cj.track(pictures), points)[:, 0]
    assert np.isnan(missed[13:18]).all()
    assert (missed[[0, 8, 23, 29]] < 0.4).all()


def test_an_object_has_rows_only_once_it_is_in_view(film):
    points = line([-8, 30], [4, 0])
    missed = errors(cj.track(film(points)), points)[:, 0]
    assert np.flatnonzero(np.isfinite(missed)).tolist() == [*range(4, 25)]  # From x = 8 to 88.
    assert np.nanmax(missed) < 0.4


def test_an_object_that_mostly_rests_is_no_background(film):
    points = line([20, 30], [4, 0])[(TIME[:, 0] - 20).clip(0)]
    assert errors(cj.track(film(points)), points).max() < 0.4


def test_types_follow_size_and_colour(film):
    points = np.hstack([line([15, y], [2, 0]) for y in (8, 23, 39, 55)])
    red, blue = (230, 70, 60), (60, 90, 250)
    data = cj.track(film(points, [6, 6, 4, 6], [red, red, red, blue]))
    from_top = data.types[0, data.states[0, 0, :, 1].argsort()]
    assert [data.type_names[kind] for kind in from_top] == ["red", "red", "red 2", "blue"]


def test_a_tiny_ball_is_found_on_top_of_a_paddle_and_a_score_is_no_object():
    pictures = np.zeros((30, 64, 96, 3), np.uint8)
    for t, picture in enumerate(pictures):
        picture[20 + t // 2 : 36 + t // 2, 80:84] = (90, 190, 90)
        picture[34:38, 81 - 4 * abs(t - 15) :][:, :2] = 255
        picture[2:10, 10 : 14 + 2 * (t // 10)] = (200, 130, 70)
    ball = np.hstack([81.5 - 4 * abs(TIME - 15), 35.5 + 0 * TIME])
    paddle = np.hstack([81.5 + 0 * TIME, 27.5 + TIME // 2])
    assert errors(cj.track(pictures), np.stack([ball, paddle], 1)).max() < 0.4


def test_a_moving_camera_and_a_still_scene_are_refused(film, frames, collision):
    with pytest.raises(cj.InputError, match="the camera moves"):
        cj.track(np.stack([np.roll(frame, t // 3, 1) for t, frame in enumerate(frames)]))
    with pytest.raises(cj.InputError, match="nothing moves"):
        cj.track(film(collision[[0] * 8]))


@pytest.mark.parametrize("side", [48, 96])
def test_noise_on_a_plain_background_is_no_moving_camera(side, tmp_path):
    rng, time, grid = np.random.default_rng(0), np.arange(90)[:, None, None], np.indices([side] * 2)
    paths = 2 * rng.random((3, 2)) + time * rng.normal(0, 0.02, (3, 2))
    points = side * (0.15 + 0.7 * abs(paths % 2 - 1))
    is_disc = np.linalg.norm(grid.T - points[:, :, None, None], axis=-1).min(1) < side / 16
    pictures = np.where(is_disc[..., None], np.uint8([220] * 3), np.uint8(100))
    video_scenes.encode(tmp_path / "clip.mp4", pictures, rng)
    data = cj.track(tmp_path / "clip.mp4")
    steps, objects = np.nonzero(data.presence[0])
    apart = points[data.numbers(0)[steps].astype(int)] - data.states[0, steps, objects, None]
    assert np.median(np.linalg.norm(apart, axis=-1).min(1)) < 0.3


def test_a_shake_between_the_sampled_frames_is_refused_and_a_hand_is_not(frames, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLES", 5)  # Frames 0, 9, 13, 23 and 26.
    pictures = frames.copy()
    pictures[4, :, 75:] = (220, 160, 130)
    pictures[19] = np.roll(frames[19], 4, 1)
    with pytest.raises(cj.InputError, match=r"the camera moves .* frame 19"):
        cj.track(pictures)


def test_a_small_ball_among_brighter_objects_is_found_and_a_faint_shadow_is_not():
    pictures = np.full((12, 64, 96, 3), 40, np.uint8)
    for t, picture in enumerate(pictures):
        picture[4:22, 4 + 6 * t :][:, :18] = 255
        picture[34:38, 80 - 5 * t :][:, :4] = (240, 40, 40)
        picture[50:54, 10 + 5 * t :][:, :4] = 20
    assert sorted(cj.track(pictures).type_names) == ["red", "white"]


def test_memory_is_not_the_objects_times_the_area_of_what_covers_them():
    picture = np.zeros((400, 400, 3), np.uint8)
    hand, dot = (blobs.measure(np.ones((n, n), np.float32), 0, 0, picture) for n in (400, 5))
    centres = [complex(x, y) for x in range(20, 400, 40) for y in range(20, 400, 40)]
    tracemalloc.start()
    found = touching.separate([hand], [touching.Outline(dot)] * 100, centres, [0] * 100, picture)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * hand.alpha.nbytes / 4
    np.testing.assert_allclose([x.part.centre for x in found], centres, atol=0.1)


def test_a_shake_too_faint_to_make_blobs_is_refused(film, collision, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLES", 5)
    pictures = film(collision, radii=3, colours=255)
    pictures[4] = np.roll(pictures[4], 1, 1)
    with pytest.raises(cj.InputError, match=r"the camera moves .* frame 4"):
        cj.track(pictures)

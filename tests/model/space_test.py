import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.learn.recognition import fit_schema
from causal_jax.model.space import nearest, nearest_on_device
from experiments import tracks


def recognise(states, names, **settings):
    data = cj.Trajectories(states, names)
    return fit_schema(data, data.live, (), cj.DiscoverConfig(**settings))


def free_walk(seed=0):
    rng = np.random.default_rng(seed)
    turning = rng.uniform(0, 7, (4, 1, 8)) + rng.normal(0, 0.2, (4, 300, 8)).cumsum(1)
    z = rng.uniform(0, 30, (4, 1, 8, 2)) @ [1, 1j] + np.exp(1j * turning).cumsum(1)
    return np.stack([z.real, z.imag], -1), turning


@pytest.mark.parametrize("count", [5, 100])
@pytest.mark.parametrize("period", [(0, 0), (1, 0), (1, 1)])
def test_neighbours_match_a_plain_sort(count, period):
    rng, period = np.random.default_rng(0), np.float32(period)
    position, present = rng.random((3, count, 2)), rng.random((3, count)) < 0.7
    position[:, 1] = position[:, 0]
    on_device = jax.jit(nearest_on_device, static_argnums=2)(position, present[:, None], 4, period)
    for found in (nearest(position, present, 4, period), np.asarray(on_device)):
        for frame, i in np.argwhere(present):
            gaps = abs(position[frame] - position[frame, i])
            distance = np.linalg.norm(np.where(period, np.minimum(gaps, 1 - gaps), gaps), axis=1)
            expected = sorted(distance[j] for j in np.flatnonzero(present[frame]) if j != i)[:4]
            listed = found[frame, i][found[frame, i] >= 0]
            assert i not in listed and present[frame, listed].all()
            np.testing.assert_allclose(distance[listed], expected)


def test_open_space_a_box_and_a_box_that_wraps_are_told_apart():
    points, _ = free_walk()
    assert recognise(points, ("x", "y")).space.kind == "open"
    boxed = tracks.as_tracks(tracks.wander(np.random.default_rng(0))).states
    assert recognise(boxed, ("x", "y")).space.walled == (True, True)
    space = recognise(points, ("x", "y"), period=(30, 0)).space
    assert space.kind == "periodic" and space.period.tolist() == [30, 0]
    space = recognise(points % [30, 45] - 7, ("x", "y")).space
    np.testing.assert_allclose(space.period, [30, 45], rtol=2e-3)
    assert space.walled == (False, False)


def test_latitude_and_longitude_become_metres_across_the_date_line():
    points, _ = free_walk()
    degrees = points / 111_195 / [np.cos(np.radians(60)), 1] + [179.9999, 60]
    degrees[..., 0] = (degrees[..., 0] + 180) % 360 - 180
    schema = recognise(degrees[..., ::-1], ("Latitude", "Longitude"))
    paths = schema.space.unwrap(degrees[..., ::-1] - schema.origin, anchor=0)
    assert schema.space.kind == "geographic"
    np.testing.assert_allclose(np.linalg.norm(np.diff(paths, axis=1), axis=-1), 1, atol=0.01)


@pytest.mark.parametrize(
    "written",
    [
        lambda angle: (angle + np.pi) % (2 * np.pi) - np.pi,
        lambda angle: np.degrees(angle) % 360,
        lambda angle: (90 - np.degrees(angle)) % 360,  # A compass.
        lambda angle: angle,
    ],
)
def test_a_heading_is_found_in_any_convention(written):
    points, turning = free_walk()
    states = np.concatenate([points, written(turning)[..., None]], -1)
    schema = recognise(states, ("x", "y", "h"))
    assert schema.space.heading == 2
    paths = schema.space.unwrap(states - schema.origin, anchor=0)
    np.testing.assert_allclose(np.diff(paths[..., 2], axis=1), np.diff(turning, axis=1), atol=1e-3)
    np.testing.assert_allclose(
        schema.space.confine(states - schema.origin), states - schema.origin, atol=1e-3
    )


def test_a_speed_is_no_angle_unless_a_flag_says_so():
    points, turning = free_walk()
    states = np.concatenate([points, np.sin(turning[::-1, ..., None]) + 2], -1)
    assert recognise(states, ("x", "y", "s")).space.angles == ()
    assert recognise(states, ("x", "y", "s"), degrees=("s",)).space.period[2] == 360

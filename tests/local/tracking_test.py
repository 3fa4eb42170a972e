import jax
import numpy as np
import pytest

from causal_jax import envs
from causal_jax.data.layout import find_layout
from causal_jax.local import neighbours
from causal_jax.local.tracking import fit_tracker


def fit(data):
    states, present = data.states[0], data.presence[0]
    layout = find_layout(data.feature_names, states.shape[-1])
    return fit_tracker(states, present, layout), states, present


def test_clean_frames_pass_unchanged_and_the_step_is_found(gas):
    tracker, states, present = fit(gas)
    assert tracker.dt == pytest.approx(0.01, rel=1e-4)
    np.testing.assert_array_equal(tracker(states, present)[0], states)


@pytest.mark.parametrize("positions_only", [False, True])
def test_noise_is_smoothed_from_the_past_alone(gas, positions_only):
    sensor = envs.Sensor(observation_noise=0.02, positions_only=positions_only)
    tracker, states, present = fit(sensor(gas, jax.random.key(0)))
    estimate, flight = tracker(states, present)
    clean = gas.states[0]
    if positions_only:
        error = flight[1:] - 0.01 * clean[1:, :, 2:]
        assert error.std() < 0.8 * (np.diff(states, axis=0) - 0.01 * clean[1:, :, 2:]).std()
    else:
        assert (estimate - clean)[..., :2].std() < 0.6 * (states - clean)[..., :2].std()
    np.testing.assert_array_equal(tracker(states[:50], present[:50])[0], estimate[:50])


@pytest.mark.parametrize("count", [5, 100])
def test_neighbours_match_a_plain_sort(count):
    rng = np.random.default_rng(0)
    position, present = rng.random((3, count, 2)), rng.random((3, count)) < 0.7
    position[:, 1] = position[:, 0]
    found = neighbours.nearest(position, present, 6)
    for frame, i in np.argwhere(present):
        distance = np.linalg.norm(position[frame] - position[frame, i], axis=1)
        expected = sorted(distance[j] for j in np.flatnonzero(present[frame]) if j != i)[:6]
        listed = found[frame, i][found[frame, i] >= 0]
        assert i not in listed and present[frame, listed].all()
        np.testing.assert_allclose(distance[listed], expected)

import jax
import numpy as np
import pytest

from causal_jax import DiscoverConfig, envs
from causal_jax.learn.recognition import fit_schema


def fit(data):
    schema = fit_schema(data, data.live, (), DiscoverConfig())
    return schema.filter, data.states[0], data.presence[0]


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

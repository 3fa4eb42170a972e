import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.learn.recognition import fit_schema
from experiments import pymunk_gas, tracks


def recognise(data, **settings):
    return fit_schema(data, data.live, (), cj.DiscoverConfig(**settings))


def set_aside(data):
    cleaned, counts = recognise(data).clean(data)
    return data.presence & ~cleaned.presence, counts


@pytest.fixture(scope="module")
def walkers():
    return tracks.as_tracks(tracks.wander(np.random.default_rng(0)))


def test_clean_recordings_lose_next_to_nothing(gas, walkers):
    assert not set_aside(gas)[0].any()
    assert set_aside(walkers)[0].mean() < 1e-3


@pytest.mark.parametrize(("number", "share"), [(-1, 0.005), (0, 0.3), (9999, 0.02)])
def test_lost_detections_are_set_aside_in_runs_too(walkers, number, share):
    lost = np.random.default_rng(0).random(walkers.presence.shape) < share
    lost[0, :50, 0] = True
    aside, counts = set_aside(
        walkers.replace(states=np.where(lost[..., None], number, walkers.states))
    )
    assert aside[lost].all() and counts["sentinels"] == lost.sum() and aside[~lost].mean() < 1e-3


def test_a_jump_is_set_aside_and_moves_no_scale(walkers):
    states = walkers.states.copy()
    states[0, 50, 1, 0], states[1, 70:, 2] = 9999, states[1, 70:, 2] + 0.5
    data = walkers.replace(states=states)
    aside, counts = set_aside(data)
    assert aside[0, 50, 1] and aside[1, 70, 2] and counts["jumps"] == 3
    assert recognise(data).faults.longest_step == pytest.approx(
        recognise(walkers).faults.longest_step, rel=0.01
    )


def test_swapped_names_are_found_from_the_past_alone(walkers):
    states, swaps = walkers.states.copy(), []
    for episode, frames in enumerate(states):
        gaps = np.linalg.norm(frames[:, :, None] - frames[:, None], axis=-1)
        t, i, j = np.argwhere((gaps > 0.02) & (gaps < 0.04) & (np.arange(200) > 5)[:, None, None])[
            0
        ]
        frames[t:, [i, j]] = frames[t:, [j, i]]
        swaps += [(episode, t, i), (episode, t, j)]
    data = walkers.replace(states=states)
    aside, counts = set_aside(data)
    assert aside[tuple(np.transpose(swaps))].mean() > 0.9 and counts["swaps"] < 3 * len(swaps)
    early = recognise(data).clean(data.episode(0, swaps[0][1]))[0]
    np.testing.assert_array_equal(~early.presence[0], aside[0, : swaps[0][1] + 1])


@pytest.mark.parametrize(
    ("velocity", "leaks"),
    [
        (lambda x: np.gradient(x, axis=1) * 25, True),
        (lambda x: np.gradient(x, axis=1).round(5), True),
        (lambda x: np.diff(x, axis=1, append=x[:, -1:]), True),
        (lambda x: np.diff(x, axis=1, prepend=x[:, :1]), False),
    ],
)
def test_velocities_that_hold_the_next_position_are_not_read(walkers, velocity, leaks):
    states = np.concatenate([walkers.states, velocity(walkers.states)], -1)
    data = cj.Trajectories(states, ("x", "y", "vx", "vy"))
    assert recognise(data).derived == (2, 3) * leaks
    assert recognise(data, trust_velocity=True).derived == ()


def test_speeds_and_headings_that_hold_the_next_position_are_not_read_either(walkers):
    central, backward = (
        np.gradient(walkers.states, axis=1),
        np.diff(walkers.states, axis=1, prepend=0),
    )
    for moves, ignored in ((central, (2, 3)), (backward, ())):
        more = np.stack(
            [25 * np.linalg.norm(moves, axis=-1), np.arctan2(moves[..., 1], moves[..., 0])], -1
        )
        states = np.concatenate([walkers.states, more], -1)[:, 1:]
        assert recognise(cj.Trajectories(states, ("x", "y", "speed", "heading"))).ignored == ignored


def test_one_wild_velocity_is_set_aside(gas):
    states = gas.states.copy()
    states[0, 9, 3, 2] = 9999
    assert np.argwhere(set_aside(gas.replace(states=states))[0]).tolist() == [[0, 9, 3]]


def test_rare_kicks_and_faster_recordings_are_no_jumps(walkers):
    states = np.random.default_rng(0).normal(0, 1e-3, (4, 400, 6, 2)) + np.arange(6)[:, None]
    states[:, :, 0, 1] += 0.1 * np.clip(np.arange(400) - 200, 0, 6)
    assert not set_aside(cj.Trajectories(states, ("x", "y")))[1]["jumps"]
    faster = walkers.replace(states=20 * walkers.states)
    assert recognise(walkers).clean(faster)[1]["jumps"] < 0.02 * faster.presence.sum()


def test_true_velocities_are_kept(gas):
    time = 0.1 * np.arange(200)[:, None, None] * np.linspace(1, 3, 12).reshape(6, 2)
    orbits = np.concatenate([np.sin(time), np.cos(time) * np.linspace(1, 3, 12).reshape(6, 2)], -1)
    engine = pymunk_gas.record(cj.HardSpheres(), jax.random.key(0), 4, 200)
    for data in (gas, engine, cj.Trajectories(orbits[None], gas.feature_names)):
        assert recognise(data).derived == ()

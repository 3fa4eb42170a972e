import numpy as np
import pytest

import causal_jax as cj

FRAMES, OBJECTS = 300, 4
TICKS = np.arange(FRAMES)[:, None] + np.zeros(OBJECTS)
SPEEDS = 1.0 + np.arange(OBJECTS)
RNG = np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    def load(times, x, keep=True, name="time", **columns):
        """All three are `[frames, objects]`."""
        rows = [
            f"{times[t, n]},{n},{x[t, n]}"
            for t, n in np.argwhere(np.broadcast_to(keep, x.shape)).tolist()
        ]
        (tmp_path / "a.csv").write_text("\n".join([f"{name},object,x", *rows]))
        return cj.load(tmp_path / "a.csv", cj.Columns(**{"frame_column": name, **columns}))

    return load


STAMPS = {
    **{f"{rate} a second, rounded": (TICKS / rate).round(2) for rate in (24, 29.97, 30, 60, 80)},
    "whole milliseconds": (TICKS * 1000 / 30).round(),
    "since 1970": (1.7e9 + TICKS / 30).round(3),
    "jitter": TICKS / 30 + RNG.uniform(-0.005, 0.005, (FRAMES, 1)),
    "normal jitter": TICKS / 30 + RNG.normal(0, 0.005, (FRAMES, 1)),
    "jitter that adds up": TICKS / 30 + RNG.uniform(-0.005, 0.005, (FRAMES, 1)).cumsum(0),
    "jitter per row": TICKS / 30 + RNG.uniform(-0.005, 0.005, TICKS.shape),
    "close clocks": TICKS / 30 + np.arange(OBJECTS) / 1000,
    "spread clocks": (TICKS + np.arange(OBJECTS) / OBJECTS) / 30,
    "rounded clocks": ((TICKS + np.arange(OBJECTS) / 6) / 30).round(2),
}


@pytest.mark.parametrize("stamps", STAMPS)
def test_imperfect_times_give_the_frames_of_perfect_ones(load, stamps):
    data = load(STAMPS[stamps], TICKS * SPEEDS)
    np.testing.assert_array_equal(data.states[0, ..., 0], TICKS * SPEEDS)
    assert data.observed.all()
    np.testing.assert_array_equal(data.frame_numbers[0], STAMPS[stamps].max(1))


@pytest.mark.parametrize("stamps", [name for name in STAMPS if not name.startswith("80")])
def test_real_gaps_stay_gaps(load, stamps):
    keep = ~np.isin(TICKS, [50, 120, 121, 122, 200])
    keep[250:260, 1] = False
    data = load(STAMPS[stamps], TICKS * SPEEDS, keep)
    assert data.observed.sum() == (keep[1:] & keep[:-1]).sum()
    moved = np.diff(data.states[0, ..., 0], axis=0) / SPEEDS
    np.testing.assert_array_equal(moved[data.observed[0]], 1)


@pytest.mark.parametrize("name", ["time", "frame"])
def test_frames_dropped_at_a_steady_rate_are_gaps(load, name):
    keep = TICKS % 5 != 3
    data = load(TICKS, TICKS * SPEEDS, keep, name)
    assert data.observed.sum() == (keep[1:] & keep[:-1]).sum()


def test_every_tenth_frame_from_each_objects_own_start(load):
    data = load(10 * TICKS + [0, 3, 4, 7], TICKS * SPEEDS, name="frame")
    np.testing.assert_array_equal(data.states[0, ..., 0], TICKS * SPEEDS)


UNEVEN = {
    "shared": RNG.uniform(0.2, 1.8, (FRAMES, 1)).cumsum(0) + np.zeros(OBJECTS),
    "per object": RNG.uniform(0.4, 1.6, TICKS.shape).cumsum(0),
    "two rates": TICKS * [1, 1, 1, 2],
    "25 and 30 a second": TICKS * [1, 1, 1, 1.2],
    "drifting clocks": TICKS * [1, 1.01, 1.02, 1.05],
}


@pytest.mark.parametrize("times", UNEVEN)
def test_uneven_times_are_put_on_a_grid(load, times):
    times = UNEVEN[times]
    data = load(times, times * SPEEDS)
    grid = data.frame_numbers[0]
    np.testing.assert_allclose(np.diff(grid), np.diff(grid)[0])
    inside = (grid >= times[1].max()) & (grid <= times[-1].min())
    assert data.presence[0, inside].all()
    error = abs(data.states[0, inside, :, 0] - grid[inside, None] * SPEEDS)
    assert np.quantile(error, 0.9) < 1e-9 and error.max() < SPEEDS.max()


@pytest.mark.parametrize("times", [*UNEVEN, "spread clocks", "jitter per row"])
def test_no_frame_knows_of_a_later_row(load, times):
    times = {**UNEVEN, **STAMPS}[times]
    cut = times[150, 1] - 1e-9
    data, changed = (load(times, times * SPEEDS + jump * (times > cut)) for jump in (0, 5))
    past = data.frame_numbers[0] <= cut
    np.testing.assert_array_equal(data.states[0, past], changed.states[0, past])
    assert past.sum() > 100


def test_no_frame_knows_that_a_track_will_end(load):
    times = UNEVEN["per object"]
    whole, cut = (load(times, times * SPEEDS, times <= end, time_step=0.5) for end in (np.inf, 100))
    past = cut.num_steps
    np.testing.assert_array_equal(cut.presence[0, :past], whole.presence[0, :past])
    np.testing.assert_array_equal(cut.states[0, :past], whole.states[0, :past])


def test_an_object_that_rests_without_rows_stays_where_it_is(load):
    x = TICKS * SPEEDS
    x[:, 1] = 1000 + 2 * np.maximum(TICKS[:, 1] - 100, 0)
    keep = np.ones_like(x, bool)
    keep[1:101, 1] = False
    data = load(TICKS / 50, x, keep)
    assert data.presence.all()
    np.testing.assert_allclose(data.states[0, ..., 0], x)
    assert load(TICKS, x, keep, "frame").presence.sum() == keep.sum()


def test_a_lost_object_is_not_held_in_uneven_times(load):
    times, keep = UNEVEN["per object"], np.ones(TICKS.shape, bool)
    keep[100:200, 1] = False
    data = load(times, times * SPEEDS, keep)
    lost = (data.frame_numbers[0] > times[99, 1] + 5) & (data.frame_numbers[0] < times[200, 1])
    assert lost.sum() > 80 and not data.presence[0, lost, 1].any()


def test_a_step_of_the_users_choice(load):
    data = load(TICKS / 10, TICKS * SPEEDS, time_step=0.5)
    np.testing.assert_allclose(data.states[0, :60, :, 0], (TICKS * SPEEDS)[::5], atol=1e-9)


@pytest.mark.parametrize(
    ("stamps", "step"),
    [
        (["2024-03-09T23:59:59.5", "2024-03-10T00:00:00", "2024-03-10 00:00:00.5"], 0.5),
        (["2024-03-31 01:00+01:00", "2024-03-31 03:00+02:00", "2024-03-31 02:00Z"], 3600),
        (["30/01/2024", "31/01/2024", "01/02/2024"], 86400),
        (["1/30/24", "1/31/24", "2/1/24"], 86400),
        (["01.02.2024", "02.02.2024", "03.02.2024"], 86400),
        (["1/2/2024 11:59:59 AM", "1/2/2024 12:00:00 PM", "1/2/2024 12:00:01 PM"], 1),
        (["31 Jan 2024", "01 Feb 2024", "02 Feb 2024"], 86400),
        (["2024/01/31 10:00:00", "2024/01/31 10:00:00.25", "2024/01/31 10:00:00.5"], 0.25),
        (["0:59:59.9", "1:00:00", "1:00:00.1"], 0.1),
        (["00:59.8", "01:00.0", "01:00.2"], 0.2),
    ],
)
def test_dates_and_times_become_seconds(load, stamps, step):
    data = load(np.array(stamps)[:, None], TICKS[:3, :1])
    assert data.states.ravel().tolist() == [0, 1, 2]
    np.testing.assert_allclose(np.diff(data.frame_numbers[0]), step, atol=1e-6)


def test_an_ambiguous_date_needs_its_form(load):
    stamps = np.array(["01/02/2024", "02/02/2024", "03/02/2024"])[:, None]
    with pytest.raises(cj.InputError, match="--date_format='%d/%m/%Y'"):
        load(stamps, TICKS[:3, :1])
    data = load(stamps, TICKS[:3, :1], date_format="%d/%m/%Y")
    assert data.frame_numbers[0, 0] == np.datetime64("2024-02-01", "s").astype(int)

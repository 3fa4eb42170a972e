import numpy as np
import pandas as pd
import polars as pl
import pytest

import causal_jax as cj
from causal_jax.data.account import account, account_lines

VALUES = np.random.default_rng(0).normal(size=(24, 3)).round(3)


def table(names="abc", **more):
    return pd.DataFrame({**more, **dict(zip(names, VALUES.T, strict=True))})


@pytest.fixture
def read(tmp_path):
    def read(frame, index=False, **flags):
        frame.to_csv(tmp_path / "a.csv", index=index)
        return cj.load(tmp_path / "a.csv", cj.Columns(**flags))

    return read


def assert_whole(data):
    assert data.is_series
    np.testing.assert_array_equal(data.states[..., 0].reshape(-1, 3), VALUES)


def test_three_axes_stay_series_with_their_gaps_and_names(tmp_path):
    states = VALUES[None].copy()
    states[0, 2, 1] = np.nan
    present = np.arange(72).reshape(1, 24, 3) > 0
    links = np.triu(np.ones((1, 3, 3), int), 1)
    data = cj.Trajectories(states, tuple("abc"), present=present, links=links)
    cj.save(data, tmp_path / "a.npz")
    assert np.load(tmp_path / "a.npz")["states"].shape == (1, 24, 3)
    loaded = cj.load(tmp_path / "a.npz")
    for same in (loaded, data.replace(states=2 * data.states), data.episode(0, 5)):
        assert same.is_series and same.states.shape[2:] == (3, 1)
        assert (same.object_names, same.feature_names) == (("a", "b", "c"), None)
        assert np.argwhere(~same.presence[0]).tolist() == [[0, 0], [2, 1]]
    assert (loaded.links == links).all() and data.episode(0, 5).links is None
    assert not cj.Trajectories(VALUES[None, ..., None]).is_series
    with pytest.raises(cj.InputError, match="diagonal"):
        data.replace(links=np.ones((1, 3, 3)))


@pytest.mark.parametrize(
    "names",
    ["x0 x1 x2", "X1 X2 X3", "x y z", "x1 x2 y", "T P target", "fish bird FR", "0 1 2", "N E S"],
)
def test_columns_of_any_name_are_series(read, names):
    for frame in (table(names.split()), table(names.split(), time=np.arange(24) / 10)):
        if names != "0 1 2" or "time" not in frame:
            for data in (read(frame), read(frame, index=True), cj.load(frame)):
                assert_whole(data)
                assert data.object_names == tuple(names.split())


def test_arrays_and_other_frames_are_series(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.savetxt(tmp_path / "a.txt", VALUES)
    table().to_parquet(tmp_path / "a.parquet")
    table(when=pd.date_range("2020", periods=24)).to_excel(tmp_path / "a.xlsx", index=False)
    for source in (*tmp_path.iterdir(), pd.DataFrame(VALUES), pl.from_pandas(table())):
        assert_whole(cj.load(source))


@pytest.mark.parametrize("frequency", ["h", "D", "B", "W", "MS", "BME", "QE", "YS"])
def test_a_missing_row_of_any_regular_clock_is_a_gap(read, frequency):
    frame = table().set_index(pd.date_range("2020-01-01", periods=24, freq=frequency))
    assert_whole(cj.load(frame.tz_localize("Europe/London")))
    assert_whole(read(frame[::-1], index=True))
    holed = read(frame.drop(frame.index[[5, 6]]), index=True)
    assert np.flatnonzero(~holed.presence.any(-1)).tolist() == [5, 6]


def test_dates_may_be_written_in_many_ways(read):
    months, quarters = (pd.period_range("2019-03", periods=24, freq=unit) for unit in "MQ")
    assert_whole(cj.load(table().set_index(months)))
    assert_whole(read(table(year=months.year, month=months.month)))
    assert_whole(read(table(year=quarters.year, quarter=quarters.quarter)))
    assert_whole(read(table(date=np.busday_offset("2021-03-01", range(24)).astype(int))))
    for texts in (months, quarters, months.strftime("%Y%m"), months.strftime("%b %Y")):
        assert_whole(read(table(month=texts)))


def test_subjects_are_episodes_and_the_account_counts_gaps(read):
    frame = table(subject=np.repeat(["ann", "bob"], 12), t=np.tile(np.arange(12), 2))
    for data in (read(frame), read(frame.drop(columns="t"))):
        assert_whole(data)
        assert data.episode_names == ("ann", "bob")
    frame.loc[3, "b"] = np.nan
    assert account_lines(account(cj.load(frame.drop(7)))) == [
        "Read the data: 23 rows, 3 variables, 2 episodes, 23 frames, 20 transitions.",
        "  Step: 1 (a regular clock), with 1 gap.",
        "  Columns: subject (episode); t (time); a, b, c (series).",
        "  Missing within frames: 1 value.",
    ]


def test_tracks_stay_tracks(read, tmp_path):
    long = table("xyz", frame=np.arange(24) // 2, subject=np.arange(24) % 2)
    for frame in (long, table(["ann_x", "bob_x", "cy_x"]), table(["x1", "y1", "x2"], y2=0.5)):
        assert not read(frame).is_series
    assert read(table(["x1", "x2", "x3"]), series=False).feature_names == ("x",)
    assert read(table(["x1", "y1", "x2"], y2=0.5), series=True).num_objects == 4
    table().to_excel(tmp_path / "subjects.xlsx")
    assert list(cj.Folder(tmp_path).set_aside) == ["subjects.xlsx"]


def test_uneven_times_get_a_step_that_never_looks_ahead():
    frame = pd.DataFrame({"time": [0, 0.3, 0.9, 1.7, 3.2, 3.3], "a": range(6), "b": 0.5})
    with pytest.raises(cj.InputError, match=r"uneven.*--time_step"):
        cj.load(frame)
    data = cj.load(frame, cj.Columns(time_step=1))
    np.testing.assert_array_equal(data.states[0, :, 0, 0], [0, 2, 3, np.nan, 5])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (table(when=np.arange(24) // 2, who=np.arange(24) % 2), "'when' repeats.*--series"),
        (table("xyz", t=np.arange(24), who=[*"ab"] * 12), "'who' repeats.*--object_column"),
        (table(rain=[f"{i / 2} mm" for i in range(24)]), "row 2, column 'rain'"),
        (table(site=np.repeat([*"ab"], 12)), "'site' repeats.*--episode_column"),
        (table(time=np.arange(24) % 12), "rows 2 and 14 have the same.*--episode_column"),
        (table().astype(object).replace(VALUES[4, 1], "?"), "row 6, column 'b'"),
    ],
)
def test_what_is_ambiguous_names_its_cause(read, frame, message):
    with pytest.raises(cj.InputError, match=message):
        read(frame)

"""Files that could be read as plausible but wrong values."""

import numpy as np
import pandas as pd
import pytest

import causal_jax as cj


@pytest.fixture
def load(tmp_path):
    def load(text, **columns):
        (tmp_path / "a.csv").write_text(text)
        return cj.load(tmp_path / "a.csv", cj.Columns(**columns))

    return load


def table(stamps, name="t", order=list):
    rows = [f"{stamp},{who},{i}\n" for i, stamp in enumerate(stamps) for who in "ab"]
    return f"{name},id,x\n" + "".join(order(rows))


def by_object(rows):
    return rows[::2] + rows[1::2]


def clock(start, step, count, form):
    return pd.date_range(f"2024-03-30 {start}", periods=count, freq=step).strftime(form)


def assert_in_order(data, count, step):
    np.testing.assert_array_equal(data.states[0, :, :, 0].T, [np.arange(count)] * 2)
    np.testing.assert_allclose(np.diff(data.frame_numbers[0]), step, atol=1e-5)


@pytest.mark.parametrize("order", [list, reversed, by_object, sorted])
@pytest.mark.parametrize("form", ["%H:%M:%S", "%M:%S.%f", "%I:%M:%S %p"])
def test_a_clock_is_counted_on_where_it_starts_again(load, form, order):
    assert_in_order(load(table(clock("23:59:55", "1s", 10, form), order=order)), 10, 1)


def test_a_long_recording_needs_rows_in_order_of_time(load):
    stamps = clock("20:00", "1h", 60, "%H:%M")
    assert_in_order(load(table(stamps), date_format="%H:%M"), 60, 3600)
    with pytest.raises(cj.InputError, match="starts again"):
        load(table(stamps, order=by_object), date_format="%H:%M")


@pytest.mark.parametrize("order", [list, reversed, by_object])
def test_a_whole_day_is_left_as_it_is(load, order):
    assert_in_order(load(table(clock("00:00", "1h", 24, "%H:%M:%S"), order=order)), 24, 3600)


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H%M%S"])
def test_dates_of_digits_cross_the_month(load, form):
    assert_in_order(load(table(clock("00:00", "1D", 5, form), "date")), 5, 86400)


def test_short_dates_of_digits_need_their_form(load):
    text = table(clock("00:00", "1D", 5, "%y%m%d"), "date")
    with pytest.raises(cj.InputError, match="--date_format=%y%m%d"):
        load(text)
    assert_in_order(load(text, date_format="%y%m%d"), 5, 86400)


def test_the_flags_for_a_timecode_work(load):
    text = table(f"00:00:{i // 25:02}:{i % 25:02}" for i in range(40))
    with pytest.raises(cj.InputError, match=r"--time_step=0\.04 "):
        load(text)
    assert_in_order(load(text, time_step=0.04), 40, 0.04)
    text = table(f"00:00:{i // 10:02}:{i % 10}00" for i in range(40))
    assert_in_order(load(text, date_format="%H:%M:%S:%f"), 40, 0.1)


@pytest.mark.parametrize(
    ("header", "objects"),
    [
        *[
            (f"t,ann_x,ann_y,bob_x,bob_y,{who}_x,{who}_y", ("ann", "bob", who))
            for who in ("max", "center", "cy", "dot", "east")
        ],
        ("t,x,y,x.1,y.1,x.2,y.2", ("0", "1", "2")),
        ("t,x,y,x2,y2,x3,y3", ("1", "2", "3")),
        ("t,x,y,x,y,x,y", ("0", "1", "2")),
        (",x,y,x,y,x,y\nid,a,a,b,b,c,c\nt,,,,,,", ("a", "b", "c")),
    ],
)
def test_a_wide_table_keeps_every_object(load, header, objects):
    data = load(header + "\n" + "".join(f"{t},1,2,3,4,5,6\n" for t in range(4)))
    assert data.object_names == objects
    np.testing.assert_array_equal(data.states[0], [[[1, 2], [3, 4], [5, 6]]] * 4)


def test_points_that_may_group_thousands_need_the_decimal_mark(load):
    text = "t;id;x\n0;a;1.200\n1;a;100\n"
    with pytest.raises(cj.InputError, match="--decimal_mark=comma"):
        load(text)
    np.testing.assert_allclose(load(text, decimal_mark="comma").states.ravel(), [1200, 100])
    for data in (load(text, decimal_mark="point"), load(text.replace("100", "100.000"))):
        np.testing.assert_allclose(data.states.ravel(), [1.2, 100])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (table(range(9)) + "Mean,,4\n", "remove the row"),
        (table(f"{i / 120:.2f}" for i in range(40)), "more digits"),
        (table([0, "", 1, ""]), "unmerge"),
    ],
)
def test_no_flag_is_suggested_where_none_helps(load, text, advice):
    with pytest.raises(cj.InputError, match=f"{advice}[^-]*$"):
        load(text)

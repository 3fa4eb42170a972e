import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

import causal_jax as cj
from causal_jax.data import delimited


def table(frames, notes=()):
    notes = dict(notes)
    rows = (f"{i // 2},{'ab'[i % 2]},{i},{notes.get(i, 'ok')}\n" for i in range(2 * frames))
    return "frame,object,x,note\n" + "".join(rows)


def load(tmp_path, content, name="a.csv", **columns):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return cj.load(tmp_path / name, cj.Columns(**columns))


@pytest.mark.parametrize(
    ("frames", "notes"),
    [
        (1000, {100: "'til noon", 1880: "the ants'"}),
        (12_000, {23_000: '"left, then right"'}),
        (1000, {100: '5" wide', 1880: '7" wide'}),
        (1000, {3: '"one line\nand, another"', 1500: '"a ""b"", c"'}),
        (1000, {3: "# no comment", 4: "back\\", 5: "a;b;c;d;e|f\tg"}),
    ],
)
def test_quotes_in_ignored_text_lose_no_row(tmp_path, frames, notes):
    data = load(tmp_path, table(frames, notes), ignore_columns=("note",))
    np.testing.assert_array_equal(data.states.ravel(), np.arange(2 * frames))


@pytest.mark.parametrize(
    "notes",
    [
        {0: '"til noon'},
        {100: '"til noon'},
        {1998: '"til noon'},
        {100: '"til noon', 1880: '7"'},
        {100: '"til noon', 101: '7"'},
        {100: '"til noon', 1880: '"later"'},
    ],
)
def test_an_unclosed_quote_names_its_row(tmp_path, notes):
    with pytest.raises(cj.InputError, match=f"row {min(notes) + 2} has a quote that is not closed"):
        load(tmp_path, table(1000, notes), ignore_columns=("note",))


@pytest.mark.parametrize("cell", ["1_0", "0x10", "1 0", "1e", "--1", "1d2", "inf", "1.5.2"])
def test_only_plain_numbers_are_numbers(tmp_path, cell):
    with pytest.raises(cj.InputError, match="row 12, column 'x'"):
        load(tmp_path, table(9).replace(",10,", f",{cell},"), ignore_columns=("note",))


def test_a_decimal_comma_cannot_push_cells_into_an_empty_column(tmp_path):
    with pytest.raises(cj.InputError, match="row 3 has 6 cells"):
        load(tmp_path, "frame,object,x,y,note\n0,a,1,2,\n1,a,2,5,3,\n2,a,1,2,hi\n")


def test_no_damage_to_a_compressed_file_changes_its_numbers(tmp_path):
    whole = gzip.compress(table(300).encode())
    np.testing.assert_array_equal(load(tmp_path, whole, "a.csv.gz").states.ravel(), np.arange(600))
    for at in (*range(20, len(whole), 97), len(whole) - 8, len(whole) - 1):
        changed = whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
        for damaged in (whole[:at], changed):
            with pytest.raises(cj.InputError, match="damaged or cut short"):
                load(tmp_path, damaged, "a.csv.gz")


def test_the_limit_is_on_expanded_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BYTES", 10_000)
    small = gzip.compress(table(1000).encode()[:15_000])
    assert len(small) < 10_000
    with pytest.raises(cj.InputError, match="expands past the limit"):
        load(tmp_path, small, "a.csv.gz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(tmp_path, encoding):
    content = table(3).replace(",a,", ",é,").encode(encoding)
    with pytest.raises(cj.InputError, match="--encoding"):
        load(tmp_path, content)
    assert load(tmp_path, content, encoding=encoding).object_names == ("b", "é")


HOSTILE = [
    *("", " ", "'", '"', '""', "'til", "ants'", '5"', '"a', ",", ";", "\t", "|", "\\", '\\"', "#"),
    *("\n", "\r\n", "\r", "\n\n", "NA", "null", "=1+1", "é", "蟻", "\u2028", "\x0c", "\ufeff"),
    *("frame", "x", "1,5", "7", "word", "two words"),
]


def write_random_table(path, rng):
    """Returns the states `[T+1, N, 2]` and the names that the file holds."""

    def text():
        return "".join(rng.choice(HOSTILE, rng.integers(4))) if rng.random() < hostility else "ok"

    hostility, frames, count = rng.choice([0.02, 0.3, 1]), rng.integers(3, 90), rng.integers(2, 5)
    states = (rng.normal(size=(frames, count, 2)).cumsum(0) * 10.0 ** rng.integers(-2, 5)).round(4)
    endings = rng.choice(["", "", ",", ";", " o", '"', "'s", "é"], count)
    names = [f"n{i}{ending}" for i, ending in enumerate(endings)]
    rate, digits = [(1, 0), (30, 2), (30, 3), (24, 2), (60, 2), (29.97, 4)][rng.integers(6)]
    rows = [
        {"time": round(t / rate, digits), "id": names[n], "x": x, "y": y, "note": text()}
        for t in range(frames)
        for n, (x, y) in enumerate(states[t].tolist())
    ]
    header = [str(name) for name in rng.permutation(list(rows[0]))]
    rows = [rows[i] for i in rng.permutation(len(rows))] if rng.random() < 0.3 else rows
    separator, ending = str(rng.choice(list(",,;\t| "))), str(rng.choice(["\n", "\r\n", "\r"]))
    dialect = {
        "quoting": int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])),
        "quotechar": "'" if rng.random() < 0.1 else '"',
        "lineterminator": ending,
        **({"doublequote": False, "escapechar": "\\"} if rng.random() < 0.1 else {}),
    }
    file = io.StringIO(newline="")
    if rng.random() < 0.5:
        writer = csv.DictWriter(file, header, delimiter=separator, **dialect)
        writer.writeheader()
        writer.writerows(rows)
    else:
        decimal = "," if separator == ";" and rng.random() < 0.5 else "."
        index = separator != " " and rng.random() < 0.5
        frame = pd.DataFrame(rows)[header]
        frame.to_csv(file, sep=separator, decimal=decimal, index=index, **dialect)
    path.write_bytes(file.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
    return states, names


def test_random_tables_load_exactly_or_are_refused_by_name(tmp_path):
    loaded = 0
    for seed in range(250):
        states, names = write_random_table(tmp_path / "a.csv", np.random.default_rng(seed))
        try:
            data = cj.load(tmp_path / "a.csv")
        except cj.InputError as error:
            assert "row" in str(error) or "column" in str(error), seed
            continue
        loaded += 1
        assert data.object_names == tuple(names) and data.presence.all(), seed
        axes = [data.feature_names.index(axis) for axis in "xy"]
        np.testing.assert_array_equal(data.states[0][..., axes], states, str(seed))
    assert loaded > 170

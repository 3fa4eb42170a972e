import csv
import io

import numpy as np
import pandas as pd
import pytest

import causal_jax as cj
from causal_jax.data import edge_lists

CLEAN = """frame,object,type,x,y
10,ant 2,ant,0.5,1.25
10,ant 10,ant,2.5,-3.0
20,ant 2,ant,0.75,1.5
20,ant 10,ant,2.25,-3.5
30,ant 2,ant,1.0,1000.75
30,fly,fly,7.0,7.0
70,ant 2,ant,2.0,2.0
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(text, **columns):
        path = tmp_path / "tracks [1].csv"
        path.write_bytes(text.encode())
        return cj.load(path, cj.Columns(**columns))

    return read


def test_names_gaps_and_absences(read):
    data = read(CLEAN)
    assert data.object_names == ("ant 2", "ant 10", "fly")
    assert [data.type_names[kind] for kind in data.types[0]] == ["ant", "ant", "fly"]
    np.testing.assert_array_equal(
        data.present[0], [[1, 1, 0], [1, 1, 0], [1, 0, 1], [0, 0, 0], [1, 0, 0]]
    )
    np.testing.assert_array_equal(data.frame_numbers[0, [0, 1, 2, 4]], [10, 20, 30, 70])
    np.testing.assert_array_equal(data.states[0, 1, :2], [[0.75, 1.5], [2.25, -3.5]])


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([HEADER, *ROWS[::-1]]),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("70,ant 2", "70,ant\xa02"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1000,", "1.000,"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1000,", "1\xa0000,"),
        CLEAN.replace("1000.75", '"1,000.75"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("frame,object", "Frame,OBJECT"),
        "Tracks, day one\n\n" + CLEAN,
        "Tracks,,,,\n,,,,\n" + CLEAN.replace("\n30,fly", "\n\n,,,,\n30,fly") + ",,,,\n",
        "\n".join(["," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))]),
        CLEAN.replace("\n", ",\n"),
        CLEAN + "20,fly,fly,NaN,\n",
    ],
)
def test_a_table_as_people_save_it(read, text):
    np.testing.assert_equal(read(text).fields(), read(CLEAN).fields())


def test_parquet(read, tmp_path):
    expected = read(CLEAN)
    (tmp_path / "a.csv").write_text(CLEAN)
    pd.read_csv(tmp_path / "a.csv").to_parquet(tmp_path / "a.parquet")
    np.testing.assert_equal(cj.load(tmp_path / "a.parquet").fields(), expected.fields())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + ROWS[2], "rows 4 and 9 both give object 'ant 2' in frame 20"),
        (CLEAN.replace("2.25", "left"), "row 5, column 'x': 'left' is not a finite number"),
        (CLEAN.replace("2.25", '"2,25"'), "row 5, column 'x'"),
        (CLEAN.replace("2.25", ""), "row 5, column 'x': the cell is empty"),
        (CLEAN.replace("2.25", "2,25"), "row 5, column 6"),
        (CLEAN.replace("30,fly", "30,"), "row 7, column 'object'"),
        (CLEAN.replace("70,ant 2,ant", "70,ant 2,fly"), "differ in type"),
        (CLEAN.replace("object", "who"), "no column 'object'.*--object_column"),
        (CLEAN.replace(",y", ",X"), "two columns called"),
        ("frame;object;x\n0;a;1,234\n1;a;2,345\n", "decimal or a thousands comma"),
        ("\n".join([HEADER, *ROWS[:2]]), "one frame"),
        (CLEAN.replace("70,ant 2", "70,Ant 2"), "may be one name"),
        (HEADER, "no rows"),
    ],
)
def test_bad_tables_name_the_row_or_column(read, text, message):
    with pytest.raises(cj.InputError, match=message):
        read(text)


def test_flags_name_columns_actions_and_rewards(read):
    text = "run,t,id,x,push,score,note\n" + "".join(
        f"{run},{t / 30:.4f},{name},{t},{t + (name == 'b')},{-t if name == 'a' else ''},fine\n"
        for run, length in (("long", 4), ("short", 2))
        for t in range(length)
        for name in "ab"
    )
    data = read(
        text,
        episode_column="run",
        frame_column="t",
        object_column="ID",
        action_columns=("push",),
        reward_column="score",
        ignore_columns=("note",),
    )
    assert (data.episode_names, data.feature_names) == (("long", "short"), ("x",))
    np.testing.assert_array_equal(data.observed.sum((1, 2)), [6, 2])
    np.testing.assert_array_equal(data.actions[0, ..., 0], [[0, 1], [1, 2], [2, 3]])
    np.testing.assert_array_equal(data.rewards[0], [0, -1, -2])


def test_passers_by_take_turns_in_a_few_places(read):
    rows = [f"{i + t},{i},{i}" for i in range(500) for t in range(4)]
    data = read("\n".join(["frame,object,x", *rows]))
    assert data.num_objects == 5
    assert data.observed.sum() == 500 * 3
    names = np.array(data.object_names, float)[data.object_ids]
    np.testing.assert_array_equal(names[data.present], data.states[data.present, 0])


def test_an_edge_list_has_the_users_names_as_text(read):
    data = read(CLEAN.replace("ant 2", "=1+1").replace("ant 10", "-7"))
    file = io.StringIO()
    edge_lists.edge_writer(file, data)(np.array([[0, 1, 0, 1]]), np.float32([0.9]))
    assert [*csv.reader(file.getvalue().splitlines())] == [["0", "20", "-7", "'=1+1", "0.9"]]

"""The same two walkers, as many programs write them."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import causal_jax as cj
from causal_jax.data import archives
from causal_jax.data.account import account, account_lines
from causal_jax.data.layout import infer_layout

TIME = np.arange(40)[:, None]
XY = np.stack([50 + 9 * np.sin(TIME / 8 + [0, 2]), 20 + TIME * [0.5, -0.25]], -1).round(3)
VELOCITY = np.gradient(XY, axis=0).round(4)


def rows(template):
    return "".join(
        template.format(
            row=2 * t + n + 1, t=t, s=t / 25, n=n + 1, x=x, y=y, vx=vx, vy=vy, left=x - 2, top=y - 4
        )
        + "\n"
        for t, n in np.ndindex(XY.shape[:2])
        for x, y, vx, vy in [(*XY[t, n], *VELOCITY[t, n])]
    )


def wide(template):
    return "".join(template.format(t / 10, *XY[t].ravel()) + "\n" for t in range(len(XY)))


def check(data, features):
    assert data.feature_names == tuple(features.split(",")) and data.presence.all()
    np.testing.assert_allclose(data.states[0][..., infer_layout(data).position], XY)


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **columns):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return cj.load(tmp_path / name, cj.Columns(**columns))

    return read


TRACKMATE = (
    "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,RADIUS\n"
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,Radius\n"
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,R\n"
    ",,,(quality),(micron),(micron),(micron),(sec),,(micron)\n"
    + rows("ID{t}{n},{t}{n},{n},9.5,{x},{y},0.0,{s},{t},2.5")
    + "ID0,0,,1.0,3.0,3.0,0.0,0.0,0,2.5\n"
)
TABLES = {
    "TrackMate": (TRACKMATE, "POSITION_X,POSITION_Y,POSITION_Z"),
    "trackpy": (
        "frame,y,x,mass,size,ecc,ep,frame.1,particle\n" + rows("{t},{y},{x},9,2,.1,,{t},{n}"),
        "y,x",
    ),
    "MOT": (
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n"
        + rows("{t},{n},{left},{top},4,8,1,-1,-1,-1"),
        "x,y",
    ),
    "units": (
        "Time [s],Track ID,X (mm),Y (mm),v_x (mm/s),v_y (mm/s),Heading (deg),Likelihood,Who\n"
        + rows("{s},{n},{x},{y},{vx},{vy},3,0.9,me"),
        "X (mm),Y (mm),v_x (mm/s),v_y (mm/s),Heading (deg)",
    ),
    "PeTrack": (
        "# framerate: 25 fps\n# id frame x/cm y/cm\n" + rows("{n}\t{t}  {x} {y}"),
        "x/cm,y/cm",
    ),
    "corners": ("frame,id,x1,y1,x2,y2,score\n" + rows("{t},{n},{x},{y},{x},{y},.9"), "x,y"),
    "R": ('"frame" "id" "x" "y"\n' + rows('"{row}" {t} "ant {n}" {x} {y}'), "x,y"),
    "runs of spaces": ("  t   id  x  y\n" + rows("{t:4} {n:4} {x:9} {y:9}  "), "x,y"),
    "date and time": (
        "date,time,animal,lat,long\n" + rows("2024-05-01,10:00:{t:02},{n},{y},{x}"),
        "lat,long",
    ),
    "a mass is a feature": ("frame,object,x,y,mass\n" + rows("{t},{n},{x},{y},{n}"), "x,y,mass"),
    "wide, numbered": ("Cars,2\nTime,E1,N1,E2,N2,gap1\n" + wide("{},{},{},{},{},3"), "E,N"),
    "wide, named": ("t,ann_x,ann_y,bob_x,bob_y\n" + wide("{},{},{},{},{}"), "x,y"),
    "wide, p1": ("t,p1_x,p1_y,p2_x,p2_y\n" + wide("{},{},{},{},{}"), "x,y"),
    "a period and a T are features": (
        "frame,object,x,y,period,T\n" + rows("{t},{n},{x},{y},{n}.5,{vx}"),
        "x,y,period,T",
    ),
    "wide, units": ("t,X1 (m),Y1 (m),X2 (m),Y2 (m)\n" + wide("{},{},{},{},{}"), "X (m),Y (m)"),
    "wide, no time": ("pos_x_a,pos_y_a,pos_x_b,pos_y_b\n" + wide("{1},{2},{3},{4}"), "pos_x,pos_y"),
    "wide, two headers": (",ann,,bob,\ntime,x,y,x,y\n" + wide("{},{},{},{},{}"), "x,y"),
}


@pytest.mark.parametrize("program", TABLES)
def test_a_table_with_a_header_needs_no_flags(read, program):
    text, features = TABLES[program]
    check(read(text), features)


@pytest.mark.parametrize(
    ("template", "features"),
    [
        ("  {t:e}  {n:e}  {x:e}  0.0  {y:e}  {vx:e}  0.0  {vy:e} ", "x,y,vx,vy"),
        ("{n}\t{t}\t{x}\t{y}", "x,y"),
        ("{t},{n},{left},{top},4,8,1,-1,-1,-1", "x,y"),
    ],
)
def test_without_a_header_the_message_gives_the_flag(read, template, features):
    with pytest.raises(cj.InputError, match="no header") as error:
        read(rows(template), "a.txt")
    names = re.search(r"--column_names=(\S+)", str(error.value))[1].split(",")
    data = read(rows(template), "a.txt", column_names=tuple(names))
    check(data, features)
    assert data.object_names == ("1", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,id,player,x\n" + rows("{t},{n},{n},{x}"), "--object_column='id' or"),
        ("frame,id,x,time\n" + rows("{t},{n},{x},{n}{t:03}"), "--frame_column='time'"),
        ("when,id,x\n" + rows("{t},{n},{x}"), "--frame_column"),
        ("when,x1,y1,x2,y2\n" + wide("{},{},{},{},{}"), "--frame_column"),
        ("t id x y\n" + rows("{t} {n} {x} {y}") + "40 1 3\n", "row 82 has 3 of 4 cells"),
        ("9,1,3\nframe,id,x\n" + rows("{t},{n},{x}"), "row 1 looks like data"),
        ("t,id,x\n12:01,a,1\n12:02,a,2\n", "--date_format=%H:%M"),
    ],
)
def test_what_is_ambiguous_names_the_flag(read, text, message):
    with pytest.raises(cj.InputError, match=message):
        read(text)


def test_any_letter_can_name_an_object_in_a_wide_table():
    letters = "abcenprvx"
    table = {f"{who}_{axis}": TIME[:, 0] + i for i, who in enumerate(letters) for axis in "xy"}
    data = cj.load(pd.DataFrame(table).drop(columns=["x_x", "x_y"]))
    assert data.object_names == tuple(letters[:-1])
    np.testing.assert_array_equal(data.states[0, ..., 1], TIME + np.arange(8))


FRAME = pd.DataFrame(
    [(t, "ab"[n], *XY[t, n]) for t, n in np.ndindex(XY.shape[:2])],
    columns=["frame", "id", "x", "y"],
)


def test_pandas_and_polars_frames():
    import polars as pl

    dated = FRAME.assign(frame=pd.Timestamp("2024-01-01") + FRAME.frame * pd.Timedelta("40ms"))
    for frame in (
        FRAME,
        FRAME.set_index(["frame", "id"]),
        FRAME.astype({"id": "category", "x": object, "y": "Float64"}),
        FRAME.pivot(index="frame", columns="id"),
        dated.set_index("frame").rename_axis(None),
        pl.from_pandas(dated),
        pl.from_pandas(FRAME).with_columns(pl.col("id").cast(pl.Categorical)),
    ):
        check(cj.load(frame), "x,y")
    assert FRAME.shape == (80, 4)


def test_a_spreadsheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Two walkers"]}).to_excel(book, sheet_name="notes")
        FRAME.to_excel(book, sheet_name="monday", startrow=2, startcol=1)
    check(cj.load(tmp_path / "a.xlsx"), "x,y")
    with pd.ExcelWriter(tmp_path / "a.xlsx", mode="a") as book:
        FRAME.assign(x=0).to_excel(book, sheet_name="friday")
    with pytest.raises(cj.InputError, match="--sheet"):
        cj.load(tmp_path / "a.xlsx")
    check(cj.load(tmp_path / "a.xlsx", cj.Columns(sheet="Monday")), "x,y")


def test_a_parquet_file_that_expands_past_the_limit(tmp_path):
    notes = pd.Categorical.from_codes(np.zeros(5000, int), ["a" * 2**20])
    pd.DataFrame({"frame": range(5000), "note": notes}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(cj.InputError, match="over the limit"):
        cj.load(tmp_path / "a.parquet")


def test_npy(tmp_path):
    np.save(tmp_path / "a.npy", XY)
    check(cj.load(tmp_path / "a.npy"), "x,y")
    np.save(tmp_path / "a.npy", np.where((TIME == 7)[..., None] & [[True], [False]], np.nan, XY))
    assert np.argwhere(~cj.load(tmp_path / "a.npy").presence).tolist() == [[0, 7, 0]]
    np.save(tmp_path / "a.npy", {"trajectories": XY})
    with pytest.raises(cj.InputError, match="Python objects"):
        cj.load(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.npy", "a.xlsx", "a.parquet", "a.csv.gz", "a.csv"])
def test_a_file_that_is_something_else(tmp_path, name):
    for content in (b"", bytes(range(256))):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(cj.InputError, match=name):
            cj.load(tmp_path / name)


def test_poses_come_through_movement(tmp_path):
    from movement.io import load_poses, save_poses

    points = XY.transpose(0, 2, 1)[:, :, None] + np.array([-1, 1, 5])[:, None]
    points[3, :, 2] = np.nan  # The tail is sometimes lost, so it is not part of the position.
    dataset = load_poses.from_numpy(points, keypoint_names=["nose", "neck", "tail"], fps=30)
    check(cj.load(dataset), "x,y")
    np.testing.assert_allclose(cj.load(dataset, cj.Columns(keypoint="neck")).states[0], XY + 1)
    save_poses.to_dlc_file(dataset, tmp_path / "dlc.csv", split_individuals=False)
    save_poses.to_dlc_file(dataset, tmp_path / "dlc.h5", split_individuals=False)
    save_poses.to_sleap_analysis_file(dataset, tmp_path / "sleap.h5")
    check(cj.load(tmp_path / "dlc.csv"), "x,y")
    np.testing.assert_allclose(cj.load(tmp_path / "sleap.h5").states[0], XY, rtol=1e-6)
    with pytest.raises(cj.InputError, match="pickles"):
        cj.load(tmp_path / "dlc.h5")


@pytest.mark.parametrize("ending", ["csv", "npz"])
def test_trex_writes_a_file_per_object(tmp_path, ending):
    for n in range(2):
        x, y = np.append(XY[:, n], [[np.inf, np.inf]], 0).T
        table = {"frame": np.arange(41), "X#wcentroid (cm)": x, "Y#wcentroid (cm)": y}
        table |= {"missing": np.isinf(x) * 1.0, "num_pixels": 0 * np.arange(41)}
        pd.DataFrame(table).to_csv(tmp_path / f"tank_fish{n}.csv", index=False)
        np.savez(tmp_path / f"tank_fish{n}.npz", **table, id=[n])
    data = next(d for d in cj.Folder(tmp_path) if f".{ending}" in d.source.name)
    np.testing.assert_allclose(data.states[0, :40], XY)
    assert data.object_names == ("fish0", "fish1") and not data.presence[0, 40].any()


def test_a_folder_may_also_hold_results(tmp_path):
    FRAME.to_csv(tmp_path / "tracks.csv")
    archives.write_arrays(tmp_path / "model.npz", {"description": b"{}"}, 9, False)
    archives.write_arrays(tmp_path / "predicted.npz", {"edge_probs": XY}, 1, False)
    cj.save(cj.Trajectories(XY[None]), tmp_path / "counterfactual.npz")
    (tmp_path / "report.json").write_text("{}")
    (tmp_path / "edges.csv").write_text("episode,step,cause,effect,probability\n0,1,a,b,0.9\n")
    (tmp_path / "README.txt").write_text("Two walkers, filmed in 2024 at 25 frames a second.\n")
    (tmp_path / "~$tracks.xlsx").write_text("")
    (tmp_path / "run.csv").mkdir()
    np.save(tmp_path / "weights.npy", np.ones(3))
    (data,) = folder = cj.Folder(tmp_path)
    check(data, "x,y")
    assert len(account(folder)["set_aside"]) == 6
    (tmp_path / "damaged.npz").write_text("")
    with pytest.raises(cj.InputError, match=r"damaged\.npz"):
        list(cj.Folder(tmp_path))


def test_the_account_has_every_row_and_column(read):
    text = "Walkers\nt,id,x,y,vx,vy,conf,who\n" + rows("{s},{n},{x},{y},{vx},{vy},1,me")
    text += "\n1.6,1,,,,,0,me\n1.6,2,3,3,,,1,me\n"
    told = json.loads(json.dumps(account(read(text)), allow_nan=False))
    (file,) = told["files"]
    assert file["rows"] + sum(file["other_rows"].values()) == text.count("\n")
    assert account_lines(told) == [
        f"Read {file['name']}: 82 rows, 2 objects, 1 episode, 40 frames, 78 transitions.",
        "  Step: 0.04 (one clock for all objects).",
        "  Columns: t (time); id (object); x, y (position); vx, vy (velocity).",
        "  Set aside: conf (bookkeeping); who (text).",
        "  Rows unused: 1 without a position, 1 without vx.",
        "  Other rows: 2 header and titles, 1 empty.",
    ]


def test_the_account_of_arrays_in_memory():
    assert account_lines(account(cj.Trajectories(XY[None]))) == [
        "Read the data: 2 objects, 1 episode, 40 frames, 78 transitions.",
        "  Columns: feature 0, feature 1 (position).",
    ]

"""Random headers, cells and times. For a longer run: python tests/data/fuzz_test.py SECONDS"""

import contextlib
import itertools
import json
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np

import causal_jax as cj
from causal_jax.data.account import account, account_lines
from causal_jax.data.layout import infer_layout

NAMES = re.split(
    r"\|",
    "frame|t|Time (s)|date|timestamp|id|object|TRACK_ID|particle|label|type|team|trial|episode|x|y"
    "|z|POSITION_X|vx|v_y|x1|y1|x2|y2|a_x|b_x|E1|N1|lat|lon|heading|speed|conf|missing|ecc|quality"
    "|bb_left|bb_top|w|h|xmin|reward|action|note||#|(m)|X|7|0|x.1|é|²|x (|action_1|x_est|x_raw",
)
CELLS = re.split(
    r"\|",
    "| |NaN|inf|-inf|1e308|-1e308|1e-320|0|-1|1,5|1.000|1_0|a|\"|'|true|None|12:30|1:02:03|٣|²|\0"
    "|2024-01-01|2024-13-45|01/02/03|31.01.2024|9999-12-31 23:59:60|0001-01-01|5 May 2024|\n|#"
    "|1e19",
)
HEADERS = ("frame,id,x,y", "time,object,x,y", "t,id,x,trial", "time,x1,x2,x3", "date,time,id,x")


def random_times(rng, frames, objects):
    """`[frames, objects]`, with every kind of flaw in some measure."""

    def some(*sizes):
        return rng.choice([0, 0, *sizes])

    steps = 1 + some(0.1, 0.9) * rng.uniform(-1, 1, (frames, rng.choice([1, objects])))
    steps += (rng.random((frames, 1)) < some(0.02, 0.4)) * rng.choice([1, 7, 1e3, 1e9])
    ticks = steps.cumsum(0) * (1 + some(0.01, 1) * rng.random(objects))
    ticks += some(0.3, 5) * rng.random(objects) + some(0.05, 0.2) * rng.normal(size=ticks.shape)
    step = rng.choice([1, 10, 1 / 30, 1e-6, 1e7])
    return (some(-50, 1.7e9) + step * ticks).round(rng.choice([0, 2, 3, 12]))


def check_times(rng, path):
    """Every state is an earlier row's, and without resampling every row is one state."""
    times = random_times(rng, rng.choice([2, 3, 6, 40, 150]), rng.integers(1, 5))
    episodes, keep = rng.integers(1, 3), rng.choice([1, 0.9, 0.4])
    rows = [
        f"{e},{times[t, n]},{n},{t * rng.integers(2)},{times[t, n]}"
        for e, t, n in np.ndindex(episodes, *times.shape)
        if rng.random() < keep
    ]
    path.write_text("\n".join([f"episode,{rng.choice(['t', 'frame'])},id,x,stamp", *rows]))
    data = cj.load(path, cj.Columns(time_step=rng.choice([None, None, None, 0.5])))
    age = (data.frame_numbers[..., None] - data.states[..., 1])[data.presence]
    assert age.min() >= -2e-3 * data.source.step - 4 * np.spacing(abs(times).max())
    assert data.source.rows == len(rows)
    if not data.source.clock.startswith("uneven"):
        assert data.presence.sum() == len(rows)
    assert (np.diff(data.frame_numbers)[data.live] > 0).all()
    return data


def check_headers(rng, path):
    header = rng.choice(HEADERS).split(",") + list(rng.choice(NAMES, rng.integers(5)))
    form = rng.choice(["{}", "{}", "{}.5", "2024-01-01 10:00:{:02}", "1/{}/24", "0:{:02}.5"])
    table = [header] + [
        [form.format(t + 1), *map(str, [n, *rng.integers(3, size=len(header) - 2)])]
        for t, n in np.ndindex(rng.integers(1, 25), rng.integers(1, 3))
    ]
    for _ in range(rng.integers(4)):
        row, column = rng.integers(len(table)), rng.integers(len(header))
        match rng.integers(6):
            case 0:
                header[column] = rng.choice(NAMES)
            case 1:
                table[row][column : column + 1] = rng.choice(CELLS, rng.integers(3))
            case 2:
                table.insert(rng.choice([0, 1, row]), list(rng.choice(CELLS + NAMES, column)))
            case 3:
                cell = rng.choice(CELLS)
                table[1:] = [[*cells[:column], cell, *cells[column + 1 :]] for cells in table[1:]]
            case 4:
                table = table[1:] or table
            case 5:
                table[row][:1] = [rng.choice(CELLS)]
        header = header + [""] * 2 if len(header) < 2 else header
    path.write_text("\n".join(map(rng.choice(list(",,;\t ")).join, table)), encoding="utf-8")
    flags = {
        "frame_column": rng.choice(NAMES),
        "ignore_columns": (rng.choice(header),),
        "feature_columns": (rng.choice(header),),
        "column_names": tuple(rng.choice(header, len(header), replace=False)),
        "date_format": rng.choice(["%d/%m/%y", "%Q", "%S", "%d%d", "mixed"]),
    }
    data = cj.load(path, cj.Columns(**{k: v for k, v in flags.items() if rng.random() < 0.07}))
    source = data.source
    if not source.clock.startswith("uneven"):
        used = (data.presence.any(-1) if data.is_series else data.presence).sum()
        used += sum(source.skipped.values())
        assert used == source.rows * source.objects_per_row
    return data


def check(seed, path):
    """Whether the file of this seed loads. Any error but an `InputError` is a fault."""
    with warnings.catch_warnings(action="error"), contextlib.suppress(cj.InputError):
        data = (check_times, check_headers)[seed % 2](np.random.default_rng(seed), path)
        account_lines(json.loads(json.dumps(account(data), allow_nan=False)))
        infer_layout(data)
        return True
    return False


def test_random_headers_and_times_load_or_are_refused(tmp_path):
    assert (
        sum(check(seed, tmp_path / "a.csv") for seed in (*range(300), 694, 1309, 44033, 55247)) > 80
    )


if __name__ == "__main__":
    end, loaded, faults = time.monotonic() + float(sys.argv[1]), 0, set()
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            try:
                loaded += check(seed, Path(folder, "a.csv"))
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                place = [f"{x.name}:{x.lineno}" for x in frames if "/data/" in x.filename][-1]
                if place not in faults:
                    print(f"seed {seed}, {place}: {error!r}", flush=True)
                faults.add(place)
    print(f"{seed + 1} files, {loaded} loaded, {len(faults)} faults")

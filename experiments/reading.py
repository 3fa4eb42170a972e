"""Time and peak memory to load ten million rows, and to refuse a compressed file that is too big.

python -m experiments.reading
"""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from absl import app, flags

import causal_jax as cj

_ROWS = flags.DEFINE_integer("rows", 10_000_000, "Rows of the large table.")
_LOAD = flags.DEFINE_string("load", None, "Only load this file, as the measured process does.")
_OBJECTS, _FRAMES = 100, 1000


def write_table(path: Path, rows: int) -> None:
    """Episodes of 100 walkers, with times rounded at 30 frames a second and states in 17 digits."""
    frame, walker = np.divmod(np.arange(_FRAMES * _OBJECTS), _OBJECTS)
    velocity = np.random.default_rng(0).normal(size=(2, _FRAMES, _OBJECTS))
    states = np.concatenate([velocity.cumsum(1), velocity]).reshape(4, -1)
    table = {"time": (frame / 30).round(2), "object": [f"ant {i}" for i in walker]}
    table |= dict(zip(("x", "y", "vx", "vy"), states, strict=True))
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(table), text, pyarrow.csv.WriteOptions(include_header=False))
    lines = text.getvalue().to_pybytes()
    with path.open("wb") as file:
        file.write(f"{','.join(table)},episode\n".encode())
        for episode in range(rows // len(frame)):
            file.write(lines.replace(b"\n", f",{episode}\n".encode()))


def write_bomb(path: Path) -> None:
    """16 GiB of rows in 32 MB. Members of a gzip file may simply follow one another."""
    member = gzip.compress(b"0,ant,1.25,2.25\n" * 2**20)
    path.write_bytes(gzip.compress(b"frame,object,x,y\n") + member * 1024)


def load(path: Path) -> None:
    try:
        data = cj.load(path)
    except cj.InputError as error:
        assert path.suffix == ".gz" and "expands past the limit" in str(error), error
    else:
        assert data.presence.sum() == data.source.rows and data.observed.all()


def main(_: list[str]) -> None:
    if _LOAD.value:
        return load(Path(_LOAD.value))
    from experiments.processes import measure  # It loads JAX, which reading does not need.

    print("| File | Size | Time | Peak memory | Target |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        table, bomb = Path(folder, "table.csv"), Path(folder, "bomb.csv.gz")
        write_table(table, _ROWS.value)
        write_bomb(bomb)
        for path, name, target in (
            (table, f"{_ROWS.value:,} rows of 7 columns, loaded", "15 s, 2 GB"),
            (bomb, "16 GiB in gzip, refused", "5 s, 1 GB"),
        ):
            cost = measure(["experiments.reading", f"--load={path}"], folder)
            size = f"{path.stat().st_size / 1e6:.0f} MB"
            print(
                f"| {name} | {size} | {cost.seconds:.1f} s | {cost.gigabytes:.2f} GB | {target} |"
            )


if __name__ == "__main__":
    app.run(main)

"""Names to suggest for a table that has none. They are never used unasked."""

import numpy as np

from causal_jax.data.errors import InputError
from causal_jax.data.sheets import Sheet

_MOT = ("frame", "id", "bb_left", "bb_top", "bb_width", "bb_height", "conf")
_SAMPLE = 50_000


def suggest_names(sheet: Sheet) -> str:
    """Advice that spells out `--column_names`, with a guess where the values allow one."""
    sheet.keep(np.arange(len(sheet.rows)) < _SAMPLE)
    if guess := _guess(sheet):
        return (
            f"if the columns are as they seem, pass --column_names={','.join(guess)} (_ skips one)"
        )
    return (
        f"name its {len(sheet.header)} columns in order, as in --column_names=frame,object,x,y "
        "(_ skips one)"
    )


def _guess(sheet: Sheet) -> list[str] | None:
    count = len(sheet.header)
    numeric = [i for i in range(count) if sheet.holds(i) == "numbers"]
    try:
        comma = sheet.has_decimal_comma(numeric)
        values = {i: sheet.numbers(i, comma).clip(-1e30, 1e30) for i in numeric}
        keys = [values[i] if i in values else sheet.labels(i)[0] for i in range(min(2, count))]
    except InputError:
        return None
    varying = [i for i in numeric if i > 1 and np.nanmin(values[i]) < np.nanmax(values[i])]
    if not varying:
        return None

    def steps(frame: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        """A column's changes and values along each track, if the time is in column `frame`."""
        order = np.lexsort((keys[frame], keys[1 - frame]))
        known = (np.diff(keys[1 - frame][order]) == 0) & ~np.isnan(np.diff(values[column][order]))
        return np.diff(values[column][order])[known], values[column][order][1:][known]

    def roughness(frame: int) -> float:
        changes = steps(frame, varying[0])[0]
        return float(np.median(abs(changes))) if frame in values and len(changes) else np.inf

    def is_rate(position: int, velocity: int) -> bool:
        change, rate = steps(frame, position)[0], steps(frame, velocity)[1]
        size = min(len(change), len(rate))
        both = change[:size] * rate[:size]
        return bool(size and np.mean(both >= 0) > 0.8 and (rate < 0).any())

    frame = min((0, 1), key=roughness)  # An object moves little from one frame to the next.
    sizes = [values.get(i, np.zeros(1)) for i in (4, 5)]
    if frame == 0 and 9 <= count <= 10 and all((size > 0).all() for size in sizes):
        return [*_MOT, *["_"] * (count - len(_MOT))]
    axes = len(varying) // 2
    if len(varying) in (4, 6) and is_rate(varying[0], varying[axes]):
        found = [*"xyz"[:axes], *(f"v{axis}" for axis in "xyz"[:axes])]
    else:
        found = list("xyz"[: 3 if len(varying) == 3 else 2])
    names = {frame: "frame", 1 - frame: "object", **dict(zip(varying, found, strict=False))}
    return [names.get(i, "_") for i in range(count)]

"""Dates and times of day as seconds, through pandas."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from causal_jax.data.errors import InputError, require

_CLOCK = re.compile(r"(\d+:)?\d+:[0-5]\d([.,]\d+)?")
_FRACTION = re.compile(r"(\d:\d\d:\d\d)(?:[.,](\d+))?")
_TIMECODE = re.compile(r"(\d\d?:[0-5]\d:[0-5]\d):(\d{2,3})")
_UNDATED = re.compile(r"(?i)\d\d?(:\d\d){1,3}([.,]\d+)? ?([ap]m|z|[-+]\d\d:?\d\d)?")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
_MONTH, _DAY = "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_HOUR_SECONDS, _DAY_SECONDS = 3600, 86400


def to_seconds(texts: Sequence[str], form: str | None, step: float | None = None) -> np.ndarray:
    """Seconds since 1970 in UTC, or since 0:00 without a date. NaN where a text is neither.

    Args:
      texts: all in one form, except that a whole second may lack its fraction.
      form: as for `strptime`. If None, it is the one that the texts allow.
      step: the seconds from one frame of a timecode to the next.
    """
    import pandas as pd  # It is slow to load, and most tables have no dates.

    def parse(texts: Sequence[str], form: str) -> np.ndarray:
        whole = form
        if "%d" in form and not re.search("%[YyG]", form):  # Python takes no day without a year.
            texts, whole = [f"1900 {text}" for text in texts], f"%Y {form}"
        try:
            times = pd.to_datetime(pd.Series(texts), format=whole, utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(f"--date_format cannot be {form!r}: {error}") from error
        return np.asarray((times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds())

    if form and re.search(r"%S(?![.,])\W?%f", form):
        return parse(texts, form)
    if form:
        return parse(_with_fractions(texts), re.sub(r"(%[HI]:%M:%S)([.,]%f)?", r"\1.%f", form))
    if _QUARTER.fullmatch(texts[0]):
        return parse(
            [_QUARTER.sub(lambda q: f"{q[1]}-{3 * int(q[2]) - 2}", x) for x in texts], "%Y-%m"
        )
    if month := re.fullmatch(r"[A-Za-z]{3}([- ])\d{4}", texts[0]):
        return parse(texts, f"%b{month[1]}%Y")
    if _TIMECODE.fullmatch(texts[0]):
        return _timecodes(texts, step)
    if _CLOCK.fullmatch(texts[0]):
        require(
            texts[0].count(":") == 2 or re.search("[.,]", "".join(texts)),
            f"{texts[0]!r} may be hours and minutes, or minutes and seconds; "
            "say which with --date_format=%H:%M or --date_format=%M:%S",
        )
        return np.array([_clock(text) for text in texts])
    if re.match(r"\d{4}-\d\d-\d\d", texts[0]):
        # pandas would also take "now" and a bare year.
        return parse([text if text[4:5] == "-" else "" for text in texts], "ISO8601")

    texts = _with_fractions(texts)
    # pandas guesses no form for a year of two digits, or for most times with AM or PM.
    date, _, time = ("", "", texts[0]) if _UNDATED.fullmatch(texts[0]) else texts[0].partition(" ")
    clock = "%I" if time.upper().endswith(("AM", "PM")) else "%H"
    clock += ":%M" + ":%S.%f" * (time.count(":") == 2) + " %p" * (clock == "%I")
    if numeric := re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d|\d{4})", date):
        year, zone = "%Y" if len(numeric[2]) == 4 else "%y", "%z" * bool(re.search("[-+Z]", time))
        orders = [("%d", "%m", year), *[("%m", "%d", year)] * (numeric[1] != ".")]
        forms = [numeric[1].join(order) + f" {clock}{zone}" * bool(time) for order in orders]
    else:
        with warnings.catch_warnings(action="ignore"):
            forms = [pd.tseries.api.guess_datetime_format(texts[0]) or clock]
    readings = sorted((parse(texts, form) for form in forms), key=lambda x: np.isnan(x).sum())
    if len(readings) == 2 and not np.isnan(readings[1]).any():
        # Within one day, either order gives the same intervals.
        require(
            np.ptp(readings[0] - readings[1]) < 1,
            f"the dates, such as {date!r}, may have the day or the month first; say which with "
            + " or ".join(f"--date_format='{form.replace('.%f', '')}'" for form in forms),
        )
    return readings[0]


def from_parts(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Seconds since 1970 from a `year`, a `quarter` or `month`, and so on. NaN for no date."""
    import pandas as pd

    fields = {"month": 3 * parts.get("quarter", 1) - 2, "day": 1, **parts}
    fields.pop("quarter", None)
    times = pd.to_datetime(pd.DataFrame(fields), errors="coerce")
    return np.asarray((times - pd.Timestamp(0, unit="s")).dt.total_seconds())


def compact_form(texts: Sequence[str]) -> str | None:
    """The form of dates that are all digits, like 20240331. None if they are mere numbers."""

    def are(pattern: str) -> bool:
        return all(re.fullmatch(pattern, text) for text in texts)

    for clock in ("", "%H%M", "%H%M%S"):
        if are(rf"(19|20)\d\d{_MONTH}{_DAY}([0-5]\d){{{len(clock) // 2}}}"):
            return "%Y%m%d" + clock
    others = {
        "%y%m%d": rf"\d\d{_MONTH}{_DAY}",
        "%d%m%y": rf"{_DAY}{_MONTH}\d\d",
        "%m%d%y": rf"{_MONTH}{_DAY}\d\d",
        "%d%m%Y": rf"{_DAY}{_MONTH}(19|20)\d\d",
        "%m%d%Y": rf"{_MONTH}{_DAY}(19|20)\d\d",
    }
    flags = [f"--date_format={form}" for form, pattern in others.items() if are(pattern)]
    require(not flags, f"{texts[0]!r} looks like a date; give its form with {' or '.join(flags)}")
    return None


def period(text: str, form: str | None) -> int | None:
    """The seconds after which a clock that shows `text` starts again. None if it has a date."""
    if form:
        if re.search("%[djcx]", form) or "%M" not in form:
            return None
        return _DAY_SECONDS if re.search("%[HI]", form) else _HOUR_SECONDS
    if not _UNDATED.fullmatch(text):
        return None
    return _HOUR_SECONDS if _CLOCK.fullmatch(text) and text.count(":") == 1 else _DAY_SECONDS


def unwrap(time: np.ndarray, objects: np.ndarray, period: int) -> np.ndarray:
    """One episode's times `[R]`, in the file's order, counted on where the clock starts again."""
    half, slack = period / 2, period / 100
    if not half < np.ptp(time) < period:
        return time
    # Rows in order of time show every turn of the clock. Rows in order of object only seem to.
    onward, count = np.unwrap(time, period=period), len(np.unique(objects))
    by_object = 1 < count == np.count_nonzero(np.diff(objects)) + 1
    if not by_object and np.diff(onward).min() > -slack:
        return time + period * np.round((onward - time - (onward - time).min()) / period)
    order = np.argsort(objects, kind="stable")
    steps = np.diff(time[order])[np.diff(objects[order]) == 0]
    if (steps >= 0).all() and (steps > half).any():
        return time  # A long pause, as from morning to evening.
    distinct = np.unique(time)
    if (gaps := np.diff(distinct)).max() > half:
        return np.where(time <= distinct[gaps.argmax()], time + period, time)
    require(
        (steps >= 0).all() or (steps[steps > -half] < 0).any(),
        "the clock starts again during a long recording, and the order of the rows does not show "
        "which turn each is in; write the times in full, with their hour and date",
    )
    return time


def _timecodes(texts: Sequence[str], step: float | None) -> np.ndarray:
    found = [_TIMECODE.fullmatch(text) for text in texts]
    frames = np.array([int(code[2]) if code else 0 for code in found])
    if step is None or frames.max() >= round(1 / step):
        raise InputError(
            f"{texts[0]!r} is a timecode, which does not say how long a frame lasts; give that "
            f"in seconds, as in --time_step={1 / (frames.max() + 1):.6g} for {frames.max() + 1} "
            "frames a second, or --date_format=%H:%M:%S:%f if it ends in a decimal fraction"
        )
    return np.array([_clock(code[1]) if code else np.nan for code in found]) + frames / round(
        1 / step
    )


def _with_fractions(texts: Sequence[str]) -> list[str]:
    return [_FRACTION.sub(lambda time: f"{time[1]}.{time[2] or 0}", text) for text in texts]


def _clock(text: str) -> float:
    if not _CLOCK.fullmatch(text):
        return np.nan
    return sum(
        float(part) * 60**i for i, part in enumerate(text.replace(",", ".").split(":")[::-1])
    )


def spell(seconds: float) -> str:
    """A date and no more of its time than it needs, from seconds since 1970 in UTC."""
    return str(np.datetime_as_string(np.datetime64(round(1000 * seconds), "ms"), "auto"))

"""Dates and times of day as seconds, through pandas."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from causal_jax.data.errors import InputError, require

_CLOCK = re.compile(r"(\d+:)?\d+:[0-5]\d([.,]\d+)?")
_FRACTION = re.compile(r"(\d:\d\d:\d\d)(?:[.,](\d+))?")


def to_seconds(texts: Sequence[str], form: str | None) -> np.ndarray:
    """Seconds since 1970 in UTC, or since 0:00 without a date. NaN where a text is neither.

    Args:
      texts: all in one form, except that a whole second may lack its fraction.
      form: as for `strptime`. If None, it is the one that the texts allow.
    """
    import pandas as pd  # It is slow to load, and most tables have no dates.

    def parse(texts: Sequence[str], form: str) -> np.ndarray:
        try:
            times = pd.to_datetime(pd.Series(texts), format=form, utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(f"--date_format cannot be {form!r}: {error}") from error
        return np.asarray((times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds())

    if form:
        return parse(_with_fractions(texts), re.sub(r"(%[HI]:%M:%S)([.,]%f)?", r"\1.%f", form))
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
    date, _, time = texts[0].partition(" ")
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


def _with_fractions(texts: Sequence[str]) -> list[str]:
    return [_FRACTION.sub(lambda time: f"{time[1]}.{time[2] or 0}", text) for text in texts]


def _clock(text: str) -> float:
    if not _CLOCK.fullmatch(text):
        return np.nan
    return sum(
        float(part) * 60**i for i, part in enumerate(text.replace(",", ".").split(":")[::-1])
    )

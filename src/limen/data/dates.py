"""Dates, whether typed as such or spelt as text, and the days between them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from limen._numerics.arrays import Floats
from limen.errors import DataError

Dates = NDArray[np.datetime64]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{4}}[-/. ]\d\d?[-/. ]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)"
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*(?:\d{{4}}|\d\d)|{_MONTH}[. ]+\d\d?[, ]+\d{{4}})"
    r"(?:[T ]+(\d\d?:\d\d.*))?",
    re.IGNORECASE,
)
# Within a family the orders compete, and the column as a whole must settle which is meant.
_FAMILIES = [
    ["%Y %m %d"],
    ["%d %m %Y", "%m %d %Y"],
    ["%d %m %y", "%m %d %y"],
    ["%d %b %Y"],
    ["%d %b %y"],
    ["%b %d %Y"],
]


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def wall_clock(values: Any) -> Dates:
    """Dates as a local clock shows them, so that summer time leaves whole days whole."""
    index = pd.Index(values)
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    return pd.DatetimeIndex(index).tz_localize(None).to_numpy().astype("datetime64[us]")


def days(dates: Dates) -> Floats:
    """Days since 1970-01-01."""
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def refuse_packed_dates(name: str, times: Floats) -> None:
    """Refuse times such as 20240131, whose differences are not days."""
    if times.min() < 19000101 or times.max() > 21001231:
        return
    month, day = times // 100 % 100, times % 100
    if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (day % 1 == 0)).all():
        raise DataError(
            f"Column {name!r} seems to hold dates written as numbers, such as {times[0]:.0f}. "
            f"Write them like 2024-01-31 or, if they are plain numbers, write I({name})."
        )


def parse_dates(name: str, spelt: list[str]) -> Dates:
    """Read distinct texts that all look like dates, refusing to guess between day and month."""
    pieces = [found.groups() for found in map(_DATE.fullmatch, spelt) if found]
    day_parts = [re.findall(r"\d+|[A-Za-z]+", day) for day, _ in pieces]
    plain = [" ".join(p[:3] if p.isalpha() else p for p in parts) for parts in day_parts]
    dates = np.full(len(spelt), np.datetime64("NaT", "us"))
    dashed = any("-" in day for day, _ in pieces)
    for family in _FAMILIES:
        if dashed and "%d %m %y" in family:  # 21-03-15 may well start with the year
            family = [*family, "%y %m %d"]
        readings = [wall_clock(pd.to_datetime(plain, format=f, errors="coerce")) for f in family]
        covered = ~np.isnat(readings).all(axis=0) & np.isnat(dates)
        whole = [reading for reading in readings if not np.isnat(reading[covered]).any()]
        differ = covered & (readings[0] != np.array(readings)).any(axis=0)
        if len(whole) != 1 and differ.any():
            raise DataError(
                f"Column {name!r} has dates such as {spelt[differ.argmax()]!r}, and it is not "
                "clear which part is the day or the month. Write them like 2024-01-31."
            )
        dates[covered] = whole[0][covered]
    clocks = [re.sub(r"\s*(Z|UTC|[-+]\d\d:?\d*)$", "", clock or "0:00") for _, clock in pieces]
    times = pd.to_datetime([f"1970-01-01 {c}" for c in clocks], format="mixed", errors="coerce")
    dates += wall_clock(times) - np.datetime64(0, "us")
    if np.isnat(dates).any():
        raise DataError(
            f"Column {name!r} has {spelt[np.isnat(dates).argmax()]!r}, which is not a real date."
        )
    return dates

"""Read one column of a frame as numbers, dates or labels."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from limen._numerics.arrays import Bools, Floats
from limen.data.dates import looks_like_date, parse_dates, wall_clock
from limen.data.labels import Labels, read_labels, texts, value_codes
from limen.data.spelling import MISSING, tidy_text, tidy_texts
from limen.errors import DataError

Column = NDArray[Any] | Labels
Storage = Literal["label", "number", "date"]
# How a column is used: as labels, as whatever it holds, or as numbers. Later ones prevail.
Use = Literal["label", "any", "number"]
USES: tuple[Use, ...] = ("label", "any", "number")

_MISSING = set(map(str.lower, MISSING))
_DRESSED_NUMBER = re.compile(r"[-+\u2212(]?[$€£]? ?-?[\d.,][\d.,'\s]*[-%€)]?")
_TRUTH = {"true": 1.0, "false": 0.0}
# Text made only of whole numbers is a factor up to this many levels, and numbers past it.
_FEW_LEVELS = 20


def locate(header: Iterable[Any], names: Iterable[str]) -> dict[str, list[int]]:
    """The positions in a header of each name that it has. Outer spaces are ignored.

    Another letter case matches if only one column, and only one name, could be meant.

    >>> locate(["AGE", "x", "Id", "ID"], ["age", "x", "X", "id"])
    {'age': [0], 'x': [1]}
    """
    cells = tidy_texts(list(map(str, header)))
    spelt = {name: tidy_text(name) for name in names}
    wanted = set(spelt.values())
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for i, cell in enumerate(cells):
        if cell in wanted:
            exact.setdefault(cell, []).append(i)
        else:
            folded.setdefault(cell.casefold(), []).append(i)
    lacking = [text.casefold() for text in wanted - exact.keys()]
    found = {}
    for name, text in spelt.items():
        if text in exact:
            found[name] = exact[text]
        elif len(folded.get(key := text.casefold(), ())) == 1 == lacking.count(key):
            found[name] = folded[key]
    return found


def find_columns(data: pd.DataFrame, names: list[str]) -> dict[str, pd.Series]:
    """Those of the named columns that the frame has, matched as by `locate`."""
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"The data must be a data frame, not {type(data).__name__}.")
    header = data.columns.tolist()
    found = {}
    for name, places in locate(header, names).items():
        if len(places) > 1:
            raise DataError(f"The data have {len(places)} columns named {name!r}. Rename them.")
        found[name] = data[header[places[0]]]
    return found


def read_column(name: str, column: pd.Series, use: Use) -> Column:
    """The values of a column, in the form that its use in the formula calls for."""
    values = read_labels(name, column) if use == "label" else _read_values(name, column, use)
    numbers = values.levels if isinstance(values, Labels) else values
    if numbers.dtype.kind == "f" and np.isinf(numbers).any():
        row = np.isinf(_spread(values, numbers) if isinstance(values, Labels) else numbers).argmax()
        raise DataError(
            f"Column {name!r} has an infinite value in row {row + 1}. "
            "Correct it, or make it missing."
        )
    return values


def storage(values: Column) -> Storage:
    if isinstance(values, Labels):
        return "label"
    return "date" if values.dtype.kind == "M" else "number"


def missing(values: Column) -> Bools | None:
    """Which rows have no value, or None if all have one."""
    if not isinstance(values, Labels) and values.dtype.kind not in "fM":
        return None
    mask = values.codes < 0 if isinstance(values, Labels) else np.isnan(values)
    return mask if mask.any() else None


def without_markers(labels: Labels) -> Labels:
    """The column with `NA`, `.` and their like taken as missing."""
    return labels.without(np.array([t.lower() in _MISSING for t in texts(labels.levels)], bool))


def _read_values(name: str, column: pd.Series, use: Use) -> Column:
    dtype = column.dtype
    if dtype.kind in "biuf":
        native = isinstance(dtype, np.dtype)
        if native or not column.hasnans:
            return column.to_numpy() if native else np.asarray(column.to_numpy())
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return wall_clock(column)
    if dtype.kind == "m":
        return pd.TimedeltaIndex(column).to_numpy() / np.timedelta64(1, "D")
    if dtype.kind == "c":
        raise DataError(f"Column {name!r} holds complex numbers; give real ones.")
    labels = read_labels(name, column)
    if labels.declared and use == "any":
        return labels
    codes = value_codes(column)
    if labels.declared and codes and codes.keys() >= set(texts(labels.levels)):
        return _spread(labels, np.array([codes[text] for text in texts(labels.levels)], float))
    # Text that is all small whole numbers was made text on purpose, as with astype(str).
    coded = use == "any" and len(labels.levels) <= _FEW_LEVELS and labels.levels.dtype.kind == "i"
    if coded and pd.api.types.infer_dtype(column, skipna=True) == "string":
        return labels
    if labels.levels.dtype != object:
        return _spread(labels, labels.levels.astype(np.float64))
    return _interpret_text(name, labels, use)


def _interpret_text(name: str, labels: Labels, use: Use) -> Column:
    present = without_markers(labels)
    spelt = present.levels.tolist()
    if all(text.lower() in _TRUTH for text in spelt):
        return _spread(present, np.array([_TRUTH[text.lower()] for text in spelt]))
    numbers = np.asarray(pd.to_numeric(present.levels, errors="coerce"), dtype=np.float64)
    is_number = ~np.isnan(numbers)
    if is_number.all():
        return _spread(present, present.levels.astype(np.float64))
    is_date = np.array(list(map(looks_like_date, spelt)))
    if is_date.all():
        return np.append(parse_dates(name, spelt), np.datetime64("NaT", "s")).take(present.codes)
    kind, fits = ("date", is_date) if is_date.sum() > is_number.sum() else ("number", is_number)
    # Numbers with commas or units must not pass for a factor either.
    dressed = np.array([_DRESSED_NUMBER.fullmatch(text) is not None for text in spelt])
    if use == "any" and not (_has_strays(present, fits) or dressed.all() or _is_mostly(dressed)):
        return labels
    row = int((present.recoded((~fits).astype(np.int64)) == 1).argmax())
    factor = f" If the column is a factor, write C({name})." if use == "any" else ""
    raise DataError(
        f"Column {name!r} has {spelt[present.codes[row]]!r} in row {row + 1}, where a {kind} "
        f"should be. Correct it, or make it missing.{factor}"
    )


def _has_strays(labels: Labels, fits: Bools) -> bool:
    """Whether words are slips in a column of numbers, unlike the '3+' in 0, 1, 2, 3+."""
    if not fits.any():
        return False
    counts = np.bincount(labels.codes + 1, minlength=len(fits) + 1)[1:]
    good, bad = counts[fits].sum(), counts[~fits].sum()
    rare = bad <= max(3, 0.02 * good) and good >= 3 * bad
    return bool(rare) or _is_mostly(fits)


def _is_mostly(fits: Bools) -> bool:
    return bool(fits.sum() > max(_FEW_LEVELS / 2, (~fits).sum()))


def _spread(labels: Labels, numbers: Floats) -> Floats:
    return np.append(numbers, np.nan).take(labels.codes)

"""The liability correlations of many binary or ordered columns."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from limen._numerics import memory
from limen._numerics.arrays import Bools, Floats
from limen.data.columns import read_column
from limen.data.labels import Labels, number_distinct, read_labels, value_codes
from limen.errors import LimenError, warn
from limen.io import read_table
from limen.liability import arguments
from limen.liability.polychoric import estimate_fourfold, estimate_tables, occupied

_BLOCK = 1 << 22  # cells counted at once; single precision is exact that far
_STACK = 1 << 14  # table cells fitted at once, which keeps the work in cache
_MOST_CATEGORIES = 101  # a scale from 0 to 100; with more, a column is a measurement


def tetrachoric_matrix(frame: Any) -> pd.DataFrame:
    """The tetrachoric correlation of every pair of binary columns.

    Parameters
    ----------
    frame : data frame, path or array_like
        Columns of 0 and 1, or of booleans. Each pair uses the rows where both are present.

    Returns
    -------
    pandas.DataFrame
        Pairs are estimated one by one and the matrix is not smoothed, so it need not be positive
        definite. A pair with an empty cell gives -1 or 1.

    Examples
    --------
    >>> tetrachoric_matrix({"x": [0, 0, 0, 1, 1, 1], "y": [0, 0, 1, 0, 1, 1]}).round(3)
         x    y
    x  1.0  0.5
    y  0.5  1.0
    """
    names, yes, present = _binary_columns(frame)
    both, one, shared = np.zeros((3, len(names), len(names)))
    size = _BLOCK // max(len(names), 1) + 1
    for start in range(0, yes.shape[1], size):
        events, seen = (a[:, start : start + size].astype(np.float32) for a in (yes, present))
        both += events @ events.T
        one += events @ seen.T
        shared += seen @ seen.T
    upper = np.triu_indices(len(names))
    cells = both, one - both, one.T - both, shared - one - one.T + both
    return _labelled(names, estimate_fourfold(np.array([counts[upper] for counts in cells])))


def polychoric_matrix(frame: Any) -> pd.DataFrame:
    """The polychoric correlation of every pair of ordered columns.

    Parameters
    ----------
    frame : data frame, path or array_like
        Columns of numbers, booleans, ordered categoricals or values with Stata or SPSS labels.
        Other text has no order and is an error. Each pair uses the rows where both are present.

    Returns
    -------
    pandas.DataFrame
        The estimates of `polychoric`. Pairs are estimated one by one and the matrix is not
        smoothed, so it need not be positive definite.

    Examples
    --------
    >>> polychoric_matrix({"x": [1, 1, 2, 2, 3, 3], "y": [1, 2, 1, 3, 2, 3]}).round(3)
           x      y
    x  1.000  0.557
    y  0.557  1.000
    """
    frame = _read(frame, bytes_per_value=1)
    codes = [_categories(name, column) for name, column in frame.items()]
    sizes = [int(column.max(initial=0)) + 1 for column in codes]
    upper = np.triu_indices(len(codes))
    r = np.full(len(upper[0]), np.nan)
    waiting: dict[tuple[int, ...], dict[int, Floats]] = {}

    def estimate(tables: dict[int, Floats]) -> None:
        r[list(tables)] = estimate_tables(np.array(list(tables.values())))[:, -1]

    for k, (i, j) in enumerate(zip(*upper, strict=True)):
        cells = np.multiply(codes[i], sizes[j], dtype=np.uint16) + codes[j]
        counts = np.bincount(cells, minlength=sizes[i] * sizes[j]).reshape(sizes[i], sizes[j])
        table = occupied(counts[1:, 1:].astype(np.float64))
        if min(table.shape) > 1:
            waiting.setdefault(table.shape, {})[k] = table
            if len(waiting[table.shape]) * table.size > _STACK:
                estimate(waiting.pop(table.shape))
    for tables in waiting.values():
        estimate(tables)
    return _labelled(list(frame.columns), r)


def _labelled(names: list[Any], r: Floats) -> pd.DataFrame:
    """The symmetric matrix with an upper triangle of `r`."""
    matrix, upper = np.empty((len(names), len(names))), np.triu_indices(len(names))
    matrix[upper] = matrix.T[upper] = r
    if np.isnan(r).any():
        constant = np.isnan(np.diag(matrix))
        blamed = np.flatnonzero(constant if constant.any() else np.isnan(matrix).any(0))
        warn(
            f"Some correlations of {', '.join(repr(names[j]) for j in blamed[:10])} are undefined "
            "and given as NaN: a column does not vary in the rows that the pair shares."
        )
    return pd.DataFrame(matrix, index=names, columns=names)


def _read(frame: Any, bytes_per_value: int) -> pd.DataFrame:
    if isinstance(frame, np.ndarray | list | tuple):
        array = arguments.numbers("frame", frame)
        if array.ndim != 2:
            raise LimenError(f"frame has shape {array.shape}; give a column for each outcome.")
        frame = pd.DataFrame(array, copy=False)
    frame = read_table(frame)
    rows, columns = frame.shape
    memory.require(
        columns * (bytes_per_value * rows + 200 * columns),
        f"A matrix of {columns:,} columns",
        "Use fewer.",
    )
    return frame


def _categories(name: Any, column: pd.Series) -> NDArray[np.uint8]:
    """A column's categories, numbered from 1 in the order that it states; 0 is missing."""
    if getattr(column.dtype, "ordered", False) or value_codes(column):
        labels = read_labels(name, column)
    else:
        values = read_column(name, column, "any")
        if isinstance(values, Labels) and not any(isinstance(x, str) for x in values.levels):
            values = np.append(values.levels.astype(np.float64), np.nan)[values.codes]
        if isinstance(values, Labels):
            raise LimenError(
                f"Column {name!r} holds text such as {values.levels[0]!r}, which has no order. "
                "Code it as numbers, or state the order with "
                "pandas.Categorical(column, categories=[...], ordered=True)."
            )
        labels = number_distinct(values)
    if len(labels.levels) > _MOST_CATEGORIES:
        raise LimenError(
            f"Column {name!r} has {len(labels.levels):,} distinct values, and an ordered outcome "
            f"may have {_MOST_CATEGORIES}. Group the values or leave the column out."
        )
    return (labels.codes + 1).astype(np.uint8)


def _binary_columns(frame: Any) -> tuple[list[Any], Bools, Bools]:
    """The names, and for each a row that marks its events and one that marks its values."""
    frame = _read(frame, bytes_per_value=2)
    yes, present = np.empty((2, *frame.shape[::-1]), dtype=bool)
    for j, (name, column) in enumerate(frame.items()):
        values = column.to_numpy()
        present[j] = ~pd.isna(values)
        if values.dtype.kind not in "biuf":
            values = np.where(present[j], column.astype(object), np.nan)
        yes[j] = values == 1
        bad = present[j] & ~yes[j] & (values != 0)
        if bad.any():
            raise LimenError(
                f"Column {name!r} holds {column[bad].iloc[:1].tolist()[0]!r}; only 0 and 1, or "
                "False and True, are allowed. Recode the column, or use polychoric_matrix."
            )
    return list(frame.columns), yes, present

"""The tetrachoric correlations of many binary columns."""

from typing import Any

import numpy as np
import pandas as pd

from limen._numerics import memory
from limen._numerics.arrays import Bools
from limen.errors import LimenError, warn
from limen.io import read_table
from limen.liability import arguments
from limen.liability.tetrachoric import estimate_from_counts

_BLOCK = 1 << 22  # cells counted at once; single precision is exact that far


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
    _, r = estimate_from_counts(np.array([counts[upper] for counts in cells]))
    matrix = np.empty_like(both)
    matrix[upper] = matrix.T[upper] = r
    if np.isnan(r).any():
        constant = np.isnan(np.diag(matrix))
        blamed = np.flatnonzero(constant if constant.any() else np.isnan(matrix).any(0))
        warn(
            f"Some correlations of {', '.join(repr(names[j]) for j in blamed[:10])} are undefined "
            "and given as NaN: a column does not vary in the rows that the pair shares."
        )
    return pd.DataFrame(matrix, index=names, columns=names)


def _binary_columns(frame: Any) -> tuple[list[Any], Bools, Bools]:
    """The names, and for each a row that marks its events and one that marks its values."""
    if isinstance(frame, np.ndarray | list | tuple):
        array = arguments.numbers("frame", frame)
        if array.ndim != 2:
            raise LimenError(f"frame has shape {array.shape}; give rows of binary columns.")
        frame = pd.DataFrame(array, copy=False)
    frame = read_table(frame)
    rows, columns = frame.shape
    memory.require(
        columns * (2 * rows + 200 * columns), f"A matrix of {columns:,} columns", "Use fewer."
    )
    yes, present = np.empty((2, columns, rows), dtype=bool)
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
                "False and True, are allowed. Recode the column or leave it out."
            )
    return list(frame.columns), yes, present

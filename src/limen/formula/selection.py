"""Choose the rows that a model can use: complete ones, with a positive weight."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Bools, Floats
from limen.data.columns import Column, find_columns, missing, read_column, storage
from limen.data.labels import Labels
from limen.errors import DataError, suggestion, warn


def read_weights(argument: str, given: Any, data: pd.DataFrame) -> tuple[str, Floats]:
    """Weights from a column's name or an array, and what to call them in messages."""
    name = given if isinstance(given, str) else argument
    if isinstance(given, str):
        column = find_columns(data, [name]).get(name)
        if column is None:
            hint = suggestion(name, data.columns)
            raise DataError(f"The data have no column {name!r} for {argument}=. {hint}")
    else:
        values = given if isinstance(given, pd.Series) else np.asarray(given, dtype=_dtype(given))
        if values.shape != (len(data),):
            raise DataError(
                f"{argument}= must name a column or give one value for each of the "
                f"{len(data):,} rows; it has the shape {values.shape}."
            )
        column = pd.Series(values)
        if isinstance(given, pd.Series) and _reordered(given.index, data.index):
            raise DataError(
                f"{argument}= has the data's index in another order. Make it a column of the "
                "data and give its name."
            )
    numbers = read_column(name, column, "number")
    if storage(numbers) != "number":
        raise DataError(f"The weights {name!r} are dates; give numbers.")
    weights = np.array(numbers, dtype=np.float64)
    if (weights < 0).any():
        row = (weights < 0).argmax()
        raise DataError(
            f"The weight {name!r} is {weights[row]:g} in row {row + 1}. Weights cannot be negative."
        )
    return name, weights


def complete_rows(columns: dict[str, Column], n_rows: int) -> tuple[Bools, dict[str, int]]:
    """Which rows have every value, and how many values each column lacks."""
    keep, dropped = np.ones(n_rows, dtype=bool), {}
    for name, values in columns.items():
        mask = missing(values)
        if mask is None:
            continue
        if mask.all():
            raise DataError(f"Column {name!r} is missing in every row. Leave it out of the model.")
        keep &= ~mask
        dropped[name] = int(mask.sum())
    if dropped:
        counts = ", ".join(f"{name} ({count:,})" for name, count in dropped.items())
        if not keep.any():
            raise DataError(f"Every row has a missing value. Missing by column: {counts}.")
        warn(f"Dropped {n_rows - keep.sum():,} of {n_rows:,} rows with missing values: {counts}.")
    return keep, dropped


def select(columns: dict[str, Column], keep: Bools) -> dict[str, Column]:
    """Some rows of each column, without the levels that only other rows have."""
    if keep.all():
        return columns
    if not keep.any():
        raise DataError("No rows are left: each has a weight of zero, or no trials.")
    return {
        name: values[keep].compact() if isinstance(values, Labels) else values[keep]
        for name, values in columns.items()
    }


def _dtype(given: Any) -> type | None:
    return object if isinstance(given, list | tuple) else None


def _reordered(index: pd.Index, other: pd.Index) -> bool:
    return not index.equals(other) and index.is_unique and bool(index.isin(other).all())

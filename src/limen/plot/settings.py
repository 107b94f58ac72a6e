"""Where to set the predictors when the user has not said."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from limen.data.labels import label_text
from limen.effects import cases
from limen.effects.grid import datagrid
from limen.errors import LimenError, require_choice
from limen.results.fit import Fit
from limen.results.overview import row_weights

MOST_LEVELS = 12


def predictors(fit: Fit, names: Any = None) -> list[str]:
    """The named predictors, checked; by default all. There is at least one."""
    known = cases.predictors(fit)
    if not known:
        raise LimenError("The model has no predictors.")
    if names is None:
        return known
    names = list(names) if pd.api.types.is_list_like(names) else [names]
    for name in names:
        require_choice("variable", name, known)
    return names or known


def is_continuous(fit: Fit, name: str) -> bool:
    return fit.structure.schema.variables[name].kind in ("numeric", "date")


def compared_values(fit: Fit, name: str) -> list[Any]:
    """A factor's first levels, 0 and 1, or the quartiles; if those are equal, the extremes."""
    if not is_continuous(fit, name):
        return list(fit.structure.schema.variables[name].levels[:MOST_LEVELS]) or [0, 1]
    design = fit.require_design()
    column = design.data[name]
    order = np.argsort(column.to_numpy())
    weight = np.cumsum(row_weights(design.sample)[order])
    least, low, high, most = column.iloc[
        order[np.searchsorted(weight, np.array([0, 0.25, 0.75, 1]) * weight[-1])]
    ].tolist()
    low, high = (low, high) if low < high else (least, most)
    if isinstance(low, float) and low < high:
        # Round numbers read better, so long as the formula is sure to be defined at them.
        digits = 1 - int(np.floor(np.log10(high - low)))
        return [a if least <= (a := round(x, digits)) <= most else x for x in (low, high)]
    return [low, high]


def value_text(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.round("s")).removesuffix(" 00:00:00")
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return f"{value + 0:.12g}".replace("-", "\N{MINUS SIGN}")
    return label_text(value)


def grid(fit: Fit, columns: Mapping[str, Any], at: Mapping[str, Any] | None) -> pd.DataFrame:
    """Rows with these columns, and the other predictors as `at` says or else typical."""
    one = datagrid(fit, **(at or {}))
    if len(one) > 1:
        raise LimenError("at= takes one value for each variable. Draw the others on the same ax.")
    rows = one.iloc[np.zeros(len(next(iter(columns.values()))), int)].reset_index(drop=True)
    for name, values in columns.items():
        rows[name] = values
    return rows

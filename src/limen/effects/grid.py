"""`datagrid`: rows at chosen values, with the other predictors at typical ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics import memory
from limen.data.labels import Labels
from limen.effects.cases import ACTIVE_ROLES, AnalysisData
from limen.errors import LimenError, require_choice, suggestion
from limen.formula.schema import find_columns
from limen.results.fit import Fit, require_fit


def datagrid(
    fit: Fit, /, *, newdata: Any = None, grid_type: str = "mean_or_mode", **values: Any
) -> pd.DataFrame:
    """Every combination of some values, as `newdata` for an analysis.

    Parameters
    ----------
    fit : Fit
    newdata : data frame or path, optional
        Where the other predictors come from. By default, the data that were fitted.
    grid_type : {"mean_or_mode", "balanced", "counterfactual"}
        Hold other numbers at their mean, and factors and two-valued columns at their commonest
        value; or take each level of those; or repeat all the data for each combination.
    **values
        For a variable: a value, a list of values, or a function of its column that gives them.
        Groups, and times and places that are not predictors, are left out unless named.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.datagrid(fit, smoke=[0, 1])
       smoke  age
    0      0 -0.5
    1      1 -0.5
    """
    require_fit(fit)
    require_choice("grid_type", grid_type, ["mean_or_mode", "balanced", "counterfactual"])
    variables, whole = fit.structure.schema.variables, grid_type == "counterfactual"
    others = [n for n, v in variables.items() if n not in values and ACTIVE_ROLES & set(v.roles)]
    needs_data = others or whole or any(map(callable, values.values()))
    data = AnalysisData.of(fit, newdata) if needs_data else None
    axes = {}
    for name, value in values.items():
        if name not in variables:
            raise LimenError(f"The model has no variable {name!r}. {suggestion(name, variables)}")
        if data and callable(value):
            value = value(data.column(name, "datagrid's variable"))
        axes[name] = pd.Series(list(value) if pd.api.types.is_list_like(value) else [value])
        if axes[name].empty:
            raise LimenError(f"No values are given for {name!r}.")
    if data and not whole:
        weights = data.weights(None)
        axes |= {name: _typical(data, name, weights, grid_type == "balanced") for name in others}
    sizes = [*map(len, axes.values()), len(data.rows) if data and whole else 1]
    n = math.prod(sizes)
    memory.require(16 * n * (len(variables) + 1), f"A grid of {n:,} rows", "Give fewer values.")
    *positions, row = np.unravel_index(np.arange(n), sizes)
    grid = pd.DataFrame(index=range(n))
    if data and whole:
        replaced = [column.name for column in find_columns(data.frame, list(axes)).values()]
        grid = data.frame.drop(columns=replaced).iloc[row].reset_index(drop=True)
    for j, ((name, axis), position) in enumerate(zip(axes.items(), positions, strict=True)):
        grid.insert(j, name, axis.iloc[position].reset_index(drop=True))
    return grid


def _typical(data: AnalysisData, name: str, weights: Any, every_level: bool) -> pd.Series:
    column, variable = data.variable(name), data.fit.structure.schema.variables[name]
    used = np.flatnonzero(weights > 0)
    if variable.kind == "factor" or variable.values or isinstance(column, Labels):
        keys = (column.codes if isinstance(column, Labels) else column)[used]
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        chosen = first if every_level else first[[np.bincount(codes, weights[used]).argmax()]]
        return data.column(name, "datagrid's variable").iloc[used[chosen]]
    column = column[used]
    if variable.kind == "date":
        since = np.average((column - column[0]) / np.timedelta64(1, "s"), weights=weights[used])
        return pd.Series([column[0] + np.timedelta64(round(since), "s")])
    return pd.Series([np.average(column, weights=weights[used])])

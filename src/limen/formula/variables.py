"""Describe the predictor columns, for analyses that vary them."""

from __future__ import annotations

from typing import Any

import numpy as np

from limen.data.columns import storage
from limen.data.dates import days
from limen.data.labels import Labels
from limen.formula.evaluate import Table
from limen.formula.functions import FACTORS
from limen.formula.parse import Formula
from limen.formula.schema import Variable


def describe_variables(formula: Formula, table: Table) -> dict[str, Variable]:
    """A description of each column on the right of `~`, once the table has been trained."""
    coded = {}
    for terms in (formula.fixed, *(part.values for part in formula.random)):
        for factor in (factor for term in terms for factor in term):
            inner = factor
            while inner.calls(*FACTORS):
                inner = inner.positional[0].bare
            if inner.kind == "column" and factor.text in table.memory.levels:
                coded[inner.value] = table.memory.levels[factor.text]

    variables = {}
    for name in formula.uses(response=False):
        values, roles = table.columns[name], formula.roles(name)
        kind: Any = "factor"
        levels, pair = coded.get(name), tuple[float, ...]()
        if isinstance(values, Labels):
            levels = values.levels if levels is None and roles != ("group",) else levels
        elif levels is None:
            pair = _two_values(values)
            kind = "date" if storage(values) == "date" else "binary" if pair else "numeric"
        listed = () if levels is None else tuple(levels.tolist())
        variables[name] = Variable(kind, roles, listed, storage(values), pair)
    return variables


def _two_values(column: Any) -> tuple[float, ...]:
    if len(np.unique(column[:50])) > 2:  # the first rows settle it for nearly every other column
        return ()
    ends = np.array([column.min(), column.max()])
    if not np.all((column == ends[0]) | (column == ends[1])):
        return ()
    low, high = (days(ends) if ends.dtype.kind == "M" else ends.astype(float)).tolist()
    if low < high:
        return low, high
    return (0.0, 1.0) if low in (0, 1) else ()  # an indicator that these rows never switch

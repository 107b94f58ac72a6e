"""Describe the predictor columns, for analyses that vary them."""

from __future__ import annotations

from typing import Any

import numpy as np

from limen.data.columns import storage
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
        levels = coded.get(name)
        if isinstance(values, Labels):
            levels = values.levels if levels is None and roles != ("group",) else levels
        elif levels is None:
            kind = "date" if storage(values) == "date" else "numeric"
            # The first rows settle it for nearly every column that is not binary.
            if kind == "numeric" and _is_binary(values[:50]) and _is_binary(values):
                kind = "binary"
        listed = () if levels is None else tuple(levels.tolist())
        variables[name] = Variable(kind, roles, listed, storage(values))
    return variables


def _is_binary(values: Any) -> bool:
    return bool(np.all((values == 0) | (values == 1)))

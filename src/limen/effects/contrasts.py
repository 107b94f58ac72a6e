"""The changes in a variable that comparisons set against each other."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats
from limen.data.columns import Column, missing
from limen.data.labels import label_text
from limen.effects.cases import ACTIVE_ROLES, Cases, predictors
from limen.effects.scenarios import OBSERVED, Scenario
from limen.errors import LimenError, require_choice, suggestion
from limen.formula.schema import read_as

_PAIRINGS = {
    "reference": lambda values: [(values[0], other) for other in values[1:]],
    "sequential": lambda values: list(itertools.pairwise(values)),
    "pairwise": lambda values: list(itertools.combinations(values, 2)),
}


@dataclass(frozen=True, eq=False)
class Contrast:
    """Two scenarios, and what to call their comparison."""

    term: str
    label: str
    low: Scenario
    high: Scenario

    @property
    def is_slope(self) -> bool:
        return self.low.width is not None


def choose_variables(cases: Cases, variables: Any) -> dict[str, Any]:
    """The variables to change, each with what was asked of it, or None for the default."""
    known = cases.fit.structure.schema.variables
    usual = predictors(cases.fit)
    if variables is None:
        variables = usual
    names = variables if pd.api.types.is_list_like(variables) else [variables]
    for name in names:
        if not isinstance(name, str) or name not in known:
            hint = suggestion(name, usual) if usual else "The model has none."
            raise LimenError(f"variables= names {name!r}, which is not a predictor. {hint}")
        if not ACTIVE_ROLES & set(known[name].roles):
            raise LimenError(
                f"{name!r} is only a {known[name].roles[0]} of a random term, so it has no effect "
                'to estimate. Compare its values with predictions(target="specific").'
            )
    return dict(variables) if isinstance(variables, Mapping) else dict.fromkeys(names)


def contrasts(cases: Cases, name: str, asked: Any, sign: str, weights: Any) -> list[Contrast]:
    """The contrasts of one variable. `sign` joins the two values in their labels."""
    variable = cases.fit.structure.schema.variables[name]
    if pd.api.types.is_list_like(asked):
        if len(asked := list(asked)) < 2:
            raise LimenError(f"Give two or more values of {name!r} to compare, not {asked!r}.")
        if not all(map(pd.api.types.is_scalar, asked)):
            raise LimenError(f"Give single values of {name!r} to compare, not {asked!r:.60}.")
        pairs = _PAIRINGS["reference"](asked)
    elif variable.kind == "factor":
        require_choice(f"contrast for the factor {name!r}:", asked or "reference", _PAIRINGS)
        pairs = _PAIRINGS[asked or "reference"](variable.levels)
    elif variable.kind == "binary" and asked is None:
        pairs = [(0, 1)]
    elif isinstance(asked, str):
        require_choice(f"contrast for {name!r}:", asked, ["sd", "2sd", "iqr", "minmax"])
        low, high = _span(cases.numbers(name), cases.weights(weights), asked)
        ends = (Scenario(name, np.array([end]), True) for end in (low, high))
        return [Contrast(name, f"{high:.4g} {sign} {low:.4g}", *ends)]  # type: ignore[arg-type]
    else:
        step = 1 if asked is None else asked
        if not isinstance(step, int | float | np.number) or not np.isfinite(step):
            raise LimenError(f"The change in {name!r} is {step!r}; give a number, or two values.")
        raised = Scenario(name, cases.numbers(name) + step)
        return [Contrast(name, f"{step:+g}", OBSERVED, raised)]

    @functools.cache  # a value in several pairs is worked out once
    def held_at(value: Any) -> Scenario:
        return Scenario(name, _value(cases, name, value), True)

    return [
        Contrast(name, f"{label_text(high)} {sign} {label_text(low)}", held_at(low), held_at(high))
        for low, high in pairs
    ]


def _value(cases: Cases, name: str, value: Any) -> Column:
    storage = cases.fit.structure.schema.variables[name].storage
    column = read_as(name, pd.Series([value]), storage, 1)
    if missing(column) is not None:
        raise LimenError(f"A value of {name!r} to compare is missing: {value!r}.")
    return column


def _span(x: Floats, weights: Floats, kind: str) -> tuple[float, float]:
    x, weights = x[weights > 0], weights[weights > 0]
    if kind in ("iqr", "minmax"):
        order, total = np.argsort(x), weights.sum()
        cuts = np.array([0.25, 0.75] if kind == "iqr" else [0.0, 1.0]) * total
        low, high = x[order][np.searchsorted(np.cumsum(weights[order]), cuts).clip(max=len(x) - 1)]
        return low, high
    mean = np.average(x, weights=weights)
    reach = np.sqrt(np.average((x - mean) ** 2, weights=weights)) * (0.5 if kind == "sd" else 1.0)
    return mean - reach, mean + reach

"""Coefficients on the population-averaged scale."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats
from limen.effects.cases import Cases
from limen.effects.evaluation import require_population
from limen.effects.gradients import numerical
from limen.effects.intervals import Estimand, Method, infer
from limen.effects.projection import Projection
from limen.effects.scales import PLAIN
from limen.errors import LimenError
from limen.results.fit import Fit, require_fit


def marginal_coefficients(
    fit: Fit,
    newdata: Any = None,
    *,
    by: Any = None,
    weights: Any = None,
    target: str = "population",
    conf_level: float = 0.95,
    interval: Any = "delta",
    n_boot: int = 1000,
    seed: Any = 0,
) -> pd.DataFrame:
    """The coefficients of the population probability's link, as a GEE would estimate them.

    Under probit with one variance for all rows they are exactly `beta / sqrt(1 + variance)`.
    Otherwise that link is not linear in the predictors, and they are its least-squares projection
    on the design. Then `exact` is false, and `approximation_error` is the most that a row's
    probability from these coefficients differs from its true one. No prediction uses them.

    Parameters
    ----------
    fit : Fit
    newdata, weights
        The rows to project on, and their weights.
    by : str or list of str, optional
        Project within each group of these columns. A coefficient that a group's rows do not
        determine is NaN there.
    target : {"population"}
    conf_level, interval, n_boot, seed
        As in `predictions`.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.marginal_coefficients(fit)[["term", "conditional", "estimate", "exact"]].round(3)
            term  conditional  estimate  exact
    0  Intercept       -1.752    -1.110   True
    1        age       -0.100    -0.063   True
    2      smoke        0.218     0.138   True
    """
    require_fit(fit)
    require_population(target)
    structure, p = fit.structure, fit.structure.n_coefficients
    own = sum(len(term.parameters) for term in structure.terms)
    constant = all(term.effects == ("Intercept",) for term in structure.terms)
    normal = structure.link.normal_errors and len(fit.parameters) == p + own
    exact = not structure.terms or (normal and constant)

    def attenuated(parameters: Floats) -> Floats:
        return parameters[:p] / np.sqrt(1 + sum(parameters[s][0] ** 2 for s in structure.spans))

    def table(estimand: Estimand, error: float, undetermined: list[int]) -> pd.DataFrame:
        found = {**infer(fit, estimand, PLAIN, method), "conditional": fit.parameters[:p]}
        result = pd.DataFrame({"term": list(structure.schema.coefficient_names), **found})
        result.iloc[undetermined, 1:-1] = np.nan
        result.iloc[structure.aliased, 1:] = np.nan
        return result.assign(exact=exact, approximation_error=error, target="population")

    whole = by is None or isinstance(by, bool)
    if exact and whole:
        method = Method.of(fit, conf_level, interval, n_boot, seed)
        return table(numerical(attenuated), 0.0, [])
    cases = Cases.of(fit, newdata)
    grouping = cases.grouping(by, weights)
    method, tables = Method.of(fit, conf_level, interval, n_boot, seed), []
    if exact:
        return grouping.stack([table(numerical(attenuated), 0.0, [])] * len(grouping), 1)
    for index in grouping.members():
        rows = cases.rows if len(index) == len(cases.rows) else cases.rows[index]
        projection = Projection(structure, rows, grouping.shares[index])
        if whole and projection.undetermined:
            raise LimenError(
                "These rows do not determine every coefficient. Give more varied newdata."
            )
        tables.append(table(projection, projection.error(fit.parameters), projection.undetermined))
    return grouping.stack(tables, 1)

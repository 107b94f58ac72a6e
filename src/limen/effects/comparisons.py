"""How the probability changes with a variable: comparisons and slopes, by row and averaged."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd

from limen.effects.cases import Cases
from limen.effects.contrasts import choose_variables, contrasts
from limen.effects.evaluation import Target
from limen.effects.intervals import Method
from limen.effects.steps import derivative
from limen.effects.tabulation import COMPARISONS, tabulate
from limen.errors import LimenError, require_choice
from limen.results.fit import Fit, require_fit


def comparisons(
    fit: Fit,
    variables: Any = None,
    *,
    newdata: Any = None,
    comparison: str = "difference",
    by: Any = None,
    weights: Any = None,
    target: str = "population",
    given: str | Iterable[str] | None = None,
    conf_level: float = 0.95,
    interval: Any = "delta",
    n_boot: int = 1000,
    seed: Any = 0,
) -> pd.DataFrame:
    """Compare each row's probability at two values of a variable.

    Parameters
    ----------
    fit : Fit
    variables : str, list or dict, optional
        By default every predictor: a factor's levels against its first, 1 against 0, and any other
        number against itself plus one. A dict chooses for each: a list of values, set against the
        first; for a factor "reference", "sequential" or "pairwise"; for a number a step, "sd",
        "2sd", "iqr" or "minmax".
    comparison : {"difference", "ratio", "odds_ratio"}
        With `by`, the probabilities are averaged first and then compared.
    newdata, by, weights, target, given, conf_level, interval, n_boot, seed
        As in `predictions`.

    Returns
    -------
    DataFrame
        `rowid`, `term`, `contrast`, `estimate`, `std_error`, `conf_low`, `conf_high`, `p_value`,
        `target` and the data's columns.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> grid = limen.datagrid(fit, age=[-2, 1])
    >>> limen.comparisons(fit, "smoke", newdata=grid)["estimate"].round(4).tolist()
    [0.0363, 0.03]
    """
    require_fit(fit)
    require_choice("comparison", comparison, COMPARISONS)
    chosen = Target.of(fit, target, given)
    cases = Cases.of(fit, newdata, chosen.terms)
    grouping, sign = cases.grouping_if(by, weights), "-" if comparison == "difference" else "/"
    wanted = [
        contrast
        for name, asked in choose_variables(cases, variables).items()
        for contrast in contrasts(cases, name, asked, sign, weights)
    ]
    method = Method.of(fit, conf_level, interval, n_boot, seed)
    return tabulate(cases, chosen, grouping, wanted, comparison, method)


def slopes(
    fit: Fit,
    variables: Any = None,
    *,
    newdata: Any = None,
    by: Any = None,
    weights: Any = None,
    target: str = "population",
    given: str | Iterable[str] | None = None,
    conf_level: float = 0.95,
    interval: Any = "delta",
    n_boot: int = 1000,
    seed: Any = 0,
) -> pd.DataFrame:
    """The derivative of each row's probability in a variable; for a date, by day.

    A factor or a 0/1 variable has no slope, and gets its differences instead. The arguments and
    columns are those of `comparisons`.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.slopes(fit, "age", newdata={"age": [0], "smoke": [1]})["estimate"].round(4).tolist()
    [-0.0157]
    """
    require_fit(fit)
    chosen = Target.of(fit, target, given)
    cases = Cases.of(fit, newdata, chosen.terms)
    grouping, wanted = cases.grouping_if(by, weights), []
    for name, asked in choose_variables(cases, variables).items():
        if fit.structure.schema.variables[name].kind in ("factor", "binary"):
            wanted += contrasts(cases, name, asked, "-", weights)
        elif asked is None:
            wanted.append(derivative(cases, name))
        else:
            raise LimenError(f"A slope takes no values of {name!r}. Use comparisons, or newdata=.")
    method = Method.of(fit, conf_level, interval, n_boot, seed)
    return tabulate(cases, chosen, grouping, wanted, "difference", method)


def avg_comparisons(
    fit: Fit, variables: Any = None, *, by: Any = None, **options: Any
) -> pd.DataFrame:
    """Compare the average probability at two values of a variable, overall or within `by`.

    A ratio or an odds ratio is that of the two averages. The other arguments are those of
    `comparisons`.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.avg_comparisons(fit, "smoke")[["contrast", "estimate", "std_error"]].round(4)
      contrast  estimate  std_error
    0    1 - 0    0.0332     0.0235
    """
    return comparisons(fit, variables, by=True if by is None or by is False else by, **options)


def avg_slopes(fit: Fit, variables: Any = None, *, by: Any = None, **options: Any) -> pd.DataFrame:
    """The average slope, overall or within `by`. The other arguments are those of `slopes`.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.avg_slopes(fit)[["term", "contrast", "estimate"]].round(4)
        term contrast  estimate
    0    age    dY/dX   -0.0148
    1  smoke    1 - 0    0.0332
    """
    return slopes(fit, variables, by=True if by is None or by is False else by, **options)

"""Population against typical probabilities, with the spread of clusters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from limen._numerics.arrays import Floats
from limen.effects.predictions import predictions
from limen.plot import canvas, settings
from limen.plot.canvas import BLUE, ORANGE, PALE
from limen.results.fit import Fit, require_fit

_MIDDLE = np.array([0.1, 0.9])
_SPREAD: Any = {"color": "#E9ECEF", "linewidth": 0, "label": "Middle 80% of clusters"}


def curves(
    fit: Fit,
    variable: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    labels: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The population probability with its 95% interval, the typical one, and the clusters' spread.

    Parameters
    ----------
    fit : Fit
    variable : str, optional
        The predictor on the x axis; by default, the first. Of a factor, the first 12 levels.
    at : dict, optional
        Values of other predictors. The rest are at their mean or their commonest level.
    labels : bool
        Whether the axis may end at the exact extremes, which are the values of single rows.
    ax : Axes, optional

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.plot.curves(fit, "age", at={"smoke": 1}).get_xlabel()
    'age'
    """
    require_fit(fit)
    name = settings.predictors(fit, variable)[0]
    continuous = settings.is_continuous(fit, name)
    values = _range(fit, name, labels) if continuous else settings.compared_values(fit, name)
    rows = settings.grid(fit, {name: values}, at)
    table, typical = predictions(fit, rows), fit.predict(rows, "typical")
    estimate, low, high = (table[k].to_numpy() for k in ("estimate", "conf_low", "conf_high"))
    ax, mixed, (bottom, top) = canvas.axes(ax), bool(fit.structure.terms), _spread(fit, rows)
    label = "Population" if mixed else "Probability"
    if continuous:
        ax.plot(values, estimate, color=BLUE, linewidth=2, label=label, zorder=3)
        ax.fill_between(values, low, high, color=PALE, lw=0, label="95% interval", zorder=1.5)
        if mixed:
            ax.plot(values, typical, "--", color=ORANGE, linewidth=1.8, label="Typical cluster")
            ax.fill_between(values, bottom, top, **_SPREAD)
        ax.margins(x=0)
        dated = isinstance(values, pd.DatetimeIndex)
        locator = (
            AutoDateLocator(minticks=3, maxticks=8)
            if dated
            else MaxNLocator(6, steps=[1, 2, 5, 10])
        )
        ax.xaxis.set_major_locator(locator)
        if dated:
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        x = np.arange(len(values))
        ax.plot(x - 0.1 * mixed, estimate, "o", color=BLUE, label=label)
        ax.vlines(x - 0.1 * mixed, low, high, color=BLUE, linewidth=1.8, label="95% interval")
        if mixed:
            ax.plot(x + 0.1, typical, "s", color=ORANGE, fillstyle="none", label="Typical cluster")
            ax.bar(x, top - bottom, 0.55, bottom, **_SPREAD)
        canvas.name_ticks(ax, map(settings.value_text, values))
    ax.set_ylim(0, min(ax.get_ylim()[1], 1))
    canvas.percent(ax.yaxis)
    canvas.name_axes(ax, name, "Probability of the event")
    canvas.legend(ax)
    return ax


def _range(fit: Fit, name: str, exact: bool) -> Any:
    low, high = settings.extremes(fit.require_design().data[name], exact)
    if isinstance(low, pd.Timestamp):
        return pd.date_range(low, high, periods=60)
    return np.linspace(low, high, 60)


def _spread(fit: Fit, frame: pd.DataFrame) -> Floats:
    """The probabilities at the 10th and 90th percentiles of the random terms' sum."""
    structure, rows = fit.structure, fit.encode(frame)
    if structure.distribution is None:
        reach = ndtri(_MIDDLE)[:, None] * np.sqrt(structure.variance(fit.parameters, rows))
    else:
        weight, mean, sd = structure.distribution.components(
            fit.parameters[structure.n_coefficients :]
        )
        points = mean + sd * ndtri((np.arange(1000)[:, None] + 0.5) / 1000)
        weights = np.broadcast_to(weight, points.shape).ravel()
        reach = np.quantile(points.ravel(), _MIDDLE, weights=weights, method="inverted_cdf")[
            :, None
        ]
    return structure.link.cdf(structure.predictor(fit.parameters, rows) + reach)

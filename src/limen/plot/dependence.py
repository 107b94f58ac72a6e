"""The correlogram: three correlations against lag or distance."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from limen.effects.correlogram import correlogram as tabulate
from limen.plot import canvas
from limen.plot.canvas import BLUE, GREY, INK, ORANGE, PALE
from limen.results.fit import Fit, require_fit
from limen.terms import Grouped

_LINES = {"field": (GREY, ":", "^"), "liability": (ORANGE, "--", "s"), "response": (BLUE, "-", "o")}


def correlogram(
    fit: Fit, term: str | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """The field, liability and response correlations, beside the observed response correlation.

    They are drawn against lag or distance for a series or a field, or for a grouping with `time=`.
    Otherwise each grouping has one position.

    Parameters
    ----------
    fit : Fit
    term : str, optional
        By default the first series or field, if there is one.
    ax : Axes, optional
    **options
        For `limen.correlogram`, such as `time` and `bins`.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.plot.correlogram(fit, time="age").get_xlabel()
    'Lag in age'
    """
    require_fit(fit)
    terms, time = fit.structure.terms, options.get("time")
    if term is None:
        lagged = (t.label for t in terms if time is not None or not isinstance(t, Grouped))
        term = next(lagged, None)
    table, ax = tabulate(fit, term, **options), canvas.axes(ax)
    own = None if term is None else terms[fit.structure.find_terms(term)[0]]
    along = own is not None and (time is not None or not isinstance(own, Grouped))
    if own is not None and along:
        table = table[table["term"] == own.label]
    response = table[table["scale"] == "response"]
    x = response["distance"].to_numpy() if along else np.arange(len(response))
    joined = along and len(x) > 1
    ax.axhline(0, color=GREY, linewidth=0.6)
    for scale, (colour, dashes, marker) in _LINES.items():
        y = table.loc[table["scale"] == scale, "estimate"].to_numpy()
        style: Any = {"linestyle": dashes} if joined else {"linestyle": "none", "marker": marker}
        ax.plot(x, y, color=colour, linewidth=1.8, label=scale.capitalize(), **style)
    low, high = response["conf_low"].to_numpy(), response["conf_high"].to_numpy()
    if joined:
        ax.fill_between(x, low, high, color=PALE, linewidth=0)
    else:
        ax.vlines(x, low, high, color=PALE, linewidth=9, zorder=1)
    ax.plot(x, response["observed"].to_numpy(), "x", color=INK, label="Observed response")
    if own is not None and along:
        lag = f"Lag in {time}" if isinstance(time, str) else "Lag"
        label = "Distance" + " in km" * own.spec.lonlat
        if own.spec.kind in ("grouped", "ar1"):
            label = lag if isinstance(own, Grouped) else f"Lag in {own.spec.effects[0]}"
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=not (x % 1).any(), steps=[1, 2, 5, 10]))
    else:
        label = "What the two outcomes share"
        canvas.name_ticks(ax, response["term"])
    canvas.name_axes(ax, label, "Correlation")
    canvas.legend(ax)
    return ax

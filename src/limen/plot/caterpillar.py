"""The random effects of one term."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from limen.plot import canvas
from limen.plot.canvas import BLUE, GREY, PALE
from limen.results.fit import Fit, require_fit

_MOST_NAMED, _MOST_DRAWN = 20, 150


def random_effects(
    fit: Fit,
    term: str | None = None,
    effect: str | None = None,
    *,
    labels: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Posterior means of a term's effects in rising order, with 95% intervals.

    Up to 20 groups are named. Of more than 150 effects, 150 evenly spaced ranks are drawn.

    Parameters
    ----------
    fit : Fit
    term, effect : str, optional
        As `fit.random_effects` names them; by default, the first.
    labels : bool
        Whether groups may be named.
    ax : Axes, optional

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> limen.plot.random_effects(fit).get_xlabel()
    'Rank among the 537 effects of id'
    """
    require_fit(fit)
    table = fit.random_effects
    term = canvas.choose("term", term, table["term"].unique(), "The model has no random effects.")
    table = table[table["term"] == term]
    effect = canvas.choose("effect", effect, table["effect"].unique(), "The term has no effects.")
    table = table[table["effect"] == effect].sort_values("estimate", kind="stable")
    n, what = len(table), "Effect" if effect == "Intercept" else f"Slope of {effect}"
    scale = f"{what} on the {fit.link} scale"
    if labels and n <= _MOST_NAMED and table["level"].is_unique:
        ax = canvas.axes(ax, n)
        canvas.forest(ax, table["level"][::-1], table[::-1])
        canvas.name_axes(ax, scale, term)
        return ax
    ax, shown = canvas.axes(ax), canvas.spaced(n, _MOST_DRAWN)
    table, rank = table.iloc[shown], shown + 1
    width = float(np.clip(160 / len(rank), 1, 3))
    if n > _MOST_DRAWN // 2:  # so many bars would shimmer
        ax.fill_between(rank, table["conf_low"], table["conf_high"], color=PALE, step="mid", lw=0)
    else:
        ax.vlines(rank, table["conf_low"], table["conf_high"], color=PALE, linewidth=width)
    ax.axhline(0, color=GREY, linewidth=0.9, linestyle=":")
    ax.plot(rank, table["estimate"].to_numpy(), "o", color=BLUE, markersize=1.5 + width)
    ax.locator_params(axis="x", integer=True)
    canvas.name_axes(ax, f"Rank among the {n:,} effects of {term}", scale)
    return ax

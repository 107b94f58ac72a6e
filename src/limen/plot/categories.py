"""Ordered outcomes: their probabilities as a stack, and the one event that sums them up."""

from __future__ import annotations

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from limen.data.labels import label_text
from limen.effects.predictions import predictions
from limen.errors import LimenError
from limen.model.association import chances_of_passing
from limen.plot import canvas
from limen.plot.canvas import INK
from limen.results.fit import Fit

_MOST_NAMED = 11  # in a legend of this height
_MOST_WITH_INTERVALS = 7  # categories; the intervals of more would hide the stack
_SHADES = 0.12, 0.72  # of the colour map: light enough for dark lines to show on each


def middle(fit: Fit) -> int:
    """The threshold that divides the population most evenly."""
    passing = chances_of_passing(fit.overview["population_probability"])
    return int(np.abs(passing - 0.5).argmin())


def chosen_event(fit: Fit, category: Any, cumulative: bool) -> tuple[int, bool, str]:
    """An event's place among a table's blocks of rows, whether they are cumulative, and its name.

    Without a category, it is to be above the middle threshold.
    """
    known = fit.model.schema.categories
    if not known:
        if category is not None or cumulative:
            raise LimenError("category= and cumulative= are for an ordered outcome.")
        return 0, False, "the event"
    k, names = middle(fit), list(map(label_text, known))
    if category is None:
        cumulative = True
    else:
        choices = names[:-1] if cumulative else names
        k = names.index(canvas.choose("category", label_text(category), choices, ""))
    return k, cumulative, f"{'a category above' if cumulative else 'category'} {names[k]}"


def stack(ax: Axes, fit: Fit, rows: pd.DataFrame, x: Any, joined: bool) -> None:
    """Population probabilities from the lowest category up, with each boundary's 95% interval."""
    names = list(map(label_text, fit.model.schema.categories))
    above = predictions(fit, rows, cumulative=True)
    edges, low, high = (
        1 - above[name].to_numpy().reshape(-1, len(rows))
        for name in ("estimate", "conf_high", "conf_low")
    )
    edges = np.vstack([np.zeros(len(rows)), edges, np.ones(len(rows))])
    colours, marks = matplotlib.colormaps["YlGnBu"](np.linspace(*_SHADES, len(names))), list[Any]()
    for bottom, top, colour in zip(edges[:-1], edges[1:], colours, strict=True):
        style: Any = {"facecolor": colour, "edgecolor": "white", "linewidth": 0.8}
        if joined:
            marks.append(ax.fill_between(x, bottom, top, **style))
        else:
            marks.append(ax.bar(x, top - bottom, 0.7, bottom, **style))
    shown = canvas.spaced(len(names), _MOST_NAMED)[::-1]
    marks, labels = [marks[k] for k in shown], [canvas.literal(names[k], 16) for k in shown]
    if len(names) <= _MOST_WITH_INTERVALS and np.isfinite(low).any():
        # Whiskers stand side by side, so that those of close boundaries do not merge.
        step, side = len(rows) // 6, np.arange(len(low))[:, None] - (len(low) - 1) / 2
        if joined:
            at = np.arange(step // 2, len(rows), step) + np.ceil(side).astype(int)
            where = np.asarray(x)[at]
            low, high = (np.take_along_axis(end, at, axis=1) for end in (low, high))
        else:
            where = x + 0.08 * side
        marks.append(ax.vlines(where.ravel(), low.ravel(), high.ravel(), color=INK, linewidth=1.1))
        labels.append("95% interval")
    place: Any = {"loc": "center left", "bbox_to_anchor": (1.0, 0.5), "handlelength": 1.2}
    legend = ax.legend(marks, ["-"] * len(marks), frameon=False, fontsize="small", **place)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given to `legend`, one that starts with "_" would be left out
    ax.set_ylim(0, 1)

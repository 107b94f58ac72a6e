"""Maps of the probability and its uncertainty."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from limen._numerics.arrays import Floats
from limen.effects.predictions import predictions
from limen.errors import LimenError, require_choice
from limen.plot import canvas, settings
from limen.plot.canvas import BLUE, INK, PALE
from limen.results.fit import Fit, require_fit

FIELDS = ("exponential", "matern")
_CELLS, _MOST_SITES = 4000, 1500
_SHOWN = {
    "probability": ("estimate", "viridis", "Probability of the event"),
    "uncertainty": ("std_error", "cividis", "Standard error of the probability"),
}


def map(
    fit: Fit,
    show: str = "probability",
    *,
    term: str | None = None,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The probability at each place, given what the data say about a field, or its uncertainty.

    Other random terms are averaged over. A field in one coordinate gives a curve.

    Parameters
    ----------
    fit : Fit
    show : {"probability", "uncertainty"}
        The uncertainty is the standard error, from both the field and the parameters.
    term : str, optional
        The field; by default, the first.
    at : dict, optional
        Values of the predictors, of a third coordinate, and of the group of a field that has
        copies. By default they are typical values, and the group of the first row.
    ax : Axes, optional

    Examples
    --------
    >>> import limen, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> east, north = rng.random((2, 40))
    >>> sites = {"east": east, "north": north, "cases": rng.binomial(30, 0.1 + 0.6 * east)}
    >>> fit = limen.fit("cbind(cases, 30 - cases) ~ exponential(east, north)", sites)
    >>> limen.plot.map(fit, "uncertainty").get_xlabel()
    'east'
    """
    require_fit(fit)
    require_choice("show", show, _SHOWN)
    fields = {t.label: t for t in fit.structure.terms if t.spec.kind in FIELDS}
    label = canvas.choose("term", term, fields, "A map needs an exponential or matern term.")
    field, data = fields[label], fit.require_design().data
    if not set(names := list(field.spec.effects)) <= set(data):
        raise LimenError(f"A map needs plain columns as coordinates; {label} has an expression.")
    usual = {name: data[name].median() for name in names[2:]}
    at = {**usual, **{name: data[name].iloc[0] for name in field.spec.group}, **(at or {})}
    for name in field.spec.group:
        data = data[data[name].astype(str) == str(at[name])]
    data = data if len(data) else fit.require_design().data
    sites = np.unique(data[list(names[:2])].to_numpy(float), axis=0)
    stretch = 1 / np.cos(np.radians(sites[:, -1].mean())) if field.spec.lonlat else 1.0
    edges = _edges(sites, stretch)
    centres = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    places = {name: x.ravel() for name, x in zip(names, np.meshgrid(*centres), strict=False)}
    table = predictions(fit, settings.grid(fit, places, at), target="specific", given=label)
    column, colours, title = _SHOWN[show]
    ax, values = canvas.axes(ax), table[column].to_numpy()
    sites = sites[canvas.spaced(len(sites), _MOST_SITES)]
    if len(edges) == 1:
        if show == "probability":
            ax.fill_between(centres[0], table["conf_low"], table["conf_high"], color=PALE)
        ax.plot(centres[0], values, color=BLUE)
        ax.plot(sites, 0 * sites, "|", color=INK, transform=ax.get_xaxis_transform())
        canvas.percent(ax.yaxis)
        canvas.name_axes(ax, names[0], title)
        return ax
    extent = edges[0][0], edges[0][-1], edges[1][0], edges[1][-1]
    surface = values.reshape(len(centres[1]), -1)
    image = ax.imshow(
        surface, colours, aspect=stretch, origin="lower", extent=extent, interpolation="bilinear"
    )
    size = float(np.clip(30 / np.sqrt(len(sites)), 1.2, 3.5))
    ax.plot(*sites.T, "o", markersize=size, mfc="white", mec=INK, mew=size / 7)
    side = "top" if surface.shape[1] > 1.4 * surface.shape[0] else "right"
    bar = ax.figure.colorbar(image, ax=ax, location=side, label=title, aspect=30)
    canvas.percent(bar.ax.xaxis if side == "top" else bar.ax.yaxis)
    ax.locator_params(nbins=5)
    canvas.name_axes(ax, *names[:2])
    return ax


def _edges(sites: Floats, stretch: float) -> list[Floats]:
    """The edges of square cells that cover the sites, with a margin."""
    scale = np.array([1.0, stretch])[: sites.shape[1]]
    size = np.ptp(sites, axis=0) * scale
    longest = size.max() or 1.0
    size = np.maximum(size + 0.1 * longest, 0.3 * longest)
    counts = np.ceil(size * np.sqrt(_CELLS / size.prod())) if len(size) > 1 else [200]
    middle, half = (sites.min(axis=0) + sites.max(axis=0)) / 2, size / scale / 2
    return [
        np.linspace(m - h, m + h, int(n) + 1) for m, h, n in zip(middle, half, counts, strict=True)
    ]

"""The correlation of normal liabilities, estimated from a table of two ordered outcomes.

For a 2x2 table it solves Phi2(a, b; r) = n11 / n, with thresholds that match the margins
(Pearson 1900). A larger table's likelihood is maximised in `r` and the thresholds together.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints
from limen._numerics.roots import solve_increasing
from limen.errors import LimenError, warn
from limen.families import LINKS
from limen.liability import arguments
from limen.liability.cells import CONSTANT, Margins
from limen.liability.table_likelihood import maximise, starting_values
from limen.liability.threshold import solve_liability


@dataclass(frozen=True)
class Polychoric:
    """An estimated liability correlation, with its standard error and profile interval."""

    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    conf_level: float


class Tetrachoric(Polychoric):
    """The `Polychoric` of a 2x2 table."""


def tetrachoric(table: ArrayLike, *, conf_level: float = 0.95) -> Tetrachoric:
    """The maximum-likelihood liability correlation of a 2x2 table.

    Parameters
    ----------
    table : array_like, shape (2, 2)
        Counts, with the two concordant cells on the diagonal, as `pandas.crosstab` gives them.
    conf_level : float
        The level of the profile-likelihood interval.

    Returns
    -------
    Tetrachoric
        The standard error and the interval allow for the estimated thresholds. An empty cell gives
        an estimate of -1 or 1, a one-sided interval and a standard error of NaN; nothing is added
        to the counts. An empty row or column gives NaN with a warning.

    Examples
    --------
    >>> found = tetrachoric([[40, 20], [20, 40]])
    >>> round(found.estimate, 3), round(found.conf_low, 3), round(found.conf_high, 3)
    (0.5, 0.247, 0.7)
    """
    counts = arguments.numbers("table", table)
    if counts.shape != (2, 2):
        raise LimenError(
            f"table has shape {counts.shape}; give a 2x2 table of counts, or use polychoric."
        )
    return Tetrachoric(**vars(polychoric(counts, conf_level=conf_level)))


def polychoric(table: ArrayLike, *, conf_level: float = 0.95) -> Polychoric:
    """The maximum-likelihood liability correlation of two ordered outcomes.

    Parameters
    ----------
    table : array_like, shape (rows, columns)
        Counts, with the rows and the columns in their categories' order. Empty rows and columns
        are ignored. A frame whose text labels are merely in alphabetical order is refused.
    conf_level : float
        The level of the profile-likelihood interval.

    Returns
    -------
    Polychoric
        The thresholds are estimated with the correlation, and the standard error and interval
        allow for that. A table with no discordant pair of observations gives 1, and one with no
        concordant pair -1, with a one-sided interval and a standard error of NaN; nothing is added
        to the counts. An outcome that does not vary gives NaN with a warning.

    Examples
    --------
    >>> found = polychoric([[30, 15, 5], [15, 30, 15], [5, 15, 30]])
    >>> round(found.estimate, 3), round(found.std_error, 3)
    (0.606, 0.068)
    """
    counts = arguments.within("table", table, 0.0, 1e150)
    if counts.ndim != 2:
        raise LimenError(f"table has shape {counts.shape}; give a two-way table of counts.")
    _require_stated_order(table)
    level = arguments.numbers("conf_level", conf_level)
    if level.ndim or not 0 < level < 1:
        raise LimenError(f"conf_level is {conf_level}; it must be above 0 and below 1.")
    counts = occupied(counts)
    if min(counts.shape) < 2:
        warn(CONSTANT)
    if min(counts.shape) < 2 or np.isnan(counts).any():
        return Polychoric(np.nan, np.nan, np.nan, np.nan, float(level))
    parameters = estimate_tables(counts[None])
    std_error, low, high = map(float, _precision(counts[None], parameters, float(level)))
    return Polychoric(float(parameters[0, -1]), std_error, low, high, float(level))


def occupied(counts: Floats) -> Floats:
    """A table without its empty rows and columns."""
    return counts if counts.all() and counts.size else counts[counts.any(1)][:, counts.any(0)]


def estimate_tables(counts: Floats) -> Floats:
    """Thresholds and correlation of tables, stacked on a first axis, that have no empty margin."""
    parameters = starting_values(counts)
    if counts.shape[1:] == (2, 2):
        parameters[:, -1] = estimate_fourfold(counts.reshape(-1, 4).T)
        return parameters
    # Occupied cells that form a staircase are fitted exactly on the boundary, and only there.
    seen = counts > 0
    first, last = seen.argmax(2).T, seen.shape[2] - 1 - seen[..., ::-1].argmax(2).T
    bound = 1.0 * (first[1:] >= last[:-1]).all(0) - (last[1:] <= first[:-1]).all(0)
    inside = bound == 0
    parameters[~inside, -1] = bound[~inside]
    parameters[inside] = maximise(counts[inside], parameters[inside]).parameters
    return parameters


@np.errstate(invalid="ignore")
def estimate_fourfold(counts: Floats) -> Floats:
    """The correlation from the counts of cells 11, 10, 01 and 00 along the first axis."""
    n11, n10, n01, n00 = counts
    n = counts.sum(0)
    margins = Margins((n11 + n10) / n, (n01 + n00) / n, (n11 + n01) / n, (n10 + n00) / n)
    concordant, discordant = n11 * n00, n10 * n01
    target = (concordant - discordant) / n**2 / margins.scale
    empty = (concordant == 0) | (discordant == 0)
    r = solve_liability(margins, np.where(empty, np.nan, target))
    return np.where(empty, np.sign(target), r)


def _require_stated_order(table: Any) -> None:
    """Refuse what `pandas.crosstab` makes of text, and its totals."""
    for name, axis in zip(("rows", "columns"), getattr(table, "axes", ()), strict=False):
        labels = axis.tolist()
        if len(labels) < 3 or getattr(axis, "ordered", False):
            continue
        if all(other.tolist()[-1:] == ["All"] for other in table.axes):
            raise LimenError("table ends in the totals 'All'; make it without margins=True.")
        if all(isinstance(label, str) for label in labels) and labels == sorted(labels):
            raise LimenError(
                f"The {name} of table are in alphabetical order: {', '.join(labels[:10])}. Put "
                "them in the categories' order or, if this is it, give table.to_numpy()."
            )


def _precision(counts: Floats, parameters: Floats, level: float) -> tuple[float, ...]:
    """The standard error and the two limits, all from the profile likelihood."""
    side, critical = np.array([-1.0, 1.0]), -float(LINKS["probit"].quantile((1 - level) / 2))
    estimate, std_error, least = parameters[0, -1], np.nan, 0.0
    latest, drift = parameters.repeat(2, axis=0), np.zeros((2, parameters.size))
    if abs(estimate) < 1:
        found = maximise(counts, parameters, hold_correlation=True)
        std_error, least, drift[:] = found.information[0] ** -0.5, found.deviance[0], found.drift

    def residual(r: Floats, rows: Ints) -> tuple[Floats, Floats]:
        start = latest[rows]
        guess = start + drift[rows] * (r[:, None] - start[:, -1:])
        in_order = (guess[:, 1:-1] > guess[:, :-2]) == (start[:, 1:-1] > start[:, :-2])
        start = np.where(in_order.all(1, keepdims=True), guess, start)
        start[:, -1] = r
        found = maximise(counts.repeat(len(rows), axis=0), start, hold_correlation=True)
        latest[rows], drift[rows] = found.parameters, found.drift
        root = np.sqrt(np.maximum(found.deviance - least, 0.0))
        return side[rows] * (root - critical), side[rows] * found.slope / (2 * root)

    halfway = np.abs(side - estimate) / 2
    start = estimate + side * np.fmin(critical * std_error, halfway)
    low, high = np.array([-1.0, estimate]), np.array([estimate, 1.0])
    limits = solve_increasing(residual, low, high, np.where(halfway > 0, start, np.nan), 1.0)
    return std_error, *np.where(halfway > 0, limits, side)

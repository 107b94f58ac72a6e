"""The correlation of normal liabilities, estimated from counts of two binary outcomes.

It solves Phi2(a, b; r) = n11 / n, with thresholds that match the margins (Pearson 1900).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints
from limen._numerics.roots import solve_increasing
from limen.errors import LimenError
from limen.families import LINKS
from limen.liability import arguments
from limen.liability.cells import Margins, normal_cells, normal_density
from limen.liability.threshold import solve_liability

_PROBIT = LINKS["probit"]
_FIRST, _SECOND = np.array([1.0, 1.0, -1.0, -1.0]), np.array([1.0, -1.0, 1.0, -1.0])


@dataclass(frozen=True)
class Tetrachoric:
    """An estimated liability correlation, with its standard error and profile interval."""

    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    conf_level: float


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
    counts = arguments.within("table", table, 0.0, 1e150)
    if counts.shape != (2, 2):
        raise LimenError(f"table has shape {counts.shape}; give a 2x2 table of counts.")
    level = arguments.numbers("conf_level", conf_level)
    if level.ndim or not 0 < level < 1:
        raise LimenError(f"conf_level is {conf_level}; it must be above 0 and below 1.")
    counts = counts.ravel()
    margins, correlation = estimate_from_counts(counts)
    margins.warn_if_constant()
    r = float(correlation)
    if np.isnan(r):
        return Tetrachoric(r, r, r, r, float(level))
    cuts = _PROBIT.quantile_of_tails(margins[0::2], margins[1::2])
    std_error = np.nan
    if abs(r) < 1:
        # The model is saturated, so the delta method gives the inverse information.
        given = _PROBIT.cdf((cuts[::-1] - r * cuts) / np.sqrt((1 - r) * (1 + r)))
        influence = np.array([1 - given.sum(), -given[0], -given[1], 0.0])
        influence -= np.average(influence, weights=counts)
        spread = np.sqrt(counts @ influence**2) / counts.sum()
        std_error = float(spread / normal_density(cuts[0], cuts[1], correlation))
    low, high = _profile_interval(counts, cuts, r, std_error, float(level))
    return Tetrachoric(r, std_error, float(low), float(high), float(level))


@np.errstate(invalid="ignore")
def estimate_from_counts(counts: Floats) -> tuple[Margins, Floats]:
    """Margins and correlation from the counts of cells 11, 10, 01 and 00 along the first axis."""
    n11, n10, n01, n00 = counts
    n = counts.sum(0)
    margins = Margins((n11 + n10) / n, (n01 + n00) / n, (n11 + n01) / n, (n10 + n00) / n)
    concordant, discordant = n11 * n00, n10 * n01
    target = (concordant - discordant) / n**2 / margins.scale
    empty = (concordant == 0) | (discordant == 0)
    r = solve_liability(margins, np.where(empty, np.nan, target))
    return margins, np.where(empty, np.sign(target), r)


def _profile_interval(
    counts: Floats, cuts: Floats, estimate: float, std_error: float, level: float
) -> Floats:
    side, critical = np.array([-1.0, 1.0]), -float(_PROBIT.quantile((1 - level) / 2))

    def residual(r: Floats, rows: Ints) -> tuple[Floats, Floats]:
        deviance, slope = np.array([_profile(counts, cuts, value) for value in r]).T
        root = np.sqrt(np.maximum(deviance, 0.0))
        return side[rows] * (root - critical), side[rows] * slope / (2 * root)

    halfway = np.abs(side - estimate) / 2
    start = estimate + side * np.fmin(critical * std_error, halfway)
    low, high = np.array([-1.0, estimate]), np.array([estimate, 1.0])
    limits = solve_increasing(residual, low, high, np.where(halfway > 0, start, np.nan), 1.0)
    return np.where(halfway > 0, limits, side)


def _profile(counts: Floats, cuts: Floats, r: float) -> tuple[float, float]:
    """The deviance at `r` with the thresholds refitted, and its derivative in `r`."""
    seen = counts > 0
    n, signs = counts[seen], np.array([_FIRST, _SECOND])[:, seen]
    best, slope, step = np.inf, np.nan, np.zeros(2)
    for _ in range(60):  # Newton's method with step halving; the deviance is convex
        trial = cuts + step
        cells = np.array(normal_cells(trial[0], trial[1], r)[:4])[seen]
        deviance = 2 * n @ np.log(n / n.sum() / cells)
        if not deviance <= best + 1e-14 * n.sum():
            if not np.isfinite(best):
                break
            step /= 2
            continue
        cuts, best = trial, deviance
        given = (cuts[::-1] - r * cuts) / np.sqrt((1 - r) * (1 + r))
        score = (
            signs * _PROBIT.pdf(cuts)[:, None] * _PROBIT.cdf(signs[::-1] * given[:, None]) / cells
        )
        gradient = score @ n
        cross = normal_density(cuts[0], cuts[1], np.array(r)) * (n @ (signs.prod(0) / cells))
        second_order = np.diag(cuts * gradient) + cross * np.array([[r, -1], [-1, r]])
        information, slope = (score * n) @ score.T + second_order, -2 * cross
        if not np.isfinite(information).all():
            break
        step = np.linalg.lstsq(information, gradient, rcond=None)[0]
        if gradient @ step < 1e-14:
            break
    return best, slope

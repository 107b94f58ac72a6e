"""Between the correlation r of two normal liabilities and that of the events they decide.

With a = Phi^-1(p1) and b = Phi^-1(p2), the events' correlation is (Phi2(a, b; r) - p1 p2) over
sqrt(p1 q1 p2 q2). It rises with r, since dPhi2/dr is the density (Plackett 1954, Biometrika 41).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints
from limen._numerics.roots import solve_increasing
from limen._numerics.threads import map_rows
from limen.errors import LimenError, warn
from limen.families import LINKS
from limen.liability import arguments
from limen.liability.arguments import ROUNDING, Numbers
from limen.liability.bivariate_loops import normal_quadrants
from limen.liability.cells import CONSTANT, Margins, normal_cells, normal_density
from limen.liability.scores import Scores, category_probabilities

_threshold = LINKS["probit"].quantile


def bivariate_normal_cdf(a: ArrayLike, b: ArrayLike, r: ArrayLike) -> Numbers:
    """`P(X < a, Y < b)` for standard normal `X` and `Y` with correlation `r`.

    The relative error is small in the far tails too, whatever the sign of `r`.

    Examples
    --------
    >>> f"{bivariate_normal_cdf(-8, -8, 0.3):.3g}"
    '1.75e-24'
    """
    a, b, r = arguments.numbers("a", a), arguments.numbers("b", b), arguments.correlation("r", r)
    arguments.require_shapes(a=a, b=b, r=r)
    return arguments.result(map_rows(normal_quadrants, 1, a, b, r)[0])


def correlation_bounds(
    p1: ArrayLike, p2: ArrayLike, *, ordered: bool = False
) -> tuple[Numbers, Numbers]:
    """The lowest and highest correlation that two outcomes with these probabilities can have.

    `ordered` is as in `response_correlation`.

    Examples
    --------
    >>> [round(bound, 4) for bound in correlation_bounds(0.1, 0.5)]
    [-0.3333, 0.3333]
    """
    if ordered:
        scores, zeros = _scores(p1, p2, "", np.zeros(()))
        low, high = (bound.reshape(zeros.shape) for bound in scores.correlation_bounds())
    else:
        low, high = _margins(p1, p2).correlation_bounds()
    return arguments.result(low), arguments.result(high)


def response_correlation(
    p1: ArrayLike, p2: ArrayLike, *, liability_correlation: ArrayLike, ordered: bool = False
) -> Numbers:
    """The correlation of two outcomes that are thresholded normal liabilities.

    Parameters
    ----------
    p1, p2 : array_like
        The probabilities of the two events. Where one is 0 or 1 the result is NaN, with a warning.
    liability_correlation : array_like
        The correlation of the liabilities, also called tetrachoric or polychoric.
    ordered : bool
        The last axes of `p1` and `p2` hold the probabilities of ordered categories. The result is
        the correlation of equally spaced scores.

    Examples
    --------
    >>> round(response_correlation(0.5, 0.5, liability_correlation=0.5), 4)
    0.3333
    >>> round(response_correlation(0.01, 0.01, liability_correlation=0.5), 4)
    0.1206
    >>> p = [0.2, 0.5, 0.3]
    >>> round(response_correlation(p, p, liability_correlation=0.5, ordered=True), 4)
    0.4075
    """
    r = arguments.correlation("liability_correlation", liability_correlation)
    if ordered:
        scores, r = _scores(p1, p2, "liability_correlation", r)
        return arguments.result(scores.correlation(r.ravel()).reshape(r.shape))
    margins = _margins(p1, p2, liability_correlation=r)
    cells = normal_cells(_threshold(margins.p1), _threshold(margins.p2), r)
    # An infinite covariance lands exactly on the bound.
    covariance = np.where(np.abs(r) == 1, np.copysign(np.inf, r), cells.covariance)
    return arguments.result(margins.correlation(covariance))


def liability_correlation(
    p1: ArrayLike, p2: ArrayLike, *, response_correlation: ArrayLike, ordered: bool = False
) -> Numbers:
    """The correlation of normal liabilities that gives a response correlation.

    This is the inverse of `response_correlation`. A target outside `correlation_bounds(p1, p2)`
    is an error; one on a bound gives -1 or 1. `ordered` is as in `response_correlation`.

    Examples
    --------
    >>> round(liability_correlation(0.5, 0.5, response_correlation=1 / 3), 4)
    0.5
    """
    target = arguments.numbers("response_correlation", response_correlation)
    if ordered:
        scores, target = _scores(p1, p2, "response_correlation", target)
        low, high = (bound.reshape(target.shape) for bound in scores.correlation_bounds())
        require_attainable(target, low, high, None, "the categories' probabilities allow")
        return arguments.result(solve_scores(scores, target.ravel()).reshape(target.shape))
    margins = _margins(p1, p2, response_correlation=target)
    require_attainable(target, *margins.correlation_bounds(), margins, "the margins allow")
    return arguments.result(solve_liability(margins, target))


def require_attainable(
    target: Floats, low: Floats, high: Floats, margins: Margins | None, limit: str
) -> None:
    """Refuse a response correlation outside its bounds."""
    widened = 1 + 100 * ROUNDING  # a bound worked out as P11 - p1 p2 has lost a few digits
    bad = (target < low * widened) | (target > high * widened) | (np.abs(target) > 1 + ROUNDING)
    if bad.any():
        index, place = arguments.first(bad)
        value, low, high, *p = (
            np.broadcast_to(a, bad.shape)[index] for a in (target, low, high, *(margins or ())[::2])
        )
        if p:
            limit = f"with probabilities {p[0]:.6g} and {p[1]:.6g} {limit}"
        digits = 15 if f"{value:.6g}" in (f"{low:.6g}", f"{high:.6g}") else 6
        raise LimenError(
            f"response_correlation{place} is {value:.15g}, but {limit} only values "
            f"between {low:.{digits}g} and {high:.{digits}g}."
        )


def solve_liability(margins: Margins, target: Floats) -> Floats:
    """The liability correlation for a response correlation that is known to be attainable."""
    probit = LINKS["probit"]
    arrays = np.broadcast_arrays(
        probit.quantile_of_tails(margins.p1, margins.q1),
        probit.quantile_of_tails(margins.p2, margins.q2),
        margins.scale,
        target,
        *margins.correlation_bounds(),
    )
    a, b, scale, target, low, high = (array.ravel() for array in arrays)

    def curve(r: Floats, rows: Ints) -> tuple[Floats, Floats]:
        x, y, unit = a[rows], b[rows], scale[rows]
        return normal_cells(x, y, r).covariance / unit, normal_density(x, y, r) / unit

    return _invert(curve, target, low, high).reshape(arrays[0].shape)


def solve_scores(scores: Scores, target: Floats) -> Floats:
    """The same for ordered outcomes."""

    def curve(r: Floats, rows: Ints) -> tuple[Floats, Floats]:
        some = Scores(*(part[..., rows] for part in scores))
        return some.correlation(r), some.slope(r)

    return _invert(curve, target, *scores.correlation_bounds())


def _invert(
    curve: Callable[[Floats, Ints], tuple[Floats, Floats]],
    target: Floats,
    low: Floats,
    high: Floats,
) -> Floats:
    """Where `curve`, a response correlation and its slope in `r`, meets its target."""
    sign, share = np.sign(target), target / np.where(target < 0, low, high)

    # In the angle arcsin(r) the covariance has a finite slope at both ends.
    def residual(angle: Floats, rows: Ints) -> tuple[Floats, Floats]:
        value, slope = curve(sign[rows] * np.sin(angle), rows)
        return np.log(np.abs(value / target[rows])), slope * np.cos(angle) / np.abs(value)

    extreme = share >= 1 - ROUNDING
    start = np.where(extreme | (target == 0), np.nan, share * np.pi / 2)
    angle = solve_increasing(residual, np.zeros(len(sign)), np.full(len(sign), np.pi / 2), start)
    return np.where(extreme, sign, np.where(share == 0, 0.0, sign * np.sin(angle)))


def _scores(p1: ArrayLike, p2: ArrayLike, name: str, given: Floats) -> tuple[Scores, Floats]:
    """A pair of outcomes for each element of a correlation, and that correlation broadcast."""
    p1, p2 = category_probabilities("p1", p1), category_probabilities("p2", p2)
    leading = {"p1[..., 0]": p1[..., 0], "p2[..., 0]": p2[..., 0], name: given}
    given = arguments.together(**leading)[-1]
    scores = Scores.of(
        *(np.broadcast_to(p, given.shape + p.shape[-1:]).reshape(-1, p.shape[-1]) for p in (p1, p2))
    )
    if any(((p == 0).sum(-1) == p.shape[-1] - 1).any() for p in (p1, p2)):
        warn(CONSTANT)
    return scores, given


def _margins(p1: ArrayLike, p2: ArrayLike, **others: Floats) -> Margins:
    p1, p2 = arguments.probability("p1", p1), arguments.probability("p2", p2)
    arguments.require_shapes(p1=p1, p2=p2, **others)
    margins = Margins(p1, 1.0 - p1, p2, 1.0 - p2)
    margins.warn_if_constant()
    return margins

"""From two values of a Gaussian field to the joint distribution of their binary outcomes.

P11 = E F(eta1 + U1) F(eta2 + U2). Under probit it is Phi2(eta1 / s1, eta2 / s2; r), where
s^2 = 1 + var U and r is the liabilities' correlation (Ashford and Sowden 1970, Biometrics 26).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.families import Link, get_link
from limen.liability import arguments
from limen.liability.arguments import Numbers
from limen.liability.cells import Cells, Margins, normal_cells
from limen.liability.pair_integrals import integrated_cells


@dataclass(frozen=True)
class Pair:
    """Two binary outcomes, averaged over the field.

    Attributes
    ----------
    p1, p2 : float or ndarray
        The marginal probabilities.
    joint, covariance, odds_ratio : float or ndarray
        The probability of both events, and two measures of their association.
    field_correlation, liability_correlation, response_correlation : float or ndarray
        The correlation of the field values, of field plus error, and of the outcomes.
    correlation_bounds : tuple
        The lowest and highest response correlation that `p1` and `p2` allow.
    """

    p1: Numbers
    p2: Numbers
    joint: Numbers
    covariance: Numbers
    odds_ratio: Numbers
    field_correlation: Numbers
    liability_correlation: Numbers
    response_correlation: Numbers
    correlation_bounds: tuple[Numbers, Numbers]


def pair(
    eta1: ArrayLike,
    eta2: ArrayLike,
    *,
    variance1: ArrayLike | None = None,
    variance2: ArrayLike | None = None,
    sd1: ArrayLike | None = None,
    sd2: ArrayLike | None = None,
    field_correlation: ArrayLike,
    error_correlation: ArrayLike = 0.0,
    link: str | Link = "probit",
) -> Pair:
    """Translate the correlation of a Gaussian field into the association of two binary outcomes.

    Parameters
    ----------
    eta1, eta2 : array_like
        The linear predictors where the field is zero.
    variance1, variance2, sd1, sd2 : array_like
        The spread of the field at each outcome. Give a variance or a standard deviation for each.
    field_correlation : array_like
        The correlation of the two field values; 1 for a shared random intercept.
    error_correlation : array_like
        The correlation of the two latent errors. Probit only.
    link : {"probit", "logit", "cloglog"}

    Returns
    -------
    Pair

    Examples
    --------
    >>> twins = pair(0, 0, variance1=1, variance2=1, field_correlation=1)
    >>> round(twins.liability_correlation, 4), round(twins.response_correlation, 4)
    (0.5, 0.3333)
    """
    link = get_link(link)
    eta1, eta2, v1, v2, rho, e = arguments.together(
        eta1=arguments.numbers("eta1", eta1),
        eta2=arguments.numbers("eta2", eta2),
        variance1=arguments.spread(variance1, sd1, "1"),
        variance2=arguments.spread(variance2, sd2, "2"),
        field_correlation=arguments.correlation("field_correlation", field_correlation),
        error_correlation=error_argument(link, error_correlation),
    )
    margins, r, cells = pair_distribution(link, eta1, eta2, v1, v2, rho, e)
    margins.warn_if_constant()
    p1, _, p2, _ = margins
    with np.errstate(all="ignore"):  # an empty cell makes the odds ratio 0 or infinite
        odds_ratio = (cells.p11 / cells.p10) * (cells.p00 / cells.p01)
    # Meet the Frechet bounds, except where p1 + p2 - 1 has fewer digits than the cell itself.
    floor = np.minimum(p1 + p2 - 1.0, cells.p11 * (1.0 + 1e-11))
    joint = np.minimum(np.maximum(cells.p11, floor), np.minimum(p1, p2))
    response = margins.correlation(cells.covariance)
    values = (p1, p2, joint, cells.covariance, odds_ratio, rho.copy(), r, response)
    bounds = tuple(map(arguments.result, margins.correlation_bounds()))
    return Pair(*[*map(arguments.result, values), bounds])


def pair_distribution(
    link: Link,
    eta1: Floats,
    eta2: Floats,
    v1: Floats,
    v2: Floats,
    rho: Floats,
    e: Floats | float = 0.0,
) -> tuple[Margins, Floats, Cells]:
    """Margins, liability correlation and cells, for arrays of one shape. No checks or warnings."""
    margins = Margins(*link.average_tails(eta1, v1), *link.average_tails(eta2, v2))
    s1, s2 = np.sqrt(link.error_variance + v1), np.sqrt(link.error_variance + v2)
    r = np.clip((rho * np.sqrt(v1) * np.sqrt(v2) + e) / (s1 * s2), -1.0, 1.0)
    if link.normal_errors:
        return margins, r, normal_cells(eta1 * (1.0 / s1), eta2 * (1.0 / s2), r)
    return margins, r, integrated_cells(link, eta1, eta2, v1, v2, rho + 0.0 * e)


def error_argument(link: Link, error_correlation: ArrayLike) -> Floats:
    """The correlation of the latent errors, which only normal errors can have."""
    e = arguments.correlation("error_correlation", error_correlation)
    if not link.normal_errors and (correlated := np.abs(e) > 0).any():
        index, place = arguments.first(correlated)
        raise LimenError(
            f"error_correlation{place} is {e[index]:.15g}, but under the {link.name} link it must "
            "be 0: a correlation fixes the joint distribution of normal errors only. Use probit."
        )
    return e

"""The pair translation run backwards, and over a whole covariance matrix."""

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints
from limen._numerics.roots import solve_increasing
from limen.errors import LimenError
from limen.families import Link, get_link
from limen.liability import arguments
from limen.liability.arguments import ROUNDING, Numbers
from limen.liability.cells import Margins
from limen.liability.pair import error_argument, pair_distribution
from limen.liability.threshold import require_attainable


def field_correlation(
    eta1: ArrayLike,
    eta2: ArrayLike,
    *,
    variance1: ArrayLike | None = None,
    variance2: ArrayLike | None = None,
    sd1: ArrayLike | None = None,
    sd2: ArrayLike | None = None,
    response_correlation: ArrayLike,
    error_correlation: ArrayLike = 0.0,
    link: str | Link = "probit",
) -> Numbers:
    """The field correlation that gives a response correlation: the inverse of `pair`.

    A target that no field correlation from -1 to 1 reaches at these variances is an error. Where a
    variance is zero the field has no effect, and the result is 0.

    Examples
    --------
    >>> round(field_correlation(0, 0, variance1=3, variance2=3, response_correlation=1 / 3), 4)
    0.6667
    """
    link = get_link(link)
    *model, e, target = arguments.together(
        eta1=arguments.numbers("eta1", eta1),
        eta2=arguments.numbers("eta2", eta2),
        variance1=arguments.spread(variance1, sd1, "1"),
        variance2=arguments.spread(variance2, sd2, "2"),
        error_correlation=error_argument(link, error_correlation),
        response_correlation=arguments.numbers("response_correlation", response_correlation),
    )
    shape, flat = target.shape, np.array([a.ravel() for a in (*model, e, target)])

    def reached(rho: Floats, rows: Ints) -> Floats:
        """The response correlation at two field correlations a row, which share their work."""
        eta1, eta2, v1, v2, e, _ = flat[:, rows].repeat(2, axis=1)
        margins, _, cells = pair_distribution(link, eta1, eta2, v1, v2, rho.ravel(), e)
        return margins.correlation(cells.covariance).reshape(-1, 2).T

    def residual(rho: Floats, rows: Ints) -> tuple[Floats, Floats]:
        step = np.copysign(1e-7, rho)
        value, before = reached(np.column_stack([rho, rho - step]), rows)
        return value - flat[-1, rows], (value - before) / step

    ones = np.ones(target.size)
    low, high = reached(np.column_stack([-ones, ones]), np.arange(target.size))
    eta1, eta2, v1, v2 = model
    margins = Margins(*link.average_tails(eta1, v1), *link.average_tails(eta2, v2))
    margins.warn_if_constant()
    limit = "and these variances the field can give"
    require_attainable(target, low.reshape(shape), high.reshape(shape), margins, limit)
    target = flat[-1]
    settled = np.select([low == high, target <= low, target >= high], [0 * target, -1, 1], np.nan)
    with np.errstate(all="ignore"):  # only where it is settled
        start = np.where(np.isnan(settled), target / np.where(target < 0, -low, high), np.nan)
    rho = solve_increasing(residual, -ones, ones, start, scale=1e-3)
    return arguments.result(np.where(np.isnan(settled), rho, settled).reshape(shape))


def response_correlation_matrix(
    eta: ArrayLike, *, field_covariance: ArrayLike, link: str | Link = "probit"
) -> Floats:
    """The correlation matrix of binary outcomes that depend on one Gaussian field.

    Parameters
    ----------
    eta : array_like, shape (n,)
        The linear predictors where the field is zero.
    field_covariance : array_like, shape (n, n)
        The covariance matrix of the field, without the latent errors.
    link : {"probit", "logit", "cloglog"}

    Examples
    --------
    >>> response_correlation_matrix([0, 0], field_covariance=[[1, 1], [1, 1]]).round(4)
    array([[1.    , 0.3333],
           [0.3333, 1.    ]])
    """
    link, eta = get_link(link), arguments.numbers("eta", eta)
    if eta.ndim != 1:
        raise LimenError(
            f"eta has shape {eta.shape}; give a vector with one value for each outcome."
        )
    covariance = arguments.symmetric("field_covariance", field_covariance, len(eta))
    variance = arguments.spread(np.diag(covariance), None, " on the diagonal of field_covariance")
    if np.isinf(covariance).any():
        raise LimenError("field_covariance has an infinite entry; every entry must be finite.")
    known = np.flatnonzero(~np.isnan(covariance).any(0))
    spectrum = np.linalg.eigvalsh(covariance[np.ix_(known, known)])
    if len(known) and spectrum[0] < -1e3 * ROUNDING * spectrum[-1]:
        raise LimenError(
            f"field_covariance has the smallest eigenvalue {spectrum[0]:.6g}; "
            "a covariance matrix has none below 0."
        )
    tails = link.average_tails(eta, variance)
    own = Margins(*tails, *tails)
    own.warn_if_constant()
    matrix, sd = np.diag(1.0 + 0.0 * own.scale), np.sqrt(variance)
    rows, columns = np.triu_indices(len(eta), 1)
    for start in range(0, len(rows), 2**17):  # in blocks, so that memory follows the matrix
        i, j = rows[start : start + 2**17], columns[start : start + 2**17]
        rho = np.clip(covariance[i, j] / np.maximum(sd[i] * sd[j], 1e-300), -1.0, 1.0)
        margins, _, cells = pair_distribution(link, eta[i], eta[j], variance[i], variance[j], rho)
        matrix[i, j] = matrix[j, i] = margins.correlation(cells.covariance)
    return matrix

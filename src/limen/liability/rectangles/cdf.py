"""The multivariate normal distribution function."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats
from limen._numerics.threads import even_chunks, map_chunks
from limen.errors import LimenError, LimenWarning
from limen.liability import arguments
from limen.liability.arguments import ROUNDING, Numbers
from limen.liability.rectangles import MAX_DIMENSION, lattice, quadrature
from limen.liability.rectangles.intervals import FAR

# Estimated relative errors at which work stops: well inside the promised 1e-8 and 1e-3.
_FEW, _FIVE, _STANDARD_ERROR = 1e-9, 1e-5, 1.7e-4


def multivariate_normal_cdf(
    upper: ArrayLike, correlation: ArrayLike, *, lower: ArrayLike | None = None
) -> Numbers:
    """`P(lower < Z <= upper)` for a standard normal vector `Z` of 1 to 20 dimensions.

    The relative error is within 1e-8 up to four dimensions and 1e-3 above, in the far tails too.
    The same arguments always give the same answer.

    Parameters
    ----------
    upper : array_like, shape (..., d)
        Upper limits, which may be infinite. NaN in any argument gives NaN.
    correlation : array_like, shape (..., d, d)
        Correlation matrices, which may be singular. Leading axes broadcast with the limits'.
    lower : array_like, shape (..., d), optional
        Lower limits; minus infinity by default. An empty rectangle has probability 0.

    Examples
    --------
    >>> r = [[1, 0.5, 0.5], [0.5, 1, 0.5], [0.5, 0.5, 1]]
    >>> round(multivariate_normal_cdf([0, 0, 0], r), 8)
    0.25
    """
    high, r = arguments.numbers("upper", upper), _matrices(correlation)
    low = arguments.numbers("lower", -np.inf if lower is None else lower)
    d = r.shape[-1]
    for name, limits in (("upper", high), ("lower", low)):
        if limits.ndim and limits.shape[-1] != d:
            raise LimenError(
                f"{name} has shape {limits.shape} but correlation has {d} rows; "
                "give one limit for each variable, along the last axis."
            )
    low, high, rows = arguments.together(lower=low, upper=high, correlation=r.sum(axis=-1))
    shape, low, high = high.shape[:-1], low.reshape(-1, d), high.reshape(-1, d)
    which = np.broadcast_to(np.arange(r.size // d**2).reshape(r.shape[:-2]), shape).ravel()
    r = r.reshape(-1, d, d)
    low, high = np.where(low <= -FAR, -np.inf, low), np.where(high >= FAR, np.inf, high)
    missing = (np.isnan(low) | np.isnan(high) | np.isnan(rows).reshape(-1, d)).any(axis=1)
    possible = ~missing & ((low < high) & (low < FAR) & (high > -FAR)).all(axis=1)
    limited = np.isfinite(low) | np.isfinite(high)  # the other variables drop out
    counts, out = limited.sum(axis=1), np.where(missing, np.nan, 0.0)
    for count in np.unique(counts[possible]):
        units = np.flatnonzero(possible & (counts == count))[:, None]
        kept = np.nonzero(limited[units[:, 0]])[1].reshape(len(units), count)

        def work(
            start: int, stop: int, units: np.ndarray = units, kept: np.ndarray = kept
        ) -> float:
            i, k = units[start:stop], kept[start:stop]
            shared = len(r) == 1 and k.shape[1] == d
            own = r if shared else r[which[i][..., None], k[..., None], k[:, None]]
            out[i[:, 0]], error = _probability(low[i, k], high[i, k], own)
            return error

        error = max(map_chunks(work, even_chunks(len(units), 2048 if count < 5 else 256)))
        if error > 2 * _STANDARD_ERROR:
            message = (
                f"A probability has a relative standard error of {error:.1g} at the most points."
            )
            warnings.warn(message, LimenWarning, stacklevel=2)
    return arguments.result(out.reshape(shape))


def _probability(lower: Floats, upper: Floats, r: Floats) -> tuple[Floats, float]:
    """The probabilities, and the largest relative standard error of those from a lattice."""
    n, d = lower.shape
    value, error = np.zeros(n), np.full(n, np.inf)
    if d < 5:
        return quadrature.rectangle(lower, upper, r, _FEW)[0], 0.0
    if d == 5:
        value, error = quadrature.rectangle(lower, upper, r, _FIVE)
    if (todo := error > _FIVE * value).any():
        own = r if len(r) == 1 else r[todo]
        value[todo], error = lattice.rectangle(lower[todo], upper[todo], own, _STANDARD_ERROR)
        return value, error.max()
    return value, 0.0


def _matrices(correlation: ArrayLike) -> Floats:
    """Correlation matrices, each valid or with a NaN."""
    r = arguments.numbers("correlation", correlation)
    if r.ndim < 2 or r.shape[-1] != r.shape[-2] or not 1 <= r.shape[-1] <= MAX_DIMENSION:
        raise LimenError(
            f"correlation has shape {r.shape}; give a square matrix of 1 to "
            f"{MAX_DIMENSION} rows, or an array whose last two axes are such matrices."
        )
    r = arguments.within("correlation", r, -1.0, 1.0, slack=ROUNDING)
    identity = np.eye(r.shape[-1])
    mirror = np.where(identity, 1.0, r.swapaxes(-1, -2))
    if (bad := np.abs(r - mirror) > 1e-9).any():
        index, place = arguments.first(bad)
        raise LimenError(
            f"correlation{place} is {r[index]:.12g}, not {mirror[index]:.12g}; "
            "the matrix must be symmetric with ones on its diagonal."
        )
    r = np.where(identity, 1.0 + 0.0 * r, (r + mirror) / 2)
    known = np.where(np.isnan(r).any(axis=(-1, -2), keepdims=True), identity, r)
    try:
        np.linalg.cholesky(known + 100 * ROUNDING * identity)
    except np.linalg.LinAlgError:
        smallest = np.linalg.eigvalsh(known)[..., 0]
        index, place = arguments.first(smallest == smallest.min())
        raise LimenError(
            f"correlation{place} has smallest eigenvalue {smallest[index]:.3g}, so no variables "
            "have these correlations; give a positive semidefinite matrix."
        ) from None
    return r

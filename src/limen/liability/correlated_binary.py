"""Correlated binary vectors, as Y = 1(Z < Phi^-1(p)) for normal Z (Emrich and Piedmonte 1991)."""

import numbers

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics import memory
from limen._numerics.arrays import Floats, Ints
from limen._numerics.seeds import generator
from limen.errors import LimenError
from limen.families import LINKS
from limen.liability import arguments
from limen.liability.cells import Margins
from limen.liability.threshold import require_attainable, solve_liability


def simulate_binary(
    n: int,
    p: ArrayLike,
    *,
    response_correlation: ArrayLike | None = None,
    liability_correlation: ArrayLike | None = None,
    seed: int | np.random.Generator | None = None,
) -> Ints:
    """Draw binary vectors with given probabilities and correlations.

    Parameters
    ----------
    n : int
        The number of vectors.
    p : array_like, shape (d,)
        The probability of each event.
    response_correlation, liability_correlation : float or array_like, shape (d, d)
        The correlation of the outcomes, or of the normal liabilities behind them. Give exactly
        one. A single number applies to every pair. A target that cannot be met is an error.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    ndarray, shape (n, d)
        Zeros and ones.

    Examples
    --------
    >>> y = simulate_binary(100_000, [0.2, 0.4], response_correlation=0.3, seed=0)
    >>> y.mean(axis=0).round(1), round(float(np.corrcoef(y.T)[0, 1]), 1)
    (array([0.2, 0.4]), 0.3)
    """
    if isinstance(n, bool) or not isinstance(n, numbers.Real) or not (n >= 0 and n % 1 == 0):
        raise LimenError(f"n is {n!r}; it must be a whole number, 0 or more.")
    p = np.atleast_1d(arguments.probability("p", p))
    if p.ndim != 1 or not len(p) or np.isnan(p).any():
        raise LimenError("p must be a vector of probabilities between 0 and 1, with none missing.")
    memory.require(
        8 * len(p) * (n + 12 * len(p)),
        f"A draw of {n:,} rows of {len(p):,} outcomes",
        "Draw fewer at a time.",
    )
    rng = generator(seed)
    name, given = arguments.exactly_one(
        response_correlation=response_correlation, liability_correlation=liability_correlation
    )
    matrix = _correlation_matrix(name, given, len(p))
    if response_correlation is None:
        root = _square_root(matrix, name)
    else:
        root = _square_root(_liabilities(p, matrix), f"The liability correlation that {name} needs")
    cuts, out = LINKS["probit"].quantile(p), np.empty((int(n), len(p)), dtype=np.int64)
    size = max(2**18 // len(p), 256)
    for start in range(0, len(out), size):
        block = out[start : start + size]
        block[:] = rng.standard_normal(block.shape) @ root < cuts
    return out


def _correlation_matrix(name: str, given: ArrayLike, size: int) -> Floats:
    matrix = arguments.numbers(name, given)
    if matrix.ndim == 0:
        matrix = np.where(np.eye(size, dtype=bool), 1.0, arguments.correlation(name, matrix))
    matrix = arguments.correlation(name, arguments.symmetric(name, matrix, size))
    for bad, rule in (
        (np.isnan(matrix), "it must be between -1 and 1"),
        (np.diag(np.abs(np.diag(matrix) - 1) > 1e-9), "a correlation matrix has 1 on its diagonal"),
    ):
        if bad.any():
            index, place = arguments.first(bad)
            raise LimenError(f"{name}{place} is {matrix[index]:.15g}; {rule}.")
    return matrix


def _liabilities(p: Floats, target: Floats) -> Floats:
    margins = Margins(p[:, None], 1.0 - p[:, None], p, 1.0 - p)
    target = np.triu(target, 1)
    low, high = np.nan_to_num(margins.correlation_bounds())  # a constant outcome allows only 0
    require_attainable(target, low, high, margins, "the margins allow")
    i, j = np.nonzero(target)
    matrix = np.eye(len(p))
    margins = Margins(p[i], 1.0 - p[i], p[j], 1.0 - p[j])
    matrix[i, j] = matrix[j, i] = solve_liability(margins, target[i, j])
    return matrix


def _square_root(matrix: Floats, subject: str) -> Floats:
    """The symmetric root: it exists for singular matrices, and is the same under any LAPACK."""
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-10 * values[-1]:
        raise LimenError(
            f"{subject} has the smallest eigenvalue {values[0]:.6g}, and a valid correlation "
            "matrix has none below 0. No normal vector has these correlations; weaken them."
        )
    return (vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0.0))) @ vectors.T

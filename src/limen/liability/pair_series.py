"""The covariance of two outcomes as a power series in their field correlation.

By Mehler's formula it is the sum of `a[k] b[k] rho^k`, where `a` and `b` expand the two conditional
probabilities in orthonormal Hermite polynomials. An outcome is expanded once, however many pairs
it is in, and Parseval's identity bounds what the terms left out can add.
"""

import functools

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct
from limen.families import Link
from limen.liability.pair_loops import sum_series

TERMS = 96  # in whole lanes
LARGEST_VARIANCE = 100.0  # beyond it a probability is too like a step for the series to be of use

_REACH = 9.5  # standard deviations
_BEYOND = 1e-20  # bounds the normal probability past that
_ROUNDING = 4e-15  # of the sum, beside the product of the probabilities' standard deviations
_BLOCK = 16000  # nodes evaluated at once, to stay in the cache


def series_covariance(
    link: Link, eta: Floats, variance: Floats, tails: Floats, pairs: Ints, rho: Floats
) -> tuple[Floats, Floats]:
    """The covariance of each pair, and a bound on its error.

    The two rows of `pairs` point to outcomes, whose marginal probabilities and their complements
    are the rows of `tails`.
    """
    first, code = distinct(pairs.ravel())
    used, (i, j) = pairs.ravel()[first], code.reshape(2, -1)
    coefficients, spread = _expand(link, eta[used], variance[used], tails[:, used])
    covariance = np.empty(len(rho))
    sum_series(coefficients, i, j, rho, covariance)
    explained = np.einsum("nk,nk->n", coefficients, coefficients)
    rest = np.sqrt(np.abs(spread - explained) + _ROUNDING * spread)
    omitted = np.abs(rho) ** (TERMS + 1) * rest[i] * rest[j]
    return covariance, omitted + _ROUNDING * np.sqrt(spread[i] * spread[j]) + _BEYOND


def _expand(link: Link, eta: Floats, variance: Floats, tails: Floats) -> tuple[Floats, Floats]:
    """Each conditional probability's coefficients, in a row, and its variance."""
    coefficients, spread = np.empty((len(eta), TERMS)), np.empty(len(eta))
    # The grid must resolve the link, the normal density and the last polynomial at once.
    sd = np.sqrt(variance)
    density = np.hypot(sd / link.smoothness, 1.0) + np.sqrt(TERMS) / (2.0 * np.pi)
    levels = np.ceil(4.0 * np.log2(density))
    for level in np.unique(levels).tolist():
        z, weights, basis = _grid(level)
        group, size = np.flatnonzero(levels == level), _BLOCK // len(z)
        for start in range(0, len(group), size):
            at = group[start : start + size]
            deviation, no = link.average_tails(eta[at, None] + sd[at, None] * z, 0.0)
            p, q = tails[:, at, None]
            deviation -= p
            np.subtract(q, no, out=deviation, where=q < p)  # the rarer side keeps its digits
            spread[at] = np.einsum("nz,z->n", np.square(deviation, out=no), weights)
            few = max(200_000 // basis.size, 1)  # too few rows to wake BLAS's threads
            pieces = [deviation[k : k + few] @ basis for k in range(0, len(at), few)]
            coefficients[at] = np.concatenate(pieces)
    return coefficients, spread


@functools.cache
def _grid(level: float) -> tuple[Floats, Floats, Floats]:
    """Trapezoid nodes, their weights, and those times the polynomials of degree 1 and up."""
    step = 2.0 ** (-level / 4)
    z = step * np.arange(-np.ceil(_REACH / step), np.ceil(_REACH / step) + 1)
    weights = step * np.exp(-0.5 * z * z) / np.sqrt(2.0 * np.pi)
    basis = [weights, weights * z]
    for k in range(1, TERMS):
        basis.append((z * basis[k] - np.sqrt(k) * basis[k - 1]) / np.sqrt(k + 1))
    return z, weights, np.column_stack(basis[1:])

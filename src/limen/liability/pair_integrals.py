"""The cells of a pair under a link without a closed form.

By Mehler's formula the covariance is the sum of `a[k] b[k] rho^k`, where `a` and `b` expand the two
conditional probabilities in orthonormal Hermite polynomials. An outcome is expanded once, however
many pairs it is in, and Parseval's identity bounds what the terms left out can add.

Where the series cannot keep every cell's digits, each field value is split into a multiple of one
shared normal variable and an independent rest. The link averages over the rest, and the trapezoid
rule over the shared variable; it converges geometrically (Trefethen and Weideman 2014, SIAM
Review 56).
"""

import functools

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct
from limen._numerics.lanes import WIDTH
from limen._numerics.threads import even_chunks, map_chunks
from limen.errors import LimitError
from limen.families import Link
from limen.liability.cells import Cells
from limen.liability.pair_loops import sum_cells, sum_series

MAX_VARIANCE = 1e6  # the nodes needed grow as its square root
_WEAK = 1e-4  # dependence below which a cubic's relative error, about its cube, is negligible
_STEP_ERROR = 1e-3  # between odd and even nodes; the whole rule's error is far smaller
_NORMAL_STEP = 0.72  # integrates a normal density to the last digit
_BLOCK = 32768  # nodes evaluated at once, to stay in the cache
_SERIES_BLOCK = 16384  # pairs
_TOLERANCE = 1e-11  # for the bound on a series' error, beside the covariance and each cell
_TERMS = 96  # in whole lanes
_SERIES_VARIANCE = 100.0  # beyond it a probability is too like a step for the series to be of use
_HALF_WIDTH = 9.5  # standard deviations
_BEYOND = 1e-20  # bounds the normal probability past that
_ROUNDING = 4e-15  # of the sum, beside the product of the probabilities' standard deviations
_EXPANSION_BLOCK = 16000  # nodes evaluated at once, to stay in the cache


def integrated_cells(
    link: Link, eta1: Floats, eta2: Floats, v1: Floats, v2: Floats, rho: Floats
) -> Cells:
    """Cells for predictors, field variances and field correlations that share one shape."""
    eta, variance = np.array([eta1, eta2, v1, v2], dtype=np.float64).reshape(2, -1)
    if (variance > MAX_VARIANCE).any():
        raise LimitError(
            f"A field variance is {np.nanmax(variance):.6g}; pairs under the {link.name} link "
            f"take variances between 0 and {MAX_VARIANCE:,.0f}."
        )
    one, code = distinct(eta.view(np.int64), variance.view(np.int64))  # as bits, for NaN's sake
    eta, variance, pairs, rho = eta[one], variance[one], code.reshape(2, -1), rho.ravel()
    averages = np.array(link.average_tails(eta, variance, 3))
    p, q, first, second, third = averages[:, pairs]
    independent = np.stack([p[0] * p[1], p[0] * q[1], q[0] * p[1], q[0] * q[1], 0.0 * rho])
    signs, rare = np.array([[1], [-1], [-1], [1], [1]]), np.minimum(p, q)

    # A weak dependence is a short series in the field covariance, in which nothing cancels.
    c = rho * np.sqrt(variance[pairs]).prod(0)
    covariance = c * (first.prod(0) + c / 2 * (second.prod(0) + c / 3 * third.prod(0)))
    out = independent + signs * covariance
    strength = np.abs(c) * (1.0 + first / np.maximum(rare, 1e-300)).prod(0)
    left = (strength > _WEAK) & (rare > 0).all(0)

    def expand(start: int, stop: int) -> None:
        at = candidates[start:stop]
        found, error = series_covariance(link, eta, variance, averages[:2], pairs[:, at], rho[at])
        cells = independent[:, at] + signs * found
        out[:, at], left[at] = cells, error > _TOLERANCE * np.abs(cells).min(0)

    smooth = (variance[pairs] <= _SERIES_VARIANCE).all(0)
    candidates = np.flatnonzero(left & smooth & (np.abs(rho) < 1))
    if len(candidates):
        map_chunks(expand, even_chunks(len(candidates), _SERIES_BLOCK))
    if left.any():
        sides = pairs[:, left]
        out[:, left] = _integrate(link, eta[sides], variance[sides], averages[:2, sides], rho[left])
    return Cells(*out.reshape(5, *eta1.shape))


def _integrate(link: Link, eta: Floats, variance: Floats, tails: Floats, rho: Floats) -> Floats:
    """The fields of `Cells`, by quadrature. Arguments have a row for each side of the pairs."""
    p, q = tails
    loading = np.sqrt(variance * np.abs(rho))
    loading[1] *= np.sign(rho)
    rest = variance * (1.0 - np.abs(rho))
    out, coarse = np.empty((5, len(rho))), np.zeros(len(rho), dtype=bool)

    def integrate(group: Ints, step: float, half_width: float) -> None:
        half = int(np.ceil(2 * half_width / step / WIDTH)) * WIDTH // 2
        index = np.arange(-half, half)
        z = step * (index + 0.5)
        weights = np.array([step * np.exp(-0.5 * z * z) / np.sqrt(2.0 * np.pi), (-1.0) ** index])

        def work(start: int, stop: int) -> None:
            at = group[start:stop]
            given: list[Floats] = []
            sums = np.empty((len(at), 6))
            for k in (0, 1):
                nodes, v = loading[k, at, None] * z, rest[k, at, None]
                nodes += eta[k, at, None]
                given.extend(link.average_tails(nodes, v if (v != v[0]).any() else v[0]))
                sums[:, 2 * k], sums[:, 2 * k + 1] = p[k, at], q[k, at]
            sum_cells(weights, *given, sums)
            out[:, at], coarse[at] = sums[:, :5].T, sums[:, 5] > _STEP_ERROR

        map_chunks(work, even_chunks(len(group), max(_BLOCK // z.size, 1)))

    # Pairs share a few standard grids. One that proves too short or too coarse is done again.
    sharpness = (loading**2 / np.maximum(link.smoothness**2, _NORMAL_STEP**2 * rest)).sum(0)
    level = np.ceil(2.0 * np.log2(1.0 + _NORMAL_STEP**2 * sharpness))
    half_width, rows = _half_width(0.01 * np.minimum(p, q).prod(0)), np.arange(len(rho))
    for _ in range(8):
        keys = 64 * level[rows] + half_width[rows]
        for key in np.unique(keys):
            integrate(rows[keys == key], _NORMAL_STEP * 2.0 ** (-(key // 64) / 4), key % 64)
        needed = _half_width(out[:4].min(0))
        rows = rows[coarse[rows] | (needed[rows] > half_width[rows])]
        if not len(rows):
            break
        level, half_width = level + 4 * coarse, np.maximum(half_width, needed)
    return out


def _half_width(cell: Floats) -> Floats:
    """Standard deviations beyond which a normal tail is negligible beside this probability."""
    return np.ceil(np.sqrt(2.0 * (27.0 - np.log(np.maximum(cell, 1e-300)))))


def series_covariance(
    link: Link, eta: Floats, variance: Floats, tails: Floats, pairs: Ints, rho: Floats
) -> tuple[Floats, Floats]:
    """The covariance of each pair, and a bound on its error.

    The two rows of `pairs` point to outcomes, whose marginal probabilities and their complements
    are the rows of `tails`.
    """
    first, code = distinct(pairs.ravel())
    used, (i, j) = pairs.ravel()[first], code.reshape(2, -1)
    coefficients, variances = _expand(link, eta[used], variance[used], tails[:, used])
    covariance = np.empty(len(rho))
    sum_series(coefficients, i, j, rho, covariance)
    explained = np.einsum("nk,nk->n", coefficients, coefficients)
    rest = np.sqrt(np.abs(variances - explained) + _ROUNDING * variances)
    omitted = np.abs(rho) ** (_TERMS + 1) * rest[i] * rest[j]
    return covariance, omitted + _ROUNDING * np.sqrt(variances[i] * variances[j]) + _BEYOND


def _expand(link: Link, eta: Floats, variance: Floats, tails: Floats) -> tuple[Floats, Floats]:
    """Each conditional probability's coefficients, in a row, and its variance."""
    coefficients, variances = np.empty((len(eta), _TERMS)), np.empty(len(eta))
    # The grid must resolve the link, the normal density and the last polynomial at once.
    sd = np.sqrt(variance)
    density = np.hypot(sd / link.smoothness, 1.0) + np.sqrt(_TERMS) / (2.0 * np.pi)
    levels = np.ceil(4.0 * np.log2(density))
    for level in np.unique(levels).tolist():
        z, weights, basis = _grid(level)
        group, size = np.flatnonzero(levels == level), _EXPANSION_BLOCK // len(z)
        for start in range(0, len(group), size):
            at = group[start : start + size]
            deviation, no = link.average_tails(eta[at, None] + sd[at, None] * z, 0.0)
            p, q = tails[:, at, None]
            deviation -= p
            np.subtract(q, no, out=deviation, where=q < p)  # the rarer side keeps its digits
            variances[at] = np.einsum("nz,z->n", np.square(deviation, out=no), weights)
            few = max(200_000 // basis.size, 1)  # too few rows to wake BLAS's threads
            pieces = [deviation[k : k + few] @ basis for k in range(0, len(at), few)]
            coefficients[at] = np.concatenate(pieces)
    return coefficients, variances


@functools.cache
def _grid(level: float) -> tuple[Floats, Floats, Floats]:
    """Trapezoid nodes, their weights, and those times the polynomials of degree 1 and up."""
    step = 2.0 ** (-level / 4)
    z = step * np.arange(-np.ceil(_HALF_WIDTH / step), np.ceil(_HALF_WIDTH / step) + 1)
    weights = step * np.exp(-0.5 * z * z) / np.sqrt(2.0 * np.pi)
    basis = [weights, weights * z]
    for k in range(1, _TERMS):
        basis.append((z * basis[k] - np.sqrt(k) * basis[k - 1]) / np.sqrt(k + 1))
    return z, weights, np.column_stack(basis[1:])

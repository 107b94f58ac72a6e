"""The cells of a pair under a link without a closed form.

A series gives most of them. Where it cannot keep every cell's digits, each field value is split
into a multiple of one shared normal variable and an independent rest. The link averages over the
rest, and the trapezoid rule over the shared variable.
"""

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct
from limen._numerics.lanes import WIDTH
from limen._numerics.threads import even_chunks, map_chunks
from limen.errors import LimitError
from limen.families import Link
from limen.liability.cells import Cells
from limen.liability.pair_loops import sum_cells
from limen.liability.pair_series import LARGEST_VARIANCE, series_covariance

MAX_VARIANCE = 1e6

_NORMAL_STEP = 0.72  # integrates a normal density to the last digit
_BLOCK = 32768  # nodes evaluated at once, to stay in the cache
_SERIES_BLOCK = 16384  # pairs
_TOLERANCE = 1e-11  # for the bound on a series' error, beside the covariance and each cell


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
    left = (strength > 1e-4) & (rare > 0).all(0)

    def expand(start: int, stop: int) -> None:
        at = hopeful[start:stop]
        found, error = series_covariance(link, eta, variance, averages[:2], pairs[:, at], rho[at])
        cells = independent[:, at] + signs * found
        out[:, at], left[at] = cells, error > _TOLERANCE * np.abs(cells).min(0)

    smooth = (variance[pairs] <= LARGEST_VARIANCE).all(0)
    hopeful = np.flatnonzero(left & smooth & (np.abs(rho) < 1))
    if len(hopeful):
        map_chunks(expand, even_chunks(len(hopeful), _SERIES_BLOCK))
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
    out, rough = np.empty((5, len(rho))), np.zeros(len(rho), dtype=bool)

    def integrate(group: Ints, step: float, reach: float) -> None:
        half = int(np.ceil(2 * reach / step / WIDTH)) * WIDTH // 2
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
            out[:, at], rough[at] = sums[:, :5].T, sums[:, 5] > 1e-3

        map_chunks(work, even_chunks(len(group), max(_BLOCK // z.size, 1)))

    # Pairs share a few standard grids. One that proves too short or too coarse is done again.
    sharpness = (loading**2 / np.maximum(link.smoothness**2, _NORMAL_STEP**2 * rest)).sum(0)
    level = np.ceil(2.0 * np.log2(1.0 + _NORMAL_STEP**2 * sharpness))
    reach, rows = _reach(0.01 * np.minimum(p, q).prod(0)), np.arange(len(rho))
    for _ in range(8):
        keys = 64 * level[rows] + reach[rows]
        for key in np.unique(keys):
            integrate(rows[keys == key], _NORMAL_STEP * 2.0 ** (-(key // 64) / 4), key % 64)
        needed = _reach(out[:4].min(0))
        rows = rows[rough[rows] | (needed[rows] > reach[rows])]
        if not len(rows):
            break
        level, reach = level + 4 * rough, np.maximum(reach, needed)
    return out


def _reach(cell: Floats) -> Floats:
    """Standard deviations beyond which a normal tail is negligible beside this probability."""
    return np.ceil(np.sqrt(2.0 * (27.0 - np.log(np.maximum(cell, 1e-300)))))

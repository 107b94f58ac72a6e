"""The four quadrants of a standard bivariate normal pair, each with small relative error.

Both variables are turned so that their rarer side is `X > h` and `Y > k`, with `h >= k >= 0`. The
ray from the origin through the corner `(h, k)` then cuts the quadrant into two wedges. A wedge is
the complement of Owen's T function (Owen 1956, Annals of Mathematical Statistics 27), evaluated
directly so that nothing cancels in the tails.
"""

import itertools
import math

import numpy as np

from limen._numerics.addressing import load_edge, store
from limen._numerics.arrays import Floats
from limen._numerics.compile import inline, kernel, routine
from limen._numerics.lanes import WIDTH, Lanes, Mask, any_lane, maximum, minimum, splat, sqrt, where
from limen._numerics.special import exp, mills_parts, normal_pdf


def _reciprocal_series(n: int) -> Floats:
    """Coefficients of (1 - T(x) / T(-1)) / (1 + x), where T is Chebyshev's polynomial on [0, 1]."""
    sizes = [n * math.comb(n + j, 2 * j) * 4**j // (n + j) for j in range(n + 1)]
    *partial, total = itertools.accumulate(sizes)
    return np.array([(-1) ** j * (total - part) / total for j, part in enumerate(partial)])


_RECIPROCAL = _reciprocal_series(19)
_ODD = 1.0 / (2.0 * np.arange(19) + 1.0)
_LAGUERRE_NODES, _LAGUERRE_WEIGHTS = np.polynomial.laguerre.laggauss(14)
_LAGUERRE_RADIUS = 21.0  # squared distance of the corner at which Laguerre's rule takes over
_NEAR_ONE = 0.9998  # correlation beyond which the wedges cancel, and series replace them


@inline
def _mills(x: Lanes) -> Lanes:
    numerator, denominator = mills_parts(x)
    return numerator / denominator


@routine
def _wedge(h: Lanes, mills_h: Lanes, m: Lanes) -> Lanes:
    """P(X > h, Y > X m / h) / (phi(h) phi(m)), for independent X and Y, and h, m >= 0."""
    # The wedge and its mirror image fill a quadrant; only the thinner needs work.
    mills_m, mirrored = _mills(m), m < h
    near, far = minimum(h, m), maximum(h, m)
    square, thin = far * far, splat(0.0)
    radius = square + near * near
    if any_lane(radius < _LAGUERRE_RADIUS):
        # Moments of 1 / y^2 beyond `far`, by a recurrence that is stable near the origin.
        moment, power = 1.0 - far * where(mirrored, mills_h, mills_m), near / far
        ratio, thin = power * power, power * moment * _RECIPROCAL[0]
        for j in range(1, len(_RECIPROCAL)):
            moment, power = _ODD[j] - square * _ODD[j] * moment, power * ratio
            thin += _RECIPROCAL[j] * power * moment
    if any_lane(radius >= _LAGUERRE_RADIUS):
        top, bottom = splat(0.0), splat(1.0)
        for j in range(len(_LAGUERRE_NODES)):  # one running fraction saves the divisions
            shift = 2.0 * _LAGUERRE_NODES[j]
            divisor = (radius + shift) * sqrt(square + shift)
            top, bottom = top * divisor + _LAGUERRE_WEIGHTS[j] * bottom, bottom * divisor
        thin = where(radius < _LAGUERRE_RADIUS, thin, near * top / bottom)
    return where(mirrored, mills_h * mills_m - thin, thin)


@inline
def _discordant_near_one(h: Lanes, k: Lanes, u: Lanes) -> Lanes:
    """P(X > h, Y < k) for r near 1: the density's integral over [r, 1], as a series in u^2."""
    m = minimum(0.5 * (h - k) / u, 60.0)
    rate = 0.125 * (h + k) * (h + k) * u * u
    total = moment = 1.0 - m * _mills(m)
    taylor = coefficient = splat(1.0)
    for j in range(1, 10):
        taylor *= rate * (-1.0 / j)
        coefficient, moment = taylor - u * u * coefficient, (1.0 - m * m * moment) * _ODD[j]
        total += coefficient * moment
    return exp(-0.25 * (h * h + k * k) - 0.5 * m * m) * u * total / math.pi


@routine
def _normal_interval(low: Lanes, high: Lanes, difference: Lanes) -> Lanes:
    """Phi(high) - Phi(low): the given difference, or a series where that has cancelled."""
    width, middle = high - low, 0.5 * (low + high)
    w, c = width * width, middle * middle
    series = 1.0 + w * ((c - 1.0) * (1 / 24) + w * (c * (c - 6.0) + 3.0) * (1 / 1920))
    return where(
        width * (1.0 + abs(middle)) < 0.02, normal_pdf(middle) * width * series, difference
    )


@inline
def _tetrachoric_series(h: Lanes, k: Lanes, r: Lanes) -> Lanes:
    """The covariance of the two indicators over phi(h) phi(k), for small r."""
    total = power = r
    h0 = k0 = splat(0.0)
    h1 = k1 = splat(1.0)
    for n in range(1, 18):
        h0, h1, k0, k1 = h1, h * h1 - (n - 1.0) * h0, k1, k * k1 - (n - 1.0) * k0
        power *= r * (1.0 / (n + 1.0))
        total += power * h1 * k1
    return total


@inline
def _choose(first: Mask, second: Mask, cells: tuple[Lanes, Lanes, Lanes, Lanes]) -> Lanes:
    return where(first, where(second, cells[0], cells[1]), where(second, cells[2], cells[3]))


@kernel
def normal_quadrants(start: int, stop: int, a: Floats, b: Floats, r: Floats, out: Floats) -> None:
    """Fill the first row of `out` with P(X < a, Y < b) under correlation `r`.

    If there are five rows, P(X < a, Y > b), P(X > a, Y < b), P(X > a, Y > b) and the covariance
    of the two indicators follow.
    """
    stride = out.shape[1]
    for i in range(start, stop, WIDTH):
        x, y, rho = load_edge(a, i), load_edge(b, i), load_edge(r, i)
        turn = where(x < 0.0, 1.0, -1.0) * where(y < 0.0, 1.0, -1.0)
        size_x = minimum(maximum(abs(x), 1e-100), 40.0)
        size_y = minimum(maximum(abs(y), 1e-100), 40.0)
        missing = 0.0 * (size_x + size_y + rho)
        h, k, rho = maximum(size_x, size_y), minimum(size_x, size_y), turn * rho
        density_h, density_k, mills_h, mills_k = normal_pdf(h), normal_pdf(k), _mills(h), _mills(k)
        tail_h = where(h < 1e-16, 0.5, density_h * mills_h)
        tail_k = where(k < 1e-16, 0.5, density_k * mills_k)

        # How far along each edge the corner lies, once the variables are made independent.
        scale = 1.0 / sqrt(maximum((1.0 - rho) * (1.0 + rho), 1e-30))
        along_h, along_k = ((k - h) + (1.0 - rho) * h) * scale, ((h - k) + (1.0 - rho) * k) * scale
        corner = exp(-0.5 * (h * h + along_h * along_h)) * (0.5 / math.pi)
        wedge_h = _wedge(h, mills_h, minimum(abs(along_h), 60.0))
        wedge_k = _wedge(k, mills_k, minimum(along_k, 60.0))
        behind = along_h < 0.0
        direct = corner * (wedge_h + where(behind, -wedge_k, wedge_k))
        both, only_h = (
            where(behind, tail_h - direct, direct),
            where(behind, direct, tail_h - direct),
        )
        close = (rho > _NEAR_ONE) & (h * h - k * k < 8.0)
        if any_lane(close):
            u = sqrt(maximum((1.0 - rho) / (1.0 + rho), 1e-30))
            only_h = where(close, _discordant_near_one(h, k, u), only_h)
        both = where(rho >= 1.0, tail_h, where(rho <= -1.0, 0.0, both))
        only_h = where(rho >= 1.0, 0.0, where(rho <= -1.0, tail_h, only_h))
        both, only_h = minimum(maximum(both, 0.0), tail_h), minimum(maximum(only_h, 0.0), tail_h)

        # The other two quadrants are sums of positive parts: the lower Frechet bound and the above.
        gap, outside = tail_k - tail_h, (1.0 - tail_k) - tail_h
        if any_lane((abs(rho) > _NEAR_ONE) & (h - k < 0.02)):
            gap = where(rho > _NEAR_ONE, _normal_interval(k, h, gap), gap)
            centre = _normal_interval(-minimum(abs(x), abs(y)), maximum(abs(x), abs(y)), outside)
            outside = where(rho < -_NEAR_ONE, centre, outside)
        only_k, neither = minimum(gap + only_h, tail_k), minimum(outside + both, 1.0 - tail_k)
        independent = (abs(rho) <= 0.0) | (h >= 40.0)
        both = where(independent, tail_h * tail_k, both)
        only_h = where(independent, tail_h * (1.0 - tail_k), only_h)
        only_k = where(independent, (1.0 - tail_h) * tail_k, only_k)
        neither = where(independent, (1.0 - tail_h) * (1.0 - tail_k), neither)

        swapped = size_x < size_y
        cells = (both, where(swapped, only_k, only_h), where(swapped, only_h, only_k), neither)
        joint = _choose(x < 0.0, y < 0.0, cells)
        p, q = where(swapped, tail_k, tail_h), where(swapped, tail_h, tail_k)
        p, q = where(x < 0.0, p, 1.0 - p), where(y < 0.0, q, 1.0 - q)
        # Meet the Frechet bounds as a caller would compute them, unless that would cost digits.
        floor = where(independent, 0.0, minimum(p + q - 1.0, joint * (1.0 + 1e-12)))
        joint = maximum(joint, floor)
        store(out, i, minimum(joint, minimum(p, q)) + missing)
        if len(out) > 1:
            covariance = both - tail_h * tail_k
            weak = abs(rho) * (1.0 + h) * (1.0 + k) < 0.2
            if any_lane(weak):
                series = density_h * density_k * _tetrachoric_series(h, k, rho)
                covariance = where(weak, series, covariance)
            store(out, stride + i, _choose(x < 0.0, y >= 0.0, cells) + missing)
            store(out, 2 * stride + i, _choose(x >= 0.0, y < 0.0, cells) + missing)
            store(out, 3 * stride + i, _choose(x >= 0.0, y >= 0.0, cells) + missing)
            store(out, 4 * stride + i, turn * covariance + missing)

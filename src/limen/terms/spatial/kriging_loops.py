"""Matern correlations, and small kriging regressions solved eight at a time."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import k0e, k1e

from limen._numerics.addressing import item, load, load_edge, put, store, store_edge
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import inline, kernel, routine
from limen._numerics.lanes import (
    WIDTH,
    Lanes,
    lane,
    maximum,
    minimum,
    polynomial,
    splat,
    sqrt,
    where,
)
from limen._numerics.special import exp, log

NUGGET = 1e-10
UNTIMED, BY_RANGE, BY_DURATION = 0, 1, 2  # whether points have a time, and then which derivative
_SITE = 5 * WIDTH  # three coordinates, a presence and a time

# (rate, a, b): the correlation is (1 + a t + b t^2) exp(-t) at t = rate * distance / range.
Shape = tuple[float, float, float]
WHITTLE = -1.0  # as `a`: the correlation is t K1(t) instead (Whittle 1954)

# Below t = 2, the Bessel functions' series in q = t^2 / 4 (Abramowitz and Stegun 9.6.10 to 9.6.13).
_I0 = tuple(1 / math.factorial(k) ** 2 for k in range(13))
_I1 = tuple(c / (k + 1) for k, c in enumerate(_I0))
_K0 = tuple(c * sum(1 / j for j in range(1, k + 1)) for k, c in enumerate(_I0))
_K1 = tuple((_K0[k] + _I1[k] / 2) / (k + 1) for k in range(13))
_LOG_HALF_GAMMA = float(np.euler_gamma) - math.log(2)


def _tail(scaled_bessel: np.ufunc) -> tuple[float, ...]:
    """Above t = 2, sqrt(t) exp(t) K(t) as a polynomial in 4 / t - 1."""
    fitted = Chebyshev.interpolate(lambda u: scaled_bessel(4 / (u + 1)) * 2 / np.sqrt(u + 1), 20)
    return tuple(np.real(fitted.convert(kind=Polynomial).coef).tolist())


_K0_TAIL, _K1_TAIL = _tail(k0e), _tail(k1e)


@routine
def _whittle(t: Lanes) -> tuple[Lanes, Lanes]:
    """t K1(t), and its derivative with respect to log range, which is t^2 K0(t)."""
    q, shifted = 0.25 * t * t, log(maximum(t, 1e-300)) + _LOG_HALF_GAMMA
    value = 1.0 + 2.0 * q * (shifted * polynomial(q, _I1) - polynomial(q, _K1))
    slope = 4.0 * q * (polynomial(q, _K0) - shifted * polynomial(q, _I0))
    far, u, decay = t > 2.0, 4.0 / maximum(t, 2.0) - 1.0, sqrt(t) * exp(-t)
    value = where(far, decay * polynomial(u, _K1_TAIL), value)
    return value, where(far, t * decay * polynomial(u, _K0_TAIL), slope)


@inline
def _matern(shape: Shape, distance: Lanes) -> tuple[Lanes, Lanes]:
    rate, a, b = shape
    t = minimum(rate * distance, 1e3)  # the decay is zero by then; infinity would make it NaN
    if a == WHITTLE:
        return _whittle(t)
    decay = exp(-t)
    return (1.0 + t * (a + t * b)) * decay, t * ((1.0 - a) + t * ((a - 2.0 * b) + t * b)) * decay


@kernel
def matern(shape: Shape, distance: Floats, correlation: Floats, slope: Floats) -> None:
    """The correlation, and its derivative with respect to log range."""
    for at in range(0, len(distance), WIDTH):
        value, derivative = _matern(shape, load_edge(distance, at))
        store_edge(correlation, at, value)
        store_edge(slope, at, derivative)


@inline
def _row(i: int) -> int:
    """Where row i of a packed lower triangle of lanes starts."""
    return 4 * i * (i + 1)


@routine
def _dot(work: Floats, one: int, other: int, count: int) -> Lanes:
    even, odd = splat(0.0), splat(0.0)
    for pair in range(count >> 1):
        at = 2 * WIDTH * pair
        even += load(work, one + at) * load(work, other + at)
        odd += load(work, one + at + WIDTH) * load(work, other + at + WIDTH)
    if count & 1:
        even += load(work, one + WIDTH * (count - 1)) * load(work, other + WIDTH * (count - 1))
    return even + odd


@routine
def _forward(work: Floats, x: int, k: int) -> None:
    """Solve L y = x in place. The factor L opens `work`, with reciprocals on its diagonal."""
    for j in range(k):
        rest = load(work, x + WIDTH * j) - _dot(work, _row(j), x, j)
        store(work, x + WIDTH * j, rest * load(work, _row(j) + WIDTH * j))


@routine
def _backward(work: Floats, x: int, k: int) -> None:
    """Solve L' y = x in place."""
    for i in range(k - 1, -1, -1):
        value = load(work, x + WIDTH * i) * load(work, _row(i) + WIDTH * i)
        store(work, x + WIDTH * i, value)
        for j in range(0, WIDTH * i, WIDTH):
            store(work, x + j, load(work, x + j) - value * load(work, _row(i) + j))


@kernel
def regress(
    shape: Shape,
    scale: float,
    timed: int,
    rate: float,
    targets: Floats,
    points: Floats,
    neighbours: Ints,
    coefficients: Floats,
    variance: Floats,
    d_coefficients: Floats,
    d_variance: Floats,
    work: Floats,
) -> None:
    """Regress each target on its neighbours, with derivatives with respect to log range.

    If `timed`, the last coordinate is a time, along which correlation decays at the `rate`.
    `work` starts as zeros and holds, in lanes: the correlations of the neighbours and the target,
    which comes last; their derivatives; and for each of them a `_SITE`.
    """
    (n, k), d = neighbours.shape, points.shape[1]
    slopes, sites = _row(k + 1), 2 * _row(k + 1)
    b, db = _row(k), slopes + _row(k)
    for first in range(0, n, WIDTH):
        for w in range(WIDTH):
            row = min(first + w, n - 1)
            for i in range(k + 1):
                point = item(neighbours, row * k + i) if i < k else 0
                put(work, sites + _SITE * i + 24 + w, point >= 0)
                for c in range(d if i < k and point >= 0 else 0):  # the target is the origin
                    offset = item(points, point * d + c) - item(targets, row * d + c)
                    if timed and c == d - 1:
                        put(work, sites + _SITE * i + 32 + w, rate * offset)
                    else:
                        put(work, sites + _SITE * i + WIDTH * c + w, scale * offset)
        for i in range(k + 1):
            at = sites + _SITE * i
            x, y, z = load(work, at), load(work, at + 8), load(work, at + 16)
            for j in range(i):
                to = sites + _SITE * j
                dx, dy, dz = x - load(work, to), y - load(work, to + 8), z - load(work, to + 16)
                value, slope = _matern(shape, sqrt(dx * dx + dy * dy + dz * dz))
                if timed:
                    lag = load(work, at + 32) - load(work, to + 32)
                    lag = maximum(lag, -lag)
                    fading = exp(-minimum(lag, 1e3))
                    value = value * fading
                    slope = value * lag if timed == BY_DURATION else slope * fading
                present = load(work, at + 24) * load(work, to + 24) > 0.0
                store(work, _row(i) + WIDTH * j, where(present, value, 0.0))
                store(work, slopes + _row(i) + WIDTH * j, where(present, slope, 0.0))
        residual = splat(1.0)
        for j in range(k + 1):
            residual = maximum(1.0 + NUGGET - _dot(work, _row(j), _row(j), j), NUGGET)
            reciprocal = 1.0 / sqrt(residual)
            store(work, _row(j) + WIDTH * j, reciprocal)
            for i in range(j + 1, k + 1):
                rest = load(work, _row(i) + WIDTH * j) - _dot(work, _row(i), _row(j), j)
                store(work, _row(i) + WIDTH * j, rest * reciprocal)
        _backward(work, b, k)
        # With b = inv(K) c: db = inv(K) (dc - dK b), and the variance moves by -b'(2 dc - dK b).
        change = _dot(work, b, db, k)
        for i in range(k):
            at, own = slopes + _row(i), load(work, b + WIDTH * i)
            store(work, db + WIDTH * i, load(work, db + WIDTH * i) - _dot(work, at, b, i))
            for j in range(0, WIDTH * i, WIDTH):
                store(work, db + j, load(work, db + j) - own * load(work, at + j))
        change += _dot(work, b, db, k)
        _forward(work, db, k)
        _backward(work, db, k)
        for w in range(min(WIDTH, n - first)):
            put(variance, first + w, lane(residual, w))
            put(d_variance, first + w, -lane(change, w))
            for i in range(k):
                put(coefficients, (first + w) * k + i, item(work, b + WIDTH * i + w))
                put(d_coefficients, (first + w) * k + i, item(work, db + WIDTH * i + w))

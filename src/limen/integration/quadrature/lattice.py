"""Place a trapezoid lattice on one cluster's posterior: its centre, steps and directions.

The trapezoid rule converges geometrically for these smooth integrands, as Gauss-Hermite does,
but can simply keep walking down a long tail. That suits all-zero clusters, whose posterior is a
wide normal cut off by a steep edge.
"""

import math

from limen._numerics.addressing import load_edge
from limen._numerics.arrays import Floats
from limen._numerics.compile import inline, routine
from limen._numerics.lanes import WIDTH, any_lane, count_from, lane_sum, splat, where
from limen.families.outcome_loops import interval, outcome

TAIL_DROP, NORMAL_BOUND, OUTCOME_BOUND, CLUSTER_BOUND = 0, 1, 2, 3  # the fields of a rule

Vector = tuple[float, float, float]
Packed = tuple[float, float, float, float, float, float]  # entries 00, 10, 11, 20, 21, 22


@inline
def inverse_root(a: Packed, q: int) -> Packed:
    """The inverse of the lower Cholesky factor, padded with the identity beyond `q` dimensions."""
    r00 = 1.0 / math.sqrt(a[0])
    if q == 1:
        return r00, 0.0, 1.0, 0.0, 0.0, 1.0
    l10, l20 = a[1] * r00, a[3] * r00
    r11 = 1.0 / math.sqrt(max(a[2] - l10 * l10, 1e-14 * a[2]))
    l21 = (a[4] - l20 * l10) * r11
    r22 = 1.0 / math.sqrt(max(a[5] - l20 * l20 - l21 * l21, 1e-14 * a[5]))
    r10 = -l10 * r00 * r11
    return r00, r10, r11, -(l20 * r00 + l21 * r10) * r22, -l21 * r11 * r22, r22


@inline
def lower_times(r: Packed, v: Vector) -> Vector:
    """A lower triangular matrix times a vector."""
    return r[0] * v[0], r[1] * v[0] + r[2] * v[1], r[3] * v[0] + r[4] * v[1] + r[5] * v[2]


@inline
def upper_times(r: Packed, v: Vector) -> Vector:
    """The transpose of a lower triangular matrix times a vector."""
    return r[0] * v[0] + r[1] * v[1] + r[3] * v[2], r[2] * v[1] + r[4] * v[2], r[5] * v[2]


@inline
def quadratic(a: Packed, u: Vector, v: Vector) -> float:
    """u' a v for a symmetric matrix."""
    first = a[0] * v[0] + a[1] * v[1] + a[3] * v[2]
    second = a[1] * v[0] + a[2] * v[1] + a[4] * v[2]
    return u[0] * first + u[1] * second + u[2] * (a[3] * v[0] + a[4] * v[1] + a[5] * v[2])


@routine
def find_mode(
    link: int, rows: Floats, start: int, stop: int, shift: float, z: Vector
) -> tuple[Vector, Packed]:
    """Newton's method for the posterior mode; also gives the curvature there.

    `rows` holds the linear predictor, sign and count of each outcome, then its loadings.
    """
    q, n = len(rows) - 3, rows.shape[1]
    step, promise = (0.0, 0.0, 0.0), 0.0
    curvature = (1.0, 0.0, 1.0, 0.0, 0.0, 1.0)
    for _ in range(400):
        g0 = g1 = g2 = a0 = a1 = a2 = a3 = a4 = a5 = splat(0.0)
        for j in range(start, stop, WIDTH):
            inside = count_from(j) < stop
            w0 = where(inside, load_edge(rows, 3 * n + j), 0.0)
            w1 = where(inside, load_edge(rows, 4 * n + j), 0.0) if q > 1 else splat(0.0)
            w2 = where(inside, load_edge(rows, 5 * n + j), 0.0) if q > 2 else splat(0.0)
            effect, sign = shift + w0 * z[0] + w1 * z[1] + w2 * z[2], load_edge(rows, n + j)
            eta = where(inside, load_edge(rows, j) + effect, 0.0)
            _, _, g, h = outcome(link, eta, sign)
            count = load_edge(rows, 2 * n + j)
            if any_lane(abs(abs(sign) - 1.0) > 0.5):  # an interval's first row stands for all three
                parts, first = interval(link, eta, load_edge(rows, j + 1) + effect), sign > 1.5
                g, h = where(first, parts[2] + parts[3], g), where(first, parts[4] + parts[5], h)
                other = (abs(sign) < 0.5) | (sign < -1.5)
                g, h = where(other, 0.0, g), where(other, 0.0, h)
            g, h = g * count, h * count
            g0, a0 = g0 + g * w0, a0 + h * w0 * w0
            if q > 1:
                g1, a1, a2 = g1 + g * w1, a1 + h * w1 * w0, a2 + h * w1 * w1
                g2, a3, a4, a5 = g2 + g * w2, a3 + h * w2 * w0, a4 + h * w2 * w1, a5 + h * w2 * w2
        slope = (lane_sum(g0) - z[0], 0.0, 0.0)
        curvature = (1.0 + lane_sum(a0), 0.0, 1.0, 0.0, 0.0, 1.0)
        if q > 1:
            slope = (slope[0], lane_sum(g1) - z[1], lane_sum(g2) - z[2])
            middle, last = 1.0 + lane_sum(a2), 1.0 + lane_sum(a5)
            curvature = (curvature[0], lane_sum(a1), middle, lane_sum(a3), lane_sum(a4), last)
        if slope[0] * step[0] + slope[1] * step[1] + slope[2] * step[2] < -0.5 * promise:
            step, promise = (0.5 * step[0], 0.5 * step[1], 0.5 * step[2]), 0.5 * promise
            z = (z[0] - step[0], z[1] - step[1], z[2] - step[2])  # overshot: go half way back
            continue
        root = inverse_root(curvature, q)
        white = lower_times(root, slope)
        step = upper_times(root, white)
        promise = white[0] * white[0] + white[1] * white[1] + white[2] * white[2]
        z = (z[0] + step[0], z[1] + step[1], z[2] + step[2])
        if not promise > 0.1:
            break
    return z, curvature


@routine
def lattice_basis(
    rows: Floats, start: int, stop: int, curvature: Packed, rule: Floats, ease: float
) -> Packed:
    """Lattice steps (as rows) short enough for both the peak and the steepest possible edge.

    The rule gives inverse squared steps: in posterior standard deviations, and on the linear
    predictor's scale, where many like outcomes make a steeper edge than a few.
    """
    q = len(rows) - 3
    m0 = m1 = m2 = m3 = m4 = m5 = mass = outcomes = 0.0
    for j in range(start, stop):
        w0, w1, w2 = rows[3, j], rows[4, j] if q > 1 else 0.0, rows[5, j] if q > 2 else 0.0
        size = w0 * w0 + w1 * w1 + w2 * w2  # rows with large loadings make the steepest edges
        mass, m0 = mass + size, m0 + size * w0 * w0
        outcomes += (
            rows[2, j]
            * (abs(rows[1, j]) == 1.0)
            * (1.0 if rows[1, j] > 0.0 else rule[CLUSTER_BOUND + 3])
        )
        if q > 1:
            m1, m2 = m1 + size * w1 * w0, m2 + size * w1 * w1
            m3, m4, m5 = m3 + size * w2 * w0, m4 + size * w2 * w1, m5 + size * w2 * w2
    many = math.log(outcomes) if outcomes > 1.0 else 0.0
    cluster_bound = (
        rule[CLUSTER_BOUND]
        * many
        * many
        / (1.0 + many * (rule[CLUSTER_BOUND + 1] + many * rule[CLUSTER_BOUND + 2]))
    )
    a, normal_bound, s = (
        curvature,
        ease * rule[NORMAL_BOUND],
        ease * (rule[OUTCOME_BOUND] + cluster_bound) / (mass + 1e-300),
    )
    need = (
        normal_bound * a[0] + s * m0,
        normal_bound * a[1] + s * m1,
        normal_bound * a[2] + s * m2,
        normal_bound * a[3] + s * m3,
        normal_bound * a[4] + s * m4,
        normal_bound * a[5] + s * m5,
    )
    return inverse_root(need, q)

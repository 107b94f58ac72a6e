"""Sums for pairs of outcomes: over quadrature nodes, or over the terms of a series."""

from limen._numerics.addressing import load
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import kernel
from limen._numerics.lanes import WIDTH, count_from, lane, lane_sum, splat, where


@kernel
def sum_cells(
    weights: Floats, yes1: Floats, no1: Floats, yes2: Floats, no2: Floats, out: Floats
) -> None:
    """Fill each row of `out` with a pair's four cells, its covariance and its step_error.

    The probabilities have a row for each pair and a column for each node, in whole lanes. On entry
    a row of `out` holds p1, 1 - p1, p2 and 1 - p2. The second row of `weights` alternates 1 and -1;
    step_error is the largest relative difference between odd and even nodes.
    """
    nodes = weights.shape[1]
    alternate = load(weights, nodes)
    for i in range(len(out)):
        p1, q1, p2, q2 = out[i, 0], out[i, 1], out[i, 2], out[i, 3]
        p11 = p10 = p01 = p00 = covariance = splat(0.0)
        for k in range(0, nodes, WIDTH):
            weight, at = load(weights, k), i * nodes + k
            a, b, c, d = load(yes1, at), load(no1, at), load(yes2, at), load(no2, at)
            # Deviations from the mean keep their digits on the rarer side.
            covariance += weight * (a - p1 if p1 < q1 else q1 - b) * (c - p2 if p2 < q2 else q2 - d)
            a, b = weight * a, weight * b
            p11, p10, p01, p00 = p11 + a * c, p10 + a * d, p01 + b * c, p00 + b * d
        cells, step_error = (p11, p10, p01, p00), 0.0
        for j in range(4):
            out[i, j] = lane_sum(cells[j])
            change = abs(lane_sum(cells[j] * alternate)) / (out[i, j] + 1e-290)
            step_error = change if change > step_error else step_error
        out[i, 4], out[i, 5] = lane_sum(covariance), step_error


@kernel
def sum_series(coefficients: Floats, one: Ints, other: Ints, rho: Floats, out: Floats) -> None:
    """For each pair of rows of `coefficients`, sum their products times rho, rho^2 and so on."""
    terms = coefficients.shape[1]
    for i in range(len(out)):
        powers, total = splat(rho[i]), splat(0.0)
        for k in range(1, WIDTH):
            powers *= where(count_from(0.0) >= k, rho[i], 1.0)
        for k in range(terms - WIDTH, -1, -WIDTH):
            a, b = load(coefficients, one[i] * terms + k), load(coefficients, other[i] * terms + k)
            total = total * lane(powers, WIDTH - 1) + a * b
        out[i] = lane_sum(total * powers)

"""The transition of a unit-variance AR(1) process on a grid, and products with it."""

import math

from limen._numerics.addressing import load, store
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import routine
from limen._numerics.lanes import WIDTH, any_lane, lane_sum, splat
from limen._numerics.special import normal_pdf

Span = tuple[int, int]

NARROW = 0.9  # in grid steps: a narrower normal density cannot be sampled
_ORDER = 12  # terms of the Hermite series for a narrow density
_WIDE = math.sqrt(2.0 * (_ORDER + 1)) / math.pi


@routine
def build_transition(grid: Floats, rho: float, matrix: Floats, band: Ints) -> None:
    """Fill matrix[order, from, to]: the transition and its derivatives in `rho`.

    A density narrower than the grid is written as a wider one times a Hermite series (the heat
    equation run backwards). That interpolates, so it stays valid all the way to `rho` = +-1.
    `band[from]` gets the span of `to` that matters, and `band[size + block]` that of `from`.
    """
    size, step = len(grid), grid[1] - grid[0]
    variance = max(1.0 - rho * rho, 0.0)
    narrow = variance < (NARROW * step) ** 2
    sd = _WIDE * step if narrow else math.sqrt(variance)
    excess, reach, rate = 0.5 * (variance / (sd * sd) - 1.0), 9.0 * sd / step, 1.0 / sd
    for block in range(size // WIDTH):
        band[size + block, 0], band[size + block, 1] = size, 0
    for i in range(size):
        centre = (rho * grid[i] - grid[0]) / step
        band[i, 0] = max(int(centre - reach), 0) // WIDTH * WIDTH
        band[i, 1] = min(int(centre + reach) + 1, size)
        for k in range(band[i, 0], band[i, 1], WIDTH):
            span = band[size + k // WIDTH]
            span[0], span[1] = min(span[0], i), i + 1
            d = (load(grid, k) - rho * grid[i]) * rate
            h0 = normal_pdf(d) * (step * rate)
            h1 = d * h0
            h2 = d * h1 - h0
            h3 = d * h2 - 2.0 * h1
            h4 = d * h3 - 3.0 * h2
            s0, s1, s2, s3, s4, factor = h0, h1, h2, h3, h4, 1.0
            for m in range(1, _ORDER + 1 if narrow else 1):
                h0, h1, h2 = h2, h3, h4
                h3 = d * h2 - (2.0 * m + 2.0) * h1
                h4 = d * h3 - (2.0 * m + 3.0) * h2
                factor *= excess / m
                s0, s1, s2 = s0 + factor * h0, s1 + factor * h1, s2 + factor * h2
                s3, s4 = s3 + factor * h3, s4 + factor * h4
            store(matrix, i * size + k, s0)
            y, r = grid[i] * rate, rho * rate * rate
            store(matrix, (size + i) * size + k, y * s1 - r * s2)
            second = (y * y - rate * rate) * s2 - 2.0 * y * r * s3 + r * r * s4
            store(matrix, (2 * size + i) * size + k, second)


@routine
def support(values: Floats) -> Span:
    """The blocks outside which a function, scaled to about one, is negligible."""
    low, high = 0, len(values)
    while low < high and not any_lane(abs(load(values, low)) > 1e-60):
        low += WIDTH
    while low < high and not any_lane(abs(load(values, high - WIDTH)) > 1e-60):
        high -= WIDTH
    return low, high


@routine
def step_backward(matrix: Floats, band: Ints, later: Floats, earlier: Floats) -> None:
    """The expectation of a function of the next state, given this one."""
    size = len(later)
    low, high = support(later)
    for i in range(size):
        total = splat(0.0)
        for k in range(max(band[i, 0], low), min(band[i, 1], high), WIDTH):
            total += load(matrix, i * size + k) * load(later, k)
        earlier[i] = lane_sum(total)


@routine
def step_forward(
    matrix: Floats, band: Ints, earlier: Floats, source: Span, later: Floats, target: Span
) -> None:
    """Move densities (rows, in fours so that they share each load) one step on. They count as
    zero outside `source`, and are wanted only within `target`."""
    size = earlier.shape[1]
    for c in range(0, len(earlier), 4):
        for k in range(0, size, WIDTH):
            a = b = e = f = splat(0.0)
            low, high = band[size + k // WIDTH, 0], band[size + k // WIDTH, 1]
            for i in range(
                max(low, source[0]), min(high, source[1]) * (target[0] <= k < target[1])
            ):
                entry = load(matrix, i * size + k)
                a, b = a + entry * earlier[c, i], b + entry * earlier[c + 1, i]
                e, f = e + entry * earlier[c + 2, i], f + entry * earlier[c + 3, i]
            store(later, c * size + k, a)
            store(later, (c + 1) * size + k, b)
            store(later, (c + 2) * size + k, e)
            store(later, (c + 3) * size + k, f)

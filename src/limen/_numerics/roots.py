"""Solve many monotone equations at once."""

from collections.abc import Callable

import numpy as np

from limen._numerics.arrays import Floats, Ints


def solve_increasing(
    residual: Callable[[Floats, Ints], tuple[Floats, Floats]],
    low: Floats,
    high: Floats,
    start: Floats,
    scale: float = 0.0,
) -> Floats:
    """Roots of increasing functions, by Newton's method kept inside brackets by bisection.

    `residual(x, rows)` gives values and slopes for the equations numbered `rows`. Steps are judged
    against `scale + abs(root)`. A start that is not finite is returned as it is.
    """
    root = np.array(start, dtype=np.float64)
    rows = np.flatnonzero(np.isfinite(root))
    x, low, high = root[rows], low[rows], high[rows]
    previous = np.full(len(rows), np.inf)
    for _ in range(200):
        if not len(rows):
            break
        with np.errstate(all="ignore"):  # an infinite value or a flat slope just means bisection
            value, slope = residual(x, rows)
            low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
            newton = np.where(value == 0, x, x - value / slope)
            trusted = (low <= newton) & (newton <= high) & (np.abs(newton - x) < 0.9 * previous)
            trusted &= np.isfinite(slope) | (value == 0)
        following = np.where(trusted, newton, 0.5 * (low + high))
        root[rows], previous = following, np.abs(following - x)
        going = previous > np.where(trusted, 1e-10, 1e-15) * (scale + np.abs(x))
        rows = rows[going]
        x, low, high, previous = (a[going] for a in (following, low, high, previous))
    return root

"""One standard normal variable, confined to an interval."""

import numpy as np
from scipy import special

from limen._numerics.arrays import Floats
from limen._numerics.special import INV_SQRT_2PI

FAR = 40.0  # a limit this far out is as good as infinite in double precision
_NARROW = 1e-3  # width below which a series is more accurate than a difference of tails


def truncated(lower: Floats, upper: Floats) -> tuple[Floats, Floats, Floats]:
    """The log probability of each interval, and the mean and variance within it."""
    turn = lower > -upper
    low = np.clip(np.where(turn, -upper, lower), -1e100, 1e100)
    high = np.clip(np.where(turn, -lower, upper), -1e100, 30.0)
    with np.errstate(all="ignore"):
        # The probability is `mass` times the density at `high`.
        width, middle = high - low, 0.5 * (low + high)
        ratio = np.exp(width * middle)
        mass = special.erfcx(-high / 2**0.5) - ratio * special.erfcx(-low / 2**0.5)
        series = width * np.exp(width * (high + middle) / 4) * (1 + width**2 * (middle**2 - 1) / 24)
        mass = np.where(width * (1 - middle) < _NARROW, series, mass * 0.5 / INV_SQRT_2PI)
        mean = np.clip(np.expm1(width * middle) / mass, low, high)
        variance = np.fmin(np.fmax(1 + (low * ratio - high) / mass - mean**2, 1e-12), 1.0)
        log_mass = np.minimum(np.log(mass * INV_SQRT_2PI) - 0.5 * high**2, 0.0)
    return log_mass, np.where(turn, -mean, mean), variance

"""Numerical derivatives."""

from collections.abc import Callable
from typing import Any

from limen._numerics.arrays import Floats


def central_difference(
    function: Callable[[Any], Floats], at: Floats | float, step: float, axis: Floats | float = 1.0
) -> Floats:
    """The derivative of a function along an axis, with an error of the order of `step**2`."""
    return (function(at + step * axis) - function(at - step * axis)) / (2 * step)

"""Check the arguments of the translations, and shape their results."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Bools, Floats
from limen.errors import LimenError

Numbers = Any  # a float when every argument is a scalar, otherwise an array

ROUNDING = 1e-12  # how far a computed correlation may stray past a limit, relatively


def numbers(name: str, values: Any) -> Floats:
    """Real numbers as an array, in which pandas' and NumPy's missing values are NaN."""
    try:
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        if array.dtype == object and hasattr(values, "isna"):
            array = np.where(values.isna(), np.nan, array)
        if values is not None and array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise LimenError(f"{name} is {reprlib.repr(values)}; give a real number or an array of them.")


def first(bad: Bools) -> tuple[tuple[int, ...], str]:
    """The index of the first offending element, and that index as it would follow a name."""
    index = tuple(int(i) for i in np.unravel_index(np.argmax(bad), np.shape(bad)))
    return index, str(list(index)) if index else ""


def within(name: str, values: Any, low: float, high: float, slack: float = 0.0) -> Floats:
    """Numbers from `low` to `high`, or NaN. An excess of at most `slack` is rounded away."""
    array = numbers(name, values)
    if array.size == 0 or (array.min() >= low and array.max() <= high):
        return array
    bad = (array < low - slack) | (array > high + slack)
    if bad.any():
        index, place = first(bad)
        allowed = f"between {low:g} and {high:g}" if high < 1e100 else f"finite and {low:g} or more"
        raise LimenError(f"{name}{place} is {array[index]:.15g}; it must be {allowed}.")
    return np.clip(array, low, high)


def probability(name: str, values: Any) -> Floats:
    """Numbers from 0 to 1."""
    return within(name, values, 0.0, 1.0)


def correlation(name: str, values: Any) -> Floats:
    """Numbers from -1 to 1."""
    return within(name, values, -1.0, 1.0, slack=1e-15)


def exactly_one(**choices: Any) -> tuple[str, Any]:
    """The name and value of the one alternative that was given."""
    given = [name for name, value in choices.items() if value is not None]
    if len(given) != 1:
        names = " and ".join(f"{name}=" for name in choices)
        shown = " and ".join(f"{name}={reprlib.repr(choices[name])}" for name in given)
        raise LimenError(
            f"Give exactly one of {names}; got {f'both {shown}' if given else 'neither'}."
        )
    return given[0], choices[given[0]]


def spread(variance: ArrayLike | None, sd: ArrayLike | None, suffix: str = "") -> Floats:
    """The variance, from whichever of it and the standard deviation was given."""
    name, values = exactly_one(**{f"variance{suffix}": variance, f"sd{suffix}": sd})
    return within(name, values, 0.0, 1e300) if sd is None else within(name, values, 0.0, 1e150) ** 2


def together(**arrays: Floats) -> tuple[Floats, ...]:
    """The arrays, broadcast to one shape."""
    try:
        return tuple(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items() if array.ndim)
        raise LimenError(f"These shapes do not broadcast together: {shapes}.") from None


def require_shapes(**arrays: Floats) -> None:
    """Refuse arrays that do not broadcast."""
    together(**arrays)


def symmetric(name: str, values: Any, size: int) -> Floats:
    """A symmetric matrix with `size` rows."""
    matrix = numbers(name, values)
    if matrix.shape != (size, size):
        raise LimenError(f"{name} has shape {matrix.shape}; {size} outcomes need {(size, size)}.")
    bad = ~np.isclose(matrix, matrix.T, rtol=1e-9, atol=1e-14, equal_nan=True)
    if bad.any():
        (i, j), place = first(bad)
        raise LimenError(
            f"{name}{place} is {matrix[i, j]:.12g} but {name}{[j, i]} is {matrix[j, i]:.12g}; "
            "the matrix must be symmetric."
        )
    return matrix


def result(array: Floats) -> Numbers:
    """A float for a scalar, otherwise the array."""
    return float(array) if np.ndim(array) == 0 else array

"""Arrays in the one form that kernels are compiled for."""

from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints, plain
from limen._numerics.lanes import WIDTH


def as_columns(values: ArrayLike, rows: int) -> Floats:
    """A vector or a matrix of `rows` rows, as a plain matrix."""
    array = plain(values)
    if array.ndim > 2 or len(array) != rows:
        raise ValueError(f"Expected a vector or matrix of {rows} rows, received {array.shape}.")
    return array if array.ndim == 2 else array[:, None]


def check_range(index: Ints, size: int) -> None:
    """Kernels test no bounds, so indices are tested once on their way in."""
    if index.size and (index.min() < 0 or index.max() >= size):
        raise ValueError(f"Indices run from {index.min()} to {index.max()}; the size is {size}.")


def whole_lanes(count: int) -> int:
    """The next multiple of the vector width."""
    return -(-count // WIDTH) * WIDTH

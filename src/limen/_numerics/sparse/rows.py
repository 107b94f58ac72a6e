"""A sparse matrix with the same number of entries in every row."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints, aligned, plain
from limen._numerics.lanes import WIDTH
from limen._numerics.sparse import rows_loops as kernels
from limen._numerics.threads import even_chunks, map_chunks

_CHUNK = 1 << 17  # entries that repay waking a thread
# Each chunk of A'y has its own total, which must cost little beside the chunk's entries.
_ENTRIES_PER_TOTAL, _MOST_TOTALS = 12, 8


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The matrix A of `size` columns whose row i holds `weight[i]` at `index[i]`.

    An index may repeat within a row, and its weights then add up.

    Examples
    --------
    >>> steps = SparseRows(np.array([[0, 0], [1, 0]]), np.array([[1.0, 0.0], [1.0, -1.0]]), 2)
    >>> steps.apply(np.array([2.0, 5.0]))
    array([2., 3.])
    >>> steps.forward_solve(np.array([2.0, 3.0]))
    array([2., 5.])
    """

    index: Ints
    weight: Floats
    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", plain(self.index, np.int64))
        object.__setattr__(self, "weight", plain(self.weight))
        if self.index.ndim != 2 or self.index.shape != self.weight.shape:
            raise ValueError(f"The index is {self.index.shape}, the weight {self.weight.shape}.")
        check_range(self.index, self.size)

    @functools.cached_property
    def _starts(self) -> Ints:
        return np.arange(len(self.index) + 1) * self.index.shape[1]

    def apply(self, x: Floats) -> Floats:
        """A x, for a vector or a matrix."""
        columns = as_columns(x, self.size)
        n, k = self.index.shape
        out = np.empty((n, columns.shape[1]))
        index, weight, starts = self.index.ravel(), self.weight.ravel(), self._starts
        map_chunks(
            lambda a, b: kernels.gather(starts[a : b + 1], index, weight, columns, out[a:b]),
            even_chunks(n, _CHUNK // (k + 1) + 1),
        )
        return out if np.ndim(x) == 2 else out[:, 0]

    def transposed(self, y: Floats) -> Floats:
        """A' y, for a vector or a matrix."""
        n, k = self.index.shape
        columns = as_columns(y, n)
        width = columns.shape[1]
        index, weight, starts = self.index.ravel(), self.weight.ravel(), self._starts

        def part(a: int, b: int) -> Floats:
            out = (
                np.zeros((self.size, 1)) if width == 1 else aligned(self.size, _whole_lanes(width))
            )
            kernels.scatter(starts[a : b + 1], index, weight, columns[a:b], out)
            return out

        chunk = max(max(_CHUNK, _ENTRIES_PER_TOTAL * self.size) // (k + 1), n // _MOST_TOTALS) + 1
        total, *others = map_chunks(part, even_chunks(n, chunk))
        for other in others:
            total += other
        return np.ascontiguousarray(total[:, :width]) if np.ndim(y) == 2 else total[:, 0]

    def forward_solve(self, b: Floats) -> Floats:
        """Solve A x = b, where A is lower triangular with its diagonal first in each row."""
        columns = as_columns(b, self.size)
        if len(self.index) != self.size:
            raise ValueError(f"A is {len(self.index)} by {self.size}; it must be square.")
        width = columns.shape[1]
        x = aligned(self.size, 1 if width == 1 else _whole_lanes(width))
        x[:, :width] = columns
        weight = self.weight / -self.weight[:, :1]
        weight[:, 0] = 1 / self.weight[:, 0]
        kernels.gather(self._starts, self.index.ravel(), weight.ravel(), x, x)
        return np.ascontiguousarray(x[:, :width]) if np.ndim(b) == 2 else x[:, 0]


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


def _whole_lanes(count: int) -> int:
    """The next multiple of the vector width."""
    return -(-count // WIDTH) * WIDTH

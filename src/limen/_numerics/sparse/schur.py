"""Eliminate the block-diagonal term, then factor the dense Schur complement."""

import functools

import numpy as np

from limen._numerics.arrays import Floats, Ints, runs, starts_of
from limen._numerics.lanes import WIDTH
from limen._numerics.sparse import rows_loops as sparse_rows
from limen._numerics.sparse import schur_loops as schur
from limen._numerics.sparse.pattern import Pattern
from limen._numerics.sparse.supernodes import Supernodes, log_product
from limen._numerics.threads import map_chunks

_CHUNK = 100_000  # vector updates that repay waking a thread
_UPDATES = 12  # scattered vector updates, in and back, that take as long as a product of tiles
_OVERHEAD = 4  # the fixed cost of a sparse row, and of each of its entries, in vector updates


class Blocked:
    """The term's latents take the first slots, and the dense latents follow in their order."""

    name = "blocked"

    def __init__(self, pattern: Pattern, block: tuple[int, int, int] | None) -> None:
        start, levels, q = block or (0, 0, 1)
        self._q, self._offset = q, offset = int(q), int(levels * q)
        if not 0 <= start <= start + offset <= pattern.size:
            raise ValueError(f"The block {block} does not lie within {pattern.size} latents.")
        self._rest = rest = pattern.size - offset
        self._dense = Supernodes.dense(rest)
        self.slots = offset + self._dense.slots
        self.slot = np.arange(pattern.size)
        self.slot[:start] += offset
        self.slot[start : start + offset] -= start
        one, other = self.slot[pattern.one], self.slot[pattern.other]
        low, high = np.minimum(one, other), np.maximum(one, other)
        inside, outside = high < offset, low >= offset
        within, across = np.flatnonzero(inside), np.flatnonzero(~(inside | outside))
        self._dense_pairs = np.flatnonzero(outside)
        self._dense_ends = low[outside] - offset, high[outside] - offset
        if (low[within] // q != high[within] // q).any():
            raise ValueError("A row joins two levels of the block-diagonal term.")

        # Sparse rows, laid out as the kernels describe.
        row = low[across]
        links, link = np.unique(row // q * self.slots + high[across], return_inverse=True)
        first = np.searchsorted(links, np.arange(levels + 1) * self.slots)
        level, effect = np.divmod(np.arange(offset), q)
        touched = np.diff(first)[level]
        self._starts = starts = starts_of(touched + effect + 1)
        self._index = np.empty(starts[-1], dtype=np.int64)
        self._index[runs(starts[:-1], touched)] = (links % self.slots)[runs(first[level], touched)]
        self._index[runs(starts[:-1] + touched, effect + 1)] = runs(level * q, effect + 1)
        self._source = np.concatenate([across, within])
        self._target = np.concatenate(
            [
                (starts[:-1] - first[level])[row] + link,
                (starts[:-1] + touched)[high[within]] + low[within] % q,
            ]
        )
        spent = starts_of(
            touched * (np.minimum(touched, rest // WIDTH) // 2 + _OVERHEAD) + _OVERHEAD
        )
        cuts = np.searchsorted(spent, np.arange(0, spent[-1] - _CHUNK, _CHUNK)) // q * q
        self._chunks = sorted({0, *cuts.tolist(), offset})
        self.cost = self._dense.cost + spent[-1] / _UPDATES
        self.storage = self._dense.storage + len(self._index)

    @functools.cached_property
    def _places(self) -> tuple[Ints, Ints]:
        """Where the dense pairs are stored, and the address and stride of each dense row."""
        a = np.arange(self._rest)
        heights = self._dense.nodes[:, 1]
        stride = (WIDTH * WIDTH * heights).repeat(WIDTH * heights)[: self._rest]
        row = self._dense.locate(a, a) - a % WIDTH - a // WIDTH * stride
        return self._dense.locate(*self._dense_ends), np.stack([row, stride], axis=1)

    def _scratch(self) -> tuple[Ints, Floats]:
        return np.empty(self._rest, dtype=np.int64), np.empty(self._dense.slots)

    def factor(self, values: Floats) -> tuple[list[Floats], float]:
        places, rows = self._places
        dense, sparse = self._dense.identity(), np.zeros(len(self._index))
        dense[places], sparse[self._target] = values[self._dense_pairs], values[self._source]
        pivots = np.empty(self._offset)
        schur.eliminate(
            self._starts, self._index, self._q, rows, sparse, pivots, dense, *self._scratch()
        )
        return [sparse, pivots, dense], log_product(pivots) + self._dense.factor(dense)

    def solve(self, factor: list[Floats], panel: Floats) -> None:
        sparse, pivots, dense = factor
        term = panel[: self._offset]
        sparse_rows.scatter(self._starts, self._index, sparse, term, panel)
        term *= (0.5 / pivots)[:, None]  # the one that ends each row has doubled it
        self._dense.solve(dense, panel[self._offset :])
        sparse_rows.gather(self._starts, self._index, sparse, panel, term)

    def invert(self, factor: list[Floats]) -> Floats:
        sparse, pivots, dense = factor
        places, rows = self._places
        inverse, out = self._dense.invert(dense), np.empty(len(sparse))
        arguments = self._starts, self._index, self._q, rows, sparse, pivots, inverse, out
        map_chunks(
            lambda a, b: schur.recover(
                a, b, *arguments, *self._scratch(), np.empty(len(rows) + WIDTH)
            ),
            self._chunks,
        )
        values = np.empty(len(places) + len(self._source))
        values[self._dense_pairs], values[self._source] = inverse[places], out[self._target]
        return values

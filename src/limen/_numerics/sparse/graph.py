"""The undirected graph of a sparse symmetric matrix."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from limen._numerics.arrays import Bools, Floats, Ints


class Graph(NamedTuple):
    """Each edge appears once, and the edges are sorted by `one`."""

    size: int
    one: NDArray[Any]
    other: NDArray[Any]

    def subgraph(self, keep: Bools) -> "Graph":
        """The graph on the kept vertices, renumbered."""
        if keep.all():
            return self
        number = np.where(keep, np.cumsum(keep) - 1, -1).astype(np.int32)
        one, other = number.take(self.one), number.take(self.other)
        inside = (one | other) >= 0
        return Graph(int(keep.sum()), one[inside], other[inside])

    def degrees(self) -> Ints:
        return np.bincount(self.one, None, self.size) + np.bincount(self.other, None, self.size)

    def neighbour_sum(self, values: Floats) -> Floats:
        matrix = self._matrix()
        return matrix @ values + matrix.T @ values

    def components(self) -> Ints:
        """The number of each vertex's connected component."""
        return csgraph.connected_components(self._matrix(), directed=False)[1].astype(np.int64)

    def breadth_first(self, seeds: Ints) -> Ints:
        """The vertices that the seeds reach, nearest first."""
        rooted = Graph(
            self.size + 1,
            np.concatenate([self.one, np.full(len(seeds), self.size)], dtype=np.int32),
            np.concatenate([self.other, seeds], dtype=np.int32),
        )
        return csgraph.breadth_first_order(rooted._matrix(), self.size, False, False)[1:]

    def _matrix(self) -> sparse.csr_array:
        starts = np.searchsorted(self.one, np.arange(self.size + 1, dtype=self.one.dtype))
        parts = np.ones(len(self.one)), self.other, starts.astype(np.int32)
        return sparse.csr_array(parts, shape=(self.size, self.size))


def smallest_cover(size: int, left: Ints, right: Ints) -> Bools:
    """The fewest vertices that touch every edge of a bipartite graph: a minimum cut."""
    side = np.zeros(size, dtype=np.int8)
    side[left], side[right] = -1, 1
    vertices, number = np.flatnonzero(side), np.cumsum(side != 0) - 1
    on_left, own = side[vertices] < 0, np.arange(len(vertices))
    source, sink = len(own), len(own) + 1
    tails = np.concatenate([number[left], np.where(on_left, source, own)], dtype=np.int32)
    heads = np.concatenate([number[right], np.where(on_left, own, sink)], dtype=np.int32)
    capacity = np.repeat(np.array([2, 1], dtype=np.int32), [len(left), len(own)])
    network = sparse.csr_array((capacity, (tails, heads)), shape=(sink + 1, sink + 1))
    spare = network - csgraph.maximum_flow(network, source, sink, method="dinic").flow
    reached = np.zeros(sink + 1, dtype=bool)
    reached[csgraph.breadth_first_order(spare > 0, source, return_predecessors=False)] = True
    cover = np.zeros(size, dtype=bool)
    cover[vertices] = reached[:source] != on_left
    return cover

"""Nested dissection: order the latents so that their Cholesky factor stays sparse (George, 1973).

Each round takes a separator out of every connected region at once, so the rounds are few however
many regions there are. A separator, or a region too small to split, is a front.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from limen._numerics.arrays import Bools, Floats, Ints, starts_of
from limen._numerics.lanes import WIDTH

# These trade the time to order against fill; results depend on them only through rounding.
_LEAF = 32  # the largest region that is left whole
_REACH = 0.6  # the weight of a latent's longest edge, beside its place, in choosing its tile
_HUB_DEGREE = 8  # times the median degree, above which a located latent is eliminated last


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


def _smallest_cover(size: int, left: Ints, right: Ints) -> Bools:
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


def dissect(
    size: int, one: Ints, other: Ints, coordinates: Floats | None
) -> tuple[Ints, Ints, Ints]:
    """The elimination order, each latent's front, and each front's parent (-1 for none).

    The edges (one, other) come sorted by `one`. Fronts are numbered in the order of elimination.
    """
    graph = Graph(size, one.astype(np.int32), other.astype(np.int32))
    points = np.full((size, 1), np.nan) if coordinates is None else np.array(coordinates, float)
    located = np.isfinite(points).any(axis=1)
    points = _borrow_locations(graph, points)
    features = np.nan_to_num(np.c_[points, _REACH * _reach(graph, points)])
    front, parents = np.zeros(size, dtype=np.int64), [np.array([-1])]
    keep = ~_hubs(graph, points, located)  # they stay in front 0, the root
    latents = np.arange(size)
    while keep.any():
        graph, latents = graph.subgraph(keep), latents[keep]
        region = graph.components()
        parent = np.empty(region.max() + 1, dtype=np.int64)
        parent[region] = front[latents]
        sizes = np.bincount(region)
        number, parent = _share_tiles(sizes, parent)
        front[latents] = sum(map(len, parents)) + number[region]
        parents.append(parent)
        keep = ~_separate(graph, region, points[latents], sizes > _LEAF)
    parent = np.concatenate(parents)[::-1]
    front, parent = len(parent) - 1 - front, np.where(parent < 0, -1, len(parent) - 1 - parent)
    return _compact_order(front, features), front, parent


def _borrow_locations(graph: Graph, points: Floats) -> Floats:
    """Put latents that have no location at the mean of their neighbours'."""
    known = np.isfinite(points)
    points = np.where(known, points, np.nan)
    if known.any():
        points /= np.abs(points[known]).max() or 1.0
    for column, present in zip(points.T, known.T, strict=True):
        if present.any() and not present.all():
            count = graph.neighbour_sum(present.astype(float))
            total = graph.neighbour_sum(np.where(present, column, 0.0))
            np.divide(total, count, out=column, where=~present & (count > 0))
    return points


def _hubs(graph: Graph, points: Floats, located: Bools) -> Bools:
    """The latents to eliminate last, such as a crossed factor's levels.

    They tie distant latents together and so hide the separators. Try ever lower degrees, for the
    smallest total of hubs and the separator that is still needed.
    """
    degree = graph.degrees()
    typical = np.median(degree[located]) if located.any() else 0
    best = certain = located & (degree > _HUB_DEGREE * typical)
    if located.all():
        return best
    lowest, tried = np.inf, -1
    for threshold in 2.0 ** np.arange(np.log2(degree.max() + 1) // 1 + 1, 0, -1):
        hubs = certain | (~located & (degree >= threshold))
        count = hubs.sum()
        if count >= lowest or count == graph.size:
            break
        if count > tried:
            tried, total = count, count + _first_separator(graph.subgraph(~hubs), points[~hubs])
            if total < lowest:
                best, lowest = hubs, total
    return best


def _first_separator(graph: Graph, points: Floats) -> int:
    region = graph.components()
    taken = _separate(graph, region, points, np.bincount(region) > _LEAF)
    return int(np.bincount(region, taken).max())


def _share_tiles(sizes: Ints, parent: Ints) -> tuple[Ints, Ints]:
    """Number the regions' fronts, with tiny siblings together, and give those fronts' parents."""
    family = parent * (WIDTH + 1) + np.minimum(sizes, WIDTH)
    order = np.argsort(family, kind="stable")
    family = family[order]
    rank = np.arange(len(order)) - np.searchsorted(family, family)
    opens = rank % np.maximum(WIDTH // sizes[order], 1) == 0
    number = np.empty_like(order)
    number[order] = np.cumsum(opens) - 1
    return number, parent[order[opens]]


def _reach(graph: Graph, points: Floats) -> Floats:
    """The length of each latent's longest edge."""
    squares = sum((x.take(graph.one) - x.take(graph.other)) ** 2 for x in np.nan_to_num(points).T)
    longest = np.zeros(graph.size)
    np.maximum.at(longest, graph.one, squares)
    np.maximum.at(longest, graph.other, squares)
    return np.sqrt(longest)


def _compact_order(front: Ints, features: Floats) -> Ints:
    """Order each front so that a tile holds similar latents, which the same fronts reach."""
    cell = front
    while (sizes := np.bincount(cell)).max(initial=0) > WIDTH:
        half = -(-sizes // (2 * WIDTH)) * WIDTH
        cell = 2 * cell + (_ranks(cell, _widest_coordinate(cell, features)) >= half[cell])
        cell = starts_of(np.bincount(cell) > 0)[cell]
    return np.argsort(cell, kind="stable")


def _separate(graph: Graph, region: Ints, points: Floats, split: Bools) -> Bools:
    """A separator of each connected region marked in `split`, and all of every other region."""
    taken = ~split[region]
    if not split.any():
        return taken
    sizes = np.bincount(region)
    key = _widest_coordinate(region, np.nan_to_num(points))
    unplaced = split & (np.bincount(region, np.isnan(points).all(axis=1)) > sizes / 2)
    if unplaced.any():
        # Distances in the graph mean nothing while a vertex touches most others, as the outer
        # level of a nesting does. Such vertices are their region's separator.
        central = unplaced[region] & (2 * graph.degrees() >= sizes[region])
        taken |= central
        split = split & (np.bincount(region, central) == 0)
        key = np.where(unplaced[region], _distance_order(graph, region), key)
    side = split[region] & (2 * _ranks(region, key) >= sizes[region])
    cut = np.flatnonzero(side.take(graph.one) != side.take(graph.other))
    one, other = graph.one[cut], graph.other[cut]
    left, right = np.where(side[one], other, one), np.where(side[one], one, other)
    return taken | _smallest_cover(graph.size, left, right)


def _widest_coordinate(region: Ints, points: Floats) -> Floats:
    """Each point's coordinate along the axis on which its region spreads most."""
    sizes = np.maximum(np.bincount(region), 1)
    spread = [
        np.bincount(region, (x - (np.bincount(region, x) / sizes)[region]) ** 2) for x in points.T
    ]
    return points[np.arange(len(region)), np.argmax(spread, axis=0)[region]]


def _ranks(region: Ints, key: Floats) -> Ints:
    """Each key's rank within its region; ties keep their order."""
    order = np.lexsort((key, region))
    rank = np.empty(len(region), dtype=np.int64)
    rank[order] = np.arange(len(region))
    return rank - starts_of(np.bincount(region))[region]


def _distance_order(graph: Graph, region: Ints) -> Ints:
    """When a breadth-first search from the rim of its region meets each vertex."""
    position = np.arange(graph.size)
    for _ in range(2):  # the first search ends on the rim
        last = np.zeros(region.max() + 1, dtype=np.int64)
        np.maximum.at(last, region, position)
        order = graph.breadth_first(np.flatnonzero(position == last[region]))
        position[order] = np.arange(graph.size)
    return position

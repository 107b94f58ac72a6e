"""Small sets of vertices whose removal cuts each region of a graph in two."""

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints, starts_of
from limen._numerics.sparse.graph import Graph, smallest_cover


def separate(graph: Graph, region: Ints, points: Floats, split: Bools) -> Bools:
    """A separator of each connected region marked in `split`, and all of every other region."""
    taken = ~split[region]
    if not split.any():
        return taken
    sizes = np.bincount(region)
    key = widest_coordinate(region, np.nan_to_num(points))
    unplaced = split & (np.bincount(region, np.isnan(points).all(axis=1)) > sizes / 2)
    if unplaced.any():
        # Distances in the graph mean nothing while a vertex touches most others, as the outer
        # level of a nesting does. Such vertices are their region's separator.
        central = unplaced[region] & (2 * graph.degrees() >= sizes[region])
        taken |= central
        split = split & (np.bincount(region, central) == 0)
        key = np.where(unplaced[region], _distance_order(graph, region), key)
    side = split[region] & (2 * ranks(region, key) >= sizes[region])
    cut = np.flatnonzero(side.take(graph.one) != side.take(graph.other))
    one, other = graph.one[cut], graph.other[cut]
    left, right = np.where(side[one], other, one), np.where(side[one], one, other)
    return taken | smallest_cover(graph.size, left, right)


def widest_coordinate(region: Ints, points: Floats) -> Floats:
    """Each point's coordinate along the axis on which its region spreads most."""
    sizes = np.maximum(np.bincount(region), 1)
    spread = [
        np.bincount(region, (x - (np.bincount(region, x) / sizes)[region]) ** 2) for x in points.T
    ]
    return points[np.arange(len(region)), np.argmax(spread, axis=0)[region]]


def ranks(region: Ints, key: Floats) -> Ints:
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

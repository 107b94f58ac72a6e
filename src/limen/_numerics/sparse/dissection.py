"""Nested dissection: order the latents so that their Cholesky factor stays sparse.

Each round takes a separator out of every connected region at once, so the rounds are few however
many regions there are. A separator, or a region too small to split, is a front.
"""

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints, starts_of
from limen._numerics.lanes import WIDTH
from limen._numerics.sparse.graph import Graph
from limen._numerics.sparse.separators import ranks, separate, widest_coordinate

_LEAF = 32  # the largest region that is left whole
_REACH = 0.6  # the weight of a latent's longest edge, beside its place, in choosing its tile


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
        keep = ~separate(graph, region, points[latents], sizes > _LEAF)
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
    best = certain = located & (degree > 8 * np.median(degree[located] if located.any() else 0))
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
    taken = separate(graph, region, points, np.bincount(region) > _LEAF)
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
        cell = 2 * cell + (ranks(cell, widest_coordinate(cell, features)) >= half[cell])
        cell = starts_of(np.bincount(cell) > 0)[cell]
    return np.argsort(cell, kind="stable")

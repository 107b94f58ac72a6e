"""The order of a field's sites, and the neighbours on which each is conditioned."""

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.memory import require
from limen._numerics.threads import even_chunks, map_chunks
from limen.terms.spatial import kdtree
from limen.terms.spatial.kdtree import APART

_LEAF = 8  # a leaf holds up to twice as many points
_STEPS = 2.0**30  # across a group; rounding to them breaks ties the same way in any units


def maximin_order(points: Floats, groups: Ints) -> Ints:
    """Order each group from its centre, always going on to the point farthest from those before.

    Examples
    --------
    >>> maximin_order(np.arange(5.0)[:, None], np.zeros(5, dtype=int))
    array([2, 0, 4, 1, 3])
    """
    if not len(points):
        return np.empty(0, dtype=np.int64)
    tree = _Tree(points, groups)
    place, code = tree.place[:, :3], tree.code
    sums = np.stack([np.bincount(code, x) for x in place.T], axis=1)
    centre = sums / np.bincount(code)[:, None]
    # First gaps exceed any distance within a group, and are largest near its centre.
    gaps = np.append(8.0 - ((place - centre[code]) ** 2).sum(axis=1), -1.0)[tree.labels]
    order, nodes = np.empty(len(points), dtype=np.int64), np.arange(len(tree.boxes))
    kdtree.maximin(tree.points, tree.labels, tree.boxes, gaps, nodes, nodes + 1, order)
    return order[np.argsort(code[order], kind="stable")]


def earlier_neighbours(points: Floats, groups: Ints, k: int) -> Ints:
    """Each point's k nearest earlier points of its group, nearest first, then -1.

    Examples
    --------
    >>> earlier_neighbours(np.array([[2.0], [0.0], [0.5]]), np.zeros(3, dtype=int), 2).tolist()
    [[-1, -1], [0, -1], [1, 0]]
    """
    out = _no_neighbours(len(points), k)
    if out.size:
        tree = _Tree(points, groups)
        rows = tree.labels[tree.labels < len(points)]  # neighbouring searches share the cache
        tree.search(tree.place, np.arange(len(points)), rows, out)
    return out


def nearest_neighbours(
    points: Floats, groups: Ints, new_points: Floats, new_groups: Ints, k: int
) -> Ints:
    """Each new point's k nearest points of its group, nearest first, then -1.

    Examples
    --------
    >>> sites, new = np.array([[0.0], [1.0]]), np.array([[0.9], [0.9]])
    >>> nearest_neighbours(sites, np.array([0, 0]), new, np.array([0, 7]), 2).tolist()
    [[1, 0], [-1, -1]]
    """
    out = _no_neighbours(len(new_points), k)
    if out.size and len(points):
        tree = _Tree(points, groups)
        code = np.minimum(np.searchsorted(tree.groups, new_groups), len(tree.groups) - 1)
        usable = (tree.groups[code] == new_groups) & np.isfinite(new_points).all(axis=1)
        limits = np.full(len(out), len(points))
        tree.search(tree.embed(new_points, code), limits, np.flatnonzero(usable), out)
    return out


def _no_neighbours(n: int, k: int) -> Ints:
    require(8 * n * k, f"Listing {k} neighbours of {n:,} sites", "Use fewer sites or neighbours.")
    return np.full((n, k), -1, dtype=np.int64)


class _Tree:
    """One k-d tree for all groups, each scaled to the unit cube and set far from the others."""

    def __init__(self, points: Floats, groups: Ints) -> None:
        m, points = len(points), np.asarray(points, dtype=np.float64)
        if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or not np.isfinite(points).all():
            raise ValueError("Sites need one to three finite coordinates.")
        self.groups, self.code = np.unique(groups, return_inverse=True)
        order = np.argsort(self.code, kind="stable")
        starts = np.searchsorted(self.code[order], np.arange(len(self.groups)))
        self._corner = np.minimum.reduceat(points[order], starts)
        extent = (np.maximum.reduceat(points[order], starts) - self._corner).max(axis=1)
        self._extent = np.where(extent > 0, extent, 1.0)
        self.place = self.embed(points, self.code)

        depth = max(m // _LEAF, 1).bit_length() - 1
        rows = np.arange(-(-m // 2**depth) << depth)
        # Copies, labelled past the last point, fill the leaves up.
        axes = np.ascontiguousarray(self.place[rows % m].T)
        for level in range(depth):
            cells = axes.reshape(4, 2**level, -1)
            key = cells[np.ptp(cells, axis=2).argmax(axis=0), np.arange(2**level)]
            halves = np.argpartition(key, key.shape[1] // 2, axis=1)
            order = (halves + key.shape[1] * np.arange(2**level)[:, None]).ravel()
            rows, axes = rows[order], axes.take(order, axis=1)
        self.points, self.labels = axes.T.copy(), np.minimum(rows, m)
        leaves = self.points.reshape(2**depth, -1, 4)
        self.boxes = np.hstack(
            [_up(np.minimum, leaves.min(axis=1)), _up(np.maximum, leaves.max(axis=1))]
        )
        self._lowest = _up(np.minimum, self.labels.reshape(2**depth, -1).min(axis=1))

    def embed(self, points: Floats, code: Ints) -> Floats:
        place = np.zeros((len(points), 4))
        unit = np.clip((points - self._corner[code]) / self._extent[code, None], -1e15, 1e15)
        place[:, : unit.shape[1]], place[:, 3] = np.rint(unit * _STEPS) / _STEPS, APART * code
        return place

    def search(self, targets: Floats, limits: Ints, rows: Ints, out: Ints) -> None:
        """Fill these rows of `out` with their targets' neighbours."""
        tree = self.points, self.labels, self.boxes, self._lowest

        def work(start: int, stop: int) -> None:
            part = rows[start:stop]
            found = out[part]
            scratch = np.empty(out.shape[1]), np.empty(64, dtype=np.int64), np.empty(64)
            kdtree.nearest(*tree, targets[part], limits[part], found, *scratch)
            out[part] = found

        map_chunks(work, even_chunks(len(rows), 512))


def _up(combine: np.ufunc, leaves: np.ndarray) -> np.ndarray:
    """A value for every node, from those of the leaves."""
    levels = [leaves]
    while len(levels[0]) > 1:
        levels.insert(0, combine(levels[0][::2], levels[0][1::2]))
    return np.concatenate([levels[0], *levels])

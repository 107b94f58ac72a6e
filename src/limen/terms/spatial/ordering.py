"""The order of a field's sites, and the neighbours on which each is conditioned."""

from typing import Any

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.memory import require
from limen._numerics.threads import even_chunks, map_chunks
from limen.terms.spatial.ordering_loops import keep_nearest, maximin

_STEPS = 2.0**30  # across a group; rounding to them breaks ties the same way in any units
_FAR = 1e15  # in widths of a group; farther places are equally far from all its points
_APART = 1e100  # the distance between groups
_ROUNDING = 1e-14  # relative; SciPy's squared distances and ours differ by less
# These affect only time and memory.
_LEAF = 8  # a leaf holds up to twice as many points
_GROWTH = 1.3  # from one tree of the earliest points to the next
_SPARE = 4  # further candidates, which settle most ties at the first try
_CHUNK = 512  # targets that repay waking a thread
_CANDIDATES = 1 << 18  # the most that a thread holds at once


def maximin_order(points: Floats, groups: Ints) -> Ints:
    """Order each group from its centre, always going on to the point farthest from those before.

    Examples
    --------
    >>> maximin_order(np.arange(5.0)[:, None], np.zeros(5, dtype=int))
    array([2, 0, 4, 1, 3])
    """
    if not len(points):
        return np.empty(0, dtype=np.int64)
    m, cubes = len(points), _Cubes(points, groups)
    depth = max(m // _LEAF, 1).bit_length() - 1
    rows = np.arange(-(-m // 2**depth) << depth)  # copies, labelled m, fill the leaves up
    rows = rows[_tree(cubes.place[rows % m]).indices]
    leaves, labels = cubes.place[rows % m].reshape(2**depth, -1, 4), np.minimum(rows, m)
    boxes = np.hstack([_up(np.minimum, leaves.min(axis=1)), _up(np.maximum, leaves.max(axis=1))])
    place, code = cubes.place[:, :3], cubes.code
    sums = np.stack([np.bincount(code, x) for x in place.T], axis=1)
    centre = sums / np.bincount(code)[:, None]
    # First gaps exceed any distance within a group, and are largest near its centre.
    gaps = np.append(8.0 - ((place - centre[code]) ** 2).sum(axis=1), -1.0)[labels]
    order, nodes = np.empty(m, dtype=np.int64), np.arange(len(boxes))
    maximin(leaves.reshape(-1, 4), labels, boxes, gaps, nodes, nodes + 1, order)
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
        # Search trees of ever more of the earliest points, so that most candidates are earlier.
        cubes, labels = _Cubes(points, groups), np.arange(len(points))
        nearby = _tree(cubes.place, balanced_tree=False).indices  # close searches share the cache
        low, high = 0, k + _SPARE
        growth = _GROWTH + _SPARE / (k + _SPARE)  # the spare candidates allow longer steps
        while low <= cubes.rank.max():
            among = nearby[cubes.rank[nearby] < high]
            cubes.search(among, cubes.place, labels, among[cubes.rank[among] >= low], out)
            low, high = high, int(growth * high)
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
        cubes = _Cubes(points, groups)
        code = np.minimum(np.searchsorted(cubes.groups, new_groups), len(cubes.groups) - 1)
        usable = (cubes.groups[code] == new_groups) & np.isfinite(new_points).all(axis=1)
        targets, limits = cubes.embed(new_points, code), np.full(len(out), len(points))
        cubes.search(np.arange(len(points)), targets, limits, np.flatnonzero(usable), out)
    return out


def _no_neighbours(n: int, k: int) -> Ints:
    require(8 * n * k, f"Listing {k} neighbours of {n:,} sites", "Use fewer sites or neighbours.")
    return np.full((n, k), -1, dtype=np.int64)


class _Cubes:
    """Each group scaled to a unit cube, and set far from the others along a fourth coordinate."""

    def __init__(self, points: Floats, groups: Ints) -> None:
        points = np.asarray(points, dtype=np.float64)
        if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or not np.isfinite(points).all():
            raise ValueError("Sites need one to three finite coordinates.")
        self.groups, self.code = np.unique(groups, return_inverse=True)
        order = np.argsort(self.code, kind="stable")
        starts = np.searchsorted(self.code[order], np.arange(len(self.groups)))
        self.rank = np.argsort(order) - starts[self.code]  # within the group
        self._corner = np.minimum.reduceat(points[order], starts)
        extent = (np.maximum.reduceat(points[order], starts) - self._corner).max(axis=1)
        self._extent = np.where(extent > 0, extent, 1.0)
        self.place = self.embed(points, self.code)

    def embed(self, points: Floats, code: Ints) -> Floats:
        place = np.zeros((len(points), 4))
        unit = np.clip((points - self._corner[code]) / self._extent[code, None], -_FAR, _FAR)
        place[:, : unit.shape[1]], place[:, 3] = np.rint(unit * _STEPS) / _STEPS, _APART * code
        return place

    def search(self, among: Ints, targets: Floats, limits: Ints, rows: Ints, out: Ints) -> None:
        """Fill these rows of `out` with the points `among` that are nearest, below each limit."""
        tree = _tree(self.place[among], balanced_tree=False)
        labels, k = np.append(among, len(self.place)), out.shape[1]

        def settle(part: Ints, count: int) -> Ints:
            """Choose from `count` candidates; return the rows where one more might still win."""
            distances, near = tree.query(targets[part], count, distance_upper_bound=_APART / 2)
            gaps, found = np.full((len(part), k), np.inf), np.full((len(part), k), -1)
            keep_nearest(self.place, targets[part], limits[part], labels[near], gaps, found)
            out[part], last = found, distances[:, -1]
            return part[np.isfinite(last) & (last**2 <= gaps[:, -1] * (1 + _ROUNDING))]

        def work(start: int, stop: int) -> None:
            left, count = rows[start:stop], int(_GROWTH * k) + _SPARE
            while len(left):
                parts = np.array_split(left, min(len(left) * count // _CANDIDATES + 1, len(left)))
                left, count = np.concatenate([settle(part, count) for part in parts]), 2 * count

        map_chunks(work, even_chunks(len(rows), _CHUNK))


def _tree(points: Floats, balanced_tree: bool = True) -> Any:
    from scipy.spatial import KDTree  # slow to import, and only fields need it

    return KDTree(points, leafsize=2 * _LEAF, balanced_tree=balanced_tree)


def _up(combine: np.ufunc, leaves: Floats) -> Floats:
    """A value for every node, from those of the leaves."""
    levels = [leaves]
    while len(levels[0]) > 1:
        levels.insert(0, combine(levels[0][::2], levels[0][1::2]))
    return np.concatenate([levels[0], *levels])

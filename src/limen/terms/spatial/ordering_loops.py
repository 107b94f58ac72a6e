"""The maximin order of points with four coordinates, and the ranking of their neighbours.

Ties go to the point with the lower label, so results do not depend on the shape of any tree.
"""

from limen._numerics.addressing import item, put
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import kernel, routine


@routine
def _gap(corners: Floats, low: int, high: int, points: Floats, at: int) -> float:
    """The squared distance from a point to a box, which may itself be a point."""
    total = 0.0
    for c in range(4):
        x = item(points, at + c)
        below, above = item(corners, low + c) - x, x - item(corners, high + c)
        side = below if below > above else above
        side = side if side > 0.0 else 0.0
        total += side * side
    return total


@kernel
def maximin(
    points: Floats, labels: Ints, boxes: Floats, gaps: Floats, best: Ints, queue: Ints, out: Ints
) -> None:
    """Choose again and again the point with the largest gap, and shrink the gaps around it.

    Node 1 is the root, node i has the children 2i and 2i + 1, and the leaves hold equally many
    consecutive points. `boxes[i]` is a node's lower corner and then its upper one.
    `best` keeps each node's point with the largest gap. `queue` starts as 1, 2, ... every node.
    """
    leaves = len(boxes) >> 1
    size, count = len(points) // leaves, len(boxes) - 1
    for step in range(len(out)):
        for visit in range(count - 1, -1, -1):
            node, top = item(queue, visit), -1
            for j in range(size if node >= leaves else 2):
                p = (node - leaves) * size + j if node >= leaves else item(best, 2 * node + j)
                if top < 0 or item(gaps, p) > item(gaps, top):  # noqa: SIM114
                    top = p
                elif item(gaps, p) == item(gaps, top) and item(labels, p) < item(labels, top):
                    top = p
            put(best, node, top)
        chosen = item(best, 1)
        put(out, step, item(labels, chosen))
        put(gaps, chosen, -1.0)
        visit, count = 0, 1
        while visit < count:
            node = item(queue, visit)
            visit += 1
            if node >= leaves:
                for p in range((node - leaves) * size, (node - leaves + 1) * size):
                    put(gaps, p, min(item(gaps, p), _gap(points, 4 * p, 4 * p, points, 4 * chosen)))
                continue
            for child in range(2 * node, 2 * node + 2):
                gap, top = _gap(boxes, 8 * child, 8 * child + 4, points, 4 * chosen), best[child]
                if top == chosen or gap < item(gaps, top):
                    put(queue, count, child)
                    count += 1


@kernel
def keep_nearest(
    points: Floats, targets: Floats, limits: Ints, candidates: Ints, gaps: Floats, out: Ints
) -> None:
    """Sort each target's candidates below its limit into `out`, with their squared distances.

    `gaps` starts as infinity. Candidates come nearly sorted, so inserting each takes few steps.
    """
    k, count = out.shape[1], candidates.shape[1]
    for i in range(len(targets)):
        row = free = k * i
        for c in range(count * i, count * (i + 1)):
            label = item(candidates, c)
            if label >= item(limits, i):
                continue
            gap, j = _gap(points, 4 * label, 4 * label, targets, 4 * i), free
            while j > row and (gap, label) < (item(gaps, j - 1), item(out, j - 1)):
                if j < row + k:
                    put(gaps, j, item(gaps, j - 1))
                    put(out, j, item(out, j - 1))
                j -= 1
            if j < row + k:
                put(gaps, j, gap)
                put(out, j, label)
            free = min(free + 1, row + k)

"""Searches in a k-d tree of points with four coordinates.

Node 1 is the root, node i has the children 2i and 2i + 1, and the leaves hold equally many
consecutive points. `boxes[i]` is a node's lower corner and then its upper one. Ties go to the
point with the lower label, so results do not depend on the shape of the tree.
"""

from limen._numerics.addressing import item, put
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import kernel, routine

APART = 1e100  # the distance between groups, along the fourth coordinate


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
def nearest(
    points: Floats,
    labels: Ints,
    boxes: Floats,
    lowest: Ints,
    targets: Floats,
    limits: Ints,
    out: Ints,
    gaps: Floats,
    stack: Ints,
    bounds: Floats,
) -> None:
    """The points nearest to each target among those labelled below its limit, nearest first.

    `lowest` is each node's lowest label, and `out` starts as -1.
    """
    leaves, k = len(boxes) >> 1, len(gaps)
    size = len(points) // leaves
    for i in range(len(targets)):
        row, limit, found, height = k * i, item(limits, i), 0, 1
        worst, worst_label = APART * APART / 2, -1
        put(stack, 0, 1)
        put(bounds, 0, 0.0)
        while height:
            height -= 1
            node, gap = item(stack, height), item(bounds, height)
            if item(lowest, node) >= (worst_label if gap == worst else limit) or gap > worst:
                continue
            if node < leaves:
                left = _gap(boxes, 16 * node, 16 * node + 4, targets, 4 * i)
                right = _gap(boxes, 16 * node + 8, 16 * node + 12, targets, 4 * i)
                put(stack, height, 2 * node + (left <= right))  # the nearer child goes on top
                put(stack, height + 1, 2 * node + (left > right))
                put(bounds, height, max(left, right))
                put(bounds, height + 1, min(left, right))
                height += 2
                continue
            for p in range((node - leaves) * size, (node - leaves + 1) * size):
                label, gap = item(labels, p), _gap(points, 4 * p, 4 * p, targets, 4 * i)
                if gap > worst or label >= (worst_label if gap == worst else limit):
                    continue
                found = min(found + 1, k)
                j = found - 1
                while j and item(gaps, j - 1) >= gap:
                    if item(gaps, j - 1) == gap and item(out, row + j - 1) < label:
                        break
                    put(gaps, j, item(gaps, j - 1))
                    put(out, row + j, item(out, row + j - 1))
                    j -= 1
                put(gaps, j, gap)
                put(out, row + j, label)
                if found == k:
                    worst, worst_label = item(gaps, k - 1), item(out, row + k - 1)

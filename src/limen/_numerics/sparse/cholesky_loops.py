"""Supernodal Cholesky factorisation P = U'U, solves and selected inversion, tile by tile.

A supernode is a few consecutive rows of tiles that share their list of tile columns, which starts
with its own. It stores one panel for each column. `nodes[t]` holds its first tile, its height in
tiles, where its list starts in `columns` and where its panels start. A task is a supernode and a
range of its list: either its own columns, or some of the others.
"""

from limen._numerics.addressing import item, load, put, store
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import kernel, routine
from limen._numerics.lanes import WIDTH, splat
from limen._numerics.sparse.tiles import (
    TILE,
    factor_tile,
    invert_tile,
    substitute_backward,
    substitute_forward,
    subtract_product,
    transpose,
)

HEIGHT = 8  # the most tile rows in a supernode
_DEPTH = 24  # tiles in a product of the inversion: its right panel stays in the first cache
SCRATCH = TILE * _DEPTH * (HEIGHT + 1)


@routine
def _node(nodes: Ints, t: int) -> tuple[int, int, int, int, int]:
    at = 4 * t
    start, stop = item(nodes, at + 2), item(nodes, at + 6)
    return item(nodes, at), item(nodes, at + 1), start, stop, item(nodes, at + 3)


@routine
def _seek(columns: Ints, low: int, high: int, tile: int) -> int:
    """The first position from `low` on whose column is not before `tile`."""
    if low < high and item(columns, low) >= tile:
        return low
    guess = low + tile - item(columns, low)  # exact when no column is skipped
    if guess < high and item(columns, guess) == tile:
        return guess
    while low < high:
        middle = (low + high) >> 1
        if item(columns, middle) < tile:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def locate(nodes: Ints, columns: Ints, owner: Ints, one: Ints, other: Ints, out: Ints) -> None:
    """Where each entry (one, other) of the symmetric matrix is stored."""
    for e in range(len(out)):
        row, column = min(item(one, e), item(other, e)), max(item(one, e), item(other, e))
        first, height, start, stop, base = _node(nodes, item(owner, row >> 3))
        panel = _seek(columns, start, stop, column >> 3) - start
        put(out, e, base + TILE * height * panel + WIDTH * (row - WIDTH * first) + (column & 7))


@kernel
def factor(
    tasks: Ints, nodes: Ints, columns: Ints, update_starts: Ints, updates: Ints, u: Floats
) -> None:
    """Overwrite the tasks' panels of P with those of U.

    `updates` lists, for each supernode, the earlier ones that reach it and the part of their
    list that does.
    """
    for task in range(len(tasks)):
        t, low, high = item(tasks, 3 * task), item(tasks, 3 * task + 1), item(tasks, 3 * task + 2)
        first, height, start, _, base = _node(nodes, t)
        for e in range(item(update_starts, t), item(update_starts, t + 1)):
            _, depth, begin, end, source = _node(nodes, item(updates, 3 * e))
            top, bottom = item(updates, 3 * e + 1), item(updates, 3 * e + 2)
            source -= TILE * depth * begin
            at = low
            for j in range(_seek(columns, top, end, item(columns, low)), end):
                if item(columns, j) > item(columns, high - 1):
                    break
                at = _seek(columns, at, high, item(columns, j))
                panel, right = base + TILE * (height * (at - start) - first), TILE * depth * j
                for i in range(top, min(bottom, j + 1)):
                    to, left = panel + TILE * item(columns, i), TILE * depth * i
                    subtract_product(u, to, u, source + left, u, source + right, depth)
        for j in range(low - start, high - start):
            panel = base + TILE * height * j
            for i in range(min(height, j + 1)):
                pivots = base + TILE * height * i
                subtract_product(u, panel + TILE * i, u, pivots, u, panel, i)
                if i == j:
                    factor_tile(u, panel + TILE * i)
                else:
                    substitute_forward(u, panel + TILE * i, u, pivots + TILE * i)


@kernel
def solve(nodes: Ints, columns: Ints, u: Floats, x: Floats, scratch: Floats) -> None:
    """Solve U'U X = B in place, for a panel of eight right-hand sides."""
    for t in range(len(nodes) - 1):
        first, height, start, stop, base = _node(nodes, t)
        for j in range(stop - start):
            panel, to = base + TILE * height * j, TILE * item(columns, start + j)
            subtract_product(x, to, u, panel, x, TILE * first, min(j, height))
            if j < height:
                substitute_forward(x, to, u, panel + TILE * j)
    for t in range(len(nodes) - 2, -1, -1):
        first, height, start, stop, base = _node(nodes, t)
        for step in range(stop - start):
            # Known columns go in storage order, which the prefetcher likes; then its own, back.
            j = height + step if height + step < stop - start else stop - start - 1 - step
            panel, at = base + TILE * height * j, TILE * item(columns, start + j)
            if j < height:
                substitute_backward(x, at, u, panel + TILE * j)
            for i in range(min(j, height)):
                transpose(scratch, TILE * i, u, panel + TILE * i)
                subtract_product(x, TILE * (first + i), scratch, TILE * i, x, at, min(j, 1))


@routine
def _gather(
    nodes: Ints, columns: Ints, owner: Ints, z: Floats, low: int, high: int, tile: int, out: Floats
) -> None:
    """The panel of the inverse in column `tile` and the rows `columns[low:high]`."""
    _, own_height, at, own_stop, own_base = _node(nodes, item(owner, tile))
    own_base += TILE * (tile - item(columns, at) - own_height * at)
    last, panel = -1, 0
    for k in range(high - low):
        row = item(columns, low + k)
        if row > tile:
            at = _seek(columns, at, own_stop, row)
            transpose(out, TILE * k, z, own_base + TILE * own_height * at)
            continue
        if item(owner, row) != last:
            last = item(owner, row)
            first, height, start, stop, base = _node(nodes, item(owner, row))
            panel = base + TILE * (height * (_seek(columns, start, stop, tile) - start) - first)
        for i in range(WIDTH):
            store(out, TILE * k + WIDTH * i, load(z, panel + TILE * row + WIDTH * i))


@kernel
def invert(
    tasks: Ints, nodes: Ints, columns: Ints, owner: Ints, u: Floats, z: Floats, scratch: Floats
) -> None:
    """Fill the tasks' panels of Z, the inverse of P, by Takahashi's recursion U Z = inv(U')."""
    for task in range(len(tasks)):
        t, low, high = item(tasks, 3 * task), item(tasks, 3 * task + 1), item(tasks, 3 * task + 2)
        _, height, start, stop, base = _node(nodes, t)
        stride, zero = TILE * height, 0 * t  # a literal 0 would compile the callees again
        for at in range(base + stride * (low - start), base + stride * (high - start), WIDTH):
            store(z, at, splat(0.0))
        # The supernode's own columns come last, and stay in the scratch for the substitution.
        for step in range(start + height, stop + _DEPTH, _DEPTH):
            top, depth = (step, min(_DEPTH, stop - step)) if step < stop else (start, height)
            for k in range(depth):
                for i in range(height):
                    at = base + stride * (top - start + k) + TILE * i
                    transpose(scratch, TILE * (_DEPTH * (i + 1) + k), u, at)
            for j in range(low - start, high - start if step < stop else 0):
                _gather(nodes, columns, owner, z, top, top + depth, columns[start + j], scratch)
                for i in range(min(height, j + 1)):
                    to, left = base + stride * j + TILE * i, TILE * _DEPTH * (i + 1)
                    subtract_product(z, to, scratch, left, scratch, zero, depth)
        for j in range(high - start - 1, low - start - 1, -1):
            for i in range(min(height - 1, j), -1, -1):
                to, pivots = base + stride * j + TILE * i, base + (stride + TILE) * i
                left = TILE * (_DEPTH + 1) * (i + 1)
                subtract_product(z, to, scratch, left, z, to + TILE, height - i - 1)
                if i == j:
                    invert_tile(z, to, u, pivots)
                    continue
                substitute_backward(z, to, u, pivots)
                if j < height:
                    transpose(z, base + stride * i + TILE * j, z, to)

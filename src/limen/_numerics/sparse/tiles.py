"""Arithmetic on tiles of 8 x 8 doubles, each stored row by row at a flat position.

Tiles stacked one after another form a panel: a matrix of eight columns. A triangular factor's
diagonal tile keeps the reciprocals of its pivots.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from limen._numerics.addressing import address, item, load, put, store
from limen._numerics.arrays import Floats
from limen._numerics.compile import routine
from limen._numerics.lanes import VECTOR, WIDTH, count_from, lane, sqrt, where

TILE = WIDTH * WIDTH


@intrinsic
def transpose(typing: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    """Write the transpose of one tile over another."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def rows(kind: Any, array: Any, start: Any) -> list[Any]:
            first = address(context, builder, kind, array, start, TILE)
            first = builder.bitcast(first, VECTOR.as_pointer())
            return [builder.gep(first, [start.type(i)]) for i in range(WIDTH)]

        values = [builder.load(row, align=8) for row in rows(source, *args[2:])]
        order = ir.VectorType(ir.IntType(32), WIDTH)
        for bit in (1, 2, 4):  # swap this bit of the row number with that of the column number
            values = [
                builder.shuffle_vector(
                    values[i & ~bit],
                    values[i | bit],
                    order([(j & ~bit | i & bit) + (WIDTH if j & bit else 0) for j in range(WIDTH)]),
                )
                for i in range(WIDTH)
            ]
        for value, row in zip(values, rows(target, *args[:2]), strict=True):
            builder.store(value, row, 8)
        return context.get_dummy_value()

    return types.none(target, types.intp, source, types.intp), lower


@routine
def subtract_product(
    c: Floats, to: int, a: Floats, left: int, b: Floats, right: int, depth: int
) -> None:
    """C -= A'B, for a tile C and panels A and B that are `depth` tiles deep."""
    for half in range(2):  # four rows at a time fit the registers of every processor
        at = to + 32 * half
        c0, c1, c2, c3 = load(c, at), load(c, at + 8), load(c, at + 16), load(c, at + 24)
        for k in range(WIDTH * depth):
            row, i = load(b, right + WIDTH * k), left + WIDTH * k + 4 * half
            c0 -= item(a, i) * row
            c1 -= item(a, i + 1) * row
            c2 -= item(a, i + 2) * row
            c3 -= item(a, i + 3) * row
        store(c, at, c0)
        store(c, at + 8, c1)
        store(c, at + 16, c2)
        store(c, at + 24, c3)


@routine
def factor_tile(c: Floats, to: int) -> None:
    """Replace the upper triangle of C by U, where C = U'U. A bad pivot leaves NaN or infinity."""
    for i in range(WIDTH):
        row = load(c, to + WIDTH * i)
        for k in range(i):
            row -= item(c, to + WIDTH * k + i) * load(c, to + WIDTH * k)
        reciprocal = 1.0 / sqrt(lane(row, i))
        store(c, to + WIDTH * i, where(count_from(0.0) > i, row * reciprocal, 0.0))
        put(c, to + WIDTH * i + i, lane(reciprocal, 0))


@routine
def substitute_forward(c: Floats, to: int, u: Floats, at: int) -> None:
    """Solve U'X = C in place."""
    for i in range(WIDTH):
        row = load(c, to + WIDTH * i)
        for k in range(i):
            row -= item(u, at + WIDTH * k + i) * load(c, to + WIDTH * k)
        store(c, to + WIDTH * i, row * item(u, at + WIDTH * i + i))


@routine
def substitute_backward(c: Floats, to: int, u: Floats, at: int) -> None:
    """Solve UX = C in place."""
    for i in range(WIDTH - 1, -1, -1):
        row = load(c, to + WIDTH * i)
        for k in range(WIDTH - 1, i, -1):
            row -= item(u, at + WIDTH * i + k) * load(c, to + WIDTH * k)
        store(c, to + WIDTH * i, row * item(u, at + WIDTH * i + i))


@routine
def invert_tile(c: Floats, to: int, u: Floats, at: int) -> None:
    """Solve UX = C + inv(U') in place, for a symmetric X.

    Each entry is mirrored before it is used. Solving for both triangles lets their rounding errors
    differ, and an ill-conditioned factor magnifies that difference from tile to tile.
    """
    for i in range(WIDTH - 1, -1, -1):
        reciprocal = item(u, at + WIDTH * i + i)
        for j in range(WIDTH - 1, i - 1, -1):
            entry = item(c, to + WIDTH * i + j) + (reciprocal if i == j else 0.0)
            for k in range(i + 1, WIDTH):
                entry -= item(u, at + WIDTH * i + k) * item(c, to + WIDTH * k + j)
            put(c, to + WIDTH * i + j, entry * reciprocal)
            put(c, to + WIDTH * j + i, entry * reciprocal)

"""Entries of a relationship matrix, a column at a time and without the matrix.

With each value regressed on earlier ones by B, and D the variances left, A = T D T' for T the
inverse of I - B. So a column is one pass up the generations and one pass down (Colleau 2002,
Genetics Selection Evolution 34, 409-421).
"""

from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import kernel


@kernel
def relationships(
    parents: Ints,
    slopes: Floats,
    variance: Floats,
    eldest: Ints,
    one: Ints,
    other: Ints,
    column: Floats,
    out: Floats,
) -> None:
    """For pairs of one family, sorted by `one` and then `other`. `eldest` is the first member of
    each one's family, and `column` has room for everyone."""
    start = 0
    while start < len(one):
        own, stop = one[start], start + 1
        while stop < len(one) and one[stop] == own:
            stop += 1
        first, last = eldest[own], other[stop - 1]
        for i in range(first, max(own, last) + 1):
            column[i] = 0.0
        column[own] = 1.0
        for i in range(own, first - 1, -1):
            if column[i] != 0.0:
                for k in range(parents.shape[1]):
                    if parents[i, k] < 0:
                        break
                    column[parents[i, k]] += slopes[i, k] * column[i]
        for i in range(first, last + 1):
            total = column[i] * variance[i]
            for k in range(parents.shape[1]):
                if parents[i, k] < 0:
                    break
                total += slopes[i, k] * column[parents[i, k]]
            column[i] = total
        for pair in range(start, stop):
            out[pair] = column[other[pair]]
        start = stop

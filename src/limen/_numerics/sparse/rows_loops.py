"""Products with sparse rows, and the sums over pairs of their entries that make a precision."""

from limen._numerics.addressing import item, load, load_edge, put, store, store_edge
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import kernel
from limen._numerics.lanes import WIDTH, splat


@kernel
def gather(starts: Ints, index: Ints, weight: Floats, x: Floats, out: Floats) -> None:
    """out = A x, first row first. `out` may lie in `x` if rows are one value or whole lanes."""
    width = x.shape[1]
    if width == 1:
        for i in range(len(starts) - 1):
            value = 0.0
            for e in range(item(starts, i), item(starts, i + 1)):
                value += item(weight, e) * item(x, item(index, e))
            put(out, i, value)
        return
    for i in range(len(starts) - 1):
        for j in range(0, width, WIDTH):
            total = splat(0.0)
            for e in range(item(starts, i), item(starts, i + 1)):
                total += item(weight, e) * load_edge(x, item(index, e) * width + j)
            store_edge(out, i * width + j, total)  # the next row overwrites what spills into it


@kernel
def scatter(starts: Ints, index: Ints, weight: Floats, y: Floats, out: Floats) -> None:
    """out += A' y, last row first. Rows of `out` are one value, or padded to whole lanes."""
    width, padded = y.shape[1], out.shape[1]
    if padded == 1:
        for i in range(len(starts) - 2, -1, -1):
            value = item(y, i)
            for e in range(item(starts, i), item(starts, i + 1)):
                put(out, item(index, e), item(out, item(index, e)) + item(weight, e) * value)
        return
    for i in range(len(starts) - 2, -1, -1):
        for j in range(0, width, WIDTH):
            values = load_edge(y, i * width + j)
            for e in range(item(starts, i), item(starts, i + 1)):
                at = item(index, e) * padded + j
                store(out, at, load(out, at) + item(weight, e) * values)


@kernel
def number_pairs(
    index: Ints, starts: Ints, pair_starts: Ints, work: Ints, chain: Ints, pairs: Ints, ends: Ints
) -> int:
    """Number the distinct pairs of latents that share a row, and return how many there are.

    The pair of a latent with itself takes the latent's number. `pairs` receives the numbers for
    each row's lower triangle, and `ends` the two latents of each number. `work` holds -1 twice
    for each latent; `chain` has two places for each entry.
    """
    size = count = len(work)
    for row in range(len(starts) - 2, -1, -1):  # link the entries that hold the same latent
        for e in range(item(starts, row), item(starts, row + 1)):
            put(chain, 2 * e, item(work, 2 * item(index, e)))
            put(chain, 2 * e + 1, row)
            put(work, 2 * item(index, e), e)
    for a in range(size):
        put(ends, 2 * a, a)
        put(ends, 2 * a + 1, a)
        e, fresh = item(work, 2 * a), count
        while e >= 0:
            row = item(chain, 2 * e + 1)
            start = item(starts, row)
            for f in range(start, item(starts, row + 1)):
                b = item(index, f)
                if b < a:
                    continue
                if b > a and item(work, 2 * b + 1) < fresh:
                    put(work, 2 * b + 1, count)
                    put(ends, 2 * count, a)
                    put(ends, 2 * count + 1, b)
                    count += 1
                j = max(e, f) - start
                at = item(pair_starts, row) + (j * (j + 1) >> 1) + min(e, f) - start
                put(pairs, at, item(work, 2 * b + 1) if b > a else a)
            e = item(chain, 2 * e)
    return count


@kernel
def assemble(pairs: Ints, weight: Floats, precision: Floats, out: Floats) -> None:
    """Add A' diag(precision) A to the numbered pairs, with its diagonal halved."""
    k = weight.shape[1]
    for i in range(len(weight)):
        tau, at = item(precision, i), i * (k * (k + 1) >> 1)
        for j in range(k if tau != 0.0 else 0):
            own = item(weight, i * k + j)
            for other in range(j):
                to = item(pairs, at + other)
                put(out, to, item(out, to) + tau * own * item(weight, i * k + other))
            to = item(pairs, at + j)
            put(out, to, item(out, to) + 0.5 * tau * own * own)
            at += j + 1


@kernel
def covariances(pairs: Ints, weight: Floats, inverse: Floats, out: Floats) -> None:
    """Multiply each row's weights by the inverse's submatrix for that row's latents."""
    k = weight.shape[1]
    for i in range(len(weight)):
        at = i * (k * (k + 1) >> 1)
        for j in range(k):
            own = item(weight, i * k + j)
            total = own * item(inverse, item(pairs, at + j))
            for other in range(j):
                entry, to = item(inverse, item(pairs, at + other)), i * k + other
                total += entry * item(weight, to)
                put(out, to, item(out, to) + entry * own)
            put(out, i * k + j, total)
            at += j + 1

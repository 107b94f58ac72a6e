"""Walk a lattice outwards from a cluster's mode until the posterior is negligible.

The posterior is log-concave, so once a line, a row of lines or a plane is low and falling,
nothing beyond it matters. Nodes come in blocks of `WIDTH` along the first axis. Each block
records its weight, its coordinates, and the log-likelihood's slope along each design column.
"""

import math

from limen._numerics.addressing import add, item, load, store
from limen._numerics.arrays import Floats
from limen._numerics.compile import inline, routine
from limen._numerics.lanes import WIDTH, Lanes, count_from, lane, lane_max, minimum, splat
from limen._numerics.special import exp, log
from limen.families.outcome_loops import UPPER, interval, outcome
from limen.integration.quadrature.lattice import Packed, Vector, quadratic, upper_times

WEIGHT, COORDINATES, SLOPES = 0, 1, 4  # the fields of a block of nodes
SLOPE, CURVATURE, MOMENTS = 0, 1, 2  # the fields kept for each row


@inline
def _log_likelihood(
    link: int,
    rows: Floats,
    start: int,
    stop: int,
    shift: float,
    z: tuple[Lanes, Lanes, Lanes],
    per_row: Floats,
) -> Lanes:
    q, stride = len(rows) - 3, per_row.shape[1] * WIDTH
    product, total = splat(1.0), splat(0.0)
    n = rows.shape[1]
    j, factors = start, 0
    while j < stop:
        effect = shift + item(rows, 3 * n + j) * z[0]
        if q > 1:
            effect += item(rows, 4 * n + j) * z[1]
            if q > 2:
                effect += item(rows, 5 * n + j) * z[2]
        eta, sign, count = item(rows, j) + effect, item(rows, n + j), item(rows, 2 * n + j)
        at = (j - start) * stride
        if sign == UPPER:
            parts = interval(link, eta, item(rows, j + 1) + effect)
            factor, exponent, slope, curvature = parts[0], parts[1], parts[2], parts[4]
            store(per_row, at + stride + SLOPE * WIDTH, parts[3] * count)
            store(per_row, at + stride + CURVATURE * WIDTH, parts[5] * count)
            store(per_row, at + 2 * stride + SLOPE * WIDTH, splat(0.0))
            store(per_row, at + 2 * stride + CURVATURE * WIDTH, parts[6] * count)
            j += 2
        else:
            factor, exponent, slope, curvature = outcome(link, eta, splat(sign))
        store(per_row, at + SLOPE * WIDTH, slope * count)
        store(per_row, at + CURVATURE * WIDTH, curvature * count)
        total += exponent * count
        j, factors = j + 1, factors + 1
        if count != 1.0:
            total += log(factor) * count
        elif factors & 15 == 0:  # before the product can underflow
            total, product = total + log(product * factor), splat(1.0)
        else:
            product *= factor
    return total + log(product)


@inline
def _write_slopes(
    design: Floats, start: int, size: int, per_row: Floats, nodes: Floats, at: int
) -> None:
    """Columns go in threes, which share each load; the last may be repeated twice."""
    n, stride, last = design.shape[1], per_row.shape[1] * WIDTH, len(design) - 1
    for c in range(0, len(design), 3):
        i0, i1, i2 = c * n + start, min(c + 1, last) * n + start, min(c + 2, last) * n + start
        s0 = s1 = s2 = splat(0.0)
        for j in range(size):
            slope = load(per_row, j * stride + SLOPE * WIDTH)
            s0 += item(design, i0 + j) * slope
            s1 += item(design, i1 + j) * slope
            s2 += item(design, i2 + j) * slope
        store(nodes, at + c * WIDTH, s0)
        store(nodes, at + (c + 1) * WIDTH, s1)
        store(nodes, at + (c + 2) * WIDTH, s2)


@inline
def _add_moments(per_row: Floats, size: int, q: int, w: Lanes, z: tuple, fresh: bool) -> None:
    stride = per_row.shape[1] * WIDTH
    field = MOMENTS * WIDTH
    for a in range(q + 1):
        left = w * z[a - 1] if a else w
        for b in range(a + 1):
            both = left * z[b - 1] if b else left
            for j in range(size):
                at = j * stride
                term = both * load(per_row, at + CURVATURE * WIDTH)
                if fresh:
                    store(per_row, at + field, term)
                else:
                    add(per_row, at + field, term)
            field += WIDTH


@routine
def walk(
    link: int,
    rows: Floats,
    design: Floats,
    start: int,
    stop: int,
    shift: float,
    mode: Vector,
    curvature: Packed,
    basis: Packed,
    tail_drop: float,
    nodes: Floats,
    per_row: Floats,
) -> tuple[int, float]:
    """Fill `nodes` down to `tail_drop` below the peak. Returns the block count and the weights' log
    scale; the count is zero if `nodes` is too small."""
    q, size = len(rows) - 3, stop - start
    stride = nodes.shape[1] * WIDTH
    along = (basis[0], 0.0, 0.0)
    across, up = (basis[1], basis[2], 0.0), (basis[3], basis[4], basis[5])
    sharp = 1.0 / quadratic(curvature, along, along)
    drift = 0.0  # how a normal posterior's ridge moves across the lines from plane to plane
    if q > 2:
        lean = quadratic(curvature, along, across) * sharp
        inner = quadratic(curvature, across, across) - lean * lean / sharp
        drift = (lean * quadratic(curvature, along, up) - quadratic(curvature, across, up)) / inner
    count, scale, top = 0, 0.0, -math.inf
    plane, plane_way, last_plane, first_plane = 0, 1, -math.inf, 0.0
    while True:
        line = home = math.floor(drift * plane + 0.5)
        line_way, last_line, first_line, plane_top = 1, -math.inf, 0.0, -math.inf
        while True:
            origin = upper_times(basis, (0.0, float(line), float(plane)))
            centre = -quadratic(curvature, along, origin) * sharp
            room = 2.0 * tail_drop - quadratic(curvature, origin, origin) + centre * centre / sharp
            # Start at the centre, aligned so that a normal posterior wastes no block.
            odd = int(2.0 * math.sqrt(max(room, 0.0) * sharp) / WIDTH) % 2 == 0
            low = at = math.floor(centre + 1.0 - 0.5 * WIDTH * odd) - 0.5
            way, line_top, left, left_next = 1, -math.inf, 0.0, 0.0
            while True:
                if count == len(nodes):
                    return 0, 0.0
                z0 = (mode[0] + origin[0]) + basis[0] * count_from(at)
                z = (z0, splat(mode[1] + origin[1]), splat(mode[2] + origin[2]))
                value = _log_likelihood(link, rows, start, stop, shift, z, per_row)
                value -= 0.5 * (z[0] * z[0] + z[1] * z[1] + z[2] * z[2])
                block = count * stride
                for a in range(q):
                    store(nodes, block + (COORDINATES + a) * WIDTH, z[a])
                line_top = max(line_top, lane_max(value))
                top = max(top, line_top)
                if count == 0:
                    scale = top
                weight = exp(minimum(value - scale, 500.0))
                store(nodes, block + WEIGHT * WIDTH, weight)
                _write_slopes(design, start, size, per_row, nodes, block + SLOPES * WIDTH)
                if per_row.shape[1] > MOMENTS:
                    _add_moments(per_row, size, q, weight, z, count == 0)
                count += 1
                if at == low:
                    left, left_next = lane(value, 0), lane(value, 1)
                right, right_next = lane(value, WIDTH - 1), lane(value, WIDTH - 2)
                if way > 0 and _matters(right, right_next, top - tail_drop):
                    at += WIDTH
                elif _matters(left, left_next, top - tail_drop):
                    way, low = -1, low - WIDTH
                    at = low
                else:
                    break
            plane_top = max(plane_top, line_top)
            if line == home:
                first_line = line_top
            if q > 1 and _matters(line_top, last_line, top - tail_drop):
                line, last_line = line + line_way, line_top
            elif q > 1 and line_way > 0:
                line, line_way, last_line = home - 1, -1, first_line
            else:
                break
        if plane == 0:
            first_plane = plane_top
        if q > 2 and _matters(plane_top, last_plane, top - tail_drop):
            plane, last_plane = plane + plane_way, plane_top
        elif q > 2 and plane_way > 0:
            plane, plane_way, last_plane = -1, -1, first_plane
        else:
            return count, scale


@inline
def _matters(last: float, before: float, floor: float) -> bool:
    # By concavity the next value is at most the straight-line extrapolation.
    return last > before or 2.0 * last - before > floor

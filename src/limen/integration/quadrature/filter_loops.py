"""Integrate AR(1) series on a grid: a backward pass for the likelihood, then a forward pass
that carries each parameter's derivative of the filtered density, for the score and Hessian.

Units, results and `curvatures` are those of `quadrature`. The last parameter moves the correlation.
"""

import math

from limen._numerics.addressing import add, load, store
from limen._numerics.arrays import Floats, Ints
from limen._numerics.compile import inline, kernel, routine
from limen._numerics.lanes import WIDTH, lane_max, lane_sum, maximum, splat
from limen._numerics.special import exp, log
from limen.families.outcome_loops import UPPER, interval, outcome
from limen.integration.quadrature.cluster_loops import PATH, SHIFT, UNIT_WEIGHT
from limen.integration.quadrature.transition import (
    build_transition,
    step_backward,
    step_forward,
    support,
)
from limen.integration.score_loops import add_curvatures

_LIKELIHOOD, _FUTURE = 0, 1  # the fields kept for each time


@routine
def _dot(left: Floats, right: Floats) -> float:
    total = splat(0.0)
    for k in range(0, len(left), WIDTH):
        total += load(left, k) * load(right, k)
    return lane_sum(total)


@routine
def _multiply(left: Floats, right: Floats, scale: float, out: Floats) -> None:
    for k in range(0, len(left), WIDTH):
        store(out, k, load(left, k) * load(right, k) * scale)


@inline
def _observe(
    link: int, rows: Floats, start: int, stop: int, shift: float, grid: Floats, out: Floats,
    per_row: Floats,
) -> float:  # fmt: skip
    """One time's likelihood on the grid, scaled to a maximum of one; returns the log scale."""
    size, top = len(grid), splat(-math.inf)
    for k in range(0, size, WIDTH):
        total = splat(0.0)
        for j in range(start, stop):
            effect, at = shift + rows[3, j] * load(grid, k), 2 * (j - start) * size + k
            if rows[1, j] == UPPER:
                parts = interval(link, rows[0, j] + effect, rows[0, j + 1] + effect)
                factor, exponent, slope, curvature = parts[0], parts[1], parts[2], parts[4]
                store(per_row, at + 2 * size, parts[3] * rows[2, j])
                store(per_row, at + 3 * size, parts[5] * rows[2, j])
                store(per_row, at + 4 * size, splat(0.0))
                store(per_row, at + 5 * size, parts[6] * rows[2, j])
            elif abs(rows[1, j]) == 1.0:
                factor, exponent, slope, curvature = outcome(
                    link, rows[0, j] + effect, splat(rows[1, j])
                )
            else:
                continue
            total += rows[2, j] * (exponent + log(factor))
            store(per_row, at, slope * rows[2, j])
            store(per_row, at + size, curvature * rows[2, j])
        store(out, k, total)
        top = maximum(top, total)
    scale = lane_max(top)
    for k in range(0, size, WIDTH):
        store(out, k, exp(load(out, k) - scale))
    return scale


@kernel
def smooth(
    link: int,
    grid: Floats,
    prior: Floats,
    series: Ints,
    starts: Ints,
    steps: Floats,
    rows: Floats,
    design: Floats,
    column: Ints,
    coordinate: Ints,
    cluster: Ints,
    units: Floats,
    results: Floats,
    spread: Floats,
    curvatures: Floats,
    atoms: Floats,
    slot: Ints,
    built: Floats,
    matrices: Floats,
    bands: Ints,
    per_time: Floats,
    per_row: Floats,
    state: Floats,
) -> None:
    """Integrate each unit, a series of times `series[s]:series[s + 1]` with rows `starts`.

    `steps[t]` is the correlation with the time before and its two derivatives. `spread` gets half
    of the Hessian that `curvatures` leaves out. `atoms`, unless empty, gets each time's posterior
    on the grid and the next state's first two conditional moments.
    """
    size, shape = len(grid), len(column)
    filtered, predicted, local, work = state[0], state[1], state[2], state[3]
    own = shape + 1  # the row of `filtered` for the density itself, after its derivatives
    written = 0
    for u in range(len(cluster)):
        first, last = series[cluster[u]], series[cluster[u] + 1]
        base, path, weight = starts[first], units[u, PATH:], units[u, UNIT_WEIGHT]
        loglik = 0.0
        for k in range(size):
            per_time[last - 1 - first, _FUTURE, k] = 1.0
        for t in range(last - 1, first - 1, -1):
            here, matrix, band = per_time[t - first], matrices[slot[t]], bands[slot[t]]
            loglik += _observe(
                link, rows, starts[t], starts[t + 1], units[u, SHIFT], grid, here[_LIKELIHOOD],
                per_row[starts[t] - base :],
            )  # fmt: skip
            _multiply(here[_LIKELIHOOD], here[_FUTURE], 1.0, work[0])
            mass = max(_dot(work[0], prior), 1e-300)
            loglik += math.log(mass)
            if t > first:
                _prepare(grid, steps[t, 0], slot[t], built, matrices, bands)
                _multiply(here[_LIKELIHOOD], here[_FUTURE], 1.0 / mass, work[0])
                step_backward(matrix[0], band, work[0], per_time[t - 1 - first, _FUTURE])
                for power in range(1, 3 if len(atoms) else 1):
                    _multiply(work[0], grid, 1.0, work[0])
                    step_backward(matrix[0], band, work[0], atoms[written + t - 1 - first, power])
        results[u, 1] = loglik
        if shape == 0:
            continue
        for t in range(first, last):
            likelihood, future = per_time[t - first, _LIKELIHOOD], per_time[t - first, _FUTURE]
            matrix, band = matrices[slot[t]], bands[slot[t]]
            if t == first:
                for k in range(0, predicted.size, WIDTH):
                    store(predicted, k, splat(0.0))
                for k in range(0, size, WIDTH):
                    store(predicted, own * size + k, load(prior, k))
            else:
                _prepare(grid, steps[t, 0], slot[t], built, matrices, bands)
                source, target = support(filtered[own]), support(likelihood)
                step_forward(matrix[0], band, filtered, source, predicted, target)
            _multiply(likelihood, future, 1.0, work[0])
            share = 1.0 / max(_dot(work[0], predicted[own]), 1e-300)
            _multiply(likelihood, future, share, work[0])
            _multiply(work[0], predicted[own], 1.0, work[1])  # this time's posterior
            if t > first:
                _move_correlation(matrix, band, steps[t], weight, state, spread)
            if len(atoms):
                _write_atoms(work[1], future, t + 1 < last, atoms[written + t - first])
            for j in range(starts[t], starts[t + 1]):
                _multiply(work[1], per_row[j - base, 1], 1.0, work[2])
                _multiply(work[2], grid, 1.0, work[3])
                moments = work[4]
                moments[0] = _dot(work[1], per_row[j - base, 1])
                moments[1], moments[2] = _dot(work[2], grid), _dot(work[3], grid)
                add_curvatures(moments, 1, path, weight, curvatures, j)
            share = 1.0 / max(_dot(likelihood, predicted[own]), 1e-300)
            for k in range(0, size, WIDTH):
                density, fresh = load(predicted, own * size + k), load(likelihood, k) * share
                store(filtered, own * size + k, density * fresh)
                for c in range(shape + 1):
                    score = splat(0.0)
                    if c < shape:
                        for j in range(starts[t], starts[t + 1]):
                            score += design[column[c], j] * load(per_row, 2 * (j - base) * size + k)
                        if coordinate[c] > len(path):
                            score *= load(grid, k)
                        elif coordinate[c] > 0:
                            score *= path[coordinate[c] - 1]
                    change = load(predicted, c * size + k)
                    store(local, c * size + k, score * load(work, k) * weight)
                    store(predicted, c * size + k, change + 0.5 * score * density)
                    store(filtered, c * size + k, (change + score * density) * fresh)
                for c in range(shape):
                    score = load(local, c * size + k)
                    for d in range(shape + 1):
                        add(spread, (c * own + d) * WIDTH, score * load(predicted, d * size + k))
        for c in range(shape + 1):
            results[u, 2 + c] = _dot(filtered[c], per_time[last - 1 - first, _FUTURE])
            for d in range(c + 1):
                spread[c, d, 0] -= weight * results[u, 2 + c] * results[u, 2 + d] / (1 + (c == d))
        written += last - first


@inline
def _prepare(
    grid: Floats, rho: float, slot: int, built: Floats, matrices: Floats, bands: Ints
) -> None:
    if built[slot] != rho:
        built[slot] = rho
        build_transition(grid, rho, matrices[slot], bands[slot])


@routine
def _move_correlation(
    matrix: Floats, band: Ints, step: Floats, weight: float, state: Floats, spread: Floats
) -> None:
    """Add what the correlation's parameter does through one transition."""
    filtered, predicted, work = state[0], state[1], state[3]
    size, shape = work.shape[1], len(spread) - 1
    density = filtered[shape + 1]
    step_backward(matrix[1], band, work[0], work[2])
    step_backward(matrix[2], band, work[0], work[3])
    for d in range(shape + 1):
        spread[shape, d, 0] += weight * step[1] * _dot(work[2], filtered[d])
    second = step[1] * step[1] * _dot(work[3], density) + step[2] * _dot(work[2], density)
    spread[shape, shape, 0] += 0.5 * weight * second
    low, high = support(density)
    for k in range(0, size, WIDTH):
        total = splat(0.0)
        for i in range(max(band[size + k // WIDTH, 0], low), min(band[size + k // WIDTH, 1], high)):
            total += load(matrix, (size + i) * size + k) * density[i]
        add(predicted, shape * size + k, total * step[1])


@inline
def _write_atoms(posterior: Floats, future: Floats, followed: bool, atoms: Floats) -> None:
    for k in range(len(posterior)):
        atoms[0, k] = posterior[k]
        for power in range(1, 3):
            atoms[power, k] = atoms[power, k] / future[k] if followed and future[k] > 0.0 else 0.0

"""Newton's method on a table cut from a bivariate normal (Olsson 1979, Psychometrika 44).

A table's parameters are its row thresholds, its column thresholds and the correlation. Each run of
thresholds begins and ends at `FAR`, where every derivative is zero.
"""

import math

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints
from limen._numerics.compile import kernel, routine
from limen._numerics.special import INV_SQRT_2PI
from limen.liability.cells import FAR

_TINY = 1e-200  # a cell below this is worked in a smaller unit, before its parts underflow
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(6)  # that far out a tail is nearly exponential
_CONVERGED = 1e-6  # Newton's method squares the error, so a step this small leaves about 1e-12
_SETTLED = 1e-6  # a predicted fall in deviance this small is right to about 1e-9


@routine
def _tail(z: float, shift: float) -> float:
    """Phi(z) exp(shift), also where Phi alone would underflow."""
    if z > -30.0:
        return 0.5 * math.erfc(-z * math.sqrt(0.5)) * math.exp(shift)
    w = 1.0 / (z * z)
    series = 1.0 - w * (1.0 - 3.0 * w * (1.0 - 5.0 * w * (1.0 - 7.0 * w * (1.0 - 9.0 * w))))
    return math.exp(shift - 0.5 * z * z) * INV_SQRT_2PI * series / -z


@routine
def _edge(x: float, low: float, high: float, r: float, sd: float, log_unit: float) -> float:
    """The density at `X = x`, integrated over `low < Y < high`."""
    if abs(x) == FAR:
        return 0.0
    u, v, shift = (low - r * x) / sd, (high - r * x) / sd, -0.5 * x * x - log_unit
    return INV_SQRT_2PI * (_tail(min(v, -u), shift) - _tail(min(u, -v), shift))


@routine
def _exponent(x: float, y: float, r: float, sd: float) -> float:
    """The exponent of the bivariate density."""
    return -0.5 * (x * x + ((y - r * x) / sd) ** 2)


@routine
def _cell(quadrants: Floats, i: int, j: int) -> tuple[float, float]:
    """A cell's probability from the smallest quadrant that holds it, and that quadrant's."""
    best, smallest = 0, np.inf
    for k in range(4):
        whole = quadrants[k, i + 1 - k // 2, j + 1 - k % 2]
        if whole < smallest:
            best, smallest = k, whole
    q = quadrants[best]
    return abs((q[i + 1, j + 1] - q[i, j + 1]) - (q[i + 1, j] - q[i, j])), smallest


@routine
def _remote_cell(a: Floats, b: Floats, r: float, sd: float) -> tuple[float, float]:
    """A cell far from the ridge of a strong correlation: its probability, and the log of the unit.

    Each corner's quadrant that points away from the ridge is integrated by Laguerre's rule.
    """
    turn = math.copysign(1.0, a[0] + a[1] - r * (b[0] + b[1]))
    rho, total, log_unit = -abs(r), 0.0, -np.inf
    for s, t in np.ndindex(2, 2):
        log_unit = max(log_unit, _exponent(a[s], b[t], r, sd))
    for s, t in np.ndindex(2, 2):
        h, k = turn * a[s], -math.copysign(1.0, r) * turn * b[t]
        rate = (h - rho * k) / (sd * sd)
        for node in range(len(_NODES)):
            x = h + _NODES[node] / rate
            height = _tail((rho * x - k) / sd, _NODES[node] - 0.5 * x * x - log_unit)
            total += (1.0 if s == t else -1.0) * _WEIGHTS[node] * height / rate
    return INV_SQRT_2PI * abs(total), log_unit


@routine
def _derivatives(counts: Floats, point: Floats, quadrants: Floats, system: Floats) -> float:
    """The deviance. The upper triangle of `system` gets the information, and then the score."""
    rows, last, r = len(counts), len(point) - 1, point[-1]
    sd, total, deviance = math.sqrt((1.0 - r) * (1.0 + r)), counts.sum(), 0.0
    system[:] = 0.0
    for i, j in np.ndindex(counts.shape):
        n, k = float(counts[i, j]), rows + 1 + j
        a, b = point[i : i + 2], point[k : k + 2]
        if not (a[0] < a[1] and b[0] < b[1]):
            return np.inf
        if n == 0.0:
            continue
        (p, whole), log_unit = _cell(quadrants, i, j), 0.0
        if whole < _TINY:
            p, log_unit = _remote_cell(a, b, r, sd)
        deviance += 2.0 * n * (math.log(n / total / p) - log_unit)

        # A corner's density is the derivative of its quadrant in r, and in both thresholds at once.
        by_r = 0.0
        for s, t in np.ndindex(2, 2):
            density = math.exp(_exponent(a[s], b[t], r, sd) - log_unit) / (2.0 * math.pi * sd * p)
            density = density if s == t else -density
            u, v = (a[s] - r * b[t]) / (sd * sd), (b[t] - r * a[s]) / (sd * sd)
            by_r += density
            system[i + s, k + t] -= n * density
            system[last, last] -= n * density * (r / (sd * sd) + u * v)
            for place, pull in ((i + s, u), (k + t, v)):
                system[place, place] += n * density * r
                system[place, last] += n * density * pull
        places = (i, i + 1, k, k + 1, last)
        score = (
            -_edge(a[0], b[0], b[1], r, sd, log_unit) / p,
            _edge(a[1], b[0], b[1], r, sd, log_unit) / p,
            -_edge(b[0], a[0], a[1], r, sd, log_unit) / p,
            _edge(b[1], a[0], a[1], r, sd, log_unit) / p,
            by_r,
        )
        for s in range(5):
            system[places[s], last + 1] += n * score[s]
            for t in range(s, 5):
                system[places[s], places[t]] += n * score[s] * score[t]
    for place in range(last):
        system[place, place] += point[place] * system[place, last + 1]
    return deviance


@routine
def _eliminate_thresholds(system: Floats) -> float:
    """Solve for the thresholds in place, and give the fall in deviance that their step predicts.

    The last row is left with the profile's information and score; the last two columns with minus
    the thresholds' derivative in the correlation, and their step.
    """
    last, fall = len(system) - 1, 0.0
    for i in range(last):
        inverse = 1.0 / system[i, i] if system[i, i] > 0.0 else 0.0
        fall += system[i, last + 1] * inverse * system[i, last + 1]
        for j in range(i + 1, last + 1):
            factor = system[i, j] * inverse
            for k in range(j, last + 2):
                system[j, k] -= factor * system[i, k]
        for k in range(i + 1, last + 2):
            system[i, k] *= inverse
    for i in range(last - 1, -1, -1):
        for j in range(i + 1, last):
            system[i, last] -= system[i, j] * system[j, last]
            system[i, last + 1] -= system[i, j] * system[j, last + 1]
    return fall


@kernel
def newton_step(
    tables: Ints,
    counts: Floats,
    quadrants: Floats,
    hold_correlation: bool,
    trial: Floats,
    accepted: Floats,
    drift: Floats,
    profile: Floats,
    moving: Bools,
    system: Floats,
) -> None:
    """Judge each listed table's `trial`, and replace it by the next: a new step, or half the last.

    `profile` holds the deviance, its slope in the correlation and the information for that.
    """
    last = len(system) - 1
    for slot, table in enumerate(tables):
        point, base = trial[table], accepted[table]
        deviance = _derivatives(counts[table], point, quadrants[slot], system)
        slack = 1e-12 * counts[table].sum()  # the rounding in a deviance
        better = deviance <= profile[0, table] + slack and math.isfinite(deviance + system.sum())
        r, fall, change, largest = point[last], np.inf, 0.0, 0.0
        if better:
            fall = _eliminate_thresholds(system)
            information, score = system[last, last], system[last, last + 1]
            profile[1, table], profile[2, table] = -2.0 * score, information
            if not hold_correlation:  # only the thresholds' part of the likelihood is concave
                change = min(max(score / abs(information), -0.75 * (1.0 + r)), 0.75 * (1.0 - r))
        for i in range(last + 1):
            if better:
                base[i], drift[table, i] = point[i], -system[i, last] if i < last else 1.0
                point[i] += drift[table, i] * change + (system[i, last + 1] if i < last else 0.0)
            else:
                point[i] = 0.5 * (point[i] + base[i])
            largest = max(
                largest, abs(point[i] - base[i]) / (1.0 - r * r) ** (0.5 if i < last else 1.0)
            )
        moving[table] = largest > _CONVERGED and not (hold_correlation and fall < _SETTLED)
        if better:
            profile[0, table] = deviance if moving[table] else deviance - fall

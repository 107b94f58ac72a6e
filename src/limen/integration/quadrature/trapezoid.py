"""Lay trapezoid lattices on many one-dimensional, log-concave posteriors at once."""

import math
from collections.abc import Callable

import numpy as np

from limen._numerics.arrays import Floats, Ints, members, starts_of
from limen._numerics.special import LOG_SQRT_2PI
from limen.integration.quadrature.rule import Rule

LogPosterior = Callable[[Ints, Floats], Floats]  # of some of the posteriors, each at one place


def lay_lattices(
    log_posterior: LogPosterior, mode: Floats, width: Floats, rule: Rule, sd: float, blur: float
) -> tuple[Ints, Floats, Floats, Floats, Floats]:
    """Each node's posterior, place, log weight against a standard normal prior, and share; then
    each posterior's log integral. The guesses of `mode` and `width` are improved in place.

    The effect is `sd` times the place, and `blur` is a variance that softens the link's walls.
    """
    crowd = 1.5 * rule.crowd  # many like clusters make a steeper wall than one, however blurred
    wall = sd**2 / (1 / (rule.wall + crowd) + blur / crowd)
    centre, step, seen = _locate(log_posterior, mode, width, rule.bell, wall, 3 / (abs(sd) + 0.5))
    owner, z, height = _extend(log_posterior, centre, step, seen, width**-2, rule.depth)
    total = log_sum_by(owner, height, len(mode))
    share = np.exp(height - total[owner])
    kept = share > 0.1 * math.exp(-rule.depth)
    owner, z, share = owner[kept], z[kept], share[kept]
    spacing = np.log(step) - LOG_SQRT_2PI
    weight = spacing - np.log(np.bincount(owner, share))  # the rest stand in for those dropped
    return owner, z, weight[owner] - 0.5 * z**2, share, total + spacing


@np.errstate(divide="ignore")
def log_sum_by(owner: Ints, logs: Floats, size: int) -> Floats:
    """The log of the sum of the exponentials within each group; -inf for an empty one."""
    top = np.full(size, -np.inf)
    np.maximum.at(top, owner, logs)
    return top + np.log(np.bincount(owner, np.exp(logs - top[owner]), size))


def _locate(
    log_posterior: LogPosterior, mode: Floats, width: Floats, bell: float, wall: float, far: float
) -> tuple[Floats, Floats, Floats]:
    """Fit parabolas through three nodes until they straddle the mode at the right spacing."""
    n = len(mode)
    centre, step, seen = np.empty(n), np.empty(n), np.empty((n, 3))
    active, h = np.arange(n), 1 / np.sqrt(bell / width**2 + wall)
    for attempt in range(60):
        centre[active], step[active] = c, _ = mode[active], h
        z = c[:, None] + h[:, None] * (-1.0, 0.0, 1.0)
        seen[active] = f = log_posterior(np.repeat(active, 3), z.ravel()).reshape(-1, 3)
        bend = np.maximum((2 * f[:, 1] - f[:, 0] - f[:, 2]) / h**2, 1.0)
        move = (f[:, 2] - f[:, 0]) / (2 * h * bend)
        ideal = np.maximum(1 / np.sqrt(bell * bend + wall), 0.05 * h)
        trust = np.maximum(far, 2 * h) / (1 + 0.2 * attempt)
        mode[active], width[active] = c + move.clip(-trust, trust), 1 / np.sqrt(bend)
        slack = 1.04 + 0.01 * attempt
        again = (np.abs(move) > h) | (h > slack * ideal) | (h * slack < 0.8 * ideal)
        if not again.any():
            break
        active, h = active[again], ideal[again]
    return centre, step, seen


def _extend(
    log_posterior: LogPosterior,
    centre: Floats,
    step: Floats,
    seen: Floats,
    curvature: Floats,
    depth: float,
) -> tuple[Ints, Floats, Floats]:
    """Extend both ends of each lattice until the log-concave posterior is `depth` down.

    `seen` has the heights at each centre and a step either side. Returns every node's lattice,
    place and height.
    """
    n = len(centre)
    found = [
        (np.repeat(np.arange(n), 3), (centre + step * [[-1], [0], [1]]).T.ravel(), seen.ravel())
    ]
    owner, way = np.tile(np.arange(n), 2), np.repeat([-1.0, 1.0], n)
    last, before = np.concatenate([seen[:, 0], seen[:, 2]]), np.tile(seen[:, 1], 2)
    top, reached = seen.max(axis=1), np.ones(2 * n)
    stride = np.maximum(np.sqrt(2 * depth / curvature) / step - 1.5, 1.0)[owner].astype(np.int64)
    for turn in range(200):
        going = (last > before) | (2 * last - before - 0.5 * step[owner] ** 2 > top[owner] - depth)
        if not going.any():
            break
        owner, way, last, reached, stride = (a[going] for a in (owner, way, last, reached, stride))
        starts = starts_of(stride)
        item, end = members(starts, np.arange(len(owner)))
        unit = owner[end]
        z = centre[unit] + step[unit] * way[end] * (reached[end] + item - starts[end] + 1)
        height = log_posterior(unit, z)
        found.append((unit, z, height))
        np.maximum.at(top, unit, height)
        before, last = np.where(stride > 1, height[starts[1:] - 2], last), height[starts[1:] - 1]
        reached, stride = reached + stride, np.full(len(owner), 1 + turn // 2)
    unit, z, height = map(np.concatenate, zip(*found, strict=True))
    return unit, z, height

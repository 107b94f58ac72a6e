"""Find a mixture likelihood's highest maximum, starting from the normal model's."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from limen._numerics.arrays import Floats, sum_by
from limen.errors import LimenError, require_choice
from limen.estimation.estimate import Estimate
from limen.estimation.mixed import as_normal, climb, estimate_mixed, height, no_surer_than
from limen.estimation.newton import Point
from limen.estimation.penalty import Penalty
from limen.integration.mixed_problem import MixedProblem
from limen.integration.quadrature.mixed import Mixing
from limen.terms import Grouped, Term
from limen.terms.distributions import (
    DISTRIBUTIONS,
    Components,
    Distribution,
    MassPoints,
    make_distribution,
)

MOST_POINTS = 12
_WORTHWHILE = 0.01  # the gain in log-likelihood for which a point is added
_ROWS = 8_000  # on which to try the starts of a larger sample


def is_random_intercept(terms: tuple[Term, ...]) -> bool:
    """Whether a model may have another distribution than the normal."""
    return len(terms) == 1 and isinstance(terms[0], Grouped) and terms[0].effects == ("Intercept",)


def check_distribution(name: str, terms: tuple[Term, ...], exact: bool = True) -> None:
    """Refuse a distribution that is unknown, or that the terms or the method cannot have."""
    require_choice("distribution", name, DISTRIBUTIONS)
    if name != "normal" and not (is_random_intercept(terms) and exact):
        raise LimenError(
            f"distribution={name!r} needs one random intercept, such as (1 | id), as the only "
            'random term, and quadrature. Use distribution="normal" for this model.'
        )


def estimate_distribution(normal: Estimate, name: str) -> tuple[Estimate, Distribution]:
    """Refit a random-intercept model under a named distribution, which is also returned."""
    problem, penalty = normal.integrator.problem, normal.penalty
    family, beta, sd = make_distribution(name), normal.theta[:-1], abs(float(normal.theta[-1]))
    count = 5 if len(problem.sample) > 2 * _ROWS else 9  # refined once the top is near
    rough = family if family.exact else replace(family, count=count)
    integrator = Mixing(MixedProblem.around(problem, rough))
    shapes = family.starts(max(sd, 0.3 * math.sqrt(problem.link.error_variance)))
    starts = [np.append(beta, psi) for psi in shapes]
    if family.exact:
        start = _explore(integrator, starts, penalty, sd)
    else:  # one shape parameter, and one maximum
        start = max(starts, key=integrator.value) if len(starts) > 1 else starts[0]
    found = estimate_mixed(integrator, start, penalty)
    if isinstance(family, MassPoints):
        found, family = no_surer_than(found, normal), integrator.problem.distribution
        if family.count == MOST_POINTS:
            note = f"The search for mass points stopped at its limit of {MOST_POINTS}."
            found = replace(found, notes=(*found.notes, note))
    elif height(found) < height(normal) + 2e-3:
        found = as_normal(integrator, normal)
    return found, family


def _explore(
    integrator: Mixing, starts: list[Floats], penalty: Penalty | None, sd: float
) -> Floats:
    """The best of several maxima, looked for in a part of the data if they are large."""
    problem, trial = integrator.problem, integrator
    codes = problem.sample.rows.terms[0].codes
    if (every := min(len(codes) // _ROWS, len(integrator.weights) // 100) | 1) > 1:
        trial = Mixing(problem.subset(np.flatnonzero(codes % every == 0)))  # type: ignore[arg-type]
    points = [climb(trial, start, penalty, tolerance=0.05) for start in starts]
    if isinstance(problem.distribution, MassPoints):
        points = [_add_points(trial, points[0], penalty, sd)]
        if trial is not integrator:
            integrator.problem = MixedProblem.around(problem, trial.problem.distribution)
            best = climb(integrator, points[0].peak, penalty, tolerance=0.05)
            points = [_add_points(integrator, best, penalty, sd)]
    return max((point.peak for point in points), key=integrator.value)


def _add_points(integrator: Mixing, best: Point, penalty: Penalty | None, sd: float) -> Point:
    """Add a point wherever the likelihood most wants one, until none is worth adding."""
    p, copies = integrator.problem.rank, integrator.weights
    unit = math.sqrt(integrator.problem.link.error_variance)
    for _ in range(2 * MOST_POINTS):
        before, theta = integrator.problem, best.peak
        weight, mean, _sd = before.distribution.mixture(theta[p:])
        if len(mean) == MOST_POINTS:
            break
        grid = np.linspace(-1, 1, 25)
        grid = (3 * sd + 0.5 * unit) * grid + 2 * unit * grid**9
        places = np.append(mean, grid)
        logs = integrator.log_likelihoods(theta, Components(places, places, 0 * places))
        current = np.logaddexp.reduce(logs[: len(mean)] + np.log(weight)[:, None], axis=0)
        excess = np.expm1(np.minimum(logs[len(mean) :] - current, 300))
        shares = np.geomspace(0.2, 0.5 / copies.sum(), 8)
        gains = np.array([np.log1p(share * excess) @ copies for share in shares])
        s, g = np.unravel_index(gains.argmax(), gains.shape)
        if gains[s, g] < 0.02 * _WORTHWHILE:
            break
        more = np.append(weight * (1 - shares[s]), shares[s]), np.append(mean, grid[g])
        point = _climb_from(integrator, theta[:p], *more, penalty)
        weight, mean, _sd = integrator.problem.distribution.mixture(point.peak[p:])
        fewer = _merged(weight, mean, 0.02 * unit, 0.02 / copies.sum())
        if 1 < len(fewer[0]) < len(mean):
            point = _climb_from(integrator, point.peak[:p], *fewer, penalty)
        if point.height < best.height + _WORTHWHILE:
            integrator.problem = before
            break
        best = point
    return best


def _climb_from(
    integrator: Mixing, beta: Floats, weight: Floats, mean: Floats, penalty: Penalty | None
) -> Point:
    order = np.argsort(-weight)  # measure from the best determined point
    integrator.problem = MixedProblem.around(integrator.problem, MassPoints(len(mean)))
    start = np.append(beta, MassPoints.at(weight[order], mean[order]))
    return climb(integrator, start, penalty, tolerance=0.05)


def _merged(weight: Floats, mean: Floats, gap: float, least: float) -> tuple[Floats, Floats]:
    """Join points that coincide, and drop those of no weight."""
    order = np.argsort(mean)
    order = order[weight[order] > least]
    group = np.cumsum(np.diff(mean[order], prepend=mean[order[0]]) > gap).astype(np.int64)
    total = sum_by(group, weight[order], group[-1] + 1)
    return total, np.bincount(group, (weight * mean)[order]) / total

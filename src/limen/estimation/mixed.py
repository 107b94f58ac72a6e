"""Climb to a mixture likelihood's nearest maximum, and say what is degenerate there."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from limen._numerics.arrays import Bools, Floats
from limen.estimation.estimate import Estimate, penalised, refine
from limen.estimation.identification import check_finite
from limen.estimation.newton import Point, maximise
from limen.estimation.penalty import Penalty
from limen.integration.integrator import Evaluation
from limen.integration.mixed_problem import MixedProblem
from limen.integration.quadrature.mixed import Mixing

_LARGE = 20_000  # rows


def climb(
    integrator: Mixing,
    start: Floats,
    penalty: Penalty | None,
    tolerance: float,
    held: Bools | None = None,
    evaluation: Evaluation | None = None,
) -> Point:
    """The nearest maximum."""
    objective, problem = partial(penalised, integrator, penalty), integrator.problem

    def guard(theta: Floats) -> None:
        width = np.abs(problem.distribution.mixture(theta[problem.rank :]).sd).min()
        check_finite(problem, np.full(len(theta), width))

    # Many shapes fit nearly alike, and on large data the crawl among them is slow.
    negligible = 0.01 if len(problem.sample) > _LARGE else 0.0
    return maximise(
        objective,
        start,
        problem.bounds,
        held=held,
        tolerance=tolerance,
        guard=guard,
        evaluation=evaluation,
        negligible=negligible,
    )


def height(found: Estimate) -> float:
    """The log-likelihood, plus any penalty."""
    return found.loglik + (found.penalty(found.theta).value if found.penalty else 0.0)


def estimate_mixed(integrator: Mixing, start: Floats, penalty: Penalty | None) -> Estimate:
    """The estimate near `start`, with the quadrature refined until it stops moving."""
    problem, tolerance = integrator.problem, 0.5 * integrator.tolerance
    p, (lower, upper), held = problem.rank, problem.bounds, np.zeros(len(start), dtype=bool)
    point = climb(integrator, start, penalty, tolerance)
    if problem.distribution.reported(point.peak[p:])[0] < 3e-3:
        held[p:], start = True, np.append(point.peak[:p], problem.distribution.plainest(0.0))
        point = climb(integrator, start, penalty, tolerance, held)
    objective, again = (
        partial(penalised, integrator, penalty),
        partial(climb, integrator, penalty=penalty),
    )
    point, error = refine(integrator, objective, again, point, held, plateaus=True)
    theta, hessian = point.peak, point.evaluation.hessian
    held = held | (theta <= lower + 1e-12) | (theta >= upper - 1e-12)
    curvature, axes = np.linalg.eigh(-hessian[~held][:, ~held])
    root = np.zeros((len(theta), len(curvature)))
    root[~held] = axes / np.sqrt(np.maximum(np.abs(curvature), 1e-5))
    extra = integrator.ridge(theta).value + (penalty(theta).value if penalty else 0.0)
    loglik, notes = float(point.height - extra), _describe(problem, theta, held, root)
    converged = bool(point.converged)
    return Estimate(integrator, penalty, theta, loglik, held, root, converged, error, notes)


def as_normal(integrator: Mixing, normal: Estimate) -> Estimate:
    """The normal model's estimate as a member of another family, with its shape held."""
    family, label = integrator.problem.distribution, integrator.problem.charts[0].term.label
    theta = np.append(normal.theta[:-1], family.plainest(float(normal.theta[-1])))
    more = len(family.parameters)
    note = f"No {family.title} fits the effects of {label} better than one normal does."
    return replace(
        normal,
        integrator=integrator,
        theta=theta,
        held=np.append(normal.held, [True] * more),
        root=np.pad(normal.root, ((0, more), (0, 0))),
        notes=normal.notes or (note,),
    )


def no_surer_than(found: Estimate, normal: Estimate) -> Estimate:
    """Raise the coefficients' covariance to the normal model's, where it is clearly below it.

    The information treats a few mass points as the truth. Well-measured clusters then seem to fix
    the effects of their own covariates, though the normal is among the distributions allowed.
    """
    p = normal.integrator.problem.rank
    usual = np.linalg.cholesky(normal.root[:p] @ normal.root[:p].T)
    relative = np.linalg.solve(usual, found.root[:p])
    ratio, axes = np.linalg.eigh(relative @ relative.T)
    if not (short := ratio < 0.8).any():
        return found
    more = np.zeros((len(found.theta), short.sum()))
    more[:p] = usual @ axes[:, short] * np.sqrt(1 - ratio[short])
    note = (
        "Mass points understate the uncertainty of cluster-level effects, so some standard errors "
        "were raised to the normal model's. They may still be too small; a bootstrap is safer."
    )
    root = np.linalg.qr(np.hstack([found.root, more]).T)[1].T
    return replace(found, root=root, notes=(*found.notes, note))


def _describe(problem: MixedProblem, theta: Floats, held: Bools, root: Floats) -> tuple[str, ...]:
    p, family, label = problem.rank, problem.distribution, problem.charts[0].term.label
    values = family.reported(theta[p:])
    if not values[0]:
        return (f"The variance of {label} is estimated at zero.",)
    if held.any():
        kind = family.parameters[0].kind
        return (f"For {label} the {kind} is {values[1]:.3g}, the limit of the {family.title}.",)
    error = np.linalg.norm(problem.jacobian(theta)[-len(values)] @ root)
    weight, mean, _ = family.mixture(theta[p:])
    unit = math.sqrt(problem.link.error_variance)
    if error > 0.5 * values[0] and np.abs(mean).max() > 3 * unit and weight.max() < 1:
        return (
            f"Some levels of {label} may never or always have the event, so the data do not say "
            "how far out their effects lie. The standard deviation, the intercept and typical "
            "probabilities depend on that; population averages do not.",
        )
    return ()

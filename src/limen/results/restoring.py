"""The likelihood of a model that was loaded or imported, set up again at its parameters."""

from __future__ import annotations

import numpy as np

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.estimation import boundary
from limen.estimation.estimate import Estimate
from limen.estimation.identification import check_cluster_weights
from limen.estimation.penalty import Penalty
from limen.formula import Design
from limen.integration.choice import choose_integrator
from limen.integration.clusters import rescaled
from limen.integration.integrator import Integrator
from limen.integration.mixed_problem import MixedProblem
from limen.integration.problem import Problem
from limen.integration.quadrature.mixed import Mixing
from limen.model.structure import Structure

_REFINEMENTS = 6


def has_response(design: Design | None) -> bool:
    """Whether there are rows, and an outcome in them."""
    return design is not None and not np.isnan(design.sample.successes[0])


def restore(
    structure: Structure,
    parameters: Floats,
    covariance_root: Floats | None,
    design: Design,
    options: dict,
) -> Estimate:
    """What fitting would have left, without moving the parameters."""
    problem = Problem.of(rescaled(design.sample), structure.link, structure.terms)
    check_cluster_weights(problem)
    method, solver = options.get("method", "auto"), options.get("solver", "auto")
    integrator: Integrator
    if structure.distribution:
        problem = MixedProblem.around(problem, structure.distribution)
        integrator = Mixing(problem)
    else:
        integrator = choose_integrator(problem, method, solver)
    theta = problem.working(parameters)
    for chart, span in zip(problem.charts, structure.spans, strict=True):
        if chart.shape and parameters[span][-1] < 0 <= chart.reported(theta)[-1]:
            raise LimenError(
                f"{chart.term.label} has a negative rho, which needs times that are a few whole "
                "units apart."
            )
    evaluation, shift = integrator.evaluate(theta), 0.0
    for _ in range(_REFINEMENTS):
        if not np.isfinite(evaluation.value):
            raise LimenError("The likelihood cannot be computed at these parameters.")
        covariance = np.linalg.pinv(-evaluation.hessian, hermitian=True).astype(float)
        if not integrator.refine(theta, covariance):
            break
        before, evaluation = evaluation, integrator.evaluate(theta)
        pull = evaluation.gradient - before.gradient
        shift = float(np.sqrt(abs(pull @ covariance @ pull)))
        if integrator.settled(shift, abs(evaluation.value - before.value)):
            break
    held = boundary.snap(problem, theta, evaluation.hessian)[1]
    held |= (theta <= problem.bounds[0] + 1e-9) | (theta >= problem.bounds[1] - 1e-9)
    return Estimate(
        integrator,
        Penalty.of(problem, options.get("penalty")),
        theta,
        float(evaluation.value),
        boundary.hold_vague_shapes(problem, evaluation.hessian, held),
        _working_root(problem, theta, covariance_root),
        True,
        float(integrator.error(shift)),
        (),
    )


def _working_root(problem: Problem, theta: Floats, root: Floats | None) -> Floats:
    """The same directions, column for column, in working coordinates."""
    if root is None:
        return np.zeros((len(theta), 0))
    p = len(problem.fixed.basis)
    jacobian = problem.jacobian(theta)[p:, problem.rank :]
    size = np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300  # rows differ in their units
    rest = np.linalg.pinv(jacobian / size, rcond=1e-7) @ (root[p:] / size * (size > 1e-300))
    return np.vstack([problem.fixed.inverse @ root[:p], rest])

"""Maximise the likelihood, refining the integrator until the estimates stop moving."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from limen._numerics.arrays import Bools, Floats
from limen.estimation import boundary
from limen.estimation.identification import check_finite
from limen.estimation.newton import Point, maximise, newton_point
from limen.estimation.penalty import Penalty
from limen.estimation.search import search
from limen.integration.integrator import Evaluation, Integrator

_REFINEMENTS = 6


@dataclass(frozen=True, eq=False)
class Estimate:
    """A maximum in working coordinates. `root @ root.T` is the inverse information."""

    integrator: Integrator
    penalty: Penalty | None
    theta: Floats
    loglik: float
    held: Bools  # on a boundary, or undetermined
    root: Floats
    converged: bool
    error: float
    notes: tuple[str, ...]

    def objective(self, theta: Floats) -> Evaluation:
        """What was maximised: the log-likelihood, plus any penalty."""
        return penalised(self.integrator, self.penalty, theta)

    @cached_property
    def top(self) -> Evaluation:
        """The objective at `theta`. The optimiser stops a short step before it."""
        return self.objective(self.theta)


def penalised(integrator: Integrator, penalty: Penalty | None, theta: Floats) -> Evaluation:
    """The log-likelihood, plus any penalty."""
    evaluation = integrator.evaluate(theta)
    return evaluation + penalty(theta) if penalty else evaluation


def estimate(
    integrator: Integrator, start: Floats, penalty: Penalty | None = None, *, warm: bool = False
) -> Estimate:
    """Find the maximum from `start`. A `warm` start is taken to be near it."""
    problem = integrator.problem
    objective = partial(penalised, integrator, penalty)
    climb = partial(
        maximise, objective, bounds=problem.bounds, guard=partial(check_finite, problem)
    )
    rough = partial(climb, tolerance=0.3 * integrator.tolerance)
    point = search(integrator, rough, start, rehearse=not warm and not penalty)
    point, shift = refine(integrator, objective, climb, point)
    point, held, notes = _settle(integrator, objective, climb, point)
    theta, hessian = point.peak, point.evaluation.hessian
    return Estimate(
        integrator,
        penalty,
        theta,
        float(point.height - (penalty(theta).value if penalty else 0.0)),
        held,
        boundary.covariance_root(problem, theta, hessian, held),
        bool(point.converged),
        float(integrator.error(shift)),
        (*notes, *boundary.describe(problem, theta, held)),
    )


def refine(
    integrator: Integrator,
    objective: Callable[[Floats], Evaluation],
    climb: Callable[..., Point],
    point: Point,
    held: Bools | None = None,
    plateaus: bool = False,
) -> tuple[Point, float]:
    """The maximum under the last rule, and how many standard errors that rule moved it.

    A long step that gains nothing is followed to its end, unless `plateaus` are expected.
    """
    problem, shift = integrator.problem, 0.0
    for _ in range(_REFINEMENTS):
        theta, hessian = point.peak, point.evaluation.hessian
        refined = integrator.refine(theta, np.linalg.pinv(-hessian, hermitian=True).astype(float))
        evaluation = objective(theta)
        change = abs(evaluation.value - point.height) - plateaus * point.evaluation.noise
        point = newton_point(theta, evaluation, problem.bounds, held)
        short, slack = np.linalg.norm(point.step) < 0.01, 1.0 if plateaus else 0.5
        if point.distance < slack * integrator.tolerance and (short or plateaus):
            point = Point(theta, evaluation, point.step * short, point.distance, True)
        else:
            tolerance = (0.5 if plateaus else 0.1) * integrator.tolerance
            point = climb(theta, held=held, evaluation=evaluation, tolerance=tolerance)
        moved = point.peak - theta
        shift = math.sqrt(abs(moved @ hessian @ moved)) * refined
        if not refined or integrator.settled(shift, change):
            break
    return point, shift


def _settle(
    integrator: Integrator,
    objective: Callable[[Floats], Evaluation],
    climb: Callable[..., Point],
    point: Point,
) -> tuple[Point, Bools, list[str]]:
    """Put boundary estimates exactly on the boundary, and hold what the data do not determine."""
    problem, notes = integrator.problem, list[str]()
    slack = 1e-3 + point.evaluation.noise
    theta, held = boundary.snap(problem, point.peak, point.evaluation.hessian)
    held = boundary.hold_vague_shapes(problem, point.evaluation.hessian, held)
    if not held.any():
        return point, held, notes
    snapped = climb(theta, held=held)
    if snapped.height < point.height - slack:
        return point, np.zeros_like(held), notes
    for chart in problem.charts:
        # A series or field whose shape has degenerated may only be repeating another term.
        if (
            chart.shape
            and held[chart.entries.stop]
            and theta[chart.first]
            and len(problem.charts) > 1
        ):
            without, also = snapped.peak.copy(), held.copy()
            for other in problem.charts:
                also[other.entries] = False
                without[other.first] = math.hypot(without[other.first], 0.3)
            without[chart.first], also[chart.span] = 0.0, True
            simpler = climb(without, held=also)
            if simpler.height > point.height - slack:
                theta, held = boundary.snap(problem, simpler.peak, simpler.evaluation.hessian)
                snapped = climb(theta, held=held)
                notes.append(
                    f"{chart.term.label} cannot be told apart from the other random terms, which "
                    "take its variance."
                )
    return snapped, held, notes

"""The boundary at which a series leaves nothing to the link's independent error.

With one outcome at each time, the data show only the error's share of the liability's variance,
and the likelihood is smooth in that share down to zero. There the series' standard deviation and
the coefficients are infinite, but their ratios are not: see `terms.error_free`.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from limen._numerics.arrays import Floats
from limen.errors import IdentificationError, LimenError
from limen.estimation.estimate import Estimate, find_maximum
from limen.estimation.identification import NotIdentified, Unbounded, check_finite
from limen.estimation.newton import maximise
from limen.estimation.penalty import Objective, Penalty
from limen.families import get_link
from limen.integration.choice import choose_integrator
from limen.integration.problem import Problem
from limen.terms.error_free import without_error

# In standard deviations of the link's error. A climb stops to look at the limit once it passes
# the first, because the filter's cost grows as their square; the second shows the slope there.
_LARGE, _PROBE = 4.0, 6.0
_REACH = 1.0  # standard errors of the share, within which a finite maximum may be a lower one
_TIE = 1e-3  # in log-likelihood


def series_at_risk(problem: Problem, penalty: Penalty | None) -> int | None:
    """The series that could replace the error, if one could.

    An offset or a prior fixes the scale, and two outcomes at one time show the error itself.
    """
    sample = problem.sample
    series = [t for t, term in enumerate(problem.terms) if not term.independent_nodes]
    if len(series) != 1 or not problem.terms[series[0]].markov:
        return None
    if sample.rows.offset.any() or (
        penalty and (penalty.effects.any() or penalty.precisions.any())
    ):
        return None
    single = len(problem.nodes(series[0])) == len(sample) and (sample.weighted_trials == 1).all()
    return series[0] if single else None


def highest_maximum(objective: Objective, t: int, start: Floats) -> Estimate:
    """The higher of the finite maximum and the limit in which series `t` replaces the error."""
    problem, passed = objective.integrator.problem, list[Floats]()
    working, unit = problem.random[t], math.sqrt(problem.link.error_variance)

    def guard(theta: Floats) -> None:
        if (sd := working.sd(theta)) > _LARGE * unit:
            passed.append(theta)
            raise Unbounded(t, theta, sd)
        check_finite(problem, theta)

    finite = None
    try:
        finite = find_maximum(objective, start, guard=guard)
        if finite.converged and not passed and not _within_reach(finite, t):
            return finite
        reached = passed[0] if passed else finite.theta
    except (Unbounded, NotIdentified) as error:
        reached = start if error.theta is None else error.theta
    try:
        limit = Limit(problem, t).maximum(reached)
    except LimenError:  # it cannot be integrated beside the other terms, or is no estimate either
        return finite if finite and not passed else find_maximum(objective, reached)
    if finite is None or not finite.converged or finite.height < limit.height + _TIE:
        with contextlib.suppress(IdentificationError):
            if (inside := _higher_inside(objective, t, limit)) is not None:
                other = find_maximum(objective, inside, warm=True)
                finite = other if other.converged else finite
    if finite is None or not finite.converged:
        return limit
    # A variance of zero is also the limit with no correlation, and is the plainer account.
    margin = _TIE if working.sd(finite.theta) > _LARGE * unit else -_TIE
    return finite if finite.height > limit.height + margin or not limit.converged else limit


@dataclass(frozen=True)
class Limit:
    """The limit of a `finite` problem in which series `t` replaces the error."""

    finite: Problem
    t: int

    def maximum(self, theta: Floats) -> Estimate:
        """Climb from the like of the finite problem's `theta`."""
        finite, t = self.finite, self.t
        series, terms = finite.random[t], list(finite.terms)
        terms[t] = without_error(series.term)
        family = replace(finite.family, link=get_link("probit"))
        problem = replace(finite, family=family).with_terms(tuple(terms), learn=True)
        total = series.sd(theta) ** 2 + finite.link.error_variance
        near = series.correlation(theta, np.array([series.decay[0].unit]))[0][0]
        start = np.delete(theta, series.first) / math.sqrt(total)
        start[series.first] = math.acos(near * series.sd(theta) ** 2 / total)
        for other in (own for own in problem.random if own.term.effects):
            start[other.span] = other.off_boundary(start, start == 0, 0.3)
        found = find_maximum(
            Objective(choose_integrator(problem), None), start.clip(*problem.bounds)
        )
        link = finite.link.name
        note = (
            f"The likelihood is highest with no independent error beside {series.term.label}, a "
            "boundary at which its standard deviation is infinite. So the estimates are on the "
            "scale where the series has variance one"
            + (
                f", and the model is a probit: no {link} error is left."
                if link != "probit"
                else "."
            )
        )
        return replace(found, notes=(note, *found.notes))


def _within_reach(found: Estimate, t: int) -> bool:
    """Whether the error's share is too poorly known to rule out zero."""
    working, variance = found.problem.random[t], found.problem.link.error_variance
    sd, error = working.sd(found.theta), np.linalg.norm(found.root[working.first])
    return bool(2 * sd * error * _REACH > sd**2 + variance or found.held[working.span].any())


def _higher_inside(objective: Objective, t: int, limit: Estimate) -> Floats | None:
    """A start for a finite maximum, if the profile likelihood rises as the share leaves zero.

    That is judged from the parabola through the limit, and the height and slope at one share.
    """
    problem = objective.integrator.problem
    series, angles = problem.random[t], limit.problem.random[t]
    j, sd = series.first, _PROBE * math.sqrt(problem.link.error_variance)
    theta = np.insert(limit.start_nearby() * sd, j, sd)
    theta[j + 1] = series.decay[0].from_reported(angles.reported(limit.theta)[0])
    held = np.arange(len(theta)) == j
    point = maximise(
        objective, theta.clip(*problem.bounds), problem.bounds, held=held, tolerance=0.02
    )
    gain = point.height - limit.height
    slope = -0.5 * sd * point.evaluation.moved(point.step).gradient[j]  # times the share
    return point.peak if gain > 0 or 2 * gain - slope > _TIE else None

"""Limits for the variance parameters whose Wald intervals would mislead."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import chdtri

from limen.estimation.degrees_of_freedom import quantile
from limen.estimation.estimate import Estimate
from limen.estimation.few_clusters import count_levels
from limen.estimation.profile import profile_limits

Limits = dict[int, tuple[float, float]]  # by position among the reported parameters

# A standard error on the scale of the interval. Below it, profile and Wald limits agree to about
# a quarter of a standard error.
_PRECISE = 1 / 15
_AFFORDABLE = 100_000  # `Integrator.cost` times parameters, for profiles of under a second


@np.errstate(all="ignore")
def variance_limits(found: Estimate, adjusted: Estimate | None, conf_level: float) -> Limits:
    """Profile limits on a boundary, or within one standard error of a variance of zero.

    Given the `adjusted` maximum, they come from the adjusted likelihood, and are found for every
    parameter that is not precisely estimated: by its profile, or else in closed form.
    """
    problem, limits = found.problem, Limits()
    shift = len(problem.fixed.basis) - problem.rank
    # A lattice needs more nodes along each effect as its standard deviation grows.
    widths = (np.linalg.norm(own.factor(found.theta), axis=1).clip(1.0) for own in problem.random)
    work = found.integrator.cost * math.prod(map(np.prod, widths)) * (problem.size - problem.rank)
    for working in problem.random if problem.normal else ():
        values = working.reported(found.theta)
        errors = np.linalg.norm(working.jacobian(found.theta) @ found.root[working.span], axis=1)
        for k, own in enumerate(working.term.parameters):
            j, scale, value = shift + working.first + k, own.domain.scale, values[k]
            if not values[list(own.needs)].all():
                continue
            weak = errors[k] == 0 or (own.is_sd and value < errors[k])
            vague = adjusted and errors[k] > _PRECISE * scale.slope(scale.forward(value))
            if not (weak or vague):
                continue
            if adjusted and work > _AFFORDABLE and not adjusted.held[working.span].any():
                low, high = _approximate_limits(adjusted, j, conf_level)
            elif weak or work <= _AFFORDABLE:
                low, high = profile_limits(adjusted or found, j, conf_level)
            else:
                continue
            limits[j] = float(np.fmin(low, value)), float(np.fmax(high, value))
    return limits


def _approximate_limits(adjusted: Estimate, index: int, conf_level: float) -> tuple[float, float]:
    """Limits for a term's reported parameter that cost no evaluation of the likelihood.

    A variance plus the sampling variance of its levels' effects is a multiple of a chi-square on
    about as many degrees of freedom as there are levels, exactly so in a balanced linear model.
    """
    problem, theta = adjusted.problem, adjusted.theta
    j = index - len(problem.fixed.basis) + problem.rank
    t, working = next((t, own) for t, own in enumerate(problem.random) if j < own.span.stop)
    own, value = working.term.parameters[k := j - working.first], working.reported(theta)[k]
    error = float(np.linalg.norm(working.jacobian(theta)[k] @ adjusted.root[working.span]))
    df = count_levels(problem, t) - 1
    if not own.is_sd:
        low, high = own.domain.wald_interval(
            value, float(quantile(conf_level, df or np.inf)) * error
        )
        return low, high
    df = max(df, 0.5 * (value / error) ** 2)
    ratios = df / chdtri(df, 0.5 + np.array([-0.5, 0.5]) * conf_level)
    low, high = np.sqrt(np.maximum(value**2 + error * value * math.sqrt(2 * df) * (ratios - 1), 0))
    return low, high

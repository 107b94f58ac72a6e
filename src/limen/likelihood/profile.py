"""Profile-likelihood limits for any reported parameter."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy.special import ndtri

from limen.likelihood.mixing.problem import MixedProblem
from limen.likelihood.optimiser.estimate import Estimate
from limen.likelihood.optimiser.walk import walk


def profile_limits(estimate: Estimate, index: int, conf_level: float = 0.95) -> tuple[float, float]:
    """The lower and upper limit for entry `index` of the reported parameters."""
    problem, theta = estimate.integrator.problem, estimate.theta
    p, cutoff = len(problem.fixed.basis), float(ndtri(0.5 + conf_level / 2))
    j = index - p + problem.rank
    if index < p:
        row = np.append(problem.fixed.basis[index], np.zeros(problem.size - problem.rank))
        scale = float(np.linalg.norm(row @ estimate.root))
        search = partial(walk, estimate, lambda at: float(row @ at), row, theta, scale, cutoff)
        return search(-math.inf), search(math.inf)
    if isinstance(problem, MixedProblem):
        scale = float(np.linalg.norm(problem.jacobian(theta)[index] @ estimate.root)) or 0.1
        start, own = theta.copy(), slice(problem.rank, problem.size)
        centre = problem.reported(theta)[index]
        if not centre:
            start[own] = problem.distribution.starts(0.1)[0]
        search = partial(
            walk, estimate, lambda at: problem.reported(at)[index], own, start, scale, cutoff
        )
        return search(0.0, centre), search(math.inf, centre)
    chart = next(chart for chart in problem.charts if j < chart.span.stop)
    start = theta.copy()  # a step off any boundary, where the slope is zero
    start[chart.entries] += 0.1 * estimate.held[chart.entries] * (chart.row == chart.column)
    if chart.shape and j == chart.entries.stop:
        row, (lowest, highest) = np.eye(problem.size)[j], chart.shape.domain
        start[j] = chart.shape.working(chart.shape.reported(theta[j]))
        scale = min(float(np.linalg.norm(estimate.root[j])) or 0.2, 0.5)
        search = partial(walk, estimate, lambda theta: theta[j], row, start, scale, cutoff)
        low, high = sorted(chart.shape.limit(search(end)) for end in (lowest, highest))
        return low, high
    k, q = j - chart.first, len(chart.basis)

    def limit(k: int, end: float) -> float:
        guess = 0.1 * float(np.linalg.norm(chart.basis[k])) if k < q else 0.1
        row = problem.jacobian(theta)[index - j + chart.first + k]
        scale = float(np.linalg.norm(row @ estimate.root))
        scale = min(scale, 5 * guess) if scale > 1e-4 * guess else guess
        centre, entries = chart.reported(theta)[k], chart.entries
        search = partial(walk, estimate, lambda at: chart.reported(at)[k], entries, start, scale)
        # With correlated effects the spring makes a curved valley, where a climb stops early.
        return search(cutoff, end, centre, 0.001 if len(chart.row) > q else 0.02)

    if k < q:
        return limit(k, 0.0), limit(k, math.inf)
    # Beside a variance of zero every correlation fits alike, and the search would stall there.
    if any(limit(int(side[k - q]), 0.0) == 0 for side in np.triu_indices(q, 1)):
        return -1.0, 1.0
    return limit(k, -1.0), limit(k, 1.0)

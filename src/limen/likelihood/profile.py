"""Profile-likelihood limits for any reported parameter."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from limen.arrays import Floats
from limen.errors import IdentificationError
from limen.likelihood.identification import check_finite
from limen.likelihood.integrator import Evaluation
from limen.likelihood.mixing.problem import MixedProblem
from limen.likelihood.optimiser.estimate import Estimate
from limen.likelihood.optimiser.newton import maximise


def profile_limits(estimate: Estimate, index: int, conf_level: float = 0.95) -> tuple[float, float]:
    """The lower and upper limit for entry `index` of the reported parameters."""
    problem, theta = estimate.integrator.problem, estimate.theta
    p, cutoff = len(problem.fixed.basis), float(ndtri(0.5 + conf_level / 2))
    j = index - p + problem.rank
    if index < p:
        row = np.append(problem.fixed.basis[index], np.zeros(problem.size - problem.rank))
        scale = float(np.linalg.norm(row @ estimate.root))
        search = partial(_search, estimate, lambda at: float(row @ at), row, theta, scale, cutoff)
        return search(-math.inf), search(math.inf)
    if isinstance(problem, MixedProblem):
        scale = float(np.linalg.norm(problem.jacobian(theta)[index] @ estimate.root)) or 0.1
        start, own = theta.copy(), slice(problem.rank, problem.size)
        centre = problem.reported(theta)[index]
        if not centre:
            start[own] = problem.distribution.starts(0.1)[0]
        search = partial(
            _search, estimate, lambda at: problem.reported(at)[index], own, start, scale, cutoff
        )
        return search(0.0, centre), search(math.inf, centre)
    chart = next(chart for chart in problem.charts if j < chart.span.stop)
    start = theta.copy()  # a step off any boundary, where the slope is zero
    start[chart.entries] += 0.1 * estimate.held[chart.entries] * (chart.row == chart.column)
    if chart.shape and j == chart.entries.stop:
        row, (lowest, highest) = np.eye(problem.size)[j], chart.shape.domain
        start[j] = chart.shape.working(chart.shape.reported(theta[j]))
        scale = min(float(np.linalg.norm(estimate.root[j])) or 0.2, 0.5)
        search = partial(_search, estimate, lambda theta: theta[j], row, start, scale, cutoff)
        low, high = sorted(chart.shape.limit(search(end)) for end in (lowest, highest))
        return low, high
    k, q = j - chart.first, len(chart.basis)

    def limit(k: int, end: float) -> float:
        guess = 0.1 * float(np.linalg.norm(chart.basis[k])) if k < q else 0.1
        row = problem.jacobian(theta)[index - j + chart.first + k]
        scale = float(np.linalg.norm(row @ estimate.root))
        scale = min(scale, 5 * guess) if scale > 1e-4 * guess else guess
        centre, entries = chart.reported(theta)[k], chart.entries
        return _search(
            estimate, lambda at: chart.reported(at)[k], entries, start, scale, cutoff, end, centre
        )

    if k < q:
        return limit(k, 0.0), limit(k, math.inf)
    # Beside a variance of zero every correlation fits alike, and the search would stall there.
    if any(limit(int(side[k - q]), 0.0) == 0 for side in np.triu_indices(q, 1)):
        return -1.0, 1.0
    return limit(k, -1.0), limit(k, 1.0)


def _search(
    estimate: Estimate,
    quantity: Callable[[Floats], float],
    form: Floats | slice,
    theta: Floats,
    scale: float,
    cutoff: float,
    end: float,
    centre: float | None = None,
) -> float:
    """Move a quantity towards `end` until the signed root deviance reaches the cutoff.

    A stiff spring pulls the quantity to a target. Wherever it comes to rest is exactly on the
    profile, so no constrained optimiser is needed.
    """
    problem = estimate.integrator.problem
    centre = float(quantity(theta)) if centre is None else centre
    if centre == end:
        return end
    top, known = estimate.top.value, {estimate.theta.tobytes(): estimate.top}

    def objective(at: Floats) -> Evaluation:
        if (key := at.tobytes()) not in known:
            known[key] = estimate.objective(at)
        return known[key]

    way, room = math.copysign(1.0, end - centre), abs(end - centre)
    inside, outside, reach = (0.0, 0.0), None, min(cutoff * scale, room)
    give = 0.05 * scale
    for _ in range(30):
        spring = partial(_spring, quantity, form, centre + way * reach, give)
        try:
            point = maximise(
                lambda at, spring=spring: objective(at) + spring(at),  # type: ignore[misc]
                theta,
                problem.bounds,
                tolerance=0.02,  # its square is the error in the deviance
                guard=partial(check_finite, problem),
            )
        except IdentificationError:
            return end
        if not math.isfinite(point.height):  # too far out to integrate
            return end
        theta, gone = point.theta, way * (quantity(point.peak) - centre)
        root = math.sqrt(max(2 * (top - point.height + spring(point.peak).value), 0.0))
        # The spring's stretch gives the profile's slope, and so a Newton step to the cutoff.
        slope = (reach - gone) / give**2 / (root + 1e-300)
        bent = abs(math.log(slope * gone / root)) if min(slope, gone, root) > 0 else math.inf
        if (root - cutoff) ** 2 * (1 + bent) < 1e-3:
            return centre + way * min(gone + (cutoff - root) / slope, room)
        if abs(root - cutoff) < 5e-3:
            return centre + way * min(gone * cutoff / root, room)
        if root > cutoff:
            outside = reach, root
        elif reach == room:
            return end
        else:
            before, inside = inside, (reach, root)
        newton = reach + (cutoff - root) / slope if bent < 1 else math.nan
        if inside[0] < newton < (outside[0] if outside else min(2.5 * reach, room)):
            reach = newton
        elif outside:
            share = (cutoff - inside[1]) / (outside[1] - inside[1])
            reach = inside[0] + min(max(share, 0.02), 0.995) * (outside[0] - inside[0])
        else:
            slope = max((root - before[1]) / (reach - before[0]), 1e-300)
            reach = min(reach + (cutoff - root) / slope, 2.5 * reach, room)
    return centre + way * reach if outside else end


def _spring(
    quantity: Callable[[Floats], float],
    form: Floats | slice,
    target: float,
    give: float,
    at: Floats,
) -> Evaluation:
    """Minus the spring's energy. `form` is a linear quantity's gradient, or else what moves it."""

    def energy(theta: Floats) -> float:
        return -0.5 * ((quantity(theta) - target) / give) ** 2

    if not isinstance(form, slice):
        pull = (target - quantity(at)) / give**2
        return Evaluation(energy(at), pull * form, -np.outer(form, form) / give**2)
    gradient, hessian = np.zeros(len(at)), np.zeros((len(at), len(at)))
    steps = 1e-5 * np.eye(len(at))[form]
    gradient[form] = [(energy(at + a) - energy(at - a)) / 2e-5 for a in steps]
    hessian[form, form] = [
        [
            (energy(at + a + b) - energy(at + a - b) - energy(at - a + b) + energy(at - a - b))
            / 4e-10
            for b in steps
        ]
        for a in steps
    ]
    return Evaluation(energy(at), gradient, hessian)

"""How the fixed point moves with the parameters, which gives the Hessian.

At the fixed point the gradient needs no derivative of the sites, but the Hessian does. They
solve a linear system. One more right-hand side, the pending update, gives a Newton step towards
the fixed point, and so a gradient that is accurate before the sweeps have converged.

With sites s = F(s, theta) and approximate log-likelihood l(theta, s), which is stationary in s,

    (I - dF/ds) ds/dtheta = dF/dtheta,    Hessian = d2l/dtheta2 + d2l/(dtheta ds) ds/dtheta.

The stationarity is in Seeger (2005), Expectation propagation for exponential families.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats, inner, plain
from limen.integration.integrator import ROW_NOISE, Evaluation
from limen.integration.propagation.fixed_point import LEAST_PRECISION, Conditional, Solver, State
from limen.integration.propagation.linearised_loops import update_cavities, update_sites


@dataclass(frozen=True)
class Sensitivity:
    """Derivatives of site quantities: a column for each parameter, then one for the update."""

    state: State
    evaluation: Evaluation
    precision: Floats
    slope_change: Floats
    mean: Floats
    cavity_variance: Floats
    neighbours: list[Conditional]  # a solver's step along each of the terms' parameters

    def predict(self, theta: Floats) -> tuple[Floats, Floats]:
        """The pseudo-observations expected at other parameters."""
        state, step = self.state, np.append(theta - self.state.theta, 1.0)
        change, slope_change, move = (
            np.einsum("ij,j->i", a, step) for a in (self.precision, self.slope_change, self.mean)
        )
        # Linear where it grows; where it shrinks, curved to stay positive.
        ratio = np.clip(change / state.precision, -30.0, 10.0)
        precision = state.precision * np.where(ratio > 0, 1 + ratio, 1 / (1 - ratio + ratio**2))
        precision = np.maximum(precision, LEAST_PRECISION)
        change = precision - state.precision
        return precision, state.natural_mean + slope_change + (
            state.conditional.mean + move
        ) * change


def linearise(state: State, solver: Solver, p: int, accuracy: float) -> Sensitivity:
    """Solve the linearised fixed-point equations, to a relative `accuracy`.

    An accuracy of one leaves out what the sites' precisions do to each other's cavities.
    """
    tilt, conditional, size = state.tilt, state.conditional, len(state.theta)
    n, gradient = len(state.natural_mean), conditional.gradient()
    step = solver.step
    # The terms' parameters act first on the normal model, with the pseudo-observations fixed.
    direct_mean, direct_variance = np.empty((2, size - p, n))
    hessian, neighbours = np.zeros((size, size + 1)), []
    for j in range(p, size):
        moved = solver.condition(
            state.theta + step * np.eye(size)[j], state.precision, state.natural_mean
        )
        direct_mean[j - p] = (moved.mean - conditional.mean) / step
        direct_variance[j - p] = (moved.variance - conditional.variance) / step
        hessian[p:, j] = (moved.gradient() - gradient) / step
        neighbours.append(moved.lighten())

    # Linearise as if the sites had converged. Where the random terms absorb a covariate, large
    # terms then cancel exactly, rather than to within the pending update.
    tau, v = state.precision, state.cavity_variance
    sites = np.stack([tau, v, tilt.third, tilt.fourth, state.slope_change, state.precision_change])
    spread, coupled, slope_change, shift, precision = np.zeros((5, n, size + 1))
    update_cavities(sites, tilt.covariates, direct_variance, coupled, 1.0, spread, slope_change)
    share, before = 1.0, np.inf
    for _ in range(60):
        mean = plain(conditional.apply(slope_change))
        update_sites(
            sites, tilt.curvature_by, direct_mean, spread, slope_change, mean, shift, precision
        )
        if accuracy >= 1:
            break
        coupled = plain(conditional.couple_squares(precision))
        move = update_cavities(
            sites, tilt.covariates, direct_variance, coupled, share, spread, slope_change
        )
        share, before = share * (0.5 if move > before else 1.0), move
        if not move > accuracy**2:
            break

    settled = tau / (1 + tau * v)
    hessian[:p, :p] = tilt.total.hessian
    hessian[:p, :p] += inner(tilt.covariates * (tilt.curvature - settled)[:, None], tilt.covariates)
    hessian[:p] -= inner(tilt.covariates * settled[:, None], shift) + 0.5 * inner(
        tilt.curvature_by, spread
    )
    hessian[p:] += inner(direct_mean.T, slope_change) - 0.5 * inner(direct_variance.T, precision)
    gradient = np.concatenate([tilt.total.gradient, gradient]) + hessian[:, -1]
    noise = (
        3 * (state.divergence + abs(np.einsum("i,i", state.slope_change, mean[:, -1])))
        + ROW_NOISE * n
    )
    evaluation = Evaluation(
        state.value, gradient, 0.5 * (hessian[:, :-1] + hessian[:, :-1].T), noise
    )
    return Sensitivity(state, evaluation, precision, slope_change, mean, spread, neighbours)

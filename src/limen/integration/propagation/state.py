"""One sweep of expectation propagation, and the iteration to its fixed point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics import progress
from limen._numerics.arrays import Floats
from limen.integration.propagation.conditional import Conditional, Solver
from limen.integration.propagation.sites import Sites, Tilt

LEAST_PRECISION = 1e-12
_MOST_SWEEPS = 200


@dataclass(frozen=True)
class State:
    """Pseudo-observations, the cavities that they leave, and the update that those ask for."""

    theta: Floats
    precision: Floats
    pull: Floats
    conditional: Conditional
    cavity_mean: Floats
    cavity_variance: Floats
    tilt: Tilt
    precision_change: Floats
    force: Floats  # the change in pull, less what would keep the mean still

    @classmethod
    def of(
        cls, sites: Sites, solver: Solver, theta: Floats, p: int, precision: Floats, pull: Floats
    ) -> State:
        conditional = solver.condition(theta, precision, pull)
        widen = 1 / np.maximum(1 - precision * conditional.variance, 1e-14)
        variance = np.maximum(conditional.variance, 0.0) * widen
        mean = (conditional.mean - conditional.variance * pull) * widen
        tilt = sites.tilt(theta[:p], mean, variance)
        wanted, wanted_pull = matching(tilt, mean, variance)
        change = wanted - precision
        force = wanted_pull - pull - conditional.mean * change
        return cls(theta, precision, pull, conditional, mean, variance, tilt, change, force)

    @property
    def value(self) -> float:
        """The approximate log-likelihood, without the binomial constants."""
        tau, nu, mean, variance = self.precision, self.pull, self.cavity_mean, self.cavity_variance
        pseudo = (nu * mean - 0.5 * tau * mean**2 + 0.5 * nu**2 * variance) / (1 + tau * variance)
        pseudo -= 0.5 * np.log1p(tau * variance)
        return float(self.conditional.value + self.tilt.total.value - pseudo.sum())

    @property
    def divergence(self) -> float:
        """About how much log-likelihood the pending update is worth."""
        variance = self.conditional.variance
        return float((variance * (self.force**2 + 0.5 * variance * self.precision_change**2)).sum())

    @property
    def imbalance(self) -> float:
        """The typical size of the pending update."""
        freedom = np.einsum("i,i", self.precision, self.conditional.variance)
        return float(np.sqrt(max(self.divergence, 0.0) / (freedom + 1e-3)))


def matching(tilt: Tilt, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The pseudo-observations that give each cavity its tilted mean and variance."""
    precision = np.maximum(tilt.bend / tilt.shrink, LEAST_PRECISION)
    return precision, tilt.slope + precision * (mean + variance * tilt.slope)


def propagate(
    sites: Sites,
    solver: Solver,
    theta: Floats,
    p: int,
    precision: Floats,
    pull: Floats,
    goal: float,
) -> State:
    """Update all sites together, damping when they overshoot, until the imbalance is `goal`."""
    share, ceiling, before, best, stalled = 1.0, 1.0, None, np.inf, 0
    sweep = 0
    while True:
        sweep += 1
        state = State.of(sites, solver, theta, p, precision, pull)
        if not state.imbalance > goal or sweep == _MOST_SWEEPS:
            return state
        progress.report(f"propagating, sweep {sweep}")
        change = state.precision_change * state.conditional.variance
        update = np.concatenate([change, state.force * np.sqrt(np.abs(state.conditional.variance))])
        best, stalled = min(best, state.imbalance), (stalled + 1) * (state.imbalance > 0.95 * best)
        if stalled * ceiling > 3:  # circling, as sites that each see the same wall will
            ceiling, stalled, best = 0.5 * ceiling, 0, state.imbalance
        if before is not None:
            # If successive updates point opposite ways, this share would have cancelled the swing.
            ratio = np.einsum("i,i", update, before) / np.einsum("i,i", before, before)
            share = float(np.clip(share / max(1 - ratio, 0.7), 0.2 * ceiling, ceiling))
        before = update
        precision = precision + share * state.precision_change
        pull = pull + share * (state.force + state.conditional.mean * state.precision_change)
        del state  # a large factor must go before the next is made

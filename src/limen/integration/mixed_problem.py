"""A problem whose one random intercept follows a `Distribution`."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from limen._numerics.arrays import Floats
from limen.integration.problem import Problem
from limen.terms.distributions import Distribution


@dataclass(frozen=True, eq=False)
class MixedProblem(Problem):
    """The distribution's working parameters take the place of the term's chart."""

    distribution: Distribution = field(kw_only=True)

    @classmethod
    def around(cls, problem: Problem, distribution: Distribution) -> MixedProblem:
        shared = problem.sample, problem.link, problem.fixed, problem.charts, problem.known_nodes
        return cls(*shared, distribution=distribution)

    @property
    def size(self) -> int:
        return self.rank + 1 + len(self.distribution.parameters)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        free, (lower, upper) = np.full(self.rank, np.inf), self.distribution.bounds
        return np.append(-free, lower), np.append(free, upper)

    def reported(self, theta: Floats) -> Floats:
        beta, psi = np.split(theta, [self.rank])
        return np.append(self.fixed.basis @ beta, self.distribution.reported(psi))

    def working(self, values: Floats) -> Floats:
        beta, own = np.split(values, [len(self.fixed.basis)])
        return np.append(self.fixed.inverse @ beta, self.distribution.working(own))

    def jacobian(self, theta: Floats) -> Floats:
        p, psi, report = len(self.fixed.basis), theta[self.rank :], self.distribution.reported
        jacobian = np.zeros((p + len(psi), self.size))
        jacobian[:p, : self.rank] = self.fixed.basis
        for j, step in enumerate(1e-6 * np.eye(len(psi)), self.rank):
            jacobian[p:, j] = (report(psi + step) - report(psi - step)) / 2e-6
        return jacobian

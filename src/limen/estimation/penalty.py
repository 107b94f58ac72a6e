"""A weak normal prior on the coefficients, for separated data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.integration.integrator import Evaluation
from limen.integration.problem import Problem

_LOGIT_SD = 2.5


@dataclass(frozen=True)
class Penalty:
    """Each coefficient, times its column's typical change, has prior standard deviation `sd`.

    That change is the gap between the values of a two-valued column, and two standard deviations
    of any other. A constant column is left free.
    """

    sd: float
    precision: Floats  # of the working coefficients

    @classmethod
    def of(cls, problem: Problem, penalty: object) -> Penalty | None:
        if penalty is None or penalty is False:
            return None
        if penalty is True or (isinstance(penalty, str) and penalty == "weak"):
            penalty = _LOGIT_SD * math.sqrt(3 * problem.link.error_variance) / math.pi
        if not isinstance(penalty, int | float | np.number) or not 0 < penalty < math.inf:
            raise LimenError(
                f"penalty is {penalty!r}. Give True for the weak default, or the prior standard "
                "deviation of the coefficients as a positive number."
            )
        sample, changes = problem.sample, []
        mass = sample.weighted_trials
        for column in sample.rows.fixed.T:
            low, high = column.min(), column.max()
            spread = np.average((column - np.average(column, weights=mass)) ** 2, weights=mass)
            two_valued = ((column == low) | (column == high)).all()
            changes.append(high - low if two_valued else 2 * math.sqrt(spread))
        scaled = problem.fixed.basis * np.array(changes)[:, None] / float(penalty)
        return cls(float(penalty), scaled.T @ scaled)

    def __call__(self, theta: Floats) -> Evaluation:
        hessian = np.zeros((len(theta),) * 2)
        hessian[: len(self.precision), : len(self.precision)] = -self.precision
        return Evaluation(0.5 * float(theta @ hessian @ theta), hessian @ theta, hessian)

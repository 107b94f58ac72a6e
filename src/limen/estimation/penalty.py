"""Normal priors on coefficients: weak for separated data (Gelman et al. 2008), or for smooths."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from limen._numerics.arrays import Floats
from limen._numerics.whitening import typical_change
from limen.errors import LimenError
from limen.families import Link
from limen.integration.integrator import Evaluation, Integrator

_LOGIT_SD = 2.5  # the scale that Gelman et al. recommend


@dataclass(frozen=True)
class Penalty:
    """The entries of `effects @ coefficients` are independent, with standard deviation `sd`.

    It is infinite if there are only smooths, which add `precisions` for the first coefficients.
    """

    sd: float
    effects: Floats
    precisions: Floats = field(default_factory=lambda: np.empty(0))

    def roughness(self, basis: Floats) -> Floats:
        """The smooths' part of the precision, for the coefficients `basis @ theta`."""
        own = basis[: len(self.precisions)]
        return own.T * self.precisions @ own

    def with_columns(self, columns: Floats, copies: Floats) -> Penalty:
        """The prior for a design that has these columns too, each a variable of its own."""
        (k, p), added = self.effects.shape, columns.shape[1]
        effects = np.pad(self.effects, (0, added))
        effects[k:, p:] = np.diag([typical_change(column, copies) for column in columns.T])
        return Penalty(self.sd, effects, self.precisions)


def prior_sd(penalty: object, link: Link) -> float | None:
    """The standard deviation that the argument `penalty=` asks for."""
    if penalty is None or penalty is False:
        return None
    if penalty is True or (isinstance(penalty, str) and penalty == "weak"):
        return _LOGIT_SD * math.sqrt(3 * link.error_variance) / math.pi
    if not isinstance(penalty, int | float | np.number) or not 0 < penalty < math.inf:
        raise LimenError(
            f"penalty is {penalty!r}. Give True for the weak default, or the prior standard "
            "deviation of the effects as a positive number."
        )
    return float(penalty)


@dataclass(frozen=True, eq=False)
class Objective:
    """What is maximised: the log-likelihood, plus the log of any prior."""

    integrator: Integrator
    penalty: Penalty | None

    @cached_property
    def _precision(self) -> Floats:
        assert self.penalty is not None
        basis = self.integrator.problem.fixed.basis
        scaled = self.penalty.effects @ basis / self.penalty.sd
        return scaled.T @ scaled + self.penalty.roughness(basis)

    def prior(self, theta: Floats) -> Evaluation:
        hessian = np.zeros((len(theta),) * 2)
        if self.penalty:
            hessian[: len(self._precision), : len(self._precision)] = -self._precision
        return Evaluation(0.5 * float(theta @ hessian @ theta), hessian @ theta, hessian)

    def __call__(self, theta: Floats) -> Evaluation:
        evaluation = self.integrator.evaluate(theta)
        return evaluation + self.prior(theta) if self.penalty else evaluation

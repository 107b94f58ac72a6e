"""Parameters as they are reported: their names, their domains and the scales of their intervals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from limen._numerics.arrays import Floats


@dataclass(frozen=True)
class Scale:
    """An increasing map to where intervals are symmetric, the way back, and the way back's slope.

    `null` is the value, on this scale, of no effect, if there is one to test.
    """

    forward: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    null: float | None = None


IDENTITY = Scale(np.asarray, np.asarray, np.ones_like, 0.0)
LOG = Scale(np.log, np.exp, np.exp, 0.0)
LOGIT = Scale(logit, expit, lambda x: expit(x) * expit(-x))
FISHER = Scale(np.arctanh, np.tanh, lambda x: np.cosh(x) ** -2.0)


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take. Both ends are boundaries that a fit may reach.

    `rule` completes "it must ...". At a `kink` the model is not smooth in the parameter.
    """

    low: float
    high: float
    scale: Scale
    rule: str
    kink: float | None = None

    @classmethod
    def between(cls, low: float, high: float, scale: Scale = IDENTITY) -> Domain:
        return cls(low, high, scale, f"lie between {low:g} and {high:g}", kink=0.0)

    def allows(self, value: float) -> bool:
        """Whether a value is in the domain, but for rounding."""
        ends = [end + way * 1e-6 * abs(end) for end, way in ((self.low, -1), (self.high, 1))]
        return ends[0] <= value <= ends[1]

    def room(self, value: float) -> float:
        """How far a value can move either way before it meets a boundary or a kink."""
        edges = (edge for edge in (self.low, self.high, self.kink) if edge is not None)
        return min(abs(value - edge) if value != edge else 0.0 for edge in edges)

    @np.errstate(all="ignore")
    def is_free(self, value: float, std_error: float) -> bool:
        """Whether a standard error is more than the rounding that a held parameter gets."""
        return bool(std_error / self.scale.slope(self.scale.forward(np.array(value))) > 1e-6)

    @np.errstate(all="ignore")
    def wald_interval(self, value: float, reach: float) -> Floats:
        """The interval that is symmetric on the scale, and `reach` long each way to first order."""
        centre = self.scale.forward(np.array(value))
        ends = centre + np.array([-reach, reach]) / self.scale.slope(centre)
        return self.scale.back(ends.clip(*self.scale.forward(np.array([self.low, self.high]))))


STANDARD_DEVIATION = Domain(0.0, 1e100, LOG, "be finite, from 0 up")
CORRELATION = Domain(-1.0, 1.0, FISHER, "lie between -1 and 1")
DISTANCE = Domain(1e-300, math.inf, LOG, "be above 0")
SHARE = Domain(0.0, 1.0, LOGIT, "lie between 0 and 1")


@dataclass(frozen=True)
class Parameter:
    """One row of the variance components, such as the `sd` of an `Intercept`.

    It has no meaning once any of the standard deviations that it `needs` is zero; those are given
    by their positions among their owner's parameters.
    """

    kind: str
    effect: str
    domain: Domain
    needs: tuple[int, ...] = ()

    @classmethod
    def sd(cls, effect: str = "Intercept") -> Parameter:
        return cls("sd", effect, STANDARD_DEVIATION)

    @property
    def is_sd(self) -> bool:
        return self.domain is STANDARD_DEVIATION

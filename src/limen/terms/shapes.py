"""Working parameters for how correlation decays.

Each is free of the data's units and of order one. Perfect correlation along a series lies at zero,
where the likelihood is smooth and even, so the optimiser needs no special case to reach it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats
from limen.terms.spatial.vecchia import matern


@dataclass(frozen=True)
class Shape(ABC):
    """A map from a working parameter `phi` to a reported `rho` or range."""

    unit: float  # a typical lag or distance

    @property
    @abstractmethod
    def starts(self) -> tuple[float, ...]:
        """Values to start from: the likeliest first, the most like a random intercept last."""

    @property
    def bounds(self) -> tuple[float, float]:
        """Beyond these the likelihood no longer changes."""
        return -math.inf, math.inf

    @property
    def domain(self) -> tuple[float, float]:
        """An interval of `phi` that gives each reported value once."""
        return self.bounds

    def limit(self, phi: float) -> float:
        """The reported value, taking the bounds to stand for all that lies beyond them."""
        return self.reported(phi if self.bounds[0] < phi < self.bounds[1] else phi * math.inf)

    def edge(self, phi: float) -> float | None:
        """The nearest value that is a boundary of the model, if there is one."""
        return None

    @abstractmethod
    def reported(self, phi: float) -> float:
        """The reported value."""

    @abstractmethod
    def working(self, value: float) -> float:
        """The inverse of `reported`."""

    @abstractmethod
    def correlation(self, phi: float, distance: Floats) -> tuple[Floats, ...]:
        """The correlation and its derivatives in `phi`: two for a series, one for a field."""


class SignedRho(Shape):
    """Correlation `cos(phi)` at a lag of one unit, for lags that are whole numbers of units."""

    starts = (0.8, 1.3, 2.2, 3.0, 0.2)
    domain = (0.0, math.pi)

    def edge(self, phi: float) -> float:
        return math.pi * round(phi / math.pi)

    def reported(self, phi: float) -> float:
        return math.copysign(abs(math.cos(phi)) ** (1 / self.unit), math.cos(phi))

    def working(self, value: float) -> float:
        return math.acos(value**self.unit)

    def correlation(self, phi: float, distance: Floats) -> tuple[Floats, ...]:
        k, c, s = np.rint(distance / self.unit), math.cos(phi), math.sin(phi)
        value, once, twice = (c ** np.maximum(k - less, 0) for less in range(3))
        return value, -k * once * s, k * (k - 1) * twice * s * s - k * value


@dataclass(frozen=True)
class Decay(Shape):
    """Correlation `exp(-phi^2)` at a lag of one unit, reported as `rho` or as a range."""

    shortest: float
    as_range: bool

    starts = (0.6, 0.2, 1.3, 0.05)

    @property
    def bounds(self) -> tuple[float, float]:
        limit = math.sqrt(8.0 * min(self.unit / self.shortest, 50.0))
        return -limit, limit

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, self.bounds[1]

    def edge(self, phi: float) -> float:
        return 0.0

    def reported(self, phi: float) -> float:
        if self.as_range:
            return self.unit / phi**2 if phi**2 else math.inf
        return math.exp(-(phi**2) / self.unit)

    def working(self, value: float) -> float:
        rate = 1 / value if self.as_range else -math.log(max(value, 1e-300))
        return math.sqrt(abs(rate) * self.unit)

    def correlation(self, phi: float, distance: Floats) -> tuple[Floats, ...]:
        k = distance / self.unit
        value = np.exp(-k * phi**2)
        return value, -2 * k * phi * value, (4 * k * k * phi**2 - 2 * k) * value


@dataclass(frozen=True)
class LogRange(Shape):
    """A Matern range of `exp(phi)` times the extent of the sites."""

    spacing: float
    nu: float

    @property
    def starts(self) -> tuple[float, ...]:
        near = math.log(self.spacing / self.unit)
        return max(-2.5, near), near, -1.0, near - 1.5

    @property
    def bounds(self) -> tuple[float, float]:
        return math.log(self.spacing / self.unit / 200), math.log(30.0)

    def reported(self, phi: float) -> float:
        return self.unit * math.exp(phi)

    def working(self, value: float) -> float:
        return math.log(value / self.unit)

    def correlation(self, phi: float, distance: Floats) -> tuple[Floats, ...]:
        return matern(self.nu, distance / self.reported(phi))

"""What propagation asks of a solver: the normal model given each site's pseudo-observation."""

from __future__ import annotations

from abc import ABC, abstractmethod

from limen._numerics.arrays import Floats


class Conditional(ABC):
    """The sites' joint normal distribution, with covariance S, when site `i` contributes
    `exp(pull[i] * f - precision[i] * f^2 / 2)`."""

    value: float  # the log of the normalising constant
    mean: Floats
    variance: Floats

    @abstractmethod
    def gradient(self) -> Floats:
        """The derivative of `value` in the terms' working parameters."""

    @abstractmethod
    def apply(self, columns: Floats) -> Floats:
        """S times a matrix."""

    @abstractmethod
    def couple(self, power: int, columns: Floats) -> Floats:
        """The entrywise power of S, less its diagonal, times a matrix. May be approximate."""

    def couple_squares(self, columns: Floats) -> Floats:
        """`couple` at the power two, accurately enough for standard errors."""
        return self.couple(2, columns)

    def lighten(self) -> Conditional:
        """Free whatever large arrays `variance` and `couple` do not need."""
        return self

    @abstractmethod
    def term_mean(self, t: int) -> Floats:
        """One term's share of `mean`."""


class Solver(ABC):
    """Conditions the terms' prior on pseudo-observations."""

    name: str
    step = 1e-5  # for finite differences

    @abstractmethod
    def condition(self, theta: Floats, precision: Floats, pull: Floats) -> Conditional:
        """The conditional distribution at these working parameters."""

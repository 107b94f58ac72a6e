"""What every distribution of a random intercept offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from limen._numerics.arrays import Floats


class Components(NamedTuple):
    """Normals to mix. The sign of an `sd` means nothing."""

    weight: Floats
    mean: Floats
    sd: Floats


class Extra(NamedTuple):
    """A reported parameter beyond the standard deviation, with its range."""

    effect: str
    kind: str
    lowest: float = 0.0
    highest: float = 1.0


@dataclass(frozen=True)
class Distribution(ABC):
    """A family of mixtures with `count` components."""

    count: int
    name: ClassVar[str]
    title: ClassVar[str]
    exact: ClassVar[bool] = True  # if not, the components are a quadrature rule

    @property
    @abstractmethod
    def parameters(self) -> tuple[Extra, ...]:
        """What is reported after the standard deviation."""

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Limits on `psi`."""
        upper = np.full(1 + len(self.parameters), np.inf)
        return -upper, upper

    @abstractmethod
    def mixture(self, psi: Floats) -> Components:
        """The components, as a smooth function."""

    @abstractmethod
    def reported(self, psi: Floats) -> Floats:
        """The `values`."""

    @abstractmethod
    def working(self, values: Floats) -> Floats:
        """The inverse of `reported`."""

    @abstractmethod
    def starts(self, sd: float) -> list[Floats]:
        """Working values with about this standard deviation, to climb from."""

    @abstractmethod
    def plainest(self, sd: float) -> Floats:
        """The member nearest to a normal."""

    def finer(self) -> Distribution:
        """The same family with more components, if they only approximate it."""
        return self if self.exact else replace(self, count=self.count * 8 // 5)

    def components(self, values: Floats) -> Components:
        """The mixture at reported values."""
        return self.mixture(self.working(values))

    def draw(self, values: Floats, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        """Independent effects."""
        weight, mean, sd = self.components(values)
        k = rng.choice(len(weight), shape, p=weight)
        return mean[k] + sd[k] * rng.standard_normal(shape)

"""Distributions other than the normal for a random intercept.

Each is a finite mixture of normals with mean zero, exactly or by quadrature. Its reported `values`
are its standard deviation and then `parameters`; the optimiser has as many working ones, `psi`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammainccinv, gammaincinv, ndtr

from limen._numerics.arrays import Floats
from limen.parameters import Domain, Parameter, Scale

DISTRIBUTIONS = ("normal", "t", "skew", "mixture", "nonparametric")
MOST_POINTS = 12

# The likelihood is far nearer to quadratic in the inverse of the degrees of freedom.
_INVERSE = Scale(lambda df: -1 / df, lambda x: -1 / x, lambda x: x**-2.0)
_PROPORTION = Domain.between(0.0, 1.0)


class NormalMixture(NamedTuple):
    """Normals to mix. The sign of an `sd` means nothing."""

    weight: Floats
    mean: Floats
    sd: Floats


@dataclass(frozen=True)
class Distribution(ABC):
    """A set of mixtures with `count` components."""

    count: int
    name: ClassVar[str]
    title: ClassVar[str]
    exact: ClassVar[bool] = True  # if not, the components are a quadrature rule
    discrete: ClassVar[bool] = False  # whether the components have no width

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """What is reported after the standard deviation."""

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Limits on `psi`."""
        upper = np.full(1 + len(self.parameters), np.inf)
        return -upper, upper

    @abstractmethod
    def mixture(self, psi: Floats) -> NormalMixture:
        """The components, as a smooth function."""

    @abstractmethod
    def reported(self, psi: Floats) -> Floats:
        """The `values`."""

    @abstractmethod
    def from_reported(self, values: Floats) -> Floats:
        """The inverse of `reported`."""

    @abstractmethod
    def starts(self, sd: float) -> list[Floats]:
        """Working values with about this standard deviation, to climb from."""

    @abstractmethod
    def plainest(self, sd: float) -> Floats:
        """The member nearest to a normal."""

    def finer(self) -> Distribution:
        """The same distribution with more components, if they only approximate it."""
        return self if self.exact else replace(self, count=self.count * 8 // 5)

    def components(self, values: Floats) -> NormalMixture:
        """The mixture at reported values."""
        return self.mixture(self.from_reported(values))


@dataclass(frozen=True)
class StudentT(Distribution):
    """A normal whose precision is gamma. `psi` is the scale and `df ** -0.5`."""

    count: int = 11
    name, title, exact = "t", "Student t", False
    parameters = (Parameter("df", "Intercept", Domain.between(3.0, 1e6, _INVERSE), (0,)),)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        # Below three degrees of freedom the standard deviation soon ceases to exist.
        return np.array([-np.inf, 1e-3]), np.array([np.inf, 3**-0.5])

    def mixture(self, psi: Floats) -> NormalMixture:
        z, weight = normal_rule(self.count)
        half, tail = 0.5 / psi[1] ** 2, ndtr(-np.abs(z))
        precision = np.where(z < 0, gammaincinv(half, tail), gammainccinv(half, tail)) / half
        # Components over 50 times the scale hold under 1e-5 of the mass, and are dear to integrate.
        return NormalMixture(weight, 0 * z, psi[0] * (precision**2 + 50.0**-4) ** -0.25)

    def reported(self, psi: Floats) -> Floats:
        return np.array([abs(psi[0]) / math.sqrt(1 - 2 * psi[1] ** 2), psi[1] ** -2])

    def from_reported(self, values: Floats) -> Floats:
        df = max(values[1], 2.5)
        return np.array([values[0] * math.sqrt(1 - 2 / df), df**-0.5])

    def starts(self, sd: float) -> list[Floats]:
        return [np.array([0.95 * sd, 0.25])]

    def plainest(self, sd: float) -> Floats:
        return np.array([sd, 1e-3])


@dataclass(frozen=True)
class SkewNormal(Distribution):
    """`delta` times a half-normal, plus a normal. `psi` is the standard deviation and `delta`."""

    count: int = 12
    name, title, exact = "skew", "skew-normal", False
    parameters = (Parameter("skewness", "Intercept", Domain.between(-0.86, 0.86), (0,)),)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        # Beyond this the normal part is too narrow to smooth the half-normal's nodes.
        return np.array([-np.inf, -0.98]), np.array([np.inf, 0.98])

    def mixture(self, psi: Floats) -> NormalMixture:
        (z, weight), delta = half_normal_rule(self.count), psi[1]
        scale = abs(psi[0]) / math.sqrt(1 - 2 / math.pi * delta**2)
        sd = np.full(len(z), scale * math.sqrt(1 - delta**2))
        return NormalMixture(weight, scale * delta * (z - weight @ z), sd)

    def reported(self, psi: Floats) -> Floats:
        ratio = psi[1] / math.sqrt(math.pi / 2 - psi[1] ** 2)
        return np.array([abs(psi[0]), (2 - math.pi / 2) * ratio**3])

    def from_reported(self, values: Floats) -> Floats:
        ratio = np.cbrt(np.clip(values[1], -0.99, 0.99) / (2 - math.pi / 2))
        return np.array([values[0], ratio * math.sqrt(math.pi / 2 / (1 + ratio**2))])

    def starts(self, sd: float) -> list[Floats]:
        return [np.array([sd, 0.7]), np.array([sd, -0.7])]

    def plainest(self, sd: float) -> Floats:
        return np.array([sd, 0.0])


@dataclass(frozen=True)
class TwoNormals(Distribution):
    """Two normals of equal width. `psi` is the width, the gap, and the second's log odds."""

    count: int = 2
    name, title = "mixture", "mixture of two normals"
    parameters = (
        Parameter("weight", "upper component", _PROPORTION, (0,)),
        Parameter("share", "between components", _PROPORTION, (0,)),
    )

    def mixture(self, psi: Floats) -> NormalMixture:
        return _centred(psi[1:2], psi[2:], psi[0])

    def reported(self, psi: Floats) -> Floats:
        weight, mean, _ = self.mixture(psi)
        between = weight @ mean**2
        total = between + psi[0] ** 2
        return np.array([math.sqrt(total), weight[int(psi[1] >= 0)], between / (total or 1.0)])

    def from_reported(self, values: Floats) -> Floats:
        weight, share = np.clip(values[1], 1e-12, 1 - 1e-12), np.clip(values[2], 0, 1)
        width, gap = values[0] * np.sqrt([1 - share, share / (weight * (1 - weight))])
        return np.array([width, gap, math.log(weight / (1 - weight))])

    def starts(self, sd: float) -> list[Floats]:
        shapes = (0.5, 0.7), (0.12, 0.5), (0.88, 0.5)
        return [self.from_reported(np.array([sd, *shape])) for shape in shapes]

    def plainest(self, sd: float) -> Floats:
        return np.array([sd, 0.0, 0.0])


@dataclass(frozen=True)
class MassPoints(Distribution):
    """`psi` is the other points' distances from the first, and then their log odds against it.

    Reported in order from the lowest: the weights of all but the first, and how far each inner
    point lies along the way from the first to the last.
    """

    count: int = 2
    name, title = "nonparametric", "mass points"
    discrete = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        points = [f"point {k}" for k in range(2, self.count + 1)]
        named = [("weight", p) for p in points] + [("position", p) for p in points[:-1]]
        return tuple(Parameter(kind, point, _PROPORTION, (0,)) for kind, point in named)

    def mixture(self, psi: Floats) -> NormalMixture:
        return _centred(psi[: self.count - 1], psi[self.count - 1 :], 0.0)

    @staticmethod
    def at(weight: Floats, mean: Floats) -> Floats:
        """The working values of these points."""
        return np.append(mean[1:] - mean[0], np.log(weight[1:] / weight[0]))

    def reported(self, psi: Floats) -> Floats:
        weight, mean, _ = self.mixture(psi)
        order = np.argsort(mean, kind="stable")
        position = (mean[order[1:-1]] - mean.min()) / (np.ptp(mean) or 1.0)
        return np.concatenate([[math.sqrt(weight @ mean**2)], weight[order[1:]], position])

    def from_reported(self, values: Floats) -> Floats:
        weight = np.append(1 - values[1 : self.count].sum(), values[1 : self.count]).clip(1e-14)
        position = np.concatenate([[0.0], values[self.count :], [1.0]])
        spread = math.sqrt(weight @ (position - weight @ position) ** 2)
        return self.at(weight, position * values[0] / spread)

    def starts(self, sd: float) -> list[Floats]:
        return [self.plainest(sd)]

    def plainest(self, sd: float) -> Floats:
        z, weight = normal_rule(self.count)
        return self.at(weight, sd * z)


def _centred(distance: Floats, log_odds: Floats, sd: float) -> NormalMixture:
    log_odds, mean = np.append(0.0, log_odds), np.append(0.0, distance)
    weight = np.exp(log_odds - np.logaddexp.reduce(log_odds))
    return NormalMixture(weight, mean - weight @ mean, np.full(len(mean), sd))


@cache
def normal_rule(count: int) -> tuple[Floats, Floats]:
    """For the standard normal."""
    z, weight = hermegauss(count)
    return _without_specks(z, weight)


@cache
def half_normal_rule(count: int) -> tuple[Floats, Floats]:
    """Gauss's rule, as the eigenvalues of multiplication by `z` among orthogonal polynomials."""
    z, weight = np.polynomial.legendre.leggauss(200)
    z = 7 * (z + 1)
    basis = (np.sqrt(weight) * np.exp(-(z**2) / 4))[:, None]
    for _ in range(count - 1):
        basis = np.linalg.qr(np.column_stack([basis, z * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh(basis.T * z @ basis)
    return _without_specks(nodes, vectors[0] ** 2)


def _without_specks(z: Floats, weight: Floats) -> tuple[Floats, Floats]:
    kept = weight > 1e-9 * weight.sum()
    return z[kept], weight[kept] / weight[kept].sum()


def make_distribution(name: str, size: int = 1) -> Distribution:
    """The distribution with this name; for mass points, with `size` shape parameters."""
    points = MassPoints(min(max((size + 3) // 2, 2), MOST_POINTS))
    return next(own for own in (StudentT(), SkewNormal(), TwoNormals(), points) if own.name == name)

"""The joint distribution of two binary outcomes, held so that rare cells keep their digits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats
from limen._numerics.threads import map_rows
from limen.errors import warn
from limen.families import LINKS
from limen.liability.bivariate_loops import normal_quadrants

FAR = 40.0  # stands for an infinite threshold: the normal tail and density underflow before it
CONSTANT = (
    "A probability is exactly 0 or 1. That outcome does not vary, so its correlation is undefined "
    "and given as NaN."
)


class Cells(NamedTuple):
    """`P(Y1 = i, Y2 = j)` for each `i` and `j`, and the covariance of the two outcomes."""

    p11: Floats
    p10: Floats
    p01: Floats
    p00: Floats
    covariance: Floats


class Margins(NamedTuple):
    """The probabilities of two events, and their complements."""

    p1: Floats
    q1: Floats
    p2: Floats
    q2: Floats

    @property
    def scale(self) -> Floats:
        """The product of the outcomes' standard deviations; NaN if either is constant."""
        product = np.sqrt(self.p1 * self.q1) * np.sqrt(self.p2 * self.q2)
        return np.where(product > 0, product, np.nan)

    @np.errstate(all="ignore")
    def correlation_bounds(self) -> tuple[Floats, Floats]:
        """The response correlations at the two Frechet bounds."""
        one, two = np.sqrt(self.p1) / np.sqrt(self.q1), np.sqrt(self.p2) / np.sqrt(self.q2)
        other, missing = np.sqrt(self.q2) / np.sqrt(self.p2), 0.0 * self.scale
        low, high = np.minimum(one / other, other / one), np.minimum(one / two, two / one)
        return missing - low, missing + high

    def correlation(self, covariance: Floats) -> Floats:
        """The response correlation, which rounding never takes past its bounds."""
        return np.clip(covariance / self.scale, *self.correlation_bounds())

    def warn_if_constant(self) -> None:
        """Say why a correlation is NaN."""
        if any((margin == 0).any() for margin in self):
            warn(CONSTANT)


def cut_points(p: Floats) -> Floats:
    """The standard normal thresholds between categories whose probabilities run down axis 0."""
    below, above = p.cumsum(0)[:-1], p[::-1].cumsum(0)[-2::-1]
    return np.clip(LINKS["probit"].quantile_of_tails(below, above), -FAR, FAR)


def normal_cells(a: ArrayLike, b: ArrayLike, r: ArrayLike) -> Cells:
    """Cells of the events `X < a` and `Y < b`, for standard normals with correlation `r`."""
    return Cells(*map_rows(normal_quadrants, 5, a, b, r))


def normal_density(a: Floats, b: Floats, r: Floats) -> Floats:
    """The bivariate normal density, which is also the derivative of `p11` in `r`."""
    rest = (1.0 - r) * (1.0 + r)
    return np.exp(-0.5 * (a * a + (b - r * a) ** 2 / rest)) / (2.0 * np.pi * np.sqrt(rest))

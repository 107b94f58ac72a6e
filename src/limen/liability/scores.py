"""The correlation of the scores 0, 1, 2, ... of ordered outcomes cut from normal liabilities.

A score counts the thresholds passed, so the covariance of two is the sum, over every pair of
thresholds, of the covariance of two binary outcomes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.liability import arguments
from limen.liability.cells import cut_points, normal_cells, normal_density

_SUM = 1e-6  # how far probabilities may add up from 1: enough for single precision


def category_probabilities(name: str, values: ArrayLike) -> Floats:
    """Probabilities that add up to 1 along the last axis."""
    p = arguments.probability(name, values)
    if p.ndim == 0 or p.shape[-1] < 2:
        raise LimenError(
            f"{name} is {p.tolist()}; give the probabilities of two or more categories."
        )
    total = p.sum(-1)
    bad = np.abs(total - 1) > _SUM
    if bad.any():
        index, place = arguments.first(bad)
        raise LimenError(
            f"{name}{place} adds up to {total[index]:.9g}; give the probability of every "
            "category, so that they add up to 1."
        )
    return p / total[..., None]


class Scores(NamedTuple):
    """Pairs of outcomes: thresholds down axis 0, and the product of standard deviations."""

    a: Floats
    b: Floats
    scale: Floats

    @classmethod
    def of(cls, p1: Floats, p2: Floats) -> "Scores":
        """The pairs with these category probabilities, one pair to a row."""
        scale = np.ones(len(p1))
        for p in (p1, p2):
            score = np.arange(p.shape[1])
            scale *= np.sqrt((p * (score - (p @ score)[:, None]) ** 2).sum(1))
        varies = ((p1 > 0).sum(1) > 1) & ((p2 > 0).sum(1) > 1)
        return cls(cut_points(p1.T), cut_points(p2.T), np.where(varies, scale, np.nan))

    def correlation(self, r: ArrayLike) -> Floats:
        """The response correlation at a liability correlation."""
        covariance = sum(normal_cells(a, self.b, r).covariance.sum(0) for a in self.a)
        return np.clip(covariance / self.scale, -1.0, 1.0)

    def slope(self, r: Floats) -> Floats:
        """The derivative of `correlation`."""
        return sum(normal_density(a, self.b, r).sum(0) for a in self.a) / self.scale

    def correlation_bounds(self) -> tuple[Floats, Floats]:
        """The response correlations at the two Frechet bounds."""
        return self.correlation(-1.0), self.correlation(1.0)

"""P-values and levels for a family of tests."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from limen._numerics.arrays import Floats

STEPWISE = ("holm", "bonferroni", "fdr", "BH")  # these need only the p-values
ADJUSTMENTS = (*STEPWISE, "single-step")
_POINTS = 1 << 13  # p-values then err by about 1% of themselves
_TAILS = np.append(np.geomspace(1e-16, 1e-6, 4), np.geomspace(1e-5, 1, 21))  # interpolated between
_NORMAL_DF = 1e7  # stands in for infinity
ROUNDING = 1e-10  # in an eigenvalue of a correlation matrix, from numerical derivatives


def adjusted_p_values(p: Floats, method: str) -> Floats:
    """Bonferroni's, Holm's (1979) or Benjamini and Hochberg's (1995). A NaN is not a test."""
    m = int((~np.isnan(p)).sum())
    order, rank, adjusted = np.argsort(p)[:m], np.arange(1, m + 1), p * m
    if method == "holm":
        adjusted[order] = np.maximum.accumulate(p[order] * rank[::-1])
    elif method != "bonferroni":
        adjusted[order] = np.minimum.accumulate((p[order] * m / rank)[::-1])[::-1]
    return np.minimum(adjusted, 1.0)


def principal_axes(covariance: Floats, least: float = ROUNDING) -> tuple[Floats, Floats]:
    """The eigenvalues of the correlation matrix above `least`, and their vectors."""
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    return values[values > least], vectors[:, values > least]


@dataclass(frozen=True)
class LargestStatistic:
    """The largest of some correlated |t| statistics (Hothorn, Bretz and Westfall 2008).

    The chance that any exceeds a threshold is the sum of their chances, times the mean of one over
    the number that do, given that a random one does (Owen, Maximov and Chertkov 2019). That is as
    accurate far into the tail as near it. `multipliers` has the family's chance over one
    statistic's, at each of `_TAILS`, from fixed Sobol points.
    """

    multipliers: Floats

    @classmethod
    def of(cls, covariance: Floats, df: float) -> LargestStatistic:
        from scipy.stats import qmc

        values, vectors = principal_axes(covariance)
        root, m = vectors * np.sqrt(values), len(vectors)
        points = qmc.Sobol(len(values) + 3, seed=0).random(_POINTS).clip(1e-12)
        chosen, others = (points[:, 0] * m).astype(int), ndtri(points[:, 3:]) @ root.T
        slopes = (root @ root.T)[chosen]
        others -= slopes * others[np.arange(_POINTS), chosen, None]
        df = min(df, _NORMAL_DF)
        chi_squared, multipliers = chdtri(df + 1, points[:, 2]), []
        for tail in _TAILS:
            own, threshold = stdtrit(df, points[:, 1] * tail / 2), -stdtrit(df, tail / 2)
            spread = np.sqrt((df + own**2) / chi_squared)  # of a multivariate t, given one part
            beyond = np.abs(slopes * own[:, None] + others * spread[:, None]) >= threshold
            multipliers.append(m * np.mean(1 / np.maximum(beyond.sum(axis=1), 1)))
        return cls(np.array(multipliers))

    def adjusted(self, p: Floats) -> Floats:
        """The chance that the least of the family's p-values is below each of these."""
        at = np.log(np.maximum(p, _TAILS[0]))
        return np.minimum(p * np.exp(np.interp(at, np.log(_TAILS), np.log(self.multipliers))), 1.0)

    def level_of_each(self, conf_level: float) -> float:
        """The level of single intervals that all hold at once with the chance `conf_level`."""
        each = (1 - conf_level) * np.geomspace(1 / self.multipliers.max(), 1, 200)
        return 1 - float(np.interp(1 - conf_level, self.adjusted(each), each))

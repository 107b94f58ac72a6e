"""P-values and levels for a family of tests."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from limen._numerics.arrays import Floats

STEPWISE = ("holm", "bonferroni", "fdr", "BH")  # these need only the p-values
ADJUSTMENTS = (*STEPWISE, "single-step")
_DIRECTIONS, _BINS = 1 << 14, 1 << 9  # p-values then err by about 1% of themselves, or less
_LEAST_EIGENVALUE = 1e-10  # of a correlation matrix; below it is the rounding of derivatives


def adjusted_p_values(p: Floats, method: str) -> Floats:
    """Bonferroni's, Holm's (1979) or Benjamini and Hochberg's (1995). A NaN is not a test."""
    m = int((~np.isnan(p)).sum())
    order, rank, adjusted = np.argsort(p)[:m], np.arange(1, m + 1), p * m
    if method == "holm":
        adjusted[order] = np.maximum.accumulate(p[order] * rank[::-1])
    elif method != "bonferroni":
        adjusted[order] = np.minimum.accumulate((p[order] * m / rank)[::-1])[::-1]
    return np.minimum(adjusted, 1.0)


def principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of the correlation matrix that are not zero, and their vectors."""
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    return values[values > _LEAST_EIGENVALUE], vectors[:, values > _LEAST_EIGENVALUE]


@dataclass(frozen=True)
class LargestStatistic:
    """The largest of some correlated |t| statistics (Hothorn, Bretz and Westfall 2008).

    It is a radius, whose square over `rank` is an F variable, times the `reach` of a uniform
    direction. The radius is integrated exactly, and the direction over fixed Sobol points.
    """

    reach: Floats
    rank: int
    count: int
    df: float

    @classmethod
    def of(cls, covariance: Floats, df: float) -> LargestStatistic:
        from scipy.stats import qmc

        values, vectors = principal_axes(covariance)
        points = qmc.Sobol(len(values), seed=0).random(_DIRECTIONS)
        normal = ndtri(points.clip(1e-12))
        reach = np.abs(normal @ (vectors * np.sqrt(values)).T).max(axis=1)
        reach = np.sort(reach / np.linalg.norm(normal, axis=1))
        return cls(reach.reshape(_BINS, -1).mean(axis=1), len(values), len(vectors), df)

    def adjusted(self, p: Floats) -> Floats:
        """The chance that the least of the family's p-values is below each of these."""
        from scipy.stats import t

        square = (t.isf(p / 2, self.df)[..., None] / self.reach) ** 2
        if np.isinf(self.df):
            return np.clip(chdtrc(self.rank, square).mean(axis=-1), p, p * self.count)
        beyond = fdtrc(self.rank, self.df, square / self.rank)
        return np.clip(beyond.mean(axis=-1), p, p * self.count)

    def level_of_each(self, conf_level: float) -> float:
        """The level of single intervals that all hold at once with the chance `conf_level`."""
        each = (1 - conf_level) * np.geomspace(1 / self.count, 1, 200)
        return 1 - float(np.interp(1 - conf_level, self.adjusted(each), each))

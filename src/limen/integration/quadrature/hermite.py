"""Gauss-Hermite rules, adapted to many nearly normal posteriors at once.

A Cornish-Fisher map takes the skewness and kurtosis out of each. Three or four nodes then do the
work of a lattice of ten. Without those two terms it is the adaptive rule of Liu and Pierce (1994,
Biometrika 81, 624-629), with nodes at `mode + width * x`.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from limen._numerics.arrays import Floats, Ints, members, starts_of

MOST_NODES = 10  # a lattice needs about as many
MOST_REACH = 0.5  # the largest `reach`
_MOST_DEPARTURE = 0.008  # beyond this departure from a normal, the map may fold back


@dataclass(frozen=True)
class Peaks:
    """Log posteriors `-y^2 / 2 + cubic y^3 + quartic y^4`, with `y = (z - mode) / width`."""

    mode: Floats
    width: Floats
    cubic: Floats
    quartic: Floats

    @classmethod
    def of(cls, about: Floats, scale: Floats, series: Floats) -> Peaks:
        """From log-likelihoods that are quartics in `(z - about) / scale`, and a standard normal
        prior. The mode is trustworthy only within about one `scale`."""
        a1, a2, a3, a4 = series[:, 1] - about * scale, series[:, 2] - 0.5 * scale**2, *series.T[3:]
        x = np.zeros(len(about))
        for _ in range(3):
            near = x.clip(-2.0, 2.0)
            slope = a1 + near * (2 * a2 + near * (3 * a3 + near * 4 * a4))
            curvature = np.maximum(
                -2 * a2 - near * (6 * a3 + near * 12 * a4), np.maximum(-a2, scale**2)
            )
            x = near + slope / curvature
        width = 1 / np.sqrt(curvature)
        return cls(about + scale * x, scale * width, (a3 + 4 * a4 * near) * width**3, a4 * width**4)

    def counts(self, reach: Floats, log_accuracy: float) -> Ints:
        """How many nodes give an error of `exp(-log_accuracy)`; zero if a lattice does better.

        `reach` is the squared width, relative to the scale on which the link curves.
        """
        # Fitted to the errors of simulated clusters under each link, and met by 95% of them.
        departure = np.maximum(2.5 * self.cubic**2, np.abs(self.quartic))
        gain = -np.log(np.clip(2.4 * departure + 0.025 * reach, 1e-12, 0.5)) / 3  # for each node
        counts = np.ceil(np.maximum(log_accuracy / gain - 2, max(log_accuracy / 3.5, 3)))
        # More nodes do not improve the expected shares, so finer rules need a stricter limit.
        plain = departure < _MOST_DEPARTURE * min(math.exp(0.4 * (10 - log_accuracy)), 1.0)
        usable = plain & (counts <= MOST_NODES) & (reach < MOST_REACH)
        return np.where(usable, counts, 0).astype(np.int64)

    def nodes(self, counts: Ints) -> tuple[Ints, Floats, Floats, Floats]:
        """Each node's posterior, place, log weight against the prior, and expected share."""
        starts, points, shares = _rules()
        item, owner = members(starts, counts)
        x, share, cubic = points[item], shares[item], self.cubic[owner]
        third = self.quartic[owner] + 2.5 * cubic**2
        first = 1 + 3 * third + 2 * cubic**2
        z = self.mode[owner] + self.width[owner] * (
            2 * cubic + x * (first + x * (cubic + x * third))
        )
        stretch = self.width[owner] * (first + x * (2 * cubic + 3 * third * x))
        return owner, z, np.log(share * stretch) + 0.5 * (x * x - z * z), share


@functools.cache
def _rules() -> tuple[Ints, Floats, Floats]:
    """The rules of 0 to `MOST_NODES` nodes, end to end."""
    points, weights = map(
        np.concatenate, zip(*map(hermegauss, range(1, MOST_NODES + 1)), strict=True)
    )
    return starts_of(np.arange(MOST_NODES + 1)), points, weights / math.sqrt(2 * math.pi)

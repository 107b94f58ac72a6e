"""What each level of a nesting offers to the one that encloses it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen.integration.quadrature import cluster_loops as quadrature
from limen.posterior import Atoms

_PROBES = np.array([-2.4, -1.2, 0.0, 1.2, 2.4])
_TO_QUARTIC = np.linalg.inv(np.vander(_PROBES, increasing=True))


@dataclass(frozen=True)
class Units:
    """Clusters, each seen from one node of every level above it."""

    cluster: Ints
    shift: Floats  # what the levels above add to the linear predictor
    path: Floats  # their standardised effects, one column for each
    weight: Floats  # the posterior probability of that path, times the cluster weight

    def __len__(self) -> int:
        return len(self.cluster)

    def __getitem__(self, index: Ints | slice) -> Units:
        return Units(self.cluster[index], self.shift[index], self.path[index], self.weight[index])

    def packed(self) -> Floats:
        packed = np.zeros((len(self), quadrature.PATH + self.path.shape[1]))
        packed[:, quadrature.SHIFT], packed[:, quadrature.UNIT_WEIGHT] = self.shift, self.weight
        packed[:, quadrature.PATH :] = self.path
        return packed


@dataclass(frozen=True)
class Integrals:
    """Each unit's log-likelihood and score, and the weighted sum of their Hessians."""

    value: Floats
    score: Floats
    hessian: Floats


class Level(ABC):
    """One level of a nesting, at given parameters, with everything inside it."""

    @abstractmethod
    def values(self, units: Units) -> Floats:
        """The log-likelihood of each unit."""

    @abstractmethod
    def derivatives(self, units: Units) -> Integrals:
        """The same with its derivatives."""

    @abstractmethod
    def atoms(self, units: Units, shaped: bool = True) -> list[Atoms]:
        """The standardised effects' posterior as weighted points, for this level and each below.
        Unless `shaped`, the points are few and only their means count."""

    def expansion(self, units: Units, scale: Floats) -> Floats:
        """Each unit's log-likelihood at `shift + scale * x`, roughly, as a quartic in `x`."""
        around = units[np.arange(len(units)).repeat(len(_PROBES))]
        shift = around.shift + np.outer(scale, _PROBES).ravel()
        values = self.values(replace(around, shift=shift)).reshape(-1, len(_PROBES))
        return np.einsum("uk,ck->uc", values, _TO_QUARTIC)

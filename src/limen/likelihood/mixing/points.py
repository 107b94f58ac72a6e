"""Clusters whose effect is a known point, so that there is nothing to integrate."""

from __future__ import annotations

import numpy as np

from limen.arrays import Floats, Ints
from limen.likelihood.exact.levels import Integrals, Level, Units
from limen.likelihood.outcomes import Outcomes
from limen.links import Link
from limen.posterior import Atoms


class MassPoint(Level):
    """A normal component with no width, at which `eta` is the linear predictor.

    Its parameters are a normal component's; the last, the width, has no effect.
    """

    def __init__(self, link: Link, outcomes: Outcomes, starts: Ints, eta: Floats) -> None:
        self.outcomes, self.starts = outcomes, starts
        self.value, self.slope, self.bend = outcomes.log_likelihoods(link, eta)

    def values(self, units: Units) -> Floats:
        return np.add.reduceat(self.value, self.starts[:-1])[units.cluster]

    def derivatives(self, units: Units) -> Integrals:
        design, size = self.outcomes.design, len(self.outcomes.design)
        score, weight = np.zeros((size + 1, len(self.starts) - 1)), np.zeros(len(self.starts) - 1)
        np.add.reduceat(design * self.slope, self.starts[:-1], axis=1, out=score[:-1])
        weight[units.cluster] = units.weight
        hessian = np.zeros((size + 1, size + 1))
        hessian[:-1, :-1] = -self.outcomes.gram(
            size, self.bend * weight.repeat(np.diff(self.starts))
        )
        return Integrals(self.values(units), score.T[units.cluster], hessian)

    def atoms(self, units: Units, shaped: bool = True) -> list[Atoms]:
        return [Atoms(units.cluster, units.weight, np.zeros((len(units), 1)))]

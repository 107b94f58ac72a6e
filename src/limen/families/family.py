"""Families: how an outcome depends on its linear predictor `eta + U`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import gammaln

from limen._numerics.arrays import Floats, Ints
from limen.data.sample import Sample
from limen.errors import LimenError
from limen.families.links import Link
from limen.parameters import Parameter


class Signs(NamedTuple):
    """Outcomes as the compiled loops take them: so many `times` on one side of a threshold."""

    source: Ints  # the sample's row
    sign: Floats  # +1 above the threshold, -1 below
    times: Floats | float


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of a row's outcome, given the random terms."""

    link: Link

    name: ClassVar[str]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The family's own. In a model's parameters they follow the coefficients."""
        return ()

    @abstractmethod
    def outcomes(self, sample: Sample, index: Ints) -> Signs:
        """Some rows, for the compiled loops."""

    def constant(self, sample: Sample) -> Floats | float:
        """The part of each row's log-likelihood that no parameter changes."""
        return 0.0

    @abstractmethod
    def probabilities(self, eta: Floats, variance: Floats, order: int = 0) -> tuple[Floats, ...]:
        """The event's probability averaged over a normal `U`, its complement, and its first
        `order` derivatives in `eta`."""

    @abstractmethod
    def simulate(self, eta: Floats, sample: Sample, rng: np.random.Generator) -> Ints:
        """Outcomes of the sample's rows, one data set for each row of `eta`, which includes `U`."""


class Binomial(Family):
    """`P(Y = 1 | U) = F(eta + U)`, independently in each of a row's trials."""

    name = "binomial"

    def outcomes(self, sample: Sample, index: Ints) -> Signs:
        events, trials = sample.successes[index], sample.trials[index]
        if (trials == 1).all():
            return Signs(index, 2 * events - 1, 1.0)
        both = np.column_stack([events, trials - events])
        row, side = np.nonzero(both)
        return Signs(index[row], np.where(side, -1.0, 1.0), both[row, side])

    def constant(self, sample: Sample) -> Floats | float:
        events, trials = sample.successes, sample.trials
        if trials.max() == 1:
            return 0.0
        return gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)

    def probabilities(self, eta: Floats, variance: Floats, order: int = 0) -> tuple[Floats, ...]:
        return self.link.average_tails(eta, variance, order)

    def simulate(self, eta: Floats, sample: Sample, rng: np.random.Generator) -> Ints:
        trials, chance = sample.weighted_trials, self.link.cdf(eta)
        if (trials % 1).any():
            raise LimenError("Responses cannot be simulated for weights that are not counts.")
        if (trials == 1).all():
            return (rng.random(chance.shape) < chance).astype(np.int64)
        return rng.binomial(trials.astype(np.int64), chance)

"""Estimands that combine the probabilities of one or two scenarios, by row or averaged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from limen._numerics.arrays import Floats, Ints, sum_by
from limen.effects.cases import Cases, Grouping
from limen.effects.evaluation import Evaluation, Target
from limen.effects.intervals import Values
from limen.effects.scenarios import Scenario, in_turn
from limen.effects.specific import PosteriorError
from limen.results.fit import Fit

# From each scenario's probabilities and their complements: a value, and its derivative in each.
Combination = Callable[[Floats, Floats], tuple[Floats, Floats]]
_SIGNS = np.array([[-1.0], [1.0]])


def level(p: Floats, q: Floats) -> tuple[Floats, Floats]:
    return p[0], np.ones_like(p)


def difference(p: Floats, q: Floats) -> tuple[Floats, Floats]:
    # Near one, the complements hold the digits.
    return np.where(p[0] < q[0], p[1] - p[0], q[0] - q[1]), _SIGNS * np.ones_like(p)


def ratio(p: Floats, q: Floats) -> tuple[Floats, Floats]:
    value = p[1] / p[0]
    return value, _SIGNS * value / p


def odds_ratio(p: Floats, q: Floats) -> tuple[Floats, Floats]:
    value = (p[1] / p[0]) * (q[0] / q[1])
    return value, _SIGNS * value / (p * q)


@dataclass(frozen=True, eq=False)
class ByRow:
    """A combination of some scenarios' probabilities in each row."""

    cases: Cases
    target: Target
    scenarios: Sequence[Scenario]
    combine: Combination

    def __call__(self, fit: Fit, parameters: Floats, uncertain: bool) -> Values:
        n = len(self.cases.rows)
        estimate, variance = np.empty(n), np.empty(n)

        def work(part: slice) -> None:
            versions = (scenario.rows(self.cases, part) for scenario in self.scenarios)
            found = list(Evaluation.of(fit, parameters, self.target, versions, uncertain))
            combined = self.combine(*np.stack([e.averages[:2] for e in found], axis=1))
            value, slopes = (self.scenarios[0].per_width(x, part) for x in combined)
            estimate[part] = value
            if uncertain:
                moves = sum(e.moves(s) for s, e in zip(slopes, found, strict=True))
                variance[part] = np.einsum("nk,nk->n", moves, moves)
            if uncertain and self.target.terms:
                error = PosteriorError()
                error.add(found, np.ones(len(value)), np.arange(len(value)))
                variance[part] += error.variance(fit, slopes)

        list(self.target.map_chunks(fit, n, work))
        return Values(estimate, np.sqrt(variance) if uncertain else None)


@dataclass(frozen=True, eq=False)
class Averaged:
    """For each of `contrasts` in turn, a combination of its scenarios' averages in each group.

    A scenario that several share is worked out once. A target that conditions takes only one.
    """

    cases: Cases
    target: Target
    contrasts: Sequence[Sequence[Scenario]]
    combine: Combination
    grouping: Grouping

    def __call__(self, fit: Fit, parameters: Floats, uncertain: bool) -> Values:
        scenarios = list(dict.fromkeys(each for sides in self.contrasts for each in sides))
        error = PosteriorError() if uncertain and self.target.terms else None
        sums = self._sums(fit, parameters, scenarios, uncertain, error)
        estimates, variances = [], []
        for sides in self.contrasts:
            own = sums[[scenarios.index(each) for each in sides]]
            estimate, slopes = self.combine(own[..., 0], own[..., 1])
            variance = (np.einsum("sg,sgk->gk", slopes, own[..., 2:]) ** 2).sum(axis=1)
            estimates.append(estimate)
            variances.append(variance + (error.variance(fit, slopes) if error else 0.0))
        estimate, variance = np.concatenate(estimates), np.concatenate(variances)
        return Values(estimate, np.sqrt(variance + 0.0 * estimate) if uncertain else None)

    def _sums(
        self,
        fit: Fit,
        parameters: Floats,
        scenarios: list[Scenario],
        uncertain: bool,
        error: PosteriorError | None,
    ) -> Floats:
        """By scenario and group: the probability, its complement, then any moves."""
        size = len(self.grouping)

        def work(part: slice | Ints, shares: Floats, groups: Ints) -> Floats:
            sums, kept, versions = [], [], in_turn(self.cases, scenarios, part)
            found = Evaluation.of(fit, parameters, self.target, versions, uncertain)
            for scenario, each in zip(scenarios, found, strict=True):
                weights = scenario.per_width(shares, part)
                tails = [sum_by(groups, weights * tail, size) for tail in each.averages[:2]]
                moves = [each.summed_moves(weights, groups, size)] if uncertain else []
                sums.append(np.column_stack(tails + moves))
                kept += [each] if error else []
            if error:
                error.add(kept, weights, groups)
            return np.array(sums)

        return sum_over_rows(fit, self.target, self.grouping, work)


def sum_over_rows(
    fit: Fit, target: Target, grouping: Grouping, work: Callable[[Any, Floats, Ints], Floats]
) -> Floats:
    """The sum of `work(rows, shares, groups)` over runs of the rows that have any weight."""
    shares = grouping.shares
    used = None if shares.all() else np.flatnonzero(shares)

    def run(chunk: slice) -> Floats:
        part = chunk if used is None else used[chunk]
        return work(part, shares[part], grouping.codes[part])

    # Each run gives a sum for every group, so it should have as many rows.
    n = len(shares if used is None else used)
    return reduce(add, target.map_chunks(fit, n, run, least=len(grouping)))

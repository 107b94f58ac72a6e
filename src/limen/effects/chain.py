"""Average slopes by the chain rule, for variables that act through the linear predictor alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats, Ints, sum_by
from limen.effects.cases import Cases, Grouping
from limen.effects.contrasts import Contrast
from limen.effects.estimands import sum_over_rows
from limen.effects.evaluation import Evaluation, Target
from limen.effects.intervals import Values
from limen.results.fit import Fit


@dataclass(frozen=True, eq=False)
class ChainedSlopes:
    """The estimand. All the variables share the probability's rate of change with `eta`."""

    cases: Cases
    target: Target
    slopes: Sequence[Contrast]
    grouping: Grouping

    @staticmethod
    def takes(fit: Fit, contrast: Contrast) -> bool:
        """Only whole rows show whether a change leaves what aliased columns determine."""
        roles = fit.structure.schema.variables[contrast.term].roles
        return contrast.is_slope and "slope" not in roles and not fit.structure.aliased

    def __call__(self, fit: Fit, parameters: Floats, uncertain: bool) -> Values:
        size, position = len(self.grouping), fit.structure.schema.coefficient_names.index

        def work(part: slice | Ints, shares: Floats, groups: Ints) -> Floats:
            rows, sums = [self.cases.rows[part]], []
            (rate,) = Evaluation.of(fit, parameters, self.target, rows, uncertain, rate=True)
            for slope in self.slopes:
                low, names = slope.low.recode(self.cases, part)
                high, columns = slope.high.recode(self.cases, part)[0], list(map(position, names))
                weights, change = slope.low.per_width(shares, part), high.fixed - low.fixed
                rise = np.einsum("np,p->n", change, parameters[columns]) + (
                    high.offset - low.offset
                )
                own = [sum_by(groups, weights * rise * rate.averages.p, size)]
                if uncertain:
                    assert fit.covariance_root is not None
                    by_column = sum_by(groups, (change.T * (weights * rate.averages.p)).T, size)
                    moves = rate.summed_moves(weights * rise, groups, size)
                    own.append(moves + by_column @ fit.covariance_root[columns])
                sums.append(np.column_stack(own))
            return np.vstack(sums)

        sums = sum_over_rows(fit, self.target, self.grouping, work)
        return Values(sums[:, 0], np.linalg.norm(sums[:, 1:], axis=1) if uncertain else None)

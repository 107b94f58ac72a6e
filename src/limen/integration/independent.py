"""The likelihood with no random term: an ordinary generalised linear model."""

from functools import reduce
from operator import add

import numpy as np

from limen._numerics.arrays import Floats, Ints, sum_by
from limen._numerics.threads import even_chunks, map_chunks
from limen.integration.integrator import Evaluation, Integrator
from limen.integration.outcomes import Outcomes
from limen.integration.problem import Problem
from limen.posterior import Posterior

_BLOCK = 16_384  # rows that one thread takes at a time


class Independent(Integrator):
    """Sums over rows. Any terms in the problem are ignored."""

    description = "closed form (no random terms)"

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.blocks = map_chunks(
            lambda start, stop: Outcomes.of(problem, np.arange(start, stop)),
            even_chunks(len(problem.sample), _BLOCK),
        )

    def _rows(self, block: Outcomes, theta: Floats) -> Floats:
        parts = block.log_likelihoods(self.problem.link, block.table(theta)[0])
        weights = self.problem.sample.cluster_weights
        return parts if weights is None else parts * weights[block.source]

    def evaluate(self, theta: Floats) -> Evaluation:
        def one(b: int, _: int) -> Evaluation:
            block = self.blocks[b]
            value, slope, curvature = self._rows(block, theta)
            gradient = np.einsum("cn,n->c", block.design, slope)
            return Evaluation(value.sum(), gradient, -block.gram(len(theta), curvature))

        total = reduce(add, map_chunks(one, range(len(self.blocks) + 1)))
        value = total.value + self.problem.constant
        return Evaluation(value, total.gradient, total.hessian, 1e-13 * abs(total.value))

    def cluster_scores(self, theta: Floats, of_row: Ints) -> Floats:
        scores = np.hstack([block.design * self._rows(block, theta)[1] for block in self.blocks])
        source = np.concatenate([block.source for block in self.blocks])
        return sum_by(of_row[source], scores.T, of_row.max() + 1)

    def posterior(self, theta: Floats) -> Posterior:
        return Posterior((), (), ())

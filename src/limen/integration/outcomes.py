"""Rows laid out for the kernels."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints, aligned
from limen._numerics.lanes import WIDTH
from limen.families import Link
from limen.families.outcome_loops import log_probabilities
from limen.integration.problem import Problem
from limen.integration.score_loops import information


@dataclass(frozen=True)
class Outcomes:
    """Each outcome is an event or a non-event with a count, so a binomial row gives up to two.

    `design` is whitened and has one row for each column: the fixed ones, then any others.
    """

    source: Ints  # the sample's row
    sign: Floats
    count: Floats | float
    offset: Floats | float
    design: Floats

    @classmethod
    def of(
        cls, problem: Problem, index: Ints, terms: tuple[int, ...] = (), ones: int = 0
    ) -> Outcomes:
        """The chosen rows, with the effects of some terms and some columns of ones."""
        sample = problem.sample
        index, sign, count = problem.family.outcomes(sample, index)
        if sample.weights is not None:
            count = count * sample.weights[index]
        columns = [problem.fixed.basis.T @ _take(sample.rows.fixed, index)]
        for term in terms:
            working = problem.random[term]
            effects = working.term.design(sample.rows.terms[term][index])
            columns.append(working.basis.T @ effects.T)
        design = np.concatenate([*columns, np.ones((ones, len(index)))])
        offset = sample.rows.offset[index]
        return cls(
            index, sign, count, offset if offset.any() else 0.0, np.ascontiguousarray(design)
        )

    def __len__(self) -> int:
        return len(self.sign)

    def table(self, coefficients: Floats, loadings: int = 0) -> Floats:
        """Linear predictor, sign and count, with rows left for the caller to put loadings in."""
        table = np.empty((3 + loadings, len(self)))
        # einsum, unlike matmul, never wakes BLAS's threads to compete with ours.
        np.einsum("c,cn->n", coefficients, self.design[: len(coefficients)], out=table[0])
        table[0] += self.offset
        table[1], table[2] = self.sign, self.count
        return table

    def log_likelihoods(self, link: Link, eta: Floats) -> Floats:
        """Rows of each outcome's log-likelihood at `eta`, its slope and its curvature."""
        parts = np.empty((3, len(self)))
        log_probabilities(link.code, eta, self.sign, *parts)
        return parts * self.count if np.ndim(self.count) else parts

    def gram(self, size: int, weight: Floats) -> Floats:
        """The weighted cross-products of the first columns."""
        column = np.arange(size)
        return self.information(column, 0 * column, weight[None])

    def information(self, column: Ints, coordinate: Ints, curvatures: Floats) -> Floats:
        """The expected information given the latent values."""
        gram = Gram(len(column))
        plain = len(column) - np.count_nonzero(coordinate)
        information(self.design, column, coordinate, plain, curvatures, gram.panel, gram.lower)
        return gram.matrix()


class Gram:
    """Room for a kernel to sum outer products in: see `kernels.scores.add_gram`."""

    def __init__(self, size: int) -> None:
        self.size, even = size, size + size % 2
        self.panel, self.lower = aligned(24, even, WIDTH), np.zeros((even, even))

    def matrix(self) -> Floats:
        lower = self.lower[: self.size, : self.size]
        return np.where(_lower_triangle(self.size), lower, lower.T)


@functools.cache
def _lower_triangle(size: int) -> Bools:
    return np.tri(size, dtype=bool)


def _take(matrix: Floats, index: Ints) -> Floats:
    """The transpose of some rows, gathered in whichever order memory favours."""
    return matrix.T.take(index, axis=1) if matrix.flags.f_contiguous else matrix.take(index, 0).T

"""The dense solver: the covariance of every pair of sites, with no approximation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from limen._numerics import memory
from limen._numerics.arrays import Floats
from limen.data.sample import TermRows
from limen.integration.problem import Problem
from limen.integration.propagation.fixed_point import Conditional, Solver
from limen.integration.propagation.sites import Sites


@dataclass(frozen=True)
class _Prior:
    """One term's covariance is `loading @ loading.T` times `correlation`, entry by entry."""

    loading: Floats
    correlation: Floats
    slopes: list[Floats]  # of the correlation, in each decay parameter


class Dense(Solver):
    name = "dense solver"

    def __init__(self, problem: Problem, sites: Sites) -> None:
        need = 8 * len(sites) ** 2 * (10 + 8 * len(problem.random))
        memory.require(need, f"The dense solver on {len(sites):,} sites", 'Use solver="auto".')
        self.random, self.sites = problem.random, sites
        self.together = [rows.codes[:, None] == rows.codes for rows in sites.rows]
        self.distances = [
            working.term.distance(TermRows(rows.codes[:, None], rows.values[:, None]), rows)
            for working, rows in zip(self.random, sites.rows, strict=True)
        ]
        self._last: tuple[bytes, list[_Prior], Floats] | None = None

    def condition(self, theta: Floats, precision: Floats, natural_mean: Floats) -> Conditional:
        key, last = theta[self.random[0].first :].tobytes(), self._last
        if last is None or last[0] != key:
            priors = [self._prior(t, theta) for t in range(len(self.random))]
            parts = (np.einsum("ia,ja->ij", p.loading, p.loading) * p.correlation for p in priors)
            last = self._last = key, priors, sum(parts, np.zeros(1))
        return _DenseConditional(self, last[1], last[2], precision, natural_mean)

    def _prior(self, t: int, theta: Floats) -> _Prior:
        working, together = self.random[t], self.together[t]
        loading = self.sites.whitened[t] @ working.factor(theta)
        correlation, *slopes = working.correlation(theta, self.distances[t])[
            : 1 + len(working.decay)
        ]
        return _Prior(loading, correlation * together, [slope * together for slope in slopes])


class _DenseConditional(Conditional):
    def __init__(
        self,
        solver: Dense,
        priors: list[_Prior],
        prior: Floats,
        precision: Floats,
        natural_mean: Floats,
    ) -> None:
        # I + W^(1/2) K W^(1/2) has eigenvalues of at least one, however close the sites are.
        root = np.sqrt(precision)
        scale = np.outer(root, root)
        scaled = prior * scale
        factor, failed = lapack.dpotrf((scaled + np.eye(len(root))).T, lower=1, overwrite_a=1)
        if failed:
            raise np.linalg.LinAlgError("The sites' covariance is not positive definite.")
        half_logdet = np.log(np.diag(factor)).sum()
        inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
        inverse = inverse + inverse.T
        inverse.flat[:: len(root) + 1] *= 0.5
        self.solver, self.priors, self.projector = solver, priors, inverse * scale
        self.variance = np.einsum("ij,ij->i", inverse, scaled) / precision
        self.between = np.divide(inverse, -scale, out=inverse)
        np.fill_diagonal(self.between, 0.0)
        self.mean = np.einsum("ij,j->i", self.between, natural_mean) + self.variance * natural_mean
        self.residual = natural_mean - precision * self.mean
        self.value = 0.5 * natural_mean @ self.mean - half_logdet

    def gradient(self) -> Floats:
        excess = np.outer(self.residual, self.residual) - self.projector
        parts = []
        for working, design, prior in zip(
            self.solver.random, self.solver.sites.whitened, self.priors, strict=True
        ):
            product = np.einsum("ij,ij,jb->ib", excess, prior.correlation, prior.loading)
            parts.append((design.T @ product)[working.row, working.column])
            for slope in prior.slopes:
                product = np.einsum("ij,ij,jb->ib", excess, slope, prior.loading)
                parts.append([0.5 * (prior.loading * product).sum()])
        return np.concatenate(parts)

    def apply(self, columns: Floats) -> Floats:
        return self.couple(1, columns) + self.variance[:, None] * columns

    def couple(self, power: int, columns: Floats) -> Floats:
        matrix = self.between
        for _ in range(power - 1):
            matrix = matrix * self.between
        return blas.dgemm(1.0, matrix.T, columns)  # SciPy's threads are the ones already awake

    def lighten(self) -> Conditional:
        del self.priors, self.projector
        return self

    def term_mean(self, t: int) -> Floats:
        prior = self.priors[t]
        product = np.einsum("ij,jb->ib", prior.correlation, prior.loading * self.residual[:, None])
        return (prior.loading * product).sum(axis=1)

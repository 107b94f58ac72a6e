"""Adaptive quadrature over each normal component of a random intercept's distribution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from limen._numerics.arrays import Floats, Ints, inner, sum_by
from limen._numerics.threads import map_chunks
from limen.families import Link
from limen.integration.hierarchy import Hierarchy
from limen.integration.integrator import Evaluation
from limen.integration.outcomes import Outcomes
from limen.integration.problem import Problem
from limen.integration.quadrature.blocks import Block
from limen.integration.quadrature.leaves import Leaves
from limen.integration.quadrature.levels import Integrals, Level, Units
from limen.integration.quadrature.nested import Quadrature
from limen.integration.quadrature.trapezoid import Rule
from limen.posterior import Atoms, LevelPosterior, MixturePosterior
from limen.terms import with_distribution
from limen.terms.distributions import Distribution, NormalMixture

T = TypeVar("T")
_RIDGE = 1e-4  # a curvature that stops a runaway component once it has about 0.001 left to gain


class MixtureQuadrature(Quadrature):
    """The kernel's parameters are the coefficients, then one component's mean and sd."""

    name = "quadrature"
    python_heavy = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, Hierarchy((), (0,)))
        self.rule = Rule(problem.link, 9.0)
        self.column = np.append(self.column, problem.rank)
        self.coordinate = np.insert(self.coordinate, problem.rank, 0)

    @property
    def description(self) -> str:
        return "adaptive quadrature over normal components"

    @property
    def distribution(self) -> Distribution:
        mixing = self.problem.terms[0].mixing
        assert mixing is not None
        return mixing

    @distribution.setter
    def distribution(self, other: Distribution) -> None:
        self.problem = self.problem.with_terms(with_distribution(self.problem.terms, other))

    def refine(self, theta: Floats, covariance: Floats) -> bool:
        self.distribution = self.distribution.finer()
        self.rule = Rule(self.problem.link, 13.0 if self.rule.log_accuracy < 13 else 15.0)
        return True

    def ridge(self, theta: Floats) -> Evaluation:
        """The faint penalty that `evaluate` includes."""
        curvature = (np.arange(len(theta)) >= self.problem.rank) * _RIDGE
        curvature /= self.problem.link.error_variance
        return Evaluation(
            float(-0.5 * curvature @ theta**2),
            -curvature * theta,
            -np.diag(curvature).astype(float),
        )

    def _map(self, work: Callable[[Block], T]) -> list[T]:
        return map_chunks(lambda b, _: work(self.blocks[b]), range(len(self.blocks) + 1))

    def _levels(
        self, block: Block, theta: Floats, components: NormalMixture
    ) -> Iterator[tuple[Level, Units]]:
        outcomes, starts, units = block.outcomes, block.cuts[-1], block.units()
        table = outcomes.table(theta[: self.problem.rank], 1)
        for mean, sd in zip(components.mean, components.sd, strict=True):
            if self.distribution.discrete:
                yield MassPoint(self.problem.link, outcomes, starts, table[0] + mean), units
            else:
                table[3] = sd
                shared = self.rule, outcomes, starts, table.copy(), self.column, self.coordinate
                yield Leaves(*shared), replace(units, shift=units.shift + mean)

    def log_likelihoods(self, theta: Floats, components: NormalMixture) -> Floats:
        """Of each cluster (columns) if its effect came from each component (rows)."""

        def one(block: Block) -> Floats:
            levels = self._levels(block, theta, components)
            return np.array([level.values(units) for level, units in levels])

        return np.hstack(self._map(one))

    def _posterior(
        self, block: Block, theta: Floats, components: NormalMixture
    ) -> tuple[Floats, list[tuple[Level, Units]]]:
        """Each cluster's log-likelihood; and for each component, the clusters that it may have
        produced, weighted by that probability."""
        levels = list(self._levels(block, theta, components))
        joint = np.array([level.values(units) for level, units in levels])
        joint += np.log(components.weight.clip(1e-300))[:, None]
        top = joint.max(axis=0)
        shares = np.exp(joint - top)
        total = shares.sum(axis=0)
        return top + np.log(total), [
            (level, replace(units, weight=share)[np.flatnonzero(share > 1e-10)])
            for (level, units), share in zip(levels, shares / total, strict=True)
        ]

    def _derivatives(self, theta: Floats) -> list[tuple[Evaluation, Floats]]:
        """For each block, its part of the likelihood and its clusters' scores."""
        p, size, distribution = self.problem.rank, len(theta), self.distribution

        def pieces(psi: Floats) -> Floats:
            weight, mean, sd = distribution.mixture(psi)
            return np.column_stack([mean, sd, np.log(weight.clip(1e-300))])

        components, (slopes, second_derivatives) = (
            distribution.mixture(theta[p:]),
            _differences(pieces, theta[p:]),
        )

        def one(block: Block) -> tuple[Evaluation, Floats]:
            value, levels = self._posterior(block, theta, components)
            scores, hessian = np.zeros((len(value), size)), np.zeros((size, size))
            for (level, units), slope, second_derivative in zip(
                levels, slopes, second_derivatives, strict=True
            ):
                weight = units.weight * block.weight[units.cluster]
                integrals = level.derivatives(replace(units, weight=weight))
                chain = np.eye(p + 2, size)
                chain[p:, p:] = slope[:2]
                own = np.hstack(
                    [integrals.score[:, :p], integrals.score[:, p:] @ slope[:2] + slope[2]]
                )
                scores[units.cluster] += own * units.weight[:, None]
                hessian += chain.T @ integrals.hessian @ chain + inner(own * weight[:, None], own)
                total_score = np.append(weight @ integrals.score[:, p:], weight.sum())
                hessian[p:, p:] += np.einsum("k,kab->ab", total_score, second_derivative)
            hessian -= inner(scores * block.weight[:, None], scores)
            noise = (5 + 0.01 * block.weight.sum()) * np.exp(-self.rule.log_accuracy)
            return Evaluation(
                float(block.weight @ value), block.weight @ scores, hessian, noise
            ), scores

        return self._map(one)

    def value(self, theta: Floats) -> float:
        """The log-likelihood alone, without its constant."""
        components = self.distribution.mixture(theta[self.problem.rank :])
        values = self._map(lambda block: self._posterior(block, theta, components)[0])
        return float(self.weights @ np.concatenate(values))

    def evaluate(self, theta: Floats) -> Evaluation:
        total = reduce(add, (part for part, _ in self._derivatives(theta)), self.ridge(theta))
        return replace(total, value=float(total.value + self.problem.constant))

    @property
    def weights(self) -> Floats:
        """How many times each cluster counts."""
        return np.concatenate([block.weight for block in self.blocks])

    def _scores(self, theta: Floats) -> Floats:
        return np.concatenate([scores for _, scores in self._derivatives(theta)])

    def posterior(self, theta: Floats) -> MixturePosterior:
        problem, psi = self.problem, theta[self.problem.rank :]
        components = self.distribution.mixture(psi)

        def one(block: Block) -> LevelPosterior:
            parts, levels = [], self._posterior(block, theta, components)[1]
            for (level, units), mean, sd in zip(
                levels, components.mean, components.sd, strict=True
            ):
                (atoms,) = level.atoms(units)
                parts.append(replace(atoms, effects=mean + sd * atoms.effects))
            atoms = Atoms.join(parts)
            order = np.argsort(atoms.unit, kind="stable")
            atoms = Atoms(atoms.unit[order], atoms.weight[order], atoms.effects[order])
            nodes = problem.nodes(0).of_row[block.first_rows(0)]
            return LevelPosterior.of((0,), nodes[:, None], atoms, np.ones((1, 1)))

        values, nodes = self.distribution.reported(psi)[:1], problem.nodes(0).rows
        table = LevelPosterior.join(self._map(one))
        return MixturePosterior(problem.terms, (values,), (nodes,), (table,))

    def posterior_sensitivity(self, theta: Floats, axes: Floats) -> list[Floats]:
        """Along each axis, the shift of each posterior that would move its cluster's probability
        as much. The posterior mean will not do: a far component moves it and changes nothing."""
        problem, step = self.problem, 0.01
        cluster, rows = problem.nodes(0).of_row, problem.sample.rows
        sizes = np.bincount(cluster)
        design = sum_by(cluster, rows.fixed @ problem.fixed.basis, len(sizes)) / sizes[:, None]
        offset, nodes = np.bincount(cluster, rows.offset) / sizes, problem.nodes(0).rows
        intercepts = [replace(nodes, values=np.ones((len(sizes), 1)))]

        def averages(at: Floats) -> list[Floats]:
            mixture = self.posterior(at).mixture(len(sizes), intercepts, [0])
            eta = (design @ at[: problem.rank] + offset)[mixture.row] + mixture.mean
            found = problem.link.average_derivatives(eta, mixture.variance, 1)
            return [mixture.average(values) for values in found]

        p, slope = averages(theta)
        sensitivity = np.array([averages(theta + step * axis)[0] - p for axis in axes.T]).T / step
        shifts = sensitivity / np.maximum(slope, 1e-10)[:, None] - design @ axes[: problem.rank]
        return [shifts[:, None]]


def _differences(function: Callable[[Floats], Floats], at: Floats) -> tuple[Floats, Floats]:
    """First and second derivatives, along new last axes."""
    steps, centre = 1e-4 * np.eye(len(at)), function(at)
    up, down = (np.stack([function(at + way * a) for a in steps], axis=-1) for way in (1, -1))
    own = up + down - 2 * centre[..., None]
    second = own[..., None] * np.eye(len(at))
    for i, j in zip(*np.tril_indices(len(at), -1), strict=True):
        both = function(at + steps[i] + steps[j]) + function(at - steps[i] - steps[j]) - 2 * centre
        second[..., i, j] = second[..., j, i] = (both - own[..., i] - own[..., j]) / 2
    return (up - down) / 2e-4, second / 1e-8


class MassPoint(Level):
    """A normal component with no width, at which `eta` is the linear predictor.

    Its parameters are a normal component's; the last, the width, has no effect.
    """

    def __init__(self, link: Link, outcomes: Outcomes, starts: Ints, eta: Floats) -> None:
        self.outcomes, self.starts = outcomes, starts
        self.value, self.slope, self.curvature = outcomes.log_likelihoods(link, eta)

    def values(self, units: Units) -> Floats:
        return np.add.reduceat(self.value, self.starts[:-1])[units.cluster]

    def derivatives(self, units: Units) -> Integrals:
        design, size = self.outcomes.design, len(self.outcomes.design)
        score, weight = np.zeros((size + 1, len(self.starts) - 1)), np.zeros(len(self.starts) - 1)
        np.add.reduceat(design * self.slope, self.starts[:-1], axis=1, out=score[:-1])
        weight[units.cluster] = units.weight
        hessian = np.zeros((size + 1, size + 1))
        hessian[:-1, :-1] = -self.outcomes.gram(
            size, self.curvature * weight.repeat(np.diff(self.starts))
        )
        return Integrals(self.values(units), score.T[units.cluster], hessian)

    def atoms(self, units: Units, shaped: bool = True) -> list[Atoms]:
        return [Atoms(units.cluster, units.weight, np.zeros((len(units), 1)))]

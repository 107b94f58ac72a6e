"""Measure propagation's error where it is worst, on parts of the model that can be done exactly.

A part is a set of terms that nest. The other terms enter it as an offset, their posterior mean,
which moves linearly with the parameters; their posterior spread flattens the link a little.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from limen._numerics.arrays import Floats
from limen._numerics.whitening import Whitening
from limen.data.sample import Rows
from limen.integration.hierarchy import Hierarchy
from limen.integration.integrator import Evaluation
from limen.integration.problem import Problem
from limen.integration.propagation.latent import Latent
from limen.integration.propagation.pair_expansion import pair_correction
from limen.integration.propagation.plain import Propagation
from limen.integration.propagation.sites import Sites
from limen.integration.quadrature.nested import Quadrature

_STEP = 1e-4  # for finite differences
_NEGLIGIBLE = 0.01  # of the largest part's squared skewness; empirical
_REACH = 0.3  # how far the log of the flattening may move from where it was measured


def exact_parts(problem: Problem) -> list[list[int]]:
    """Gather the terms, finest first, into sets that an exact integrator can take."""
    parts: list[list[int]] = []
    for t in sorted(range(len(problem.random)), key=lambda t: -len(problem.nodes(t))):
        for part in [*parts, []]:
            hierarchy = Hierarchy.find(problem, [*part, t])
            if hierarchy and hierarchy.is_practical(problem):
                parts += [] if part else [part]
                part.append(t)
                break
    return parts


def matters(whole: Propagation, parts: list[list[int]]) -> list[bool]:
    """Whether each part's effects are skewed enough, beside the others', to be worth the work."""
    assert whole.last is not None
    state, random = whole.last.state, whole.problem.random

    def skewness(t: int) -> float:
        node, variance = whole.sites.nodes[t], (state.theta[random[t].entries] ** 2).sum()
        posterior = variance / (1 + variance * np.bincount(node, state.precision))
        return float((np.bincount(node, state.tilt.third) ** 2 * posterior**3).sum())

    sizes = [sum(map(skewness, part)) for part in parts]
    simple = [
        all(random[t].term.intercept_only and random[t].term.independent_nodes for t in part)
        for part in parts
    ]
    return [
        not plain or size > _NEGLIGIBLE * max(sizes)
        for plain, size in zip(simple, sizes, strict=True)
    ]


def make_submodels(whole: Propagation, chosen: list[list[int]]) -> list[Submodel]:
    """Set the parts up at the last evaluation."""
    linearised, problem = whole.last, whole.problem
    assert linearised is not None
    theta, site = linearised.state.theta, whole.sites.of_row
    alone = [_alone(problem, part) for part in chosen]
    solvers = [Latent(smaller, Sites(smaller, site), "auto") for smaller, _ in alone]
    # For each part and each small step in a parameter: the rest's mean at each site, then the
    # log of the factor by which the rest's spread flattens the link.
    rests = np.empty((len(chosen), len(theta) + 1, len(whole.sites) + 1))
    for j, point in enumerate([*(theta + _STEP * np.eye(len(theta))), theta]):
        precision, natural_mean = linearised.predict(point)
        full = whole.solver.condition(point, precision, natural_mean)
        for k, (part, solver, (_, source)) in enumerate(zip(chosen, solvers, alone, strict=True)):
            own = solver.condition(
                np.append(point[: problem.rank], point[source]), precision, natural_mean
            )
            spread = np.maximum(full.variance - own.variance, 0.0)
            spread /= np.maximum(1 - precision * spread, 1e-12)  # without the site's own data
            mean = full.mean - sum(map(full.term_mean, part))
            flatten = np.average(spread, weights=precision) / problem.link.error_variance
            rests[k, j] = np.append(mean, -0.5 * math.log1p(flatten))
        del full
    rests[:, :-1] = (rests[:, :-1] - rests[:, -1:]) / _STEP
    return [Submodel(whole, part, rest.T) for part, rest in zip(chosen, rests, strict=True)]


def _alone(
    problem: Problem, part: list[int], added: Floats | None = None
) -> tuple[Problem, list[int]]:
    """The model with only some terms, and where their parameters are in the whole.

    `added` has a column for each of the whole's working parameters, to add to the design's, and
    one more that takes the offset's place.
    """
    fixed, rows, random, source = problem.fixed, problem.sample.rows, [], list[int]()
    if added is not None:
        size = added.shape[1]
        basis = np.vstack([np.pad(fixed.basis, ((0, 0), (0, size - problem.rank))), np.eye(size)])
        fixed = Whitening(basis, np.linalg.pinv(basis), np.zeros((len(basis), 0)), ())
        rows = Rows(np.hstack([rows.fixed, added]), np.zeros(len(added)), rows.terms)
    for t in part:
        random.append(
            dataclasses.replace(problem.random[t], first=fixed.basis.shape[1] + len(source))
        )
        source += range(problem.size)[problem.random[t].span]
    rows = Rows(rows.fixed, rows.offset, tuple(rows.terms[t] for t in part))
    sample = dataclasses.replace(problem.sample, rows=rows)
    return Problem(sample, problem.family, fixed, tuple(random), problem.known_nodes), source


class Submodel:
    """Called with the whole model's parameters, gives the part's exact less its propagated
    log-likelihood. Its columns are one for each of those parameters, and one for the offset."""

    def __init__(self, whole: Propagation, part: list[int], rest: Floats) -> None:
        assert whole.last is not None
        problem, rows, site = whole.problem, whole.problem.sample.rows, whole.sites.of_row
        self.centre, self.flatten = whole.last.state.theta, rest[-1]
        fixed = rest[site]
        fixed[:, -1] += rows.offset - fixed[:, :-1] @ self.centre
        smaller, source = _alone(problem, part, fixed)
        self.source = [*range(problem.size + 1), *source]
        self.scaled = np.ones(smaller.size, dtype=bool)
        self.scaled[[j for working in smaller.random for j in working.decay_positions]] = False
        hierarchy = Hierarchy.find(smaller)
        assert hierarchy is not None
        self.propagated, self.exact = (
            Propagation(smaller, sites=site),
            Quadrature(smaller, hierarchy),
        )
        self.propagated.tolerance, self.propagated.relatives = whole.tolerance, whole.relatives
        self.propagated.polish(self._embed(self.centre)[0])

    def _embed(self, theta: Floats) -> tuple[Floats, Floats]:
        """The part's parameters, and their derivative in the whole's."""
        bounded = math.tanh(self.flatten[:-1] @ (theta - self.centre) / _REACH)
        scale = np.where(self.scaled, math.exp(self.flatten[-1] + _REACH * bounded), 1.0)
        point = np.append(theta, 1.0)[self.source] * scale
        direct = np.eye(len(theta) + 1)[self.source, :-1] * scale[:, None]
        return point, direct + np.outer(point * self.scaled, (1 - bounded**2) * self.flatten[:-1])

    def __call__(self, theta: Floats) -> Evaluation:
        point, jacobian = self._embed(theta)
        found = self.propagated.evaluate(point)
        if math.isfinite(found.value):
            found = self.exact.evaluate(point) + found * -1.0
        gradient, hessian = jacobian.T @ found.gradient, jacobian.T @ found.hessian @ jacobian
        # The flattening multiplies the parameters, which curves the map.
        slope, along = self.flatten[:-1], found.gradient @ (point * self.scaled)
        shapes = jacobian.T @ (found.gradient * ~self.scaled)
        cross = np.outer(slope, gradient - shapes - 0.5 * along * slope)
        return Evaluation(found.value, gradient, hessian + cross + cross.T, found.noise)

    def expansion(self) -> Evaluation:
        """What the pair expansion makes of the same error."""
        found, size = pair_correction(self.propagated), len(self.centre)
        gradient = self._embed(self.centre)[1].T @ found.gradient
        return Evaluation(found.value, gradient, np.zeros((size, size)))

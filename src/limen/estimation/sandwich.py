"""The sandwich covariance: over clusters (Liang and Zeger 1986), within strata (Binder 1983), or
in two ways (Cameron, Gelbach and Miller 2011)."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct, inner, nests_within, product, sum_by
from limen.errors import LimenError
from limen.estimation import leverage
from limen.estimation.degrees_of_freedom import DegreesOfFreedom
from limen.estimation.estimate import Estimate
from limen.integration.clusters import Clusters
from limen.integration.problem import Problem

FEWEST_CLUSTERS = 6  # a judgement: the corrected sandwich's coverage is measured from eight
_LEAST_SHARE = 0.8  # of the variance over cells that two ways keep; chosen by simulated coverage
_THIN = 1e-9  # stands for a variance of zero, so that the root can be inverted


@dataclass(frozen=True)
class SandwichDegreesOfFreedom(DegreesOfFreedom):
    """`to_model` takes a Jacobian to the root of the variance that the forms give shares of."""

    to_model: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @np.errstate(divide="ignore", invalid="ignore")
    def of(self, jacobian: Floats, other_variance: Floats | float = 0.0) -> Floats:
        growth = (1 + other_variance / np.einsum("nk,nk->n", jacobian, jacobian)) ** 2
        return np.fmin(super().of(product(jacobian, self.to_model)) * growth, self.most)


def clusterings(problem: Problem, corrected: bool) -> list[Clusters]:
    """The one or two ways in which the rows are clustered, if a sandwich can use them."""
    sample = problem.sample
    if (primary := Clusters.primary(sample)) is not None:
        ways = [primary]
    else:
        groups = list(sample.units) or _outermost([rows.codes for rows in sample.rows.terms])
        if len(groups) != 2 or sample.strata is not None:
            labels = " and ".join(term.label for term in problem.terms)
            raise LimenError(
                f"A sandwich needs independent clusters, in one way or two, but no grouping "
                f"encloses {labels}. Give cluster=, or use the default covariance."
            )
        ways = [Clusters.of_units(sample, codes) for codes in groups]
    fewest = min(way.count for way in ways)
    if fewest < 2:
        raise LimenError("A sandwich needs at least two independent clusters; there is one.")
    if corrected and fewest < FEWEST_CLUSTERS:
        raise LimenError(
            f'vcov="robust" needs at least {FEWEST_CLUSTERS} clusters, and there are {fewest}. '
            'Give the clusters a random intercept and use the default, vcov="adjusted". For the '
            'uncorrected errors, give vcov="sandwich".'
        )
    return ways


def _outermost(groups: list[Ints]) -> list[Ints]:
    found: list[Ints] = []
    for codes in sorted(groups, key=np.max):
        if not any(nests_within(codes, outer) for outer in found):
            found.append(codes)
    return found


def sandwich(
    estimate: Estimate, ways: list[Clusters], corrected: bool = False
) -> tuple[Floats, DegreesOfFreedom]:
    """A root of the covariance in working coordinates, and its degrees of freedom.

    The work is done along a root of the inverse information, where the model's covariance is `I`.
    """
    problem, hessian, p = estimate.problem, estimate.top.hessian, estimate.problem.rank
    # The optimiser's Hessian is a last short step from the scores, and the bread enters twice.
    ratio, axes = np.linalg.eigh(-estimate.root.T @ hessian @ estimate.root)
    root = estimate.root @ (axes / np.sqrt(ratio.clip(0.5, 2.0)))
    # Along the columns of `basis` the coefficients' information is `I`; along the root they are
    # the rows of `turn`.
    along = np.linalg.lstsq(hessian[:p, :p], hessian[:p] @ root, rcond=None)[0]
    size, axes = np.linalg.eigh(-hessian[:p, :p])
    left, _, right = np.linalg.svd((axes * np.sqrt(abs(size))).T @ along, False)
    basis, turn, identity = axes / np.sqrt(abs(size)), left @ right, np.eye(root.shape[1])
    of_row, scores = _scores(estimate, ways)
    unknown = scores.shape[1] < len(root)  # the variance parameters then keep the model's variance
    scores = product(scores, along if unknown else root)
    first, forms = distinct(of_row)[0], [np.empty((0, p, p))]
    design = leverage.whitened_design(problem, estimate.theta, basis) if corrected and p else None

    def meat(way: Clusters) -> Floats:
        totals = sum_by(way.of_row[first], scores, len(way.weight)) / way.copies[:, None]
        stratum = np.zeros(len(totals), dtype=np.int64) if way.strata is None else way.strata
        count = np.bincount(stratum, way.copies)
        factor = np.sqrt(count / (count - 1))[stratum, None]
        if design is not None:
            own = product(totals, turn.T)
            larger, form = leverage.correct(own, design, way.of_row, way.copies)
            forms.append(form)
            # Without strata, the leverage already allows for the estimated mean.
            totals = totals + product(larger / (factor if way.strata is None else 1) - own, turn)
        if way.strata is not None:
            means = sum_by(stratum, totals * way.copies[:, None], len(count)) / count[:, None]
            totals = totals - means[stratum]
        totals = totals * factor * np.sqrt(way.copies)[:, None]
        return inner(totals, totals)

    middle, *other = each = [meat(way) for way in ways]
    satterthwaite = turn.T @ np.concatenate(forms) @ turn
    if other:
        cells = distinct(*(way.of_row for way in ways))[1]
        both = meat(Clusters.of_units(problem.sample, cells))
        middle = middle + other[0] - both
        if corrected:  # a difference of few squares can be far too low
            size, axes = np.linalg.eigh(_LEAST_SHARE * both - middle)
            middle = middle + axes * size.clip(0.0) @ axes.T
    if penalty := estimate.objective.penalty:  # a smooth's prior stands for its bias (Nychka 1988)
        middle = middle + root[:p].T @ penalty.roughness(problem.fixed.basis) @ root[:p]
    size, axes = np.linalg.eigh(middle + unknown * (identity - turn.T @ turn))
    size = np.sqrt(np.where(size > 1e-13 * size.max(initial=0.0), size, 0.0)).clip(_THIN)
    most = float(min(way.degrees_of_freedom for way in ways))
    df = DegreesOfFreedom(most if corrected or problem.sample.is_survey else math.inf)
    if corrected and other:  # each way's part of a variance rests on its own number of clusters
        counts = np.array([way.degrees_of_freedom for way in ways])
        parts = (
            (axes / size).T @ np.array(each) @ (axes / size) * np.sqrt(2 / counts)[:, None, None]
        )
        df = SandwichDegreesOfFreedom(float(counts.max()), parts, to_model=identity)
    elif len(satterthwaite):
        df = SandwichDegreesOfFreedom(most, satterthwaite, to_model=(axes / size).T)
    return root @ axes * size, df


def _scores(estimate: Estimate, ways: list[Clusters]) -> tuple[Ints, Floats]:
    """The finest parts of the sample that have scores, and those scores."""
    integrator, theta, sample = estimate.integrator, estimate.theta, estimate.problem.sample
    groups = Clusters.of(sample)
    if groups is None and len(ways) == 1:
        groups = ways[0]
    if groups is None:
        return np.arange(len(sample)), integrator.row_scores(theta)
    if not all(nests_within(groups.of_row, way.of_row) for way in ways):
        labels = " and ".join(term.label for term in estimate.problem.terms)
        raise LimenError(
            f"One column of cluster= cuts across {labels}. Add a random intercept for that column "
            "too, or remove the random terms."
        )
    return groups.of_row, integrator.cluster_scores(theta, groups.of_row)

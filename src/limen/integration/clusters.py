"""The independent clusters of a sample, and samples made of copies of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from limen._numerics import memory
from limen._numerics.arrays import Floats, Ints, distinct, members, nests_within, starts_of
from limen.data.sample import Sample, TermRows
from limen.errors import LimenError
from limen.integration.problem import Problem


@dataclass(frozen=True)
class Clusters:
    """The independent units of a sample. Without random terms, each row is one."""

    of_row: Ints
    weight: Floats
    counted: bool  # whether the weights are numbers of copies, not sampling weights

    @classmethod
    def of(cls, sample: Sample) -> Clusters | None:
        """The groups that enclose every term's groups, if there are several."""
        codes = [rows.codes for rows in sample.rows.terms]
        weight = np.ones(len(sample)) if sample.cluster_weights is None else sample.cluster_weights
        if not codes:
            weight = weight if sample.weights is None else weight * sample.weights
            return cls(np.arange(len(sample)), weight, not sample.sampling)
        for outer in codes:
            if outer.any() and all(nests_within(inner, outer) for inner in codes):
                first, of_row = distinct(outer)
                return cls(of_row, weight[first], not sample.sampling)
        return None

    @classmethod
    def require(cls, problem: Problem, who_needs: str, remedy: str) -> Clusters:
        """The same, or a refusal that opens with `who_needs`."""
        clusters = cls.of(problem.sample)
        if clusters is None:
            labels = " and ".join(term.label for term in problem.terms)
            raise LimenError(
                f"{who_needs} independent clusters, but no grouping encloses {labels}. {remedy}"
            )
        return clusters

    def repeat(
        self, problem: Problem, counts: Ints, remedy: str = 'Use kind="cluster".'
    ) -> Problem:
        """Each cluster so many times, every copy under labels of its own."""
        return problem.with_sample(self.copies(problem.sample, counts, remedy)[0])

    def copies(self, sample: Sample, counts: Ints, remedy: str) -> tuple[Sample, Ints]:
        """The same for a sample, with the row that each new one repeats."""
        sizes = np.bincount(self.of_row)
        memory.require(
            8 * float(counts @ sizes) * (3 * sample.rows.fixed.shape[1] + 24),
            "Writing out every copy of the weighted clusters",
            remedy,
        )
        item, copy = members(starts_of(sizes), np.repeat(np.arange(len(counts)), counts))
        source = np.argsort(self.of_row, kind="stable")[item]
        return replace(relabel(sample.subset(source), copy), cluster_weights=None), source

    def each(self, problem: Problem) -> Iterator[Problem]:
        """One unweighted copy of each cluster, as a problem of its own."""
        order = np.argsort(self.of_row, kind="stable")
        for index in np.split(order, starts_of(np.bincount(self.of_row))[1:-1]):
            sample = relabel(problem.subset(index).sample)
            yield problem.with_sample(replace(sample, cluster_weights=None))


def write_out(sample: Sample, remedy: str) -> tuple[Sample, Ints]:
    """The same data without counts of clusters, and the row that each new one repeats."""
    copies = sample.cluster_weights
    if copies is None or sample.sampling:
        return sample, np.arange(len(sample))
    if not sample.rows.terms:
        weights = copies if sample.weights is None else copies * sample.weights
        return replace(sample, weights=weights, cluster_weights=None), np.arange(len(sample))
    # Crossed terms have no outermost clusters, but rows of different weights share no group.
    first, alike = distinct(copies)
    clusters = Clusters.of(sample) or Clusters(alike, copies[first], True)
    return clusters.copies(sample, clusters.weight.astype(np.int64), remedy)


def rescaled(sample: Sample) -> Sample:
    """Sampling weights in the units that the pseudo-likelihood needs; counts as they are.

    A cluster without a weight gets its rows' mean. Row weights then sum to their cluster's size
    (Pfeffermann et al. 1998, method 2), and cluster weights have a mean of one.
    """
    if not sample.sampling:
        return sample
    rows, outer = sample.weights, sample.cluster_weights
    clusters = Clusters.of(sample)
    if rows is not None:
        of_row = np.zeros(len(rows), dtype=np.int64) if clusters is None else clusters.of_row
        mean = (np.bincount(of_row, rows) / np.bincount(of_row))[of_row]
        if not sample.rows.terms and outer is not None:
            outer = outer * rows
        rows, outer = rows / mean, mean if outer is None and clusters else outer
    return replace(
        sample, weights=rows, cluster_weights=None if outer is None else outer / outer.mean()
    )


def weight_unit(sample: Sample) -> float:
    """The factor that `rescaled` takes out of the log-likelihood with the cluster weights."""
    weights = sample.cluster_weights
    return float(weights.mean()) if sample.sampling and weights is not None else 1.0


def relabel(sample: Sample, *keys: Ints) -> Sample:
    """Number the groups from zero without gaps, splitting any that differ in the keys."""
    terms = tuple(TermRows(distinct(*keys, t.codes)[1], t.values) for t in sample.rows.terms)
    return replace(sample, rows=replace(sample.rows, terms=terms))

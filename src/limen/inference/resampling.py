"""New samples for the bootstrap: simulated responses, or clusters drawn with replacement."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from limen._numerics.arrays import Floats
from limen.integration.clusters import Clusters, relabel, write_out
from limen.integration.problem import Problem
from limen.model.simulation import simulate
from limen.model.structure import Structure


@dataclass(frozen=True)
class NewResponses:
    """The same rows, with random effects and responses drawn from the fitted model."""

    problem: Problem
    structure: Structure
    parameters: Floats

    @classmethod
    def of(cls, problem: Problem, structure: Structure, parameters: Floats) -> NewResponses:
        # Copies of a cluster or a row have outcomes of their own.
        sample = write_out(problem.sample, 'Use kind="cluster".')[0]
        if sample.weights is not None and not sample.sampling:
            sample = replace(sample, trials=sample.weighted_trials, weights=None)
        return cls(problem.with_sample(sample), structure, parameters)

    def __call__(self, rng: np.random.Generator) -> Problem:
        sample = self.problem.sample
        events = simulate(self.structure, self.parameters, replace(sample, weights=None), 1, rng)
        return self.problem.with_sample(replace(sample, successes=events[0].astype(float)))


@dataclass(frozen=True)
class NewClusters:
    """As many clusters as there were, drawn with replacement."""

    problem: Problem
    clusters: Clusters
    by_weight: bool  # whether the integrator takes cluster weights, which spares it the repeats

    @classmethod
    def of(cls, problem: Problem, by_weight: bool) -> NewClusters:
        clusters = Clusters.require(problem, 'kind="cluster" needs', 'Use kind="parametric".')
        if not problem.charts:
            problem = problem.with_sample(replace(problem.sample, weights=None))
        return cls(problem, clusters, by_weight)

    def __call__(self, rng: np.random.Generator) -> Problem:
        clusters = self.clusters
        copies = clusters.weight if clusters.counted else np.ones(len(clusters.weight))
        counts = rng.multinomial(int(copies.sum()), copies / copies.sum())
        if not self.by_weight:
            return clusters.repeat(self.problem, counts)
        weight = (counts * clusters.weight / copies)[clusters.of_row]
        weighted = self.problem.with_sample(replace(self.problem.sample, cluster_weights=weight))
        return weighted.with_sample(relabel(weighted.subset(np.flatnonzero(weight)).sample))

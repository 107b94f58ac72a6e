"""What the checks that rest on simulation have in common."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from limen._numerics.arrays import Floats, product, sum_by
from limen._numerics.whitening import whiten
from limen.diagnostics.counts import Counts, clusterings
from limen.diagnostics.replicates import Replicates


@dataclass(frozen=True, eq=False)
class Evidence:
    """Replicates, their counts by cluster, and their approximate scores for the parameters."""

    data: Replicates
    counts: list[Counts]
    scores: Floats

    @classmethod
    def of(cls, data: Replicates) -> Evidence:
        found = clusterings(data.fit.structure, data.sample)
        counts = [Counts.of(data, t, cluster) for t, cluster in found.items()]
        variances = [each.total(each.hermite[:, 1:2]) for each in counts]
        finest = max(counts, key=lambda each: len(each.trials), default=None)
        return cls(data, counts, np.vstack([_coefficient_scores(data, finest), *variances]))


def _coefficient_scores(data: Replicates, counts: Counts | None) -> Floats:
    """Contrasts within clusters from the rows, and those between them from the counts."""
    p, fixed = data.probability, data.sample.rows.fixed
    quantile = ndtri(p)
    if fixed.shape[1] > data.events.shape[1] // 8:  # more would use up the replicates
        fixed = np.column_stack([np.ones(len(p)), quantile])
    fixed = product(fixed, whiten(fixed).basis)
    density = np.exp(-(quantile**2) / 2) / np.sqrt(2 * np.pi)
    weight, between = density / (p * (1 - p)), np.zeros(1)
    if counts is not None:
        information, size = data.sample.trials * weight * density, len(counts.trials)
        means = sum_by(counts.of_row, fixed * information[:, None], size)
        means /= np.bincount(counts.of_row, information)[:, None]
        fixed = fixed - means[counts.of_row]
        weight = weight * np.sqrt(1 + counts.spread**2)[counts.of_row]
        between = counts.total(
            (means / counts.spread[:, None])[counts.cluster] * counts.hermite[:, :1]
        )
    return data.weighted(fixed * weight[:, None]) + between

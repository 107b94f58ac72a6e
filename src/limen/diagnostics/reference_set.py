"""The replicates reduced to events by cluster, and to approximate scores for the parameters.

A cluster's count is treated as binomial with probability `Phi(centre + spread * z)`, z standard
normal, and a trial for each threshold of each outcome. That only shapes the statistics: their
distribution comes from replicates of the real model.
Posterior moments of z use adaptive Gauss-Hermite quadrature (Liu and Pierce 1994, Biometrika 81).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse
from scipy.special import ndtri

from limen._numerics.arrays import Floats, Ints, distinct, product, starts_of, sum_by
from limen._numerics.threads import even_chunks, map_chunks
from limen._numerics.whitening import whiten
from limen.diagnostics.replicates import Replicates
from limen.families import get_link
from limen.formula import Sample
from limen.model.specification import Model

_NODES, _WEIGHTS = hermegauss(16)
_PROBIT = get_link("probit")
_BLOM = 0.375  # Blom's (1958) plotting position for normal order statistics
# Judgements. They bear on the checks' power, not on their level.
LEAST_MEAN_SIZE = 1.2  # outcomes to a cluster, below which it is no clustering
_CORRELATION_LIMITS = 0.005, 0.98  # keep `spread` positive and finite
_NEWTON_STEPS = 6  # to the posterior mode
_REPLICATES_PER_SCORE = 8


def clusterings(model: Model, sample: Sample) -> dict[int, Ints]:
    """Each row's cluster, by term: its group, or else its place or time if outcomes share it."""
    found: dict[int, Ints] = {}
    trials = sample.weighted_trials
    for t in sorted(range(len(model.terms)), key=lambda t: model.terms[t].is_error):
        term, rows = model.terms[t], sample.rows.terms[t]
        grouped = term.spec.group and rows.codes.any()
        cluster = distinct(*([rows.codes] if grouped else rows.values.T))[1]
        sizes = np.bincount(cluster, trials)
        repeated = any(
            len(distinct(cluster, other)[0]) == len(sizes) == other.max() + 1
            for other in found.values()
        )
        if sizes.mean() > LEAST_MEAN_SIZE and not repeated:
            found[t] = cluster
    return found


@dataclass(frozen=True, eq=False)
class ClusterCounts:
    """One clustering. Each distinct pair of a cluster and a count is a *case*, worked out once."""

    term: int | None  # None for the binomial rows of a model without random terms
    label: str
    of_row: Ints
    trials: Floats
    expected: Floats
    centre: Floats
    spread: Floats
    case: Ints  # of each cluster in each data set
    cluster: Ints  # of each case
    count: Floats  # of each case

    @classmethod
    def of(cls, data: Replicates, term: int | None, of_row: Ints) -> ClusterCounts:
        model, values, rows = data.fit.model, data.fit.parameters, data.sample.rows
        weight = data.sample.trials
        size = sum_by(of_row, weight, of_row.max() + 1)
        trials, expected = data.top * size, sum_by(of_row, weight * data.mean, len(size))
        order = np.lexsort([data.rng.random(len(of_row)), of_row])
        partner = np.empty_like(order)
        partner[np.argsort(of_row, kind="stable")] = order
        total = model.variance(values, rows) + model.link.error_variance
        total += np.var(values[: data.top])  # thresholds far apart flatten the curve of the score
        others, distinct_rows = rows[partner], partner != np.arange(len(partner))
        errors = model.error_correlation(values, rows, others) * distinct_rows
        shared = (model.covariance(values, rows, others) + errors) / total
        liability = (np.bincount(of_row, weight * shared) / size).clip(*_CORRELATION_LIMITS)
        centre = ndtri(expected / trials) / np.sqrt(1 - liability)
        spread = np.sqrt(liability / (1 - liability))
        first, totals = starts_of(trials.astype(np.int64) + 1), data.totals(of_row)
        example, case = distinct((totals.astype(np.int64) + first[:-1, None]).ravel())
        cluster, count = example // totals.shape[1], totals.ravel()[example].astype(float)
        label = "row" if term is None else model.terms[term].label
        case = case.reshape(totals.shape)
        return cls(term, label, of_row, trials, expected, centre, spread, case, cluster, count)

    def total(self, values: Floats) -> Floats:
        """Each data set's sum over clusters of each column of `values`, which are given by case."""
        return (self._tally @ values).T

    @cached_property
    def _tally(self) -> sparse.csc_array:
        """Which data sets have each case. Stored by case, it reads the values once, in order."""
        clusters, count = self.case.shape
        data_set = np.tile(np.arange(count, dtype=np.int32), clusters)
        entries = np.ones(self.case.size), (data_set, self.case.ravel().astype(np.int32))
        return sparse.csc_array(entries, shape=(count, len(self.count)))

    def _threshold(self, rank: Floats) -> tuple[Floats, Floats]:
        """Mean and variance of the normal order statistic that the effect has to pass."""
        trials = self.trials[self.cluster]
        share = ((rank - _BLOM) / (trials + 1 - 2 * _BLOM)).clip(1e-300, 1 - 1e-16)
        mean = ndtri(share)
        variance = share * (1 - share) * 2 * np.pi * np.exp(np.minimum(mean**2, 600))
        return mean, variance / (trials + 0.5)

    @cached_property
    def tail_score(self) -> Floats:
        """By case, a normal score for the nearer tail of the count; zero in the middle."""
        centre, spread = self.centre[self.cluster], self.spread[self.cluster]
        high, low = (
            (mean - centre) / np.sqrt(variance + spread**2)
            for mean, variance in map(self._threshold, (self.count, self.count + 1))
        )
        full = self.count == self.trials[self.cluster]
        return np.maximum(high, 0) * (self.count > 0) + np.minimum(low, 0) * ~full

    @cached_property
    def hermite(self) -> Floats:
        """By case, the posterior means of the first four Hermite polynomials in `z`."""
        return np.vstack(map_chunks(self._hermite, even_chunks(len(self.count), 2048)))

    @cached_property
    def variance_score(self) -> Floats:
        """Each data set's score for the variance of the clusters' effects, as one row."""
        return self.total(self.hermite[:, 1:2])

    def _hermite(self, start: int, stop: int) -> Floats:
        cluster, events = self.cluster[start:stop], self.count[start:stop]
        centre, spread = self.centre[cluster], self.spread[cluster]
        others = self.trials[cluster] - events
        mode = np.zeros(len(events))
        for _ in range(_NEWTON_STEPS):
            eta = (centre + spread * mode).clip(-30, 30)
            p, q, density = _PROBIT.average_tails(eta, 0.0, 1)
            up, down = density / p, density / q
            curvature = 1 + spread**2 * (events * up * (up + eta) + others * down * (down - eta))
            mode += (spread * (events * up - others * down) - mode) / curvature
        z = mode + _NODES[:, None] / np.sqrt(curvature)
        p, q = _PROBIT.average_tails((centre + spread * z).clip(-37, 37), 0.0)
        log = events * np.log(p) + others * np.log(q) + (_NODES[:, None] ** 2 - z**2) / 2
        weight, square = _WEIGHTS[:, None] * np.exp(log - log.max(axis=0)), z * z
        polynomials = z, square - 1, z * (square - 3), square * (square - 6) + 3
        return (np.array([(weight * h).sum(axis=0) for h in polynomials]) / weight.sum(axis=0)).T


@dataclass(frozen=True, eq=False)
class ReferenceSet:
    """Replicates, their counts by cluster, and their approximate scores for the parameters."""

    data: Replicates
    counts: list[ClusterCounts]
    scores: Floats

    @classmethod
    def of(cls, data: Replicates) -> ReferenceSet:
        found = clusterings(data.fit.model, data.sample)
        counts = [ClusterCounts.of(data, t, cluster) for t, cluster in found.items()]
        # Serial errors are fitted to neighbours, not to how much the units' totals vary.
        serial = [t for t, term in enumerate(data.fit.model.terms) if term.is_error and term.axes]
        variances = [each.variance_score for each in counts if each.term not in serial]
        finest = max(counts, key=lambda each: len(each.trials), default=None)
        scores = [_coefficient_scores(data, finest), *variances, *_lag_score(data)]
        return cls(data, counts, np.vstack([*scores, *_width_scores(data)]))


def _width_scores(data: Replicates) -> list[Floats]:
    """The gaps between thresholds are fitted to how far apart the data put them."""
    if data.top == 1:
        return []
    columns = data.sample.rows.fixed[:, list(data.fit.model.family.threshold_columns)]
    density = np.exp(-(ndtri(data.passing) ** 2) / 2).mean(axis=1)
    return list(np.diff([data.passed(k, columns) / density[k] for k in range(data.top)], axis=0))


def _lag_score(data: Replicates) -> list[Floats]:
    """The previous outcome's coefficient is fitted to the products of successive residuals."""
    if data.lag is None:
        return []
    p, linked, previous = data.mean, data.lag.linked, data.lag.previous
    both = data.events & data.events[previous]
    single = p[previous] * linked + np.bincount(previous, p * linked, len(p))
    return [both[linked].sum(axis=0) - data.weighted(single[:, None])[0]]


def _coefficient_scores(data: Replicates, counts: ClusterCounts | None) -> Floats:
    """Contrasts within clusters from the rows, and those between them from the counts."""
    p, fixed = data.mean / data.top, data.sample.rows.fixed
    quantile = ndtri(p)
    if (
        fixed.shape[1] > data.events.shape[1] // _REPLICATES_PER_SCORE
    ):  # more would use up the replicates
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

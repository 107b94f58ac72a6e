"""The data beside a parametric bootstrap: data sets simulated from the fit, with new effects.

An outcome's *score* is the number of thresholds that it passed: 0 or 1 for a yes/no outcome, and
the position of an ordered one's category. The checks count each threshold passed as an event.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from limen._numerics import memory
from limen._numerics.arrays import Floats, Ints, distinct, inner, starts_of, sum_by, summing
from limen.diagnostics.significance import DoesNotApply, refuse_sampling_weights
from limen.families import Family
from limen.formula import Rows, Sample, TermRows
from limen.integration.clusters import write_out
from limen.model import prediction
from limen.model.dynamic import LaggedOutcome
from limen.model.specification import Model
from limen.results.fit import Fit

_CELLS = 4_000_000  # rows times data sets that are held as floats at once
_MOST_COPIES = 1_000_000  # rows that weights may stand for
_DATA_SETS = {500: 1000, 20_000: 400, 300_000: 200, np.inf: 100}  # by rows, to bound the time
_REMEDY = "Use fewer rows."


@dataclass(frozen=True, eq=False)
class Replicates:
    """`events` has a column for each data set, the observed one first.

    `sample` has no weights: its row `i` is the fitted row `source[i]`, merged with its like or
    repeated as the weights say. With a `lag`, its rows hold the previous outcome's expectation, so
    that no statistic treats the observed data set differently from the others.
    """

    fit: Fit
    sample: Sample
    source: Ints
    events: NDArray[np.unsignedinteger]
    rng: np.random.Generator
    lag: LaggedOutcome | None

    @classmethod
    def of(cls, fit: Fit, rng: np.random.Generator) -> Replicates:
        sample, source = unweighted(fit.require_design().sample, fit.model.family)
        n, lag = len(sample), fit.lagged_outcome and fit.lagged_outcome.repeated(sample, source)
        count = next(count for most, count in _DATA_SETS.items() if n <= most)
        kind = np.min_scalar_type(int(top_score(fit.model) * sample.trials.max()))
        memory.require((kind.itemsize + 4) * n * count, f"Checking {n:,} rows", _REMEDY)
        events, step = np.empty((n, count), kind), max(_CELLS // n, 1)
        events[:, 0] = sample.successes
        for first in range(1, count, step):
            part = events[:, first : first + step]
            part.T[:] = (lag or fit.model).simulate(fit.parameters, sample, part.shape[1], rng)
        if lag:
            sample = replace(sample, rows=lag.rows_after(sample, events.mean(axis=1)))
        return cls(fit, sample, source, events, rng, lag)

    @property
    def top(self) -> int:
        return top_score(self.fit.model)

    @cached_property
    def passing(self) -> Floats:
        """For each threshold, each row's population probability of passing it."""
        if self.lag:  # averaged over the earlier outcomes too
            return (self.events.sum(axis=1)[None] + 0.5) / (self.events.shape[1] + 1)
        fit, rows = self.fit, self.sample.rows
        mixture = fit.random_part(rows, "population")
        chances = [
            prediction.probability(fit.model, fit.parameters, at, mixture)
            for at in at_each_threshold(fit.model, rows)
        ]
        return np.clip(chances, 1e-12, 1 - 1e-12)

    @cached_property
    def mean(self) -> Floats:
        """Each row's expected score in the population: for yes/no outcomes, their probability."""
        return self.passing.sum(axis=0)

    @property
    def variance(self) -> Floats:
        """That of one outcome's score. Whatever passes a threshold has passed those below it."""
        failing = 1 - self.passing
        return (self.passing * (2 * failing.cumsum(axis=0) - failing)).sum(axis=0)

    def passed(self, k: int, weights: Floats) -> Floats:
        """As `weighted`, for the ordered outcomes that passed threshold `k`."""
        return inner(weights, (self.events > k).view(np.uint8))

    def weighted(self, weights: Floats) -> Floats:
        """Each data set's sum of the events times each column of `weights`."""
        return inner(weights, self.events)

    def totals(self, *groups: Ints) -> NDArray[np.unsignedinteger]:
        """The events in each group of each grouping, one grouping after another."""
        sizes = [self.top * np.bincount(group, self.sample.trials) for group in groups]
        # The narrowest type that holds the sums adds the most of them in one instruction.
        kind = np.min_scalar_type(int(max(size.max() for size in sizes)))
        first = starts_of(list(map(len, sizes)))
        index = np.array([group + start for group, start in zip(groups, first, strict=False)]).T
        return summing(index, first[-1], np.ones(len(index), kind)) @ self.events


def top_score(model: Model) -> int:
    """The number of thresholds, of which a yes/no outcome has one."""
    return max(model.family.n_thresholds, 1)


def at_each_threshold(model: Model, rows: Rows) -> Iterator[Rows]:
    yield rows
    yield from (model.family.at_threshold(rows, k) for k in range(1, top_score(model)))


def quantile_bins(values: Floats, count: int) -> Ints:
    """Up to `count` bins of about equal size, in order. Equal values share a bin."""
    lowest, sizes = np.unique(values, return_counts=True)
    if len(lowest) > count:
        middle = (np.cumsum(sizes) - sizes / 2) / len(values)
        lowest = lowest[np.diff((middle * count).astype(np.int64), prepend=-1) > 0]
    bins = np.zeros(len(values), dtype=np.uint8)
    for edge in lowest[1:]:
        bins += values >= edge
    return bins.astype(np.int64)


def unweighted(sample: Sample, family: Family) -> tuple[Sample, Ints]:
    """The same data as rows without weights, and the row that each came from."""
    refuse_sampling_weights(sample)
    source, copies = np.arange(len(sample)), sample.cluster_weights
    if not sample.rows.terms:
        sample, copies = write_out(sample, _REMEDY)[0], None
    if (weights := sample.weights) is not None and family.n_thresholds:
        _require_few_copies(weights, len(weights))  # a sum of scores would lose the categories
        source = np.repeat(source, weights.astype(np.int64))
        sample = family.without_row_weights(sample)
    elif weights is not None:
        # Events and non-events of one setting are listed apart, but are one binomial draw.
        rows = sample.rows
        columns = [column for term in rows.terms for column in (term.codes, *term.values.T)]
        source, setting = distinct(*columns, *rows.fixed.T, rows.offset)
        events, trials = (
            sum_by(setting, n * weights, len(source)) for n in (sample.successes, sample.trials)
        )
        sample = replace(sample.subset(source), successes=events, trials=trials, weights=None)
    if copies is None:
        return sample, source
    _require_few_copies(copies[source], len(copies))
    written, index = write_out(sample, _REMEDY)
    # Keep the copies of a row together, and those of a group, as the tables list them.
    order = np.argsort(index, kind="stable")
    written, index = written.subset(order), index[order]
    pairs = zip(sample.rows.terms, written.rows.terms, strict=True)
    terms = tuple(TermRows(distinct(a.codes[index], b.codes)[1], b.values) for a, b in pairs)
    return replace(written, rows=replace(written.rows, terms=terms)), source[index]


def _require_few_copies(copies: Floats, n_rows: int) -> None:
    if copies.sum() > max(_MOST_COPIES, n_rows):
        raise DoesNotApply(
            f"The weights stand for more than {_MOST_COPIES:,} rows, too many to simulate."
        )

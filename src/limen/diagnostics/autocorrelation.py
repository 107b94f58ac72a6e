"""A test of the residuals' autocorrelation, by lag or distance, against the replicates'.

Over the pairs of outcomes in a bin, r = sum (y_i - p_i)(y_j - p_j) / sum s_i s_j, where p and s^2
are the score's population mean and variance: a form of Moran's I (Moran 1950, Biometrika 37).
`limen.correlogram` instead describes the model, over all pairs of rows. Here rows at one time or
place are summed and only neighbours are paired, so that hundreds of data sets are affordable.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints, distinct, summing
from limen._numerics.threads import even_chunks, map_chunks
from limen.diagnostics.reference_set import ClusterCounts, ReferenceSet
from limen.diagnostics.replicates import Replicates, quantile_bins
from limen.diagnostics.significance import (
    CheckResult,
    DoesNotApply,
    discrepancy,
    envelope,
    max_test,
)
from limen.terms import Term

# Judgements. They bear on the test's power and cost, not on its level.
_BINS = 8
_TREND_DECAY = 0.6  # of the trend's contrast from one bin to the next
ROW_ORDER = "row order"
_NO_SD = 1e-3  # a standard deviation below this has stopped at its boundary
_MOST_PAIRS = 250_000
_STEPS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 20, 40, 100, 300)  # apart, in a series
_TIME = re.compile(r"(\b|_)(t|age|(time|visit|wave|period|year|month|week|day|date)s?)(\b|_|\d)")


def check_correlation(reference: ReferenceSet) -> CheckResult:
    """Test all the bins together, and also their trend, which is where faults usually show."""
    fit, tables, tests = reference.data.fit, [], []
    if not fit.model.terms:
        raise DoesNotApply("The model has no random terms to say which rows belong together.")
    for pairs in find_neighbours(reference):
        distance, n, weight, correlation = _binned_autocorrelation(reference.data, pairs)
        if len(distance) < 2:
            continue
        term, scores = fit.model.terms[pairs.term], reference.scores
        if term.axes:
            values = fit.parameters[fit.model.spans[pairs.term]]
            lags = term.nearest_lags(values, distance)
            decay = weight * term.correlation(values, lags)
            scaled = not term.is_error and all(c.term != pairs.term for c in reference.counts)
            own = [decay * distance] + [decay] * scaled
            scores = np.vstack([scores, np.array(own) @ correlation])
        trend = _TREND_DECAY ** np.arange(len(distance))
        trend = weight * (trend - np.average(trend, weights=weight))
        tests += [discrepancy(s, scores) for s in (correlation, trend[None] @ correlation)]
        front = {"term": term.label, "axis": pairs.axis, "distance": distance, "pairs": n}
        tables.append(pd.DataFrame({**front, **envelope(correlation, scores)}))
    ordered, opposed = len(tests), _without_variance(reference)
    for counts in opposed:
        others = reference.scores[(reference.scores != counts.variance_score).any(axis=1)]
        tests.append(discrepancy(counts.variance_score, others))
    if not tests:
        free = any(_is_free(term) for term in fit.model.terms)
        raise DoesNotApply(
            "The model fits the correlation of every pair of errors."
            if free
            else "The clusters have no order or lags along which to compare."
        )
    p_value, which = max_test(tests)
    if which >= ordered:
        return _opposition(reference, opposed[which - ordered], p_value, tables)
    table = tables[which // 2]
    nearest = table.iloc[0]
    side = "more" if nearest["observed"] > nearest["predicted"] else "less"
    return CheckResult(
        p_value,
        f"Correlation in {nearest['term']} changes with {nearest['axis']} otherwise than the "
        f"model implies, with the closest outcomes {side} alike than predicted.",
        f"The observed correlation by {nearest['axis']} shows no clear departure from what the "
        "model implies.",
        {"correlation": pd.concat(tables, ignore_index=True)},
    )


def _is_free(term: Term) -> bool:
    return term.is_error and term.role_in(term.spec) == "slot"


def _without_variance(reference: ReferenceSet) -> list[ClusterCounts]:
    """The clusterings whose variance stopped at zero, where the data may ask for less. The test of
    its score is two-sided, because only data with a negative score are put to it."""
    fit, found = reference.data.fit, []
    for counts in reference.counts if fit.model.errors is None else ():
        assert counts.term is not None
        term, values = fit.model.terms[counts.term], fit.parameters[fit.model.spans[counts.term]]
        below = counts.variance_score[0, 0] < counts.variance_score.mean()
        if term.spec.group and values[0] < _NO_SD and below:
            found.append(counts)
    return found


def _opposition(
    reference: ReferenceSet, counts: ClusterCounts, p_value: float, tables: list[pd.DataFrame]
) -> CheckResult:
    """The result where negative dependence is the most marked departure."""
    assert counts.term is not None
    term = reference.data.fit.model.terms[counts.term]
    unit, none = ":".join(term.spec.group), np.empty(0, dtype=np.int64)
    if not tables:  # all pairs within the clusters, as one bin
        pairs = Neighbours(counts.term, ROW_ORDER, counts.of_row, none, none, np.empty(0))
        distance, n, _, correlation = _binned_autocorrelation(reference.data, pairs)
        front = {"term": term.label, "axis": pairs.axis, "distance": distance, "pairs": n}
        tables = [pd.DataFrame({**front, **envelope(correlation)})]
    return CheckResult(
        p_value,
        f"Outcomes with the same {unit} are negatively correlated, which no random effect can "
        f"give. Under the probit link, replace that term with errors(member | {unit}, "
        '"exchangeable"), where member tells its rows apart.',
        f"Outcomes with the same {unit} show no clear negative correlation.",
        {"correlation": pd.concat(tables, ignore_index=True)},
    )


def _binned_autocorrelation(
    data: Replicates, pairs: Neighbours
) -> tuple[Floats, Floats, Floats, Floats]:
    """By bin: distance, pairs of outcomes, their weight, and each data set's correlation."""
    p, variance, trials, unit = data.mean, data.variance, data.sample.trials, pairs.unit
    a, b, totals = pairs.first, pairs.second, data.totals(unit)
    n, expected, sd = (np.bincount(unit, trials * x) for x in (1, p, np.sqrt(variance)))
    bins = quantile_bins(pairs.distance.astype(np.float32).astype(float), _BINS)
    binner, centre = summing(bins, bins.max(initial=-1) + 1), expected.astype(np.float32)[:, None]

    def products(one: Ints, two: Ints) -> Floats:
        """Each data set's sum of the products of two units' residuals."""

        def some(start: int, stop: int) -> Floats:
            sides = (totals[at] - centre[at] for at in (one[start:stop], two[start:stop]))
            return np.einsum("ud,ud->d", *sides)

        return np.sum(map_chunks(some, even_chunks(len(one), 512)), axis=0, dtype=float)

    # Within a unit, each outcome's product with itself is taken out.
    shared, within = n[unit] > 1, np.flatnonzero(n > 1)
    own = data.weighted(((1 - 2 * p) * shared)[:, None])[0] + (trials * p**2)[shared].sum()
    for k in range(1, data.top):  # what the square of a score has beyond the score
        own = own + 2 * k * data.passed(k, shared[:, None].astype(np.float64))[0]
    sums = [(products(within, within) - own) / 2]
    sums += [products(a[bins == k], b[bins == k]) for k in range(binner.shape[0])]
    count = np.append((n * (n - 1)).sum() / 2, binner @ (n[a] * n[b]))
    weight = np.append(((sd**2).sum() - (trials * variance).sum()) / 2, binner @ (sd[a] * sd[b]))
    distance = np.append(0.0, binner @ pairs.distance / np.bincount(bins))
    kept = count > 0
    correlation = np.array(sums)[kept] / weight[kept, None]
    return distance[kept], count[kept].astype(int), weight[kept], correlation


@dataclass(frozen=True)
class Neighbours:
    """Rows at one time or place form a unit; `first` and `second` are units `distance` apart."""

    term: int
    axis: str
    unit: Ints
    first: Ints
    second: Ints
    distance: Floats


def find_neighbours(reference: ReferenceSet) -> list[Neighbours]:
    """Those for each series and field; failing those, along time within the finest clusters."""
    data, found = reference.data, []
    for t, term in enumerate(data.fit.model.terms):
        rows = data.sample.rows.terms[t]
        if term.markov or (term.is_error and term.axes):
            found.append(_along(t, f"lag in {term.axes[0]}", rows.codes, rows.values[:, 0]))
        elif term.axes:
            # In maximin order, the earlier neighbours are at every scale of distance.
            nodes = term.nodes(rows)
            near = term.parents(nodes.rows)[:, 1 : 2 + _MOST_PAIRS // len(nodes)]
            first, slot = np.nonzero(near != np.arange(len(near))[:, None])
            second, seen = near[first, slot], np.bincount(nodes.of_row, minlength=len(near)) > 0
            if term.time:  # pairs at one time; a panel has nodes without rows too
                times = nodes.rows.values[:, -1]
                kept = (times[first] == times[second]) & seen[first] & seen[second]
                first, second = first[kept], second[kept]
            distance = term.distance(nodes.rows[first], nodes.rows[second])
            unit = np.cumsum(seen) - 1
            found.append(
                Neighbours(t, "distance", unit[nodes.of_row], unit[first], unit[second], distance)
            )
    settled = found or any(map(_is_free, data.fit.model.terms))
    for counts in [] if settled else sorted(reference.counts, key=lambda each: -len(each.trials)):
        assert counts.term is not None
        pairs = _along(counts.term, *_time(data, counts.of_row))
        if len(np.unique(pairs.distance)) + (data.sample.trials.max() > 1) > 1:
            return [pairs]
    return found


def _along(term: int, axis: str, group: Ints, time: Floats) -> Neighbours:
    example, unit = distinct(group, time)
    group, time = group[example], time[example]
    starts = [np.flatnonzero(group[step:] == group[:-step]) for step in _STEPS]
    first = np.concatenate(starts)
    second = first + np.repeat(_STEPS, [len(start) for start in starts])
    if len(first) > _MOST_PAIRS:
        kept = np.linspace(0, len(first) - 1, _MOST_PAIRS).astype(np.int64)
        first, second = first[kept], second[kept]
    return Neighbours(term, axis, unit, first, second, time[second] - time[first])


def _time(data: Replicates, group: Ints) -> tuple[str, Ints, Floats]:
    """A covariate that behaves like time within the groups, or else the order of their rows."""
    design, order = data.fit.require_design(), np.argsort(group, kind="stable")
    same, sizes = np.diff(group[order]) == 0, np.bincount(group)
    best, time = (0, ROW_ORDER), np.argsort(order).astype(float)
    for name, variable in design.schema.variables.items():
        if variable.roles == ("group",) or not same.any():
            continue
        column = design.data[name]
        if variable.kind == "date":
            column = (column - column.min()).dt.total_seconds() / 86_400
        try:
            values = column.to_numpy(float)[data.source]
        except (TypeError, ValueError):
            continue
        named = variable.kind == "date" or bool(_TIME.search(name.lower()))
        rising = (np.diff(values[order])[same] > 0).mean() > 0.95
        scheduled = len(np.unique(values)) <= min(2 * sizes.max(), len(values) / 5)
        score = 2 * named + rising + scheduled
        # A time seldom repeats within a group.
        if score > best[0] and len(distinct(group, values)[0]) - len(sizes) >= 0.9 * same.sum():
            best, time = (score, f"lag in {name}"), values
    steps = np.diff((data.sample.successes / data.sample.trials)[order])[same]
    by_outcome = np.count_nonzero(steps) > 10 and steps.min() * steps.max() >= 0
    if not best[0] and (by_outcome or design.sample.weights is not None):
        time = 0 * time  # the order of tallied or sorted rows says nothing of time
    return best[1], group, time

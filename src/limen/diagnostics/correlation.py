"""Observed against implied response correlation, by lag or distance."""

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints, summing
from limen._numerics.threads import even_chunks, map_chunks
from limen.diagnostics.evidence import Evidence
from limen.diagnostics.finding import DoesNotApply, Finding
from limen.diagnostics.neighbours import Neighbours, find_neighbours
from limen.diagnostics.ranks import discrepancy, envelope, worst
from limen.diagnostics.replicates import Replicates, quantile_bins
from limen.terms import Grouped

_BINS = 8


def check_correlation(evidence: Evidence) -> Finding:
    """Test the whole correlogram, and also its trend, which is where faults usually show."""
    fit, tables, tests = evidence.data.fit, [], []
    if not fit.structure.terms:
        raise DoesNotApply("The model has no random terms to say which rows belong together.")
    for pairs in find_neighbours(evidence):
        distance, n, weight, correlation = _correlogram(evidence.data, pairs)
        if len(distance) < 2:
            continue
        term, scores = fit.structure.terms[pairs.term], evidence.scores
        if not isinstance(term, Grouped):
            values = fit.parameters[fit.structure.spans[pairs.term]]
            lags = distance.round() if values[1] < 0 else distance
            decay = weight * term.correlation(values, lags)
            own = [decay * distance] + [decay] * all(c.term != pairs.term for c in evidence.counts)
            scores = np.vstack([scores, np.array(own) @ correlation])
        trend = 0.6 ** np.arange(len(distance))
        trend = weight * (trend - np.average(trend, weights=weight))
        tests += [discrepancy(s, scores) for s in (correlation, trend[None] @ correlation)]
        front = {"term": term.label, "axis": pairs.axis, "distance": distance, "pairs": n}
        tables.append(pd.DataFrame({**front, **envelope(correlation, scores)}))
    if not tables:
        raise DoesNotApply("The clusters have no order or lags along which to compare.")
    p_value, which = worst(tests)
    table = tables[which // 2]
    nearest = table.iloc[0]
    side = "more" if nearest["observed"] > nearest["predicted"] else "less"
    return Finding(
        p_value,
        f"Correlation in {nearest['term']} changes with {nearest['axis']} otherwise than the "
        f"model implies, with the closest outcomes {side} alike than predicted.",
        f"The observed correlation by {nearest['axis']} shows no clear departure from what the "
        "model implies.",
        {"correlation": pd.concat(tables, ignore_index=True)},
    )


def _correlogram(data: Replicates, pairs: Neighbours) -> tuple[Floats, Floats, Floats, Floats]:
    """By bin: distance, pairs of outcomes, their weight, and each data set's correlation."""
    p, trials, unit = data.probability, data.sample.trials, pairs.unit
    a, b, totals = pairs.first, pairs.second, data.totals(unit)
    n, expected, sd = (np.bincount(unit, trials * x) for x in (1, p, np.sqrt(p * (1 - p))))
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
    sums = [(products(within, within) - own) / 2]
    sums += [products(a[bins == k], b[bins == k]) for k in range(binner.shape[0])]
    count = np.append((n * (n - 1)).sum() / 2, binner @ (n[a] * n[b]))
    weight = np.append(((sd**2).sum() - (trials * p * (1 - p)).sum()) / 2, binner @ (sd[a] * sd[b]))
    distance = np.append(0.0, binner @ pairs.distance / np.bincount(bins))
    kept = count > 0
    correlation = np.array(sums)[kept] / weight[kept, None]
    return distance[kept], count[kept].astype(int), weight[kept], correlation

"""Sort pairs of rows into the classes of a correlogram."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints
from limen.data.columns import read_column
from limen.data.dates import days
from limen.data.sample import UNKNOWN_GROUP
from limen.effects.cases import Cases
from limen.effects.pairs import Pairs, list_pairs
from limen.errors import DataError, LimenError
from limen.formula import Sample
from limen.model.association import cluster_levels
from limen.results.fit import Fit
from limen.terms import Grouped

BETWEEN = "(between)"


@dataclass(frozen=True)
class PairClass:
    """Pairs that share a term, at about one lag or distance; NaN if they have none."""

    term: str
    distance: float
    pairs: Pairs


def pairable(cases: Cases, time: Any) -> tuple[Sample, Floats | None]:
    """The rows as a sample, in which each has its groups, times and places; and `time`'s values."""
    times = None if time is None else _times(cases, time)
    if cases.fitted:
        return cases.fit.require_design().sample, times
    for term, rows in zip(cases.fit.structure.terms, cases.rows.terms, strict=True):
        lacking = (rows.codes == UNKNOWN_GROUP) | np.isnan(rows.values).any(axis=1)
        if (lacking := lacking & cases.complete).any():
            raise DataError(
                f"Row {lacking.argmax() + 1} of newdata has no group, time or place for "
                f"{term.label}, so it cannot be paired. Give it one, or leave it out."
            )
    return Sample(cases.rows, np.full(len(cases.rows), np.nan), np.ones(len(cases.rows))), times


def pair_classes(
    fit: Fit, sample: Sample, term: Any, times: Floats | None, bins: Any
) -> list[PairClass]:
    """The classes of `correlogram` among some rows."""
    structure, rows, chosen = fit.structure, sample.rows.terms, fit.structure.find_terms(term)
    classes: list[PairClass] = []
    for label, t in cluster_levels(structure).items():
        own, span = structure.terms[t], structure.spans[t]
        if t not in chosen:
            continue
        if not isinstance(own, Grouped):
            places = own.places(rows[t])
            pairs = list_pairs(sample, rows[t].codes, rows[t].values if places is None else places)
            distance = own.distance(rows[t][pairs.first], rows[t][pairs.second])
            # Past the distance at which the field dies out, there is nothing to see.
            reach = None if places is None else 8 * fit.parameters[span][-1]
            classes += _binned(label, pairs, distance, bins, reach)
            continue
        pairs = list_pairs(sample, rows[t].codes, None if times is None else times[:, None])
        for s, inner in enumerate(structure.terms):
            within = t in structure.enclosing[s] and s not in structure.enclosing[t]
            if within and isinstance(inner, Grouped):
                pairs = pairs[rows[s].codes[pairs.first] != rows[s].codes[pairs.second]]
        if times is None:
            classes.append(PairClass(label, np.nan, pairs))
        else:
            classes += _binned(label, pairs, np.abs(times[pairs.first] - times[pairs.second]), bins)
    if term is None and all(isinstance(own, Grouped) for own in structure.terms) and times is None:
        pairs = list_pairs(sample, np.zeros(len(sample), dtype=np.int64))
        apart = np.all([r.codes[pairs.first] != r.codes[pairs.second] for r in rows], axis=0)
        classes.append(PairClass(BETWEEN, np.nan, pairs[apart]))
    return [found for found in classes if len(found.pairs)]


def _times(cases: Cases, time: Any) -> Floats:
    kept, n = np.arange(len(cases.rows)), len(cases.rows)
    if cases.fitted:
        kept, n = cases.fit.require_design().kept, cases.fit.require_design().n_input
    if isinstance(time, str):
        remedy = "time=. If it is not in the formula, give its values instead"
        column = cases.column(time, remedy, newdata_helps=False)
    elif np.shape(time) in ((n,), kept.shape):
        column = pd.Series(time)
        column = column.iloc[kept] if len(column) == n else column
    else:
        raise LimenError(f"time= must name a column or give {n:,} values, one a row.")
    values: Any = read_column(time if isinstance(time, str) else "time", column, "number")
    values = days(values) if values.dtype.kind == "M" else values.astype(np.float64)
    if np.isnan(values).any():
        raise DataError(f"time= is missing in row {kept[np.isnan(values)][0] + 1}.")
    return values


def _binned(
    label: str, pairs: Pairs, distance: Floats, bins: Any, reach: float | None = None
) -> Iterator[PairClass]:
    """A class for each distance if there are few; otherwise one for zero, and equal bins."""
    if not len(pairs):
        return
    codes = _bin_codes(distance, bins, reach)
    order = np.argsort(codes, kind="stable")
    for part in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if codes[part[0]] >= 0:
            yield PairClass(label, float(distance[part].mean()), pairs[part])


def _bin_codes(distance: Floats, bins: Any, reach: float | None) -> Ints:
    if bins is None or (isinstance(bins, int | np.integer) and 1 <= bins <= 1000):
        count, top = bins or 15, distance.max() or 1.0
        levels, codes = np.unique(np.round(distance / top, 9), return_inverse=True)
        if len(levels) <= count + 1:
            return codes
        apart = distance[distance > 0]
        end = max(min(top / 2, reach or np.inf), np.quantile(apart, 0.05))
        lags = levels[1:] * top
        if reach is None and np.allclose(lags / lags[0], np.rint(lags / lags[0])):
            end = count * lags[0] * (1 + 1e-6)  # regular times: the first lags, one by one
        edges = np.linspace(0.0, end, count + 1)
    else:
        edges = pd.to_numeric(pd.Series(np.ravel(bins)), errors="coerce").to_numpy(float)
        if len(edges) < 2 or not (np.diff(edges) > 0).all():
            raise LimenError(f"bins is {bins!r:.60}; give a count up to 1,000, or rising edges.")
    codes = np.searchsorted(edges, distance)
    return np.where((distance < edges[0]) | (distance > edges[-1]), -1, codes)

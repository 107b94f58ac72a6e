"""Choose the lag or distance along which to look at correlation, and neighbours on it."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct
from limen.diagnostics.evidence import Evidence
from limen.diagnostics.replicates import Replicates
from limen.terms import Grouped, Serial

ROW_ORDER = "row order"
_MOST_PAIRS = 250_000
_STEPS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 20, 40, 100, 300)
_TIME = re.compile(r"(\b|_)(t|age|(time|visit|wave|period|year|month|week|day|date)s?)(\b|_|\d)")


@dataclass(frozen=True)
class Neighbours:
    """Rows at one time or place form a unit; `first` and `second` are units `distance` apart."""

    term: int
    axis: str
    unit: Ints
    first: Ints
    second: Ints
    distance: Floats


def find_neighbours(evidence: Evidence) -> list[Neighbours]:
    """Those for each series and field; failing those, along time within the finest clusters."""
    data, found = evidence.data, []
    for t, term in enumerate(data.fit.structure.terms):
        rows = data.sample.rows.terms[t]
        if isinstance(term, Serial):
            found.append(_along(t, f"lag in {term.spec.effects[0]}", rows.codes, rows.values[:, 0]))
        elif not isinstance(term, Grouped):
            # In maximin order, the earlier neighbours are at every scale of distance.
            nodes = term.nodes(rows)
            near = term.parents(nodes.rows)[:, 1 : 2 + _MOST_PAIRS // len(nodes)]
            first, slot = np.nonzero(near != np.arange(len(near))[:, None])
            second = near[first, slot]
            distance = term.distance(nodes.rows[first], nodes.rows[second])
            found.append(Neighbours(t, "distance", nodes.of_row, first, second, distance))
    for counts in [] if found else sorted(evidence.counts, key=lambda each: -len(each.trials)):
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
        merit = 2 * named + rising + scheduled
        # A time seldom repeats within a group.
        if merit > best[0] and len(distinct(group, values)[0]) - len(sizes) >= 0.9 * same.sum():
            best, time = (merit, f"lag in {name}"), values
    steps = np.diff((data.sample.successes / data.sample.trials)[order])[same]
    by_outcome = np.count_nonzero(steps) > 10 and steps.min() * steps.max() >= 0
    if not best[0] and (by_outcome or design.sample.weights is not None):
        time = 0 * time  # the order of tallied or sorted rows says nothing of time
    return best[1], group, time

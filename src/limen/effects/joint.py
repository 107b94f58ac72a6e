"""The probability of an event that involves several outcomes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics import memory
from limen._numerics.arrays import Bools, Floats, Ints, distinct, starts_of
from limen.data.labels import label_text
from limen.data.sample import UNKNOWN_GROUP
from limen.effects.grid import AnalysisData, Grouping
from limen.effects.targets import require_population
from limen.errors import DataError, LimenError, require_choice, warn
from limen.formula import Rows
from limen.formula.schema import find_columns
from limen.inference.delta import Estimates, IntervalOptions, link_scale
from limen.inference.hypotheses import HypothesisOptions, with_scale
from limen.model.joint.blocks import Blocks
from limen.model.joint.probability import TOLERANCE, Joint
from limen.model.specification import Model
from limen.results.fit import Fit, require_fit

EVENTS = ("any", "all", "none")


def joint_probability(
    fit: Fit,
    newdata: Any = None,
    *,
    by: Any = None,
    event: Any = "any",
    above: Any = None,
    target: str = "population",
    hypothesis: Any = None,
    joint: bool = False,
    adjust: str | None = None,
    conf_level: float = 0.95,
    interval: Any = "delta",
    n_boot: int = 1000,
    seed: Any = 0,
) -> pd.DataFrame:
    """The probability that any, all or none of a unit's outcomes occur, or a pattern of them.

    It averages over the random terms, and is the same on every run. Small probabilities keep
    their relative accuracy. That is about 1e-7 for nested groups, series and structured errors of
    any length. Fields, crossed terms and free errors have about 1e-3, for up to 300 linked rows
    (20 with free errors); a warning says if it is worse.

    Parameters
    ----------
    fit : Fit
    newdata : data frame or path, optional
        A row for each outcome, with its groups, time and place. By default, the rows that were
        fitted, where a row of several trials stands for them all.
    by : str or list of str, optional
        The columns that name a unit; True makes all the rows one. By default, the unit of
        `errors()`, or the model's only grouping.
    event : {"any", "all", "none"} or list
        A pattern has a value for each of a unit's rows, in their order: 1, 0, or the category of
        an ordered outcome. None leaves that row free.
    above : optional
        For an ordered outcome, the category that "any", "all" or "none" of the rows exceed.
    target : {"population"}
    hypothesis, joint, adjust, conf_level, interval, n_boot, seed
        As in `predictions`.

    Returns
    -------
    DataFrame
        A row for each unit: `event`, the columns of `by`, `estimate`, `std_error`, `conf_low`,
        `conf_high` and `n_outcomes`. A unit with a missing value has NaN.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> child = {"id": ["new"] * 4, "age": [-2, -1, 0, 1], "smoke": [1] * 4}
    >>> limen.joint_probability(fit, child, by="id", event="any").estimate.round(2).item()
    0.37
    """
    require_fit(fit)
    require_population(target)
    model, data = fit.model, AnalysisData.of(fit, newdata)
    grouping = _units(data, by)
    row = np.argsort(grouping.codes, kind="stable")
    row = row.repeat(_copies(data)[row])
    unit = grouping.codes[row]
    sizes = np.bincount(unit, minlength=len(grouping))
    name, passed = _event(model, event, above, sizes, grouping)
    used = (passed[0] > 0) | (passed[1] < _n_cuts(model))
    lacking = np.bincount(unit, used & _lacking(data)[row], len(sizes)) > 0
    used &= ~lacking[unit]
    row, unit, passed = row[used], unit[used], passed[:, used]
    _require_distinct_slots(model, data.rows[row], unit, row)
    asked, counts = np.unique(unit, return_counts=True)
    estimand = _Estimand(fit, data.rows, row, passed, counts, asked, lacking, name == "any")

    blocks = [{"event": name}]
    tests = HypothesisOptions.of(hypothesis, joint, adjust, lambda: data.labels(grouping, blocks))
    options = IntervalOptions.of(fit, conf_level, interval, n_boot, seed)
    found = tests.infer(fit, [estimand], options)
    if estimand.error > TOLERANCE:
        warn(f"A joint probability has a relative error of about {estimand.error:.1g}.")
    if tests.replace_rows:
        return tests.table(found, target=target)
    return with_scale(
        data.table(grouping, blocks, {**found, "n_outcomes": sizes}, target), fit.link
    )


class _Estimand:
    """Each unit's probability. `passed` holds the fewest and the most thresholds that each of
    `row` may pass; the units that are `asked` have so many `counts` of those rows."""

    def __init__(
        self,
        fit: Fit,
        rows: Rows,
        row: Ints,
        passed: Ints,
        counts: Ints,
        asked: Ints,
        lacking: Bools,
        complement: bool,
    ) -> None:
        self.fit, self.rows, self.row, self.starts = fit, rows, row, starts_of(counts)
        self.asked, self.lacking, self.complement, self.error = asked, lacking, complement, 0.0
        self.open = np.array([passed[1] == _n_cuts(fit.model), passed[0] == 0])
        cuts = np.where(self.open, 0, [passed[1], passed[0] - 1])
        self.sides = [fit.model.family.at_threshold(rows[row], k) for k in cuts]

    def __call__(self, parameters: Floats, root: Floats | None) -> list[Estimates]:
        model, p = self.fit.model, self.fit.model.n_coefficients
        log = np.where(self.lacking, np.nan, 0.0)
        gradient = np.zeros((len(log), len(parameters)))
        if len(self.row):
            eta = [model.predictor(parameters, side) for side in self.sides]
            blocks = Blocks(self.starts, self.row, np.where(self.open, [[-np.inf], [np.inf]], eta))
            chances = Joint.of(model, parameters, self.rows, root is not None).chances
            found = chances(blocks, sharp=self.complement)
            log[self.asked] = found.log.clip(max=0.0)
            for side, slope in zip(self.sides, found.by_limit, strict=True):
                gradient[self.asked, :p] += blocks.total(side.fixed * slope[:, None])
            gradient[self.asked, p : p + found.scores.shape[1]] = found.scores
            if parameters is self.fit.parameters:
                error = found.error / np.expm1(-found.log) if self.complement else found.error
                self.error = float(error[np.isfinite(error * found.log)].max(initial=0.0))
        value, sign = (-np.expm1(log), -1) if self.complement else (np.exp(log), 1)
        gradient = np.nan_to_num(sign * np.exp(log)[:, None] * gradient)
        return [Estimates(value, link_scale(model.link), None if root is None else gradient @ root)]


def _n_cuts(model: Model) -> int:
    return model.family.n_thresholds or 1


def _units(data: AnalysisData, by: Any) -> Grouping:
    model = data.fit.model
    if by is None:
        terms = range(len(model.terms)) if model.errors is None else [model.errors]
        groups = {model.terms[t].spec.group for t in terms} - {()}
        if len(groups) != 1:
            raise LimenError(
                'Say which rows make a unit: by="id" for those with one id, or by=True for all.'
            )
        by = list(groups.pop())
    if by is False:
        raise LimenError("by is False; give the columns that name a unit, or True for all rows.")
    if not len(data.rows):
        raise DataError("newdata has no rows.")
    for term, own in zip(model.terms, model.schema.parsed.random, strict=True):
        wanted = list(own.places)
        if absent := [name for name in wanted if name not in find_columns(data.frame, wanted)]:
            raise DataError(
                f"newdata has no column {absent[0]!r}, which says how its rows are related under "
                f"{term.label}. Add it; a label need not be one that was fitted."
            )
    return data.groups(by, np.ones(len(data.rows)))


def _copies(data: AnalysisData) -> Ints:
    """How many outcomes each row stands for."""
    if not data.fitted:
        return np.ones(len(data.rows), dtype=np.int64)
    sample = data.fit.require_design().sample
    copies = sample.trials if sample.sampling else sample.weighted_trials
    if (copies % 1).any():
        raise LimenError("The fitted weights are not counts of outcomes. Give the rows as newdata.")
    what = f"A joint probability of {copies.sum():,.0f} outcomes"
    memory.require(int(copies.sum()) * 32 * (len(data.fit.parameters) + 8), what, "Give newdata.")
    return copies.astype(np.int64)


def _lacking(data: AnalysisData) -> Bools:
    """The rows that have no predictor, or no group, time or place."""
    model = data.fit.model
    lacking = ~data.complete
    for k in range(_n_cuts(model)):
        rows = model.family.at_threshold(data.rows, k)
        lacking = lacking | np.isnan(model.predictor(data.fit.parameters, rows))
    for rows in data.rows.terms:
        lacking = lacking | (rows.codes == UNKNOWN_GROUP) | np.isnan(rows.values).any(axis=1)
    return lacking


def _require_distinct_slots(model: Model, rows: Rows, unit: Ints, row: Ints) -> None:
    if model.errors is not None and len(unit):
        own, term = rows.terms[model.errors], model.terms[model.errors]
        first, slot = distinct(unit, own.codes, own.values[:, 0])
        for again in np.flatnonzero(first[slot] != np.arange(len(slot)))[:1]:
            a, b = sorted(row[[again, first[slot[again]]]] + 1)
            raise DataError(
                f"Rows {a} and {b} are the same outcome of one unit under {term.label}. Give each "
                f"its own {term.spec.effects[0]}, or its own unit."
            )


def _event(model: Model, event: Any, above: Any, sizes: Ints, units: Grouping) -> tuple[str, Ints]:
    """The event's name, and the fewest and most thresholds that it lets each row pass. For "any"
    they are those of its complement."""
    top, categories = _n_cuts(model), model.schema.categories
    if above is not None and not (categories and isinstance(event, str)):
        raise LimenError('above= goes with an ordered outcome and event="any", "all" or "none".')
    if isinstance(event, str):
        require_choice("event", event, EVENTS)
        if categories and above is None:
            raise LimenError(
                f"For an ordered outcome, event={event!r} needs the category to exceed, such as "
                f"above={categories[0]!r}."
            )
        k = _position("above", above, categories[:-1]) if categories else 0
        ends = [[k + 1], [top]] if event == "all" else [[0], [k]]
        return event, np.repeat(ends, sizes.sum(), axis=1)
    if isinstance(event, Mapping | set) or not pd.api.types.is_list_like(event):
        raise LimenError(
            f'event is {event!r:.60}; give "any", "all", "none" or a list of outcomes.'
        )
    values, options = list(event), categories or (0, 1)
    for wrong in np.flatnonzero(sizes != len(values))[:1]:
        unit = ", ".join(f"{k} = {label_text(v)}" for k, v in units.keys.iloc[wrong].items())
        raise LimenError(
            f"The pattern has {len(values)} values, but the unit {unit} has {sizes[wrong]:,} "
            "outcomes. Give each unit one row for each value."
        )
    places = [None if pd.isna(v) is True else _position("event", v, options) for v in values]
    pattern = np.array([(0, top) if k is None else (k, k) for k in places]).T
    name = ", ".join("." if k is None else label_text(options[k]) for k in places)
    return f"({name})", np.tile(pattern, len(sizes))


def _position(argument: str, value: Any, options: tuple[Any, ...]) -> int:
    for k, option in enumerate(options):
        if np.ndim(value) == 0 and (value == option or value == label_text(option)):
            return k
    listed = ", ".join(map(repr, options))
    raise LimenError(f"{argument} has the value {value!r:.60}; give one of {listed}.")

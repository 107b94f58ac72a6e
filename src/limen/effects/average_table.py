"""The table of average effects that `limen fit` prints below the summary."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import pandas as pd

from limen.effects.comparisons import slope_contrasts, tabulate, undefined_averages
from limen.effects.grid import AnalysisData, predictors
from limen.effects.targets import Target
from limen.errors import LimenError
from limen.inference.delta import IntervalOptions
from limen.inference.hypotheses import HypothesisOptions
from limen.results.fit import Fit
from limen.results.summary import Summary, estimates_section

MOST_LEVELS = 12  # more would push the summary off a screen


@dataclass(frozen=True)
class AverageEffects:
    """Average slopes and differences, and a note for each variable that has none."""

    table: pd.DataFrame | None
    notes: list[str]

    def after(self, summary: Summary) -> Summary:
        """The summary with this table as its last section."""
        title = "Average effects (on the population probability)"
        sections = list(summary.sections)
        if self.table is not None:
            labels = list(self.table.columns[: self.table.columns.get_loc("estimate")])
            sections.append(estimates_section(title, self.table, labels))
        return Summary(sections, summary.notes + [f"Note: {note}" for note in self.notes])


def average_effects(fit: Fit) -> AverageEffects:
    """The effect of each predictor. What cannot be worked out becomes a note, never an error."""
    levels = {name: len(fit.model.schema.variables[name].levels) for name in predictors(fit)}
    notes = [
        f"The average effects leave out {name}, which has {count:,} levels; "
        "limen.avg_comparisons gives them."
        for name, count in levels.items()
        if count > MOST_LEVELS
    ]

    def attempt(names: list[str]) -> list[pd.DataFrame]:
        try:
            return [_average_slopes(fit, names)] if names else []
        except (LimenError, MemoryError) as error:  # the fit has succeeded, and must still be shown
            if len(names) > 1:
                return [table for name in names for table in attempt([name])]
            notes.append(f"There is no average effect of {names[0]}: {error}")
            return []

    tables = attempt([name for name, count in levels.items() if count <= MOST_LEVELS])
    if not tables:
        return AverageEffects(None, notes)
    table = pd.concat(tables, ignore_index=True)
    return AverageEffects(table, notes + undefined_averages(table))


def _average_slopes(fit: Fit, names: list[str]) -> pd.DataFrame:
    """`avg_slopes`, without its warnings."""
    data, target = AnalysisData.of(fit.margins[0], None), Target.of(fit, "population", None)
    grouping = data.grouping(None, None)
    wanted = list(itertools.product(slope_contrasts(data, names), target.each()))
    return tabulate(
        fit, data, grouping, wanted, "difference", IntervalOptions(0.95), HypothesisOptions()
    )

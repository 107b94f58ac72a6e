"""The analyses behind a page, each run once. One that fails leaves a paragraph in its place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from limen.data.labels import label_text
from limen.diagnostics.diagnose import Diagnosis, diagnose
from limen.diagnostics.event_counts import unusual_message
from limen.diagnostics.sensitivity import sensitivity
from limen.effects.comparisons import avg_comparisons
from limen.effects.grid import predictors
from limen.effects.icc import icc
from limen.plot import categories, predictor_values
from limen.plot.predictor_effects import usual_contrasts
from limen.reporting.elements import Omitted, Paragraph, attempt
from limen.reporting.words import quoted
from limen.results.fit import Fit

MOST_FEATURED = 5
_MOST_ROWS_FOR_MASS_POINTS = 20_000  # that refit would then take most of the page's time
WITHOUT_DATA = "The model was saved without its data. Save it with data=True to include this."


@dataclass(eq=False)
class Analyses:
    fit: Fit
    variables: list[str] | None
    labels: bool
    refit: bool
    seed: int
    progress: bool
    checked: Fit | None = None  # one outcome of several, on only the rows that have it

    @cached_property
    def outcomes(self) -> dict[str, Analyses]:
        """Under `mvbind()`, each outcome's."""
        pairs = zip(self.fit.outcomes.items(), self.fit.margins, strict=False)
        return {
            name: replace(self, fit=margin, refit=False, checked=own)
            for (name, own), margin in pairs
        }

    @cached_property
    def categories(self) -> list[str]:
        return list(map(label_text, self.fit.model.schema.categories))

    @cached_property
    def event(self) -> str:
        """What the differences are in. Of an ordered outcome, passing its middle threshold."""
        schema = self.fit.model.schema
        if self.categories:
            return f"a category above {quoted(self.categories[categories.middle(self.fit)])}"
        return "an event" if schema.event is None else f"{schema.response} = {schema.event}"

    @cached_property
    def effects(self) -> pd.DataFrame | Paragraph:
        """Every predictor's average differences in the probability of the `event`."""
        return attempt("Effects", lambda: self._for_event(self._differences(bool(self.categories))))

    @cached_property
    def by_category(self) -> pd.DataFrame:
        """The same for each category of an ordered outcome."""
        return self._differences(cumulative=False)

    def _differences(self, cumulative: bool) -> pd.DataFrame:
        """With the `low` and `high` values compared, and the number of that `pair`."""
        if not predictors(self.require_data()):
            raise Omitted("The model has no predictors.")
        values = usual_contrasts(self.fit, None, exact=self.labels)
        pairs = [(first, other) for first, *rest in values.values() for other in rest]
        table = avg_comparisons(self.fit, values, cumulative=cumulative)
        pair = np.arange(len(pairs)).repeat(len(table) // len(pairs))
        low, high = (pd.Series([pairs[k][side] for k in pair], dtype=object) for side in (0, 1))
        return table.assign(low=low, high=high, pair=pair)

    def _for_event(self, cumulative: pd.DataFrame) -> pd.DataFrame:
        if not self.categories:
            return cumulative
        rows = cumulative.iloc[categories.middle(self.fit) :: len(self.categories) - 1]
        return rows.drop(columns="category").reset_index(drop=True)

    @cached_property
    def featured(self) -> pd.DataFrame:
        """The clearest contrast of each variable that was asked for, or of the clearest few."""
        if isinstance(self.effects, Paragraph):
            return pd.DataFrame(columns=["term", "low", "high"])
        table = self.effects.dropna(subset="estimate")
        every = self.by_category if self.categories else table
        clarity = (every["estimate"] / every["std_error"]).abs().replace(np.inf, 0).fillna(0)
        clarity = table["pair"].map(clarity.groupby(every["pair"]).max())
        table = table.loc[clarity.sort_values(ascending=False, kind="stable").index]
        table = table.drop_duplicates("term")
        if self.variables is None:
            return table.head(MOST_FEATURED)
        order = {name: k for k, name in enumerate(self.variables)}
        return table[table["term"].isin(order)].sort_values("term", key=lambda t: t.map(order))

    @cached_property
    def icc(self) -> pd.DataFrame | Paragraph:
        return attempt("Correlation within clusters", lambda: icc(self.fit))

    @cached_property
    def diagnosis(self) -> Diagnosis | Paragraph:
        def work() -> Diagnosis:
            fit = self.require_data()
            result = diagnose(self.checked or fit, self.seed)
            return result if self.labels else _anonymous(result, self.fit)

        return attempt("Checks", work)

    @cached_property
    def sensitivity(self) -> pd.DataFrame | Paragraph:
        def work() -> pd.DataFrame:
            if not self.refit:
                raise Omitted("It was not asked for.")
            if self.fit.model.errors is not None:
                raise Omitted("Correlated errors are normal, so there is no other link to try.")
            values = {row.term: [row.low, row.high] for row in self.featured.itertuples()}
            fit = self.require_data()
            quick = ["t", "skew", "mixture"] if self.skips_mass_points else None
            options: Any = {"progress": self.progress, "cumulative": bool(self.categories)}
            return self._for_event(sensitivity(fit, values or None, distributions=quick, **options))

        return attempt("Sensitivity", work)

    @property
    def skips_mass_points(self) -> bool:
        """Whether the data are too large for the slowest of the refits."""
        large = len(self.fit.require_design().sample) > _MOST_ROWS_FOR_MASS_POINTS
        return large and self.fit.distribution != "nonparametric"

    def require_data(self) -> Fit:
        if self.fit.design is None:
            raise Omitted(WITHOUT_DATA)
        return self.fit


def _anonymous(result: Diagnosis, fit: Fit) -> Diagnosis:
    """Without the table of clusters, their names, bins of few outcomes, or the ends of bins."""
    checks, tables = result.checks.copy(), dict(result.tables)
    clusters = tables.pop("clusters", None)
    if clusters is not None and clusters["unusual"].any():
        message = unusual_message(clusters, bool(result.categories), labels=False)
        checks.loc[checks["check"] == "clusters", "message"] = message
    if (bins := tables.get("calibration")) is not None:
        dates = [name for name, v in fit.model.schema.variables.items() if v.kind == "date"]
        period = (bins.groupby("variable").cumcount() + 1).map("period {}".format)
        names = bins["bin"].mask(bins["value"].notna(), bins["value"].map("{:.3g}".format))
        tables["calibration"] = bins.assign(bin=names.mask(bins["variable"].isin(dates), period))
    for name in {"calibration", "link"} & set(tables):
        tables[name] = tables[name][tables[name]["n"] >= predictor_values.FEWEST_ROWS]
    return replace(result, checks=checks, tables=tables)


def records(table: pd.DataFrame) -> list[Any]:
    """The rows, with the columns as attributes."""
    return list(table.itertuples())


def contrast_text(row: Any, joint: str = "vs") -> str:
    return f"{predictor_values.value_text(row.high)} {joint} {predictor_values.value_text(row.low)}"

"""One table from the parts of an analysis that each group of `by` has to itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from limen.effects.grid import Grouping, beside
from limen.inference.delta import Estimand, IntervalOptions
from limen.inference.hypotheses import Tests, with_scale
from limen.results.fit import Fit


class Part(NamedTuple):
    """A group's estimand, and the columns that go before and after its estimates."""

    estimand: Estimand
    before: dict[str, Any]
    after: dict[str, Any]


def tabulate_parts(
    fit: Fit,
    parts: Sequence[Part],
    grouping: Grouping | None,
    asked: tuple[Any, bool, str | None],
    options: IntervalOptions,
    scale: str,
    *,
    boundary: bool = False,
    keys_at: int = 2,
) -> pd.DataFrame:
    """The parts one under another; or, as `asked` of `Tests`, hypotheses across them all."""
    tables = [pd.DataFrame({**part.before, **part.after, "target": "population"}) for part in parts]
    table, width = pd.concat(tables, ignore_index=True), len(parts[0].before)

    def keyed(rows: pd.DataFrame) -> pd.DataFrame:
        return grouping.label(rows, list(map(len, tables)), keys_at) if grouping else rows

    tests = Tests.of(*asked, lambda: keyed(table.iloc[:, :width]))
    found = tests.infer(fit, [part.estimand for part in parts], options, boundary=boundary)
    if tests.replace_rows:
        return tests.table(found, target="population")
    return with_scale(keyed(beside(table, pd.DataFrame(found), width)), scale)

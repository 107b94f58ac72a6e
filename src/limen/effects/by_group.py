"""One table from the parts of an analysis that each group of `by` has to itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from limen.effects.grid import Grouping
from limen.inference.delta import Estimand, IntervalOptions
from limen.inference.hypotheses import HypothesisOptions, with_scale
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
    """The parts one under another; or the hypotheses that are `asked` across them all."""
    sizes = [len(part.before["term"]) for part in parts]

    def joined(each: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            name: np.concatenate(
                [np.broadcast_to(own[name], n) for own, n in zip(each, sizes, strict=True)]
            )
            for name in each[0]
        }

    def keyed(rows: pd.DataFrame) -> pd.DataFrame:
        return grouping.label(rows, sizes, keys_at) if grouping else rows

    before, after = joined([part.before for part in parts]), joined([part.after for part in parts])
    tests = HypothesisOptions.of(*asked, lambda: keyed(pd.DataFrame(before)))
    found = tests.infer(fit, [part.estimand for part in parts], options, boundary=boundary)
    if tests.replace_rows:
        return tests.table(found, target="population")
    return with_scale(
        keyed(pd.DataFrame({**before, **found, **after, "target": "population"})), scale
    )

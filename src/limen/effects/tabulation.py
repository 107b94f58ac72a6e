"""Work out contrasts, and lay them out as a table."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from limen.effects import estimands, scales
from limen.effects.cases import Cases, Grouping, beside
from limen.effects.chain import ChainedSlopes
from limen.effects.contrasts import Contrast
from limen.effects.evaluation import Target
from limen.effects.intervals import Estimand, Method, infer
from limen.errors import warn
from limen.results.fit import Fit

COMPARISONS = {
    "difference": (estimands.difference, scales.DIFFERENCE),
    "ratio": (estimands.ratio, scales.RATIO),
    "odds_ratio": (estimands.odds_ratio, scales.RATIO),
}
_COLUMNS = [
    "term",
    "contrast",
    "estimate",
    "std_error",
    "conf_low",
    "conf_high",
    "p_value",
    "target",
]
_BATCH = 1 << 20  # numbers that a batch of averages may hold for each side


def tabulate(
    cases: Cases,
    target: Target,
    grouping: Grouping | None,
    wanted: list[Contrast],
    comparison: str,
    method: Method,
) -> pd.DataFrame:
    """Each contrast by row, or in each group."""
    if not wanted:
        return pd.DataFrame(columns=_COLUMNS)
    fit, size = cases.fit, len(cases.rows) if grouping is None else len(grouping)
    (combine, usual), tables = COMPARISONS[comparison], []
    # Averages share a pass over the rows, as far as memory allows.
    alone = grouping is None or target.terms
    numbers = size * max(len(fit.parameters), 0 if method.draws is None else len(method.draws), 1)
    for batch in _batches(fit, wanted, 1 if alone else max(_BATCH // numbers, 1)):
        sides = [(contrast.low, contrast.high) for contrast in batch]
        estimand: Estimand
        if grouping is None:
            estimand = estimands.ByRow(cases, target, sides[0], combine)
        elif ChainedSlopes.takes(fit, batch[0]) and not target.terms:
            estimand = ChainedSlopes(cases, target, batch, grouping)
        else:
            estimand = estimands.Averaged(cases, target, sides, combine, grouping)
        scale = scales.PLAIN if batch[0].is_slope else usual
        found = infer(fit, estimand, scale, method, conditional=bool(target.terms))
        if grouping is None:
            names = {"term": batch[0].term, "contrast": batch[0].label}
            tables.append(cases.by_row({**names, **found, "target": target.name}))
        else:
            each = [contrast for contrast in batch for _ in range(size)]
            labels = {"term": [c.term for c in each], "contrast": [c.label for c in each]}
            tables.append(pd.DataFrame({**labels, **found, "target": target.name}))
    table = tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
    if grouping is None:
        return table
    undefined = np.unique(np.flatnonzero(np.isnan(table["estimate"])) // size)
    if undefined.size:
        listed = ", ".join(f"{c.term} ({c.label})" for c in (wanted[k] for k in undefined))
        warn(
            f"The average is NaN for {listed}: the change takes some rows where the "
            "formula is undefined or jumps, or where the data did not determine the model."
        )
    keys = grouping.keys.iloc[np.tile(np.arange(size), len(wanted))]
    return beside(table, keys.reset_index(drop=True), 2)


def _batches(fit: Fit, wanted: list[Contrast], most: int) -> Iterator[list[Contrast]]:
    """Runs of contrasts that are worked out alike."""
    for _, alike in itertools.groupby(wanted, lambda c: (c.is_slope, ChainedSlopes.takes(fit, c))):
        while batch := list(itertools.islice(alike, most)):
            yield batch

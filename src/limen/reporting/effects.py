"""The effects on the probability: a table, their plot, curves and maps."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from limen import plot
from limen.formula import parse_formula
from limen.plot import settings
from limen.plot.spatial import FIELDS
from limen.reporting import words
from limen.reporting.analyses import Analyses, contrast_text, records
from limen.reporting.blocks import Block, Table, Text, gather
from limen.reporting.drawing import picture
from limen.results.fit import Fit
from limen.results.summary import Section

_MOST_DRAWN, _MOST_CURVES, _MOST_HELD = 20, 4, 6
_TARGETS = "The population averages over clusters; a typical one has random effects of zero."


def effects(found: Analyses) -> list[Block]:
    table = found.effects
    blocks: list[Block] = [table] if isinstance(table, Text) else _differences(found.fit, table)
    blocks += gather("Curves", lambda: _curves(found))
    return blocks + (
        gather("Maps", lambda: _maps(found.fit, found.labels)) if found.fit.design else []
    )


def _differences(fit: Fit, table: pd.DataFrame) -> list[Block]:
    rows = [
        [r.term, contrast_text(r), *words.points(r.estimate, r.conf_low, r.conf_high)]
        for r in records(table)
    ]
    header = ["variable", "comparison", "difference", "95% interval"]
    note, variables = "Population-averaged.", fit.structure.schema.variables
    if any(settings.is_continuous(fit, name) for name in table["term"]):
        note += (
            " A number is compared at about its quartiles, or at its extremes if those are equal."
        )
    if cut := [
        name
        for name in table["term"].unique()
        if len(variables[name].levels) > settings.MOST_LEVELS
    ]:
        note += f" Only the first {settings.MOST_LEVELS} levels of {words.series(cut)} are shown."
    if table["estimate"].isna().any():
        note += " A dash marks a comparison that the data do not determine."
    shown = table.dropna(subset="estimate")
    caption = "With 95% intervals."
    if len(shown) > _MOST_DRAWN:
        shown = shown.loc[shown["estimate"].abs().nlargest(_MOST_DRAWN).index]
        caption = f"The {_MOST_DRAWN} largest, with 95% intervals."
    return [
        Table(Section("Differences in probability, in percentage points", header, rows, 2), note),
        picture("Average differences", caption, partial(plot.effects, shown), len(shown)),
    ]


def _curves(found: Analyses) -> list[Block]:
    fit, wanted = found.fit, list[tuple[str, dict[Any, Any]]]()
    for name in found.featured["term"]:
        partner = _partner(fit, name)
        levels = [] if partner is None else settings.compared_values(fit, partner)
        wanted += [(name, {partner: level}) for level in levels] or [(name, {})]
    blocks: list[Block] = []
    for name, at in wanted[: 2 if len(wanted) == 3 else _MOST_CURVES]:
        caption = _held(fit, [name], at)
        if fit.structure.terms and not blocks:
            caption = f"{_TARGETS} {caption}"
        title = f"Probability by {name}" + "".join(
            f", at {k} = {settings.value_text(v)}" for k, v in at.items()
        )
        draw = partial(plot.curves, fit, name, at=at, labels=found.labels)
        blocks.append(picture(title, caption, draw))
    return blocks


def _partner(fit: Fit, name: str) -> str | None:
    """A two-valued variable that interacts with a continuous one, whose curve it then changes."""
    for term in parse_formula(fit.formula).fixed if settings.is_continuous(fit, name) else ():
        names = [node.value for factor in term for node in factor.walk() if node.kind == "column"]
        for other in names if name in names else ():
            if (
                not settings.is_continuous(fit, other)
                and len(settings.compared_values(fit, other)) == 2
            ):
                return other
    return None


def _held(fit: Fit, varied: list[str], at: dict[Any, Any]) -> str:
    row = settings.grid(fit, {name: [0] for name in varied}, at).drop(
        columns=[*varied, *at], errors="ignore"
    )
    if len(row.columns) > _MOST_HELD:
        return "Other covariates are at their mean or commonest level."
    values = [(name, column.iloc[0]) for name, column in row.items()]
    held = [
        f"{k} = {settings.value_text(float(f'{v:.4g}') if isinstance(v, float) else v)}"
        for k, v in values
    ]
    return f"Holding {words.series(held)}." if held else ""


def _maps(fit: Fit, labels: bool) -> list[Block]:
    blocks: list[Block] = []
    for term, rows in zip(fit.structure.terms, fit.require_design().sample.rows.terms, strict=True):
        if term.spec.kind not in FIELDS:
            continue
        if term.spec.group and not labels:
            reason = "It would show a single group, and so needs labels=True."
            blocks.append(Text(reason, f"Map of {term.label}: left out.", "missing"))
            continue
        held = _held(fit, list(term.spec.effects), {})
        first = [f"{g} = {fit.require_design().data[g].iloc[0]}" for g in term.spec.group]
        held += f" For {words.series(first)}." if first else ""
        held += " At the median of the third coordinate." * (len(term.spec.effects) > 2)
        size = np.ptp(rows.values, axis=0)
        flat = 5 * (len(size) > 1 and size[0] > 2.5 * size[1])
        for show, caption in (
            ("probability", f"Given the data at the {'marked ' * labels}sites. {held}"),
            ("uncertainty", "From what is unknown of both the field and the parameters."),
        ):
            draw = partial(plot.map, fit, show, term=term.label, labels=labels)
            blocks.append(picture(f"Map of the {show}", caption, draw, flat))
    return blocks

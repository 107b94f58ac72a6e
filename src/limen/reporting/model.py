"""The model itself: its facts, coefficients, variance components and random effects."""

from __future__ import annotations

from functools import partial

import pandas as pd

from limen import plot
from limen.reporting import words
from limen.reporting.analyses import Analyses, records
from limen.reporting.blocks import Block, Table, Text, gather
from limen.reporting.drawing import picture
from limen.results.fit import Fit
from limen.results.summary import Section
from limen.terms import Grouped

_MOST_PLOTS = 3


def model(found: Analyses) -> list[Block]:
    fit = found.fit
    blocks = gather("The model's tables", lambda: _tables(fit))
    if not fit.structure.terms:
        return blocks
    plots: list[Block] = []
    grouped = [term for term in fit.structure.terms if isinstance(term, Grouped)]
    lagged = [term for term in fit.structure.terms if not isinstance(term, Grouped)]
    for label, effect in [(t.label, e) for t in grouped for e in t.effects][:_MOST_PLOTS]:
        title = (
            f"Random {'effects' if effect == 'Intercept' else f'slopes of {effect}'} for {label}"
        )
        caption = "Posterior means in rising order, with 95% intervals."
        draw = partial(plot.random_effects, fit, label, effect, labels=found.labels)
        if fit.design or found.labels:
            plots.append(picture(title, caption, draw))
    for term in lagged[:_MOST_PLOTS] if fit.design else ():
        caption = (
            "Correlation of the random terms (field), of the latent liabilities, and of the yes/no "
            "responses, the last with its 95% interval."
        )
        plots.append(
            picture(
                f"Correlogram of {term.label}", caption, partial(plot.correlogram, fit, term.label)
            )
        )
    if isinstance(found.icc, Text):
        return [*blocks, found.icc, *plots]
    return [*blocks, _correlations(found.icc, wide=len(plots) % 2 == 0), *plots]


def _tables(fit: Fit) -> list[Block]:
    """The summary's sections, less those that the page gives otherwise."""
    facts, *rest = fit.summary().sections
    lines: list[Block] = [Text(text, f"{name}:", "fact") for name, text in facts.rows]
    skipped = "Average probability", "Within-cluster correlation"
    return lines + [Table(_typeset(s)) for s in rest if not s.title.startswith(skipped)]


def _typeset(section: Section) -> Section:
    def cell(text: str) -> str:
        text = text.strip("[]").replace(", ", " to ")
        return "\N{EN DASH}" if text == "-" else text.replace("-", "\N{MINUS SIGN}")

    k = section.labels
    rows = [[*row[:k], *map(cell, row[k:])] for row in section.rows]
    return Section(section.title, section.header, rows, k)


def _correlations(table: pd.DataFrame, wide: bool) -> Table:
    rows = []
    for row in records(table):
        value, low, high = (
            words.decimal(x, places=3) for x in (row.estimate, row.conf_low, row.conf_high)
        )
        rows.append(
            [row.term, row.scale, value, low if pd.isna(row.conf_low) else f"{low} to {high}"]
        )
    note = (
        "Liability is the latent scale. The response scale is that of the yes/no outcomes, each "
        f"with probability {words.percent(table['probability'].dropna().iloc[0])}."
    )
    header = ["same", "scale", "estimate", "95% interval"]
    return Table(Section("Correlation of two outcomes in a cluster", header, rows, 2), note, wide)

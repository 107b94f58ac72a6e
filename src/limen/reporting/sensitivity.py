"""The featured estimates under other links and distributions."""

from __future__ import annotations

import math
from functools import partial

from limen import plot
from limen.plot.differences import model_names
from limen.reporting import words
from limen.reporting.analyses import MOST_FEATURED, Analyses, contrast_text
from limen.reporting.blocks import Block, Table, Text
from limen.reporting.drawing import picture
from limen.results.summary import Section


def sensitivity(found: Analyses) -> list[Block]:
    table = found.sensitivity
    if isinstance(table, Text):
        return [table]
    models = table.drop_duplicates(["link", "distribution"])
    rows, remarks = [], dict[tuple[str, bool], list[str]]()
    for name, row in zip(model_names(models), models.to_dict("records"), strict=True):
        numbers = row["loglik"], row["aic"], row["aic"] - models["aic"].min()
        cells = (words.decimal(x, places=1) for x in numbers)
        rows.append([name + " (fitted)" * row["fitted"], *cells])
        if row["note"] not in ("", *found.fit.notes, " ".join(found.fit.notes)):
            remarks.setdefault((row["note"], math.isnan(row["loglik"])), []).append(name)
    header = ["model", "log-likelihood", "AIC", "above lowest"]
    note = (
        "A lower AIC is a better fit. A conclusion that changes from one model to the next rests "
        "on an assumption, not on the data alone."
    )
    if found.skips_mass_points and "mixture" in set(models["distribution"]):
        note += " Mass points are slow on data this large, and are left to limen.sensitivity."
    blocks: list[Block] = [Table(Section("The models tried", header, rows), note)]
    parts = [
        (f"{row.term}: {contrast_text(row)}", table[table["term"] == row.term])
        for row in found.featured.head(MOST_FEATURED).itertuples()
    ]
    caption = "With 95% intervals. The square is the fitted model."
    for title, part in parts or [("Average probability", table)]:
        blocks.append(picture(title, caption, partial(plot.sensitivity, part), len(part)))
    for (note, failed), names in remarks.items():
        text, quoted = ("not fitted. ", note) if failed else (note, "")
        blocks.append(Text(text, f"{'; '.join(names)}:", "note", quoted=quoted))
    return blocks

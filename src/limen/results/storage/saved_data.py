"""The fitted rows as arrays. Columns are kept as they were read, and coded again on loading."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from limen._numerics import memory
from limen.data.columns import Column
from limen.data.labels import Labels
from limen.errors import require_valid
from limen.formula import Design, Sample, Schema
from limen.formula.design import as_frame
from limen.results.restoring import has_response
from limen.results.storage.archive import Archive
from limen.results.storage.schemas import levels_from_json

_WEIGHTS = ("weights", "cluster_weights")


def pack_design(design: Design, arrays: dict[str, NDArray]) -> dict[str, Any]:
    """Add the design's arrays, and return its entry in the manifest."""
    sample, columns = design.sample, []
    for i, (name, values) in enumerate(design.columns.items()):
        if isinstance(values, Labels):
            columns.append(
                {"name": name, "levels": values.levels.tolist(), "declared": values.declared}
            )
        else:
            columns.append({"name": name})
        arrays[f"data/{i}"] = values.codes if isinstance(values, Labels) else np.asarray(values)
    present = ["successes", "trials"] * has_response(design)
    present += [name for name in _WEIGHTS if getattr(sample, name) is not None]
    arrays.update({f"data/{name}": getattr(sample, name) for name in present})
    arrays["data/kept"] = design.kept
    return {"n_input": design.n_input, "columns": columns, "sample": present}


def unpack_design(
    entry: dict[str, Any], archive: Archive, schema: Schema, dropped: dict[str, int]
) -> Design:
    """The inverse of `pack_design`."""
    n_input = entry["n_input"]
    require_valid(type(n_input) is int, "the number of rows")
    memory.require(8 * n_input, f"A model of {n_input:,} rows", "Save it without its data.")
    kept = archive.indices("data/kept", n_input, None)
    require_valid((n := len(kept)) and (np.diff(kept) > 0).all(), "data/kept")
    columns: dict[str, Any] = {}
    for i, column in enumerate(entry["columns"]):
        values: Column
        if "levels" in column:
            levels = levels_from_json(column["levels"], 1)
            codes = archive.indices(f"data/{i}", len(levels), n)
            values = Labels(codes, levels, bool(column["declared"]))
        else:
            values = archive.array(f"data/{i}", "biufM", n)
        require_valid(isinstance(column["name"], str), "a column's name")
        columns[column["name"]] = values
    require_valid(schema.variables.keys() <= columns.keys(), "the list of columns")

    given: dict[str, Any] = {
        name: archive.floats(f"data/{name}", n, low=0.0) for name in entry["sample"]
    }
    require_valid(
        all(v.all() for name, v in given.items() if name != "successes"), "a count or weight"
    )
    if "successes" in given:
        events, trials = given["successes"], given["trials"]
        require_valid(((events <= trials) & (events % 1 == 0) & (trials % 1 == 0)).all(), "a count")
    given = {"successes": np.full(n, np.nan), "trials": np.ones(n), **given}

    rows = schema.encode(as_frame(schema, columns, n))
    numbers = [rows.fixed, rows.offset, *(term.values for term in rows.terms)]
    require_valid(all(np.isfinite(values).all() for values in numbers), "a value in the data")
    for t, term in enumerate(rows.terms):
        complete = np.array_equal(np.unique(term.codes), np.arange(schema.n_levels(t)))
        require_valid(complete, "a group in the data")
    return Design(schema, Sample(rows, **given), kept, n_input, dropped, columns)

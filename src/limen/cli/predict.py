"""`limen predict`."""

from __future__ import annotations

import argparse
from typing import Any

from limen.cli.options import add_data_argument, real
from limen.errors import warn

_RESULTS = ["estimate", "std_error", "conf_low", "conf_high"]


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="predict from a saved model",
        description="Write the data with each row's probability and its interval. An ordered "
        "outcome has a row for each category, and mvbind() for each outcome.",
        epilog="example: limen predict model.limen patients.csv --output risks.csv",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file from limen fit --save")
    add_data_argument(parser)
    add("--target", default="population", help="population (the default), typical or specific")
    add(
        "--given",
        action="extend",
        nargs="+",
        metavar="TERM",
        help="the random terms that --target specific conditions on; by default, all",
    )
    add(
        "--cumulative",
        action="store_true",
        help="for an ordered outcome, the probability of being above each category",
    )
    add("--conf-level", type=real, default=0.95, metavar="LEVEL", help="0.95 by default")
    add(
        "--output",
        "-o",
        default="-",
        metavar="FILE",
        help="a .csv, .tsv, .parquet, .feather, .dta or .xlsx file; by default, CSV on stdout",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from limen.effects.predictions import predictions
    from limen.io import read_with_cells, table_writer, write_table
    from limen.results.storage.loading import load

    inputs = [arguments.model, arguments.data]
    if arguments.output != "-":
        table_writer(arguments.output, inputs=inputs)
    fit = load(arguments.model)
    schema = fit.model.schema
    values, table = read_with_cells(
        arguments.data, columns=schema.variables, labels=schema.label_columns, fitted=schema.forms
    )
    options = {
        name: getattr(arguments, name) for name in ("target", "given", "cumulative", "conf_level")
    }
    results = predictions(fit, values, **options)
    ordered = any(own.categories for own in schema.outcomes or [schema])
    added = ["outcome"] * bool(schema.outcomes) + ["category"] * ordered + _RESULTS
    if schema.outcomes or ordered:  # each row's results together
        results = results.sort_values("rowid", kind="stable")
        table = table.iloc[results["rowid"]].reset_index(drop=True)
    for name in added:
        if name in table:
            other = f"input_{name}"
            while other in table:
                other = f"input_{other}"
            warn(f"The data have a column {name!r}, which is written as {other!r}.")
            table = table.rename(columns={name: other})
    table = table.assign(**{name: results[name].to_numpy() for name in added})
    write_table(table, arguments.output, inputs)

"""`limen predict`."""

from __future__ import annotations

import argparse
from typing import Any

from limen.cli.options import add_data_argument, real
from limen.errors import LimenError, warn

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
    events = parser.add_mutually_exclusive_group().add_argument
    events("--joint", metavar="EVENT", help="any, all or none of a unit's outcomes, in one row")
    events(
        "--pattern",
        nargs="+",
        metavar="VALUE",
        help="the joint probability of these outcomes of a unit, in order; . leaves one free",
    )
    add("--by", action="extend", nargs="+", metavar="COLUMN", help="what names those units")
    add("--above", metavar="CATEGORY", help="what an ordered outcome exceeds, for --joint")
    add("--conf-level", type=real, default=0.95, metavar="LEVEL", help="0.95 by default")
    add(
        "--output",
        "-o",
        default="-",
        metavar="FILE",
        help="a .csv, .tsv, .parquet, .feather, .dta or .xlsx file; by default, CSV on stdout",
    )
    parser.set_defaults(run=run)


def _joint(fit: Any, values: Any, arguments: argparse.Namespace) -> Any:
    from limen.effects.joint import joint_probability

    if arguments.given or arguments.cumulative:
        raise LimenError("--given and --cumulative do not go with a joint probability.")
    event = arguments.joint or [None if value == "." else value for value in arguments.pattern]
    above = arguments.above
    if above is not None and fit.outcomes:  # the same for each that is ordered
        ordered = [name for name, own in fit.outcomes.items() if own.model.schema.categories]
        above = dict.fromkeys(ordered or fit.outcomes, above)
    options = {name: getattr(arguments, name) for name in ("by", "target", "conf_level")}
    return joint_probability(fit, values, event=event, above=above, **options)


def run(arguments: argparse.Namespace) -> None:
    from limen.data.labels import label_text
    from limen.effects.predictions import predictions
    from limen.io import read_with_cells, table_writer, write_table
    from limen.results.storage.loading import load

    inputs = [arguments.model, arguments.data]
    if arguments.output != "-":
        table_writer(arguments.output, inputs=inputs)
    fit = load(arguments.model)
    schema = fit.model.schema
    units = [name for name in arguments.by or () if name not in schema.variables]
    values, table = read_with_cells(
        arguments.data,
        columns=[*schema.variables, *units],
        labels=[*schema.label_columns, *units],
        fitted=schema.forms,
    )
    ordered = any(own.categories for own in schema.outcomes or [schema])
    added = ["outcome"] * bool(schema.outcomes) + ["category"] * ordered + _RESULTS
    if arguments.joint or arguments.pattern:
        results, added = _joint(fit, values, arguments), ["event", *_RESULTS]
        if arguments.by or not schema.outcomes:  # a row for each unit
            write_table(results.drop(columns=["df", "target"]), arguments.output, inputs)
            return
    elif arguments.by or arguments.above is not None:
        raise LimenError("--by and --above go with --joint or --pattern.")
    else:
        names = "target", "given", "cumulative", "conf_level"
        results = predictions(fit, values, **{name: getattr(arguments, name) for name in names})
    if schema.outcomes or ordered:  # each row's results together
        results = results.sort_values("rowid", kind="stable")
        table = table.iloc[results["rowid"]].reset_index(drop=True)
    if "outcome" in added and ordered:  # a file's column has one type
        results["category"] = results["category"].map(label_text, na_action="ignore")
    for name in added:
        if name in table:
            other = f"input_{name}"
            while other in table:
                other = f"input_{other}"
            warn(f"The data have a column {name!r}, which is written as {other!r}.")
            table = table.rename(columns={name: other})
    table = table.assign(**{name: results[name].to_numpy() for name in added})
    write_table(table, arguments.output, inputs)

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
    add(
        "--by",
        action="extend",
        nargs="*",
        metavar="COLUMN",
        help="what names those units; otherwise the groups to average within, or alone, all rows",
    )
    add("--above", metavar="CATEGORY", help="what an ordered outcome exceeds, for --joint")
    add(
        "--weights",
        metavar="COLUMN",
        help="each row's weight in an average, such as its population",
    )
    add(
        "--exceedance",
        type=real,
        metavar="P",
        help="add the chance that the probability is above P",
    )
    add(
        "--coordinates",
        nargs=2,
        metavar=("LONGITUDE", "LATITUDE"),
        help="the columns that place GeoJSON's points; by default, a lonlat=True field's",
    )
    add("--conf-level", type=real, default=0.95, metavar="LEVEL", help="0.95 by default")
    add(
        "--output",
        "-o",
        default="-",
        metavar="FILE",
        help="a .csv, .tsv, .parquet, .feather, .dta, .xlsx or .geojson file; "
        "by default, CSV on stdout",
    )
    parser.set_defaults(run=run)


def _joint(fit: Any, values: Any, arguments: argparse.Namespace) -> Any:
    from limen.effects.joint import joint_probability

    if (
        arguments.given
        or arguments.cumulative
        or arguments.weights
        or arguments.exceedance is not None
        or arguments.by == []
    ):
        raise LimenError(
            "--given, --cumulative, --weights, --exceedance and a bare --by do not go with a joint "
            "probability."
        )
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
    from limen.io import check_output, read_with_cells, table_writer, write_points, write_table
    from limen.results.storage.loading import load

    inputs, by, output = [arguments.model, arguments.data], arguments.by, arguments.output
    if geojson := output.lower().endswith(".geojson"):
        check_output(output, inputs=inputs)
    elif arguments.coordinates:
        raise LimenError("--coordinates is for GeoJSON. End the name of --output in .geojson.")
    elif output != "-":
        table_writer(output, inputs=inputs)
    fit = load(arguments.model)
    schema, coordinates = fit.model.schema, _coordinates(fit, arguments) if geojson else []
    needed = [*schema.variables, *coordinates, *filter(None, [arguments.weights])]
    units = [name for name in by or () if name not in needed]
    values, table = read_with_cells(
        arguments.data,
        columns=dict.fromkeys([*needed, *units]),
        labels=[*schema.label_columns, *units],
        fitted=schema.forms,
    )
    ordered = any(own.categories for own in schema.outcomes or [schema])
    added = ["outcome"] * bool(schema.outcomes) + ["category"] * ordered + _RESULTS
    added += ["exceedance"] * (arguments.exceedance is not None)
    if arguments.joint or arguments.pattern:
        results, added = _joint(fit, values, arguments), ["event", *_RESULTS]
        by_row = not by and bool(schema.outcomes)
    elif arguments.above is not None:
        raise LimenError("--above goes with --joint or --pattern.")
    elif arguments.weights and by is None:
        raise LimenError("--weights is for averages. Add --by COLUMN, or --by alone for all rows.")
    else:
        names = "target", "given", "cumulative", "conf_level", "weights", "exceedance"
        options, by_row = {name: getattr(arguments, name) for name in names}, by is None
        results = predictions(fit, values, by=None if by_row else by or True, **options)
    if "outcome" in added and ordered:  # a file's column has one type
        results["category"] = results["category"].map(label_text, na_action="ignore")
    if by_row:
        if schema.outcomes or ordered:  # each row's results together
            results = results.sort_values("rowid", kind="stable")
            table, values = table.iloc[results["rowid"]], values.iloc[results["rowid"]]
        table = _beside(table.reset_index(drop=True), results[added])
    else:
        table = values = results.drop(columns=["df", "target"])
    if geojson:
        degrees = [_degrees(values, name, "the data" if by_row else "--by") for name in coordinates]
        write_points(table, degrees[0], degrees[1], output)
    else:
        write_table(table, output, inputs)


def _coordinates(fit: Any, arguments: argparse.Namespace) -> list[str]:
    """The columns of longitude and latitude."""
    fields = (term.axes[:2] for term in fit.model.terms if term.lonlat)
    if not (names := arguments.coordinates or next(fields, None)):
        raise LimenError(
            "GeoJSON needs degrees, and the model has no field with lonlat=True. Name the columns "
            "with --coordinates LONGITUDE LATITUDE."
        )
    return list(names)


def _degrees(values: Any, name: str, source: str) -> Any:
    from limen.data.columns import find_columns, read_column

    if (column := find_columns(values, [name]).get(name)) is None:
        raise LimenError(
            f"GeoJSON needs a place for each row. Add the column {name!r} to {source}."
        )
    return read_column(name, column, "number")


def _beside(table: Any, results: Any) -> Any:
    """The input's cells, then their results."""
    for name in results:
        if name in table:
            other = f"input_{name}"
            while other in table:
                other = f"input_{other}"
            warn(f"The data have a column {name!r}, which is written as {other!r}.")
            table = table.rename(columns={name: other})
    return table.assign(**{name: results[name].to_numpy() for name in results})

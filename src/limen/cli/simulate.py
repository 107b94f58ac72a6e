"""`limen simulate`: correlated binary or ordered outcomes, as CSV."""

import argparse
import sys
from typing import Any

from limen.cli.options import accept_negative_numbers, add_json_option, real
from limen.cli.output import number, print_json
from limen.errors import LimenError


def add_parser(commands: Any) -> None:
    """Add the command."""
    parser = commands.add_parser(
        "simulate",
        help="draw correlated binary or ordered outcomes",
        description="Draw binary or ordered outcomes with given probabilities and correlations, "
        "as CSV. A correlation is one number for every pair, or one for each pair in the order "
        "(1,2) (1,3) ... (2,3) ..., or the whole matrix row by row.",
        epilog="example: limen simulate --n 1000 --p 0.2 0.3 0.4 --response-correlation 0.25",
    )
    parser.add_argument("-n", "--n", type=int, required=True, help="number of rows")
    margins = parser.add_mutually_exclusive_group(required=True)
    margins.add_argument("--p", type=real, nargs="+", help="probability of each binary outcome")
    margins.add_argument(
        "--categories",
        type=real,
        nargs="+",
        action="append",
        metavar="P",
        help="probabilities of one ordered outcome's scores 0, 1, ...; repeat for each outcome",
    )
    known = parser.add_mutually_exclusive_group(required=True)
    for name, text in (("response", "outcomes"), ("liability", "normal liabilities")):
        known.add_argument(
            f"--{name}-correlation", type=real, nargs="+", metavar="R", help=f"of the {text}"
        )
    parser.add_argument("--seed", type=int, help="makes the draw repeatable")
    parser.add_argument("--output", metavar="FILE", help="write the CSV here, not to the screen")
    add_json_option(parser)
    accept_negative_numbers(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    """Write the draws, and say how they compare with the target."""
    import numpy as np
    import pandas as pd

    from limen.io import table_writer, write_table
    from limen.liability.simulation import simulate_binary, simulate_ordered

    to_file = options.output not in (None, "-")
    if to_file:
        table_writer(options.output)
    name = "response_correlation" if options.response_correlation else "liability_correlation"
    simulate, p = (
        (simulate_binary, options.p) if options.p else (simulate_ordered, options.categories)
    )
    target = {name: _matrix(vars(options)[name], len(p))}
    draws = simulate(options.n, p, seed=options.seed, **target)
    columns = [f"y{j + 1}" for j in range(len(p))]
    with np.errstate(invalid="ignore"):  # no rows, or a column without an event
        means = draws.sum(0) / len(draws)
        shares = (
            means
            if options.p
            else [
                np.bincount(y, minlength=len(given)) / len(y)
                for y, given in zip(draws.T, p, strict=True)
            ]
        )
        products = (centred := draws - means).T @ centred
        observed = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
    if to_file or not options.json:
        write_table(pd.DataFrame(draws, columns=columns, copy=False), options.output or "-")
    if options.json:
        asked = {"n": options.n, "p": p, **target, "seed": options.seed, "columns": columns}
        seen = {"observed_p": shares, "observed_response_correlation": observed}
        print_json(
            {**asked, **seen, **({"output": options.output} if to_file else {"draws": draws})}
        )
        return
    what = "proportions" if options.p else "mean scores"
    summary = f"Drew {options.n:,} rows. Observed {what}: {_some(means)}."
    if len(columns) > 1:
        pairs = observed[np.triu_indices(len(columns), 1)]
        summary += f" Observed response correlations: {_some(pairs)}."
    print(summary, file=sys.stderr)


def _matrix(values: list[float], size: int) -> Any:
    import numpy as np

    upper = np.triu_indices(size, 1)
    if len(values) == 1:
        return values[0]
    if len(values) == size * size:
        return np.reshape(values, (size, size))
    if len(values) != len(upper[0]):
        raise LimenError(
            f"Got {len(values)} correlations for {size} outcomes. Give one for all pairs, one for "
            f"each pair ({len(upper[0])}), or the whole matrix ({size * size})."
        )
    matrix = np.eye(size)
    matrix[upper] = matrix.T[upper] = values
    return matrix


def _some(values: Any) -> str:
    return ", ".join(map(number, values[:10])) + (", ..." if len(values) > 10 else "")

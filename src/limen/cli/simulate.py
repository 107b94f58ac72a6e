"""`limen simulate`: correlated binary outcomes, as CSV."""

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
        help="draw correlated binary outcomes",
        description="Draw binary outcomes with given probabilities and correlations, as CSV. A "
        "correlation is one number for every pair, or one for each pair in the order "
        "(1,2) (1,3) ... (2,3) ..., or the whole matrix row by row.",
        epilog="example: limen simulate --n 1000 --p 0.2 0.3 0.4 --response-correlation 0.25",
    )
    parser.add_argument("-n", "--n", type=int, required=True, help="number of rows")
    parser.add_argument(
        "--p", type=real, nargs="+", required=True, help="probability of each outcome"
    )
    known = parser.add_mutually_exclusive_group(required=True)
    for name, text in (("response", "binary outcomes"), ("liability", "normal liabilities")):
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
    from limen.liability.correlated_binary import simulate_binary

    to_file = options.output not in (None, "-")
    if to_file:
        table_writer(options.output)
    name = "response_correlation" if options.response_correlation else "liability_correlation"
    target = {name: _matrix(vars(options)[name], len(options.p))}
    draws = simulate_binary(options.n, options.p, seed=options.seed, **target)
    columns = [f"y{j + 1}" for j in range(len(options.p))]
    with np.errstate(invalid="ignore"):  # no rows, or a column without an event
        means = draws.sum(0) / len(draws)
        products = (centred := draws - means).T @ centred
        observed = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
    if to_file or not options.json:
        write_table(pd.DataFrame(draws, columns=columns, copy=False), options.output or "-")
    if options.json:
        asked = {"n": options.n, "p": options.p, **target, "seed": options.seed, "columns": columns}
        seen = {"observed_p": means, "observed_response_correlation": observed}
        print_json(
            {**asked, **seen, **({"output": options.output} if to_file else {"draws": draws})}
        )
        return
    summary = f"Drew {options.n:,} rows. Observed proportions: {_some(means)}."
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

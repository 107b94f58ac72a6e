"""`limen marginal`: the population-averaged probability beside the one at a zero effect."""

import argparse
from typing import Any

from limen.cli.options import accept_negative_numbers, add_json_option, add_link_option, real
from limen.cli.output import number, print_json, print_rows


def add_parser(commands: Any) -> None:
    """Add the command."""
    parser = commands.add_parser(
        "marginal",
        help="average a probability over a random effect",
        description="Average a probability over a normal random effect, or go back from the "
        "average to the linear predictor.",
        epilog="example: limen marginal --eta 0.8 --variance 0.36",
    )
    start = parser.add_mutually_exclusive_group(required=True)
    start.add_argument("--eta", type=real, help="linear predictor at a random effect of zero")
    start.add_argument("--probability", type=real, help="marginal probability to find eta for")
    spread = parser.add_mutually_exclusive_group(required=True)
    spread.add_argument("--variance", type=real, help="variance of the random effect")
    spread.add_argument("--sd", type=real, help="its standard deviation, instead")
    add_link_option(parser)
    add_json_option(parser)
    accept_negative_numbers(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    """Print the answer."""
    from limen.liability import arguments
    from limen.liability.marginal import (
        conditional_predictor,
        marginal_predictor,
        marginal_probability,
    )

    variance = float(arguments.spread(options.variance, options.sd))
    link, eta = options.link, options.eta
    if eta is None:
        eta = conditional_predictor(options.probability, variance=variance, link=link)
    population = marginal_probability(eta, variance=variance, link=link)
    typical = marginal_probability(eta, variance=0.0, link=link)
    predictor = marginal_predictor(eta, variance=variance, link=link)
    if options.json:
        print_json(
            {
                "link": link,
                "eta": eta,
                "variance": variance,
                "sd": variance**0.5,
                "marginal_probability": population,
                "typical_probability": typical,
                "marginal_predictor": predictor,
            }
        )
        return
    spread = f"variance {number(variance)} (sd {number(variance**0.5)})"
    print(f"{link} link, random effect with {spread}\n")
    print_rows(
        [
            ("", "probability", "predictor", ""),
            ("Marginal", population, predictor, "averaged over the population of clusters"),
            ("At zero", typical, eta, "in a typical cluster, whose random effect is 0"),
        ]
    )

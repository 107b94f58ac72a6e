"""`limen correlation`: field, liability and response correlation side by side."""

import argparse
from typing import Any

from limen.cli.options import accept_negative_numbers, add_json_option, add_link_option, real
from limen.cli.output import number, print_json, print_rows
from limen.errors import LimenError


def add_parser(commands: Any) -> None:
    """Add the command."""
    parser = commands.add_parser(
        "correlation",
        help="translate between field, liability and response correlation",
        description="Translate one of the three correlations of two binary outcomes into the "
        "others. An option that ends in 1 or 2 sets that outcome; without the digit it sets both.",
        epilog="examples: limen correlation --eta -1 --variance 2 --field-correlation 0.8; "
        "limen correlation --p1 0.1 --p2 0.3 --response-correlation 0.2",
    )
    for name, text in (
        ("eta", "linear predictor where the field is zero"),
        ("p", "marginal probability, instead"),
        ("variance", "variance of the field"),
        ("sd", "its standard deviation, instead"),
    ):
        parser.add_argument(f"--{name}", type=real, help=text)
        for k in "12":
            parser.add_argument(f"--{name}{k}", type=real, help=f"the same for outcome {k}")
    for k in ("", "1", "2"):
        text = f"the same for outcome {k}" if k else "probabilities of ordered categories, instead"
        parser.add_argument(f"--categories{k}", type=real, nargs="+", metavar="P", help=text)
    known = parser.add_mutually_exclusive_group(required=True)
    for name, text in (
        ("field", "of the field values; 1 for a shared random intercept"),
        ("liability", "of field plus latent error"),
        ("response", "of the outcomes, or of the categories' scores"),
    ):
        known.add_argument(f"--{name}-correlation", type=real, metavar="R", help=text)
    parser.add_argument(
        "--error-correlation", type=real, metavar="R", help="of the latent errors (probit only)"
    )
    add_link_option(parser)
    add_json_option(parser)
    accept_negative_numbers(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    """Print the answer."""
    from limen.liability.pair import pair

    if options.categories or options.categories1 or options.categories2:
        _run_ordered(options)
        return
    has_field = any(
        vars(options)[name + k] is not None for name in ("variance", "sd") for k in ("", "1", "2")
    )
    found = pair(**(_with_field(options) if has_field else _without_field(options)))
    field = found.field_correlation if has_field else None
    if options.json:
        print_json({"link": options.link, **vars(found), "field_correlation": field})
        return
    low, high = map(number, found.correlation_bounds)
    print(
        f"{options.link} link, marginal probabilities {number(found.p1)} and {number(found.p2)}\n"
    )
    rows = [
        ("Field correlation", field, "of the two field values"),
        ("Liability correlation", found.liability_correlation, "of field plus latent error"),
        (
            "Response correlation",
            found.response_correlation,
            f"of the outcomes; these probabilities bound it by {low} and {high}",
        ),
        ("Joint probability", found.joint, f"{number(found.p1 * found.p2)} if independent"),
        ("Odds ratio", found.odds_ratio, ""),
    ]
    print_rows(rows if has_field else rows[1:])


def _run_ordered(options: argparse.Namespace) -> None:
    """Translate between the liability correlation and that of two ordered outcomes' scores."""
    from limen.liability import threshold

    binary = [name + k for name in ("eta", "p", "variance", "sd") for k in ("", "1", "2")]
    others = (*binary, "field_correlation", "error_correlation")
    given = [f"--{name.replace('_', '-')}" for name in others if vars(options)[name] is not None]
    if options.link != "probit":
        given.append(f"--link {options.link}")
    if given:
        raise LimenError(
            f"Leave out {given[0]}: --categories translates between --liability-correlation and "
            "--response-correlation, for normal liabilities."
        )
    p1, p2 = (_one_of(options, ("categories",), k)[1] for k in "12")
    r, response = options.liability_correlation, options.response_correlation
    if r is None:
        r = threshold.liability_correlation(p1, p2, response_correlation=response, ordered=True)
    else:
        response = threshold.response_correlation(p1, p2, liability_correlation=r, ordered=True)
    bounds = threshold.correlation_bounds(p1, p2, ordered=True)
    if options.json:
        found = {"liability_correlation": r, "response_correlation": response}
        print_json({"p1": p1, "p2": p2, **found, "correlation_bounds": bounds})
        return
    limits = " and ".join(map(number, bounds))
    print_rows(
        [
            ("Liability correlation", r, "of the normal liabilities (polychoric)"),
            (
                "Response correlation",
                response,
                f"of the scores; these probabilities bound it by {limits}",
            ),
        ]
    )


def _with_field(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `pair` when the field's spread is known."""
    from limen.liability import arguments
    from limen.liability.pair import field_correlation

    model = {"link": options.link, "error_correlation": options.error_correlation or 0.0}
    for k in "12":
        name, value = _one_of(options, ("variance", "sd"), k)
        given = {"variance": None, "sd": None, name: value}
        model[f"variance{k}"] = variance = float(arguments.spread(**given, suffix=k))
        model[f"eta{k}"] = _predictor(options, k, variance)
    if options.liability_correlation is not None:
        raise LimenError(
            "--liability-correlation needs only the probabilities. Leave out the variance, or "
            "give --field-correlation or --response-correlation."
        )
    rho = options.field_correlation
    if rho is None:
        rho = field_correlation(**model, response_correlation=options.response_correlation)
    return {**model, "field_correlation": rho}


def _without_field(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `pair` for two normal liabilities: all correlation is in the errors."""
    from limen.families import get_link
    from limen.liability import arguments
    from limen.liability.threshold import liability_correlation

    link = get_link(options.link)
    needs_field = options.field_correlation is not None or options.error_correlation is not None
    if needs_field or not link.normal_errors:
        raise LimenError(
            "Give the field's --variance or --sd. Only a probit translation between liability and "
            "response correlation can do without it."
        )
    eta1, eta2 = (_predictor(options, k, 0.0) for k in "12")
    r = options.liability_correlation
    if r is None:
        p1, p2 = link.cdf([eta1, eta2])
        r = liability_correlation(p1, p2, response_correlation=options.response_correlation)
    r = arguments.correlation("--liability-correlation", r)
    no_field = {"variance1": 0.0, "variance2": 0.0, "field_correlation": 0.0}
    return {"eta1": eta1, "eta2": eta2, "error_correlation": r, **no_field}


def _predictor(options: argparse.Namespace, k: str, variance: float) -> float:
    from limen.liability.marginal import conditional_predictor

    name, value = _one_of(options, ("eta", "p"), k)
    if name == "eta":
        return value
    return conditional_predictor(value, variance=variance, link=options.link)


def _one_of(options: argparse.Namespace, names: tuple[str, ...], k: str) -> tuple[str, Any]:
    """The one option that sets a quantity for outcome `k`, without its digit, and its value."""
    spellings = [name + digit for name in names for digit in ("", k)]
    given = [name for name in spellings if vars(options)[name] is not None]
    if len(given) != 1:
        choices, got = (", ".join(f"--{name}" for name in group) for group in (spellings, given))
        raise LimenError(f"Outcome {k} needs exactly one of {choices}; got {got or 'none'}.")
    return given[0].removesuffix(k), vars(options)[given[0]]

"""Time every function and command that needs no data, on scalars and on large inputs."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from awkward import CASES, simulate
from simulation import ERRORS
from survey import command, rank, timed

import limen

SHORT = 0.01  # seconds; quicker calls are repeated for this long, and averaged


def linked_tasks(link, size, generator):
    """The functions that take a link, on `size` unlike values, or on scalars for None."""
    eta1, eta2 = (generator.normal(-0.5, 1.5, size) for _ in "12")
    v1, v2 = (generator.lognormal(0, 1, size) for _ in "12")
    p, rho = generator.uniform(0.001, 0.999, size), generator.uniform(-0.95, 0.95, size)
    model = {"eta1": eta1, "eta2": eta2, "variance1": v1, "variance2": v2, "link": link}
    one = {"variance": v1, "link": link}
    target = {
        "response_correlation": limen.pair(**model, field_correlation=rho).response_correlation
    }
    sites = generator.random(round((2 * (size or 1)) ** 0.5) + 1)  # about `size` pairs
    field = {"field_covariance": 2 * np.exp(-5 * abs(sites - sites[:, None])), "link": link}
    return {
        "marginal_probability": lambda: limen.marginal_probability(eta1, **one),
        "marginal_predictor": lambda: limen.marginal_predictor(eta1, **one),
        "conditional_predictor": lambda: limen.conditional_predictor(p, **one),
        "pair": lambda: limen.pair(**model, field_correlation=rho),
        "pair in a cluster": lambda: limen.pair(
            eta1, eta2, variance1=2, variance2=2, field_correlation=1, link=link
        ),
        "field_correlation": lambda: limen.field_correlation(**model, **target),
        "response_correlation_matrix": lambda: limen.response_correlation_matrix(
            np.sin(9 * sites), **field
        ),
    }


def normal_tasks(size, generator):
    """The functions of normal liabilities."""
    a, b = (generator.normal(0, 1.5, size) for _ in "12")
    p1, p2 = (generator.uniform(0.01, 0.99, size) for _ in "12")
    r = generator.uniform(-0.95, 0.95, size)
    c = limen.response_correlation(p1, p2, liability_correlation=r)
    p, rows = generator.uniform(0.3, 0.7, 200 if size else 2), (size or 1_000) // 10
    outcomes = limen.simulate_binary(rows, p, liability_correlation=0.3, seed=0)
    counts = np.multiply([[40, 20], [10, 30]], size or 1)
    return {
        "bivariate_normal_cdf": lambda: limen.bivariate_normal_cdf(a, b, r),
        "correlation_bounds": lambda: limen.correlation_bounds(p1, p2),
        "response_correlation": lambda: limen.response_correlation(p1, p2, liability_correlation=r),
        "liability_correlation": lambda: limen.liability_correlation(
            p1, p2, response_correlation=c
        ),
        "tetrachoric": lambda: limen.tetrachoric(counts),
        "tetrachoric_matrix": lambda: limen.tetrachoric_matrix(outcomes),
        "simulate_binary": lambda: limen.simulate_binary(rows, p, response_correlation=0.1, seed=0),
    }


def model_tasks(link, size, folder):
    """Importing a model with about `size` rows of data, and loading it with and without them."""
    case = CASES["grouped"]
    frame = simulate(case, link, (size or 1_000) / 84_000, seed=0)
    fit = limen.fit(case.formula, frame, link)
    fit.save(folder / "bare.limen")
    fit.save(folder / "whole.limen", data=True)
    given = fit.coefficients, fit.variance_components, fit.vcov, link
    return {
        "from_estimates": lambda: limen.from_estimates(case.formula, frame, *given),
        "load": lambda: limen.load(folder / "bare.limen"),
        "load with data": lambda: limen.load(folder / "whole.limen"),
    }


def command_tasks(link, size):
    """Whole processes."""
    lines = [f"simulate --n {size or 10} --p 0.2 0.3 0.4 --response-correlation 0.2"]
    if link:
        field = f"--eta -1 --variance 2 --link {link}"
        lines = [f"marginal {field}", f"correlation {field} --response-correlation 0.2"] * (
            not size
        )
    return {f"limen {line.split()[0]}": lambda line=line: command(*line.split()) for line in lines}


def seconds_for(work, limit):
    """The time of one call, after a first that loads its code, and what went wrong if anything."""
    seconds, note = timed(work, limit)
    if not note:
        seconds, note = timed(work, limit)
    if seconds < SHORT:
        count = round(SHORT / seconds)
        seconds = timed(lambda: [work() for _ in range(count)], limit)[0] / count
    return seconds, note if isinstance(note, str) else ""


def survey(link, size, options, folder):
    """A row for each task of a link, or for those that take none."""
    generator, count = np.random.default_rng(options.seed), f"{size or 1:,}"
    if link:
        tasks = linked_tasks(link, size, generator) | model_tasks(link, size, folder)
    else:
        tasks = normal_tasks(size, generator)
    for task, work in (tasks | command_tasks(link, size)).items():
        if not options.tasks or task in options.tasks:
            seconds, note = seconds_for(work, options.limit)
            yield {"task": task, "link": link, "size": count, "seconds": seconds, "note": note}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--links", nargs="*", choices=ERRORS, default=list(ERRORS))
    add("--tasks", nargs="+", help="by default, all")
    add("--size", type=int, default=100_000, help="of the large inputs")
    add("--seed", type=int, default=0)
    add("--limit", type=float, default=60, help="seconds for one call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rank(
            row
            for link in ["", *options.links]
            for size in (None, options.size)
            for row in survey(link, size, options, Path(folder))
        )


if __name__ == "__main__":
    main()

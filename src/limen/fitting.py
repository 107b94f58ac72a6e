"""`fit`: from a formula and data to a `Fit`."""

from __future__ import annotations

import dataclasses
from typing import Any

from limen._numerics import memory
from limen._numerics import progress as status
from limen.errors import require_choice, warn
from limen.estimation.estimate import Estimate, estimate
from limen.estimation.identification import check_cluster_weights, check_terms
from limen.estimation.mixed_search import check_distribution, estimate_distribution
from limen.estimation.penalty import Penalty
from limen.estimation.start import starting_values
from limen.families import Link, get_link
from limen.formula import Design
from limen.integration.choice import METHODS, SOLVERS, choose_integrator
from limen.integration.clusters import rescaled
from limen.integration.problem import Problem
from limen.model.structure import Structure, enclosing_terms
from limen.results.fit import Fit
from limen.results.info import Info
from limen.results.notes import fit_notes
from limen.results.reading import count_observations, read_design, source_paths
from limen.results.uncertainty import with_robust_covariance
from limen.terms import make_term


def fit(
    formula: str,
    data: Any,
    link: str = "probit",
    *,
    distribution: str = "normal",
    event: object = None,
    weights: Any = None,
    cluster_weights: Any = None,
    weight_type: str | None = None,
    vcov: str | None = None,
    penalty: bool | float | None = None,
    method: str = "auto",
    solver: str = "auto",
    progress: bool = True,
) -> Fit:
    """Fit a mixed model for yes/no outcomes by maximum likelihood.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + (1 | id)"``, with `ar1`, `exponential` and `matern` terms too.
    data : data frame or path
        pandas, polars or Arrow; or a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file.
    link : {"probit", "logit", "cloglog"}
    distribution : {"normal", "t", "skew", "mixture", "nonparametric"}
        Of a random intercept that is the only random term: Student t, skew-normal, two normals
        or mass points. Population results then average over it.
    event : optional
        The value of the response that counts as 1, unless it is 0/1, true/false or yes/no.
    weights : str or array, optional
        A weight for each row. For a proportion such as ``k / n``, its number of trials.
    cluster_weights : str or array, optional
        A weight for each outermost cluster.
    weight_type : {"frequency", "sampling"}
        Required with weights: numbers of copies, or the inverse chances of being sampled.
    vcov : {"model", "robust"}, optional
        The inverse of the observed information, or the sandwich over the outermost clusters.
        By default "model", but "robust" for sampling weights.
    penalty : bool or float, optional
        A normal prior on the coefficients, for separated data. A number is the prior standard
        deviation of the effect of a two-valued column, or of two standard deviations of another.
        True is 2.5 on the logit scale. The intercept is left free.
    method : {"auto", "quadrature", "filter", "propagation"}
        The integrator. "auto" is exact wherever the terms nest.
    solver : {"auto", "dense", "blocked", "sparse"}
        The linear algebra under propagation. Only "dense" never approximates a field.
    progress : bool
        Whether a long fit reports on standard error.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> fit.coefficients["estimate"].round(3).tolist()
    [-1.752, -0.1, 0.218]
    """
    chosen = get_link(link)
    require_choice("vcov", "model" if vcov is None else vcov, ["model", "robust"])
    require_choice("method", method, METHODS)
    require_choice("solver", solver, SOLVERS)
    with status.showing(progress):
        named = {
            "event": event,
            "weights": weights,
            "cluster_weights": cluster_weights,
            "weight_type": weight_type,
        }
        design = read_design(formula, data, **{k: v for k, v in named.items() if v is not None})
        options = {
            k: v if isinstance(v, str | int | float) else "..."
            for k, v in named.items()
            if v is not None
        }
        result = fit_design(
            design,
            chosen,
            distribution=distribution,
            vcov=vcov or ("robust" if design.sample.sampling else "model"),
            penalty=penalty,
            method=method,
            solver=solver,
            options=options,
        )
    if result.structure.aliased:
        warn(result.notes[0])
    if not result.converged:
        warn("The optimiser did not converge. Do not rely on this fit; try a simpler model.")
    return dataclasses.replace(result, sources=source_paths(data))


def fit_design(
    design: Design,
    link: Link,
    *,
    distribution: str = "normal",
    vcov: str = "model",
    penalty: bool | float | None = None,
    method: str = "auto",
    solver: str = "auto",
    options: dict[str, Any] | None = None,
) -> Fit:
    """Fit a design that is already built. It warns of nothing; see the result's notes."""
    schema, sample = design.schema, design.sample
    n, p = sample.rows.fixed.shape
    memory.require(  # about three copies of the design are alive at once
        8 * n * (3 * p + 10),
        f"A fit of {n:,} rows and {p:,} columns",
        "Use fewer columns, or collapse equal rows into counts.",
    )
    terms = tuple(map(make_term, schema.random))
    problem = Problem.of(rescaled(sample), link, terms)
    check_distribution(distribution, terms, method != "propagation" and solver == "auto")
    check_terms(problem)
    check_cluster_weights(problem)
    prior = Penalty.of(problem, penalty)
    start = starting_values(problem, schema.coefficient_names, prior)
    found = estimate(choose_integrator(problem, method, solver), start, prior)
    family = None
    if distribution != "normal":
        found, family = estimate_distribution(found, distribution)
        options = {**(options or {}), "distribution": distribution}
    if vcov == "robust":
        found = with_robust_covariance(found)
    structure = Structure(schema, link, problem.fixed.null, enclosing_terms(terms, sample), family)
    chosen = {"vcov": (vcov, "model"), "method": (method, "auto"), "solver": (solver, "auto")}
    options = {**(options or {}), **{k: v for k, (v, usual) in chosen.items() if v != usual}}
    if prior:
        options["penalty"] = prior.sd
    return _assemble(structure, design, found, vcov, options)


def _assemble(
    structure: Structure, design: Design, found: Estimate, vcov: str, options: dict[str, Any]
) -> Fit:
    problem, sample = found.integrator.problem, design.sample
    given, used = sample.cluster_weights, problem.sample.cluster_weights
    info = Info(
        loglik=found.loglik * (1.0 if given is None or used is None else float(given[0] / used[0])),
        n_obs=count_observations(sample),
        converged=found.converged,
        method=found.integrator.method,
        integration_error=found.error,
        notes=fit_notes(structure, sample, found),
        dropped=dict(design.dropped),
        n_dropped=design.n_input - len(sample),
        penalty=found.penalty.sd if found.penalty else None,
        vcov=vcov,
        options=options,
    )
    root = problem.jacobian(found.theta) @ found.root
    return Fit(structure, problem.reported(found.theta), root, info, design, found)

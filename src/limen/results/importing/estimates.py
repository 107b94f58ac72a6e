"""`from_estimates`: a model from numbers that were estimated elsewhere."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from limen._numerics.arrays import Floats
from limen._numerics.whitening import whiten
from limen.errors import LimenError
from limen.families import get_link
from limen.formula import Design
from limen.model.structure import Structure, enclosing_terms
from limen.results.fit import Fit
from limen.results.importing.given import read_coefficients, read_covariance
from limen.results.importing.given_variances import read_variances
from limen.results.info import Info
from limen.results.reading import count_observations, read_design, source_paths
from limen.results.restoring import has_response, restore
from limen.terms import make_term


def from_estimates(
    formula: str,
    data: Any,
    coefficients: Any,
    variance_components: Any = None,
    vcov: Any = None,
    link: str = "probit",
    *,
    event: object = None,
    weights: Any = None,
    cluster_weights: Any = None,
) -> Fit:
    """Make a model from the estimates of lme4, Stata or a paper, for the same analyses.

    Parameters
    ----------
    formula : str
    data : data frame or path
        The rows to average over, with every level of each factor. If they have the response,
        the log-likelihood and random effects are computed at the given values.
    coefficients : dict, Series, list or frame
        Conditional coefficients, by name (limen's, R's or Stata's) or in the formula's order.
    variance_components : dict or frame
        ``{"id": 1.2}`` is a standard deviation. A term's entry may instead be a dict of "sd" or
        "variance", "correlation", "covariance", "rho" and "range". A frame is laid out as
        `Fit.variance_components`, or as lme4's ``as.data.frame(VarCorr(model))``.
    vcov : matrix or frame, optional
        The covariance of all parameters, laid out as `Fit.vcov`; or of the coefficients alone,
        which holds the variance parameters fixed. Without it there are no intervals.
    link : {"probit", "logit", "cloglog"}
        lme4's default is "logit".
    event, weights, cluster_weights : optional
        As for `limen.fit`.

    Examples
    --------
    >>> import limen
    >>> model = limen.from_estimates(
    ...     "resp ~ age + smoke + (1 | id)", "examples/ohio.csv",
    ...     coefficients={"(Intercept)": -1.752, "age": -0.1, "smoke": 0.218},
    ...     variance_components={"id": 1.22},
    ... )
    >>> model.predict({"age": [0, 0], "smoke": [0, 1]}).round(2)
    array([0.13, 0.17])
    """
    chosen = get_link(link)
    design = read_design(
        formula, data, response=None, event=event, weights=weights, cluster_weights=cluster_weights
    )
    schema, sample = design.schema, design.sample
    beta, order = read_coefficients(coefficients, schema)
    enclosing = enclosing_terms(tuple(map(make_term, schema.random)), sample)
    structure = Structure(schema, chosen, _null(beta, design), enclosing)
    beta[structure.aliased] = 0.0
    parameters = read_variances(variance_components, structure, beta)
    structure.check(parameters)

    root = None
    notes = ["No covariance matrix was given, so there are no standard errors or intervals."]
    if vcov is not None:
        root, complete = read_covariance(vcov, structure.names, schema, order, structure.aliased)
        held = (
            "The covariance matrix covers only the coefficients. The variance parameters are held "
            "fixed, so intervals leave out their uncertainty."
        )
        notes = [] if complete else [held]
    derived, method, loglik, error = {}, "estimates given", math.nan, math.nan
    if has_response(design):
        found = derived["estimate"] = restore(structure, parameters, root, design, {})
        method += f"; likelihood by {found.integrator.method}"
        loglik, error = found.loglik, found.error
    info = Info(
        loglik=loglik,
        n_obs=count_observations(sample),
        converged=True,
        method=method,
        integration_error=error,
        notes=tuple(notes),
        dropped=dict(design.dropped),
        n_dropped=design.n_input - len(sample),
        imported=True,
    )
    return Fit(structure, parameters, root, info, design, None, derived, source_paths(data))


def _null(beta: Floats, design: Design) -> Floats:
    """A coefficient may be NaN only where its column repeats earlier ones."""
    lacking = np.flatnonzero(np.isnan(beta)).tolist()
    if not lacking:
        return np.zeros((len(beta), 0))
    whitening = whiten(design.sample.rows.fixed)
    for j in set(lacking) - set(whitening.aliased):
        raise LimenError(
            f"The coefficient {design.schema.coefficient_names[j]!r} is missing, though its column "
            "is not aliased in these data. Give its value, or 0 if the other program dropped it."
        )
    return whitening.null[:, [whitening.aliased.index(j) for j in lacking]]

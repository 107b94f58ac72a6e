"""Each Python package's call, from a data frame to estimates with standard errors.

All return the coefficients, their standard errors, and the variance parameters in the order of
`Model.truth`. Imports are local, so that a process holds only the package that it measures.
"""

import numpy as np


def fit_limen(model, frame, link, **options):
    import limen

    fit = limen.fit(model.formula(), frame, link=link, progress=False, **options)
    fixed, random = fit.coefficients, fit.variance_components
    return {
        "coefficients": fixed["estimate"].tolist(),
        "std_errors": fixed["std_error"].tolist(),
        "variances": random["estimate"].tolist(),
        "variance_errors": random["std_error"].tolist(),
        "variance_intervals": random[["conf_low", "conf_high"]].to_numpy().tolist(),
        "converged": bool(fit.converged),
    }


def fit_glmm(model, frame, link, **options):
    import glmm

    groups = {term.group: frame[term.group].astype("category") for term in model.terms}
    fit = glmm.fit(frame.assign(**groups), model.formula(), "binomial", link=link, **options)
    names, variances = [name for name, _ in fit.re_groups], []
    for term in model.terms:
        sd, correlation = map(np.asarray, fit.stddev_corr(names.index(term.group)))
        variances += [*sd, *correlation[np.triu_indices(len(sd), 1)]]
    return {
        "coefficients": fit.beta.tolist(),
        "std_errors": fit.se.tolist(),
        "variances": variances,
        "converged": bool(fit.converged),
    }


def fit_gpboost(model, frame, link, intervals=False, **options):
    """It has no correlated slopes. A series is an exponential process within each cluster."""
    import gpboost

    groups = [term.group for term in model.terms if term.group and term.kind != "ar1"]
    last = model.terms[-1]
    if groups:
        options["group_data"] = frame[groups].to_numpy()
    if last.kind == "independent slope":
        options["group_rand_coef_data"] = frame[["x1"]].to_numpy()
        options["ind_effect_group_rand_coef"] = [len(groups)]
    if last.kind == "ar1":
        options["cluster_ids"] = frame[last.group].to_numpy()
    if coordinates := {"ar1": ["t"], "field": ["east", "north"]}.get(last.kind):
        options |= {"gp_coords": frame[coordinates].to_numpy(float), "cov_function": "exponential"}
    if last.kind == "space-time":  # its nearest model, which is not separable; time comes first
        options["gp_coords"] = frame[["t", "east", "north"]].to_numpy(float)
        options |= {"cov_function": "matern_space_time", "cov_fct_shape": 0.5}
    fit = gpboost.GPModel(likelihood=f"bernoulli_{link}", **options)
    design = np.column_stack([np.ones(len(frame)), frame[list(model.covariates)]])
    fit.fit(y=frame["y"].to_numpy(float), X=design)
    coefficients, std_errors = fit.get_coef(std_err=True, format_pandas=False)
    own = np.atleast_2d(fit.get_cov_pars(std_err=intervals, format_pandas=False))
    # The estimate, then Wald limits on the log scale, each turned into limen's parameters.
    with np.errstate(all="ignore"):
        spread = own[1] / own[0] if len(own) > 1 else np.full(own.shape[1], np.nan)
        values = own[0] * np.exp(np.outer([0, -1.96, 1.96], spread))
        values[0] = own[0]
        mapped = np.sqrt(values)
        if coordinates:
            mapped[:, -1] = np.exp(-1 / values[:, -1]) if last.kind == "ar1" else values[:, -1]
        if last.kind == "space-time":
            mapped[:, -2:] = np.column_stack([values[:, -1], np.exp(-1 / values[:, -2])])
    return {
        "coefficients": coefficients.tolist(),
        "std_errors": std_errors.tolist(),
        "variances": mapped[0].tolist(),
        "variance_intervals": mapped[1:].T.tolist(),
        "converged": True,  # it reports no flag
    }


FITTERS = {"limen": fit_limen, "glmm": fit_glmm, "gpboost": fit_gpboost}

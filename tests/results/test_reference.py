"""Default fits against independently computed maxima."""

import json
from pathlib import Path

import numpy as np
import pytest
from reference.simulated import ANSWERS, STUDIES

import limen

CASES = json.loads((Path(__file__).parents[1] / "reference" / "fits.json").read_text())
# Estimates (in standard errors), log-likelihood, and standard errors (relative).
TOLERANCES = {"fine grid": (0.01, 0.001, 0.01), "importance sampling": (0.1, 0.5, 0.05)}


@pytest.mark.parametrize("name", CASES)
def test_fit_matches_the_reference(name, shared_data):
    case = CASES[name]
    fit = limen.fit(case["formula"], shared_data(case["data"]), case["link"], vcov="model")
    in_errors, in_loglik, relative = TOLERANCES[case["reference"]]
    kinds = [kind for kind in ("coef", "sd", "correlation", "rho", "range") if kind in case]
    expected = np.concatenate([case[kind] for kind in kinds])
    errors = np.concatenate([case[f"{kind}_se"] for kind in kinds])
    found = np.vstack(
        [t[["estimate", "std_error"]] for t in (fit.coefficients, fit.variance_components)]
    )
    assert fit.converged
    assert fit.coefficients["term"].tolist() == case["terms"]
    assert np.abs((found[:, 0] - expected) / errors).max() < in_errors
    assert fit.loglik == pytest.approx(case["loglik"], abs=in_loglik)
    np.testing.assert_allclose(found[:, 1], errors, rtol=relative)
    np.testing.assert_allclose(np.sqrt(np.diag(fit.vcov)), found[:, 1])
    assert fit.integration_error < in_errors


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        *((name, "auto") for name in STUDIES),
        *(("field", s) for s in ("dense", "blocked", "sparse")),
    ],
)
def test_every_integrator_finds_the_brute_force_maximum(name, solver):
    case, expected = STUDIES[name], json.loads(ANSWERS.read_text())[name]
    data, propagated = case.simulate(), solver != "auto"
    assert data.y.sum() == expected["events"], "the simulated data have changed"
    fit = limen.fit(case.formula, data, case.link, vcov="model", solver=solver, **case.options)
    assert "propagation" in fit.method or not propagated
    approximate = "propagation" in fit.method
    in_errors, in_loglik, relative = (0.02, 0.05, 0.02) if approximate else TOLERANCES["fine grid"]
    assert (abs(fit.parameters - expected["estimate"]) / expected["std_error"]).max() < in_errors
    assert fit.loglik == pytest.approx(expected["loglik"], abs=in_loglik)
    np.testing.assert_allclose(fit.std_errors, expected["std_error"], rtol=relative)

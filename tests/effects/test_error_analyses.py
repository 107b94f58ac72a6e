"""Models with correlated errors: reference fits, and their analyses against closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conformance import oracle
from conformance.oracle import Binomial, Case, intercepts
from matplotlib.figure import Figure
from scipy import stats

import limen

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "error_fits.json").read_text())
TERMS = {
    "none": "",
    "intercept": " + (1 | id)",
    "free": " + errors(age | id)",
    "common": ' + errors(age | id, "exchangeable")',
    "serial": ' + errors(age | id, "ar1")',
}


@pytest.fixture(scope="module")
def fits(ohio):
    return {k: limen.fit(f"resp ~ age * smoke{t}", ohio, vcov="model") for k, t in TERMS.items()}


def given(terms, variances, ohio):
    """A model whose every parameter is known."""
    data = ohio.drop(columns="resp")
    size = 2 + sum(map(np.size, variances.values()))
    return limen.from_estimates(
        f"resp ~ age + {terms}", data, [-0.5, 0.2], variances, 1e-4 * np.eye(size), "probit"
    )


@pytest.mark.parametrize("name", REFERENCE)
def test_fit_matches_the_reference(name, shared_data):
    case = REFERENCE[name]
    fit = limen.fit(case["formula"], shared_data(case["data"]), vcov="model")
    kinds = [kind for kind in ("coef", "error_rho", "error_correlation") if kind in case]
    expected, errors = (np.concatenate([case[kind + end] for kind in kinds]) for end in ("", "_se"))
    assert np.abs((fit.parameters - expected) / errors).max() < 0.01
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.005)
    np.testing.assert_allclose(fit.std_errors, errors, rtol=0.01)


def test_exchangeable_errors_match_the_reference_and_a_random_intercept(fits):
    fit = fits["common"]
    assert fit.loglik == pytest.approx(-797.6672, abs=0.005)
    assert (fit.parameters[-1], fit.std_errors[-1]) == pytest.approx((0.5986, 0.0406), abs=4e-4)
    for analysis in (limen.icc, limen.marginal_coefficients, limen.joint_probability):
        found, expected = (analysis(f)[["estimate", "std_error"]] for f in (fit, fits["intercept"]))
        np.testing.assert_allclose(found, expected, rtol=3e-3)


def test_the_field_excludes_the_errors_and_the_liability_includes_them(ohio):
    fit = given('(1 | id) + errors(age | id, "ar1")', {"id": 2.0, "errors": -0.5}, ohio)
    table = limen.correlation_matrix(fit)
    age = np.arange(-2, 2)
    r = (4 + (-0.5) ** np.abs(age[:, None] - age)) / 5
    np.testing.assert_allclose(table.loc["field", "estimate"], 1)
    np.testing.assert_allclose(table.loc["liability", "estimate"], r)
    z = (-0.5 + 0.2 * age[:2]) / np.sqrt(5)
    p, both = stats.norm.cdf(z), stats.multivariate_normal(cov=r[:2, :2]).cdf(z)
    response = (both - p.prod()) / np.sqrt((p * (1 - p)).prod())
    assert table.loc["response", "estimate"].iloc[0, 1] == pytest.approx(response, abs=1e-4)
    liability = limen.icc(fit).query("scale == 'liability'").estimate
    np.testing.assert_allclose(liability, [0.8, 0.7])
    lags = limen.correlogram(fit, "errors").query("scale == 'liability'").estimate
    np.testing.assert_allclose(lags, r[0, 1:])
    np.testing.assert_allclose(
        limen.marginal_coefficients(fit).estimate, np.array([-0.5, 0.2]) / 5**0.5
    )
    itself = limen.correlations(fit, ohio[:1], ohio[:1])
    np.testing.assert_allclose(itself.estimate, 1)


def test_a_negative_intraclass_correlation_has_an_interval(ohio):
    row = limen.icc(given('errors(age | id, "exchangeable")', {"errors": -0.2}, ohio)).iloc[0]
    assert (row.conf_low, row.estimate, row.conf_high) == pytest.approx(
        (-0.22, -0.2, -0.18), abs=1e-3
    )
    with pytest.raises(limen.LimenError, match="units of 4"):
        given('errors(age | id, "exchangeable")', {"errors": -0.5}, ohio)


def test_a_matrix_is_imported_shown_and_drawn(fits, ohio):
    fit = fits["free"]
    r = limen.correlation_matrix(fit).loc["liability", "estimate"]
    np.testing.assert_allclose(r.to_numpy()[np.triu_indices(4, 1)], fit.parameters[-6:])
    variances = {"errors": {"correlation": r.to_numpy()}}
    made = limen.from_estimates(fit.formula, ohio, fit.coefficients, variances, fit.vcov, "probit")
    assert made.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert ["1", *(f"{x:.3f}" for x in r.iloc[3, :3]), "1"] in map(
        str.split, fit.summary().split("\n")
    )
    ax = limen.plot.correlation_matrix(fit, ax=Figure().subplots())
    np.testing.assert_allclose(ax.images[0].get_array(), r)
    with pytest.raises(limen.LimenError, match="no field"):
        limen.plot.correlation_matrix(fit, scale="field", ax=ax)


@pytest.mark.parametrize("name", ["free", "serial"])
def test_errors_alone_are_not_called_random_effects(fits, name, tmp_path):
    page = limen.report(fits[name], tmp_path / "r.html").read_text(encoding="utf-8")
    for text in (fits[name].summary(), page):
        for phrase in (
            "mixed model",
            "the random terms",
            "random effects were",
            "ypical",
            "could not",
        ):
            assert phrase not in text
    assert fits[name].random_effects.empty
    assert len(limen.sensitivity(fits[name])) == 1
    with pytest.raises(limen.LimenError, match="joint_probability"):
        fits[name].predict(target="specific")


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("none", "common", 1),
        ("none", "serial", 1),
        ("common", "free", 5),
        ("serial", "free", 5),
        ("intercept", "free", 5),
    ],
)
def test_a_correlation_of_errors_is_tested_inside_its_range(fits, small, large, df):
    found = limen.compare(fits[small], fits[large]).p_value.iloc[1]
    expected = stats.chi2(df).sf(2 * (fits[large].loglik - fits[small].loglik))
    assert found == pytest.approx(expected, rel=1e-9, abs=0)


def test_zero_is_a_boundary_at_irregular_times(ohio):
    data = ohio[ohio.id % 4 == 0]
    data = data.assign(time=data.age + 0.9 * np.random.default_rng(0).random(len(data)))
    plain, serial = (limen.fit(f"resp ~ age{t}", data) for t in ("", '+ errors(time | id, "ar1")'))
    assert limen.compare(plain, serial).test.iloc[1] == "0.5 chi2(0) + 0.5 chi2(1)"


@pytest.mark.parametrize("size", [2, 4])
def test_negative_dependence_is_flagged_and_its_remedy_is_not(size):
    terms, rho = 'errors(t | g, "exchangeable")', -0.8 / (size - 1)
    case = Case(terms, intercepts(), (rho,), family=Binomial(), errors=oracle.common_errors)
    data = case.simulate((150, size))
    fit = limen.fit("y ~ x + (1 | g)", data)
    check = limen.diagnose(fit).checks.set_index("check").loc["correlation"]
    assert check.flagged and 'errors(member | g, "exchangeable")' in check.message
    assert limen.plot.correlation(fit, ax=Figure().subplots()).has_data()
    assert not limen.diagnose(limen.fit(case.formula, data)).checks.flagged.any()


def test_the_checks_find_the_wrong_structure(fits):
    checks = {name: limen.diagnose(fits[name]).checks for name in ("serial", "common")}
    flagged = pd.concat(checks).query("flagged")
    assert list(zip(flagged.index.get_level_values(0), flagged.check, strict=True)) == [
        ("serial", "correlation")
    ]

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from studies import TERMS, study

import limen

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "fits.json").read_text())
DATA = study(groups=30)[0]
SLOPE = "y ~ x + (1 + x | g)"


@pytest.mark.parametrize("name", ["cbpp-logit", "toenail-cloglog", "contraception-probit"])
def test_reference_estimates_give_the_reference_likelihood(name, shared_data):
    known = REFERENCE[name]
    model = limen.from_estimates(
        known["formula"],
        shared_data(known["data"]),
        dict(zip(known["terms"], known["coef"], strict=True)),
        known["sd"] + known.get("correlation", []),
        link=known["link"],
    )
    assert model.loglik == pytest.approx(known["loglik"], abs=1e-3)


@pytest.mark.parametrize("kind", TERMS)
def test_a_fits_own_tables_give_its_answers(kind):
    data, formula = study(kind, groups=32, size=4, trials=6)
    fit = limen.fit(formula, data)
    vcov = fit.vcov.iloc[::-1, ::-1]
    model = limen.from_estimates(formula, data, fit.coefficients, fit.variance_components, vcov)
    assert model.loglik == pytest.approx(fit.loglik, abs=0.02)
    for target in ("population", "specific"):
        ours, theirs = (limen.predictions(m, data[:9], target=target) for m in (model, fit))
        columns = ["estimate", "std_error"]
        np.testing.assert_allclose(ours[columns], theirs[columns], atol=1e-3)


@pytest.mark.parametrize(
    "names",
    [
        ["(Intercept)", "factor(t)1", "factor(t)2", "treated", "treated:x"],
        ["_cons", "1.t", "2.t", "1.treated", "1.treated#c.x"],
        ["const", "t1", "t2", "treatedTRUE", "x:treated"],
    ],
)
def test_other_programs_names(names):
    given = {**dict(zip(names[::-1], [0.5, 0.4, 0.3, 0.2, 0.1], strict=True)), "0b.t": 0}
    vcov = np.diag([25.0, 16, 9, 4, 1, 0])
    model = limen.from_estimates(
        "y ~ C(t) + treated + x:treated", DATA[DATA.t < 3], given, vcov=vcov
    )
    assert model.parameters.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5]
    np.testing.assert_allclose(model.std_errors, [1, 2, 3, 4, 5])


VARCORR = {"grp": "g", "var1": ["(Intercept)", "x", "(Intercept)"], "var2": [None, None, "x"]}


@pytest.mark.parametrize(
    "given",
    [
        {"g": [2, 0.5, 0.3]},
        {"g": {"sd": [2, 0.5], "correlation": 0.3}},
        {"g": {"variance": {"x": 0.25, "_cons": 4}, "correlation": [[1, 0.3], [0.3, 1]]}},
        {"g": {"covariance": [[4, 0.3], [0.3, 0.25]]}},
        {"sd(g: x)": 0.5, "sd(g: Intercept)": 2, "correlation(g: Intercept, x)": 0.3},
        pd.DataFrame({**VARCORR, "sdcor": [2, 0.5, 0.3]}),
    ],
)
def test_forms_of_variance_components(given):
    model = limen.from_estimates(SLOPE, DATA.drop(columns="y"), [0.2, 1], given)
    x = DATA.x.to_numpy()
    expected = ndtr((0.2 + x) / np.sqrt(1 + 4 + 0.6 * x + 0.25 * x**2))
    np.testing.assert_allclose(model.predict(), expected)


def test_without_a_response_or_covariance(tmp_path):
    given = {"g:top": 1, "top": {"variance": 2}}
    model = limen.from_estimates("y ~ x + (1 | top/g)", DATA.drop(columns="y"), [0, 1], given)
    model.save(tmp_path / "m", data=True)
    for same in (model, limen.load(tmp_path / "m")):
        np.testing.assert_allclose(same.predict(), ndtr(DATA.x / 2))
        assert "no standard errors or intervals" in " ".join(same.summary().split())
        assert same.coefficients.conf_low.isna().all() and np.isnan(same.loglik)
        with pytest.raises(limen.LimenError, match="response"):
            same.predict(target="specific")


def test_a_covariance_of_coefficients_holds_the_variances_fixed():
    model = limen.from_estimates("y ~ x + (1 | g)", DATA, [0, 1], {"g": 1.2}, np.eye(2) / 100)
    assert "held fixed" in model.notes[0] and np.isnan(model.variance_components.std_error[0])
    with pytest.raises(limen.LimenError, match="maximum"):
        limen.confint(model)
    assert limen.bootstrap(model, 30).parameters[:, 1].mean() == pytest.approx(1, abs=0.2)


def test_aliased_coefficients():
    data = DATA.assign(twice=2 * DATA.x)
    model = limen.from_estimates("y ~ x + twice", data, [0, 1, np.nan])
    np.testing.assert_allclose(model.predict(), ndtr(data.x))
    model = limen.from_estimates("y ~ x + twice", data, [0, 1, 1])
    np.testing.assert_allclose(model.predict(data.assign(x=0)), ndtr(data.twice))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coefficients": [1]}, "has 1 values, but the formula has 2"),
        ({"coefficients": {"x": 1}}, "no value for 'Intercept'"),
        ({"coefficients": {"Intercpt": 1, "x": 1}}, "Did you mean 'Intercept'"),
        ({"coefficients": [1, "big"]}, "must be numbers"),
        ({"coefficients": [1, np.nan]}, "'x' is missing"),
        ({"variance_components": None}, r"no value for sd\(g: Intercept\)"),
        ({"variance_components": {"id": 1}}, "not a random term"),
        ({"variance_components": {"g": 1}}, "needs 3"),
        ({"variance_components": {"g": {"sd": [1, 1]}}}, "no value for correlation"),
        ({"variance_components": {"g": {"sd": [1, 1], "variance": [1, 1]}}}, "twice"),
        ({"variance_components": {"g": {"rho": 0.5}}}, "has no rho"),
        ({"variance_components": {"g": [1, -1, 0]}}, "from 0 up"),
        ({"variance_components": {"g": [1, 1, 2]}}, "between -1 and 1"),
        ({"vcov": np.eye(3)}, "Give 2 for the coefficients alone, or 5"),
        ({"vcov": [[1, 0], [0.5, 1]]}, "not symmetric"),
        ({"vcov": [[1, 2], [2, 1]]}, "negative variance"),
    ],
)
def test_clear_errors(change, message):
    arguments = {"coefficients": [0, 1], "variance_components": {"g": [1, 1, 0]}, **change}
    with pytest.raises(limen.LimenError, match=message):
        limen.from_estimates(SLOPE, DATA, **arguments)


@pytest.mark.parametrize("vcov", [pd.DataFrame(), np.empty((0, 0)), []])
def test_a_model_without_parameters_takes_an_empty_covariance(vcov):
    model = limen.from_estimates("y ~ 0 + offset(x)", DATA, [], vcov=vcov)
    found = limen.predictions(model)
    np.testing.assert_allclose(found.estimate, ndtr(DATA.x), rtol=1e-12)
    assert (found.std_error == 0).all()


def test_the_covariance_of_no_coefficients_holds_the_variances_fixed():
    model = limen.from_estimates("y ~ 0 + offset(x) + (1 | g)", DATA, [], {"g": 1}, vcov=[])
    assert "held fixed" in model.summary()
    np.testing.assert_allclose(model.predict(), ndtr(DATA.x / np.sqrt(2)), rtol=1e-12)
    with pytest.raises(limen.LimenError, match="vcov= has 0 rows"):
        limen.from_estimates("y ~ x", DATA, [0, 1], vcov=[])

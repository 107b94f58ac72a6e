import functools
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
probit = functools.partial(limen.from_estimates, link="probit")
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
    fit = limen.fit(formula, data, vcov="model")  # given estimates are not adjusted
    vcov = fit.vcov.iloc[::-1, ::-1]
    model = probit(formula, data, fit.coefficients, fit.variance_components, vcov)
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
    model = probit("y ~ C(t) + treated + x:treated", DATA[DATA.t < 3], given, vcov=vcov)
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
    model = probit(SLOPE, DATA.drop(columns="y"), [0.2, 1], given)
    x = DATA.x.to_numpy()
    expected = ndtr((0.2 + x) / np.sqrt(1 + 4 + 0.6 * x + 0.25 * x**2))
    np.testing.assert_allclose(model.predict(), expected)


def test_without_a_response_or_covariance(tmp_path):
    given = {"g:top": 1, "top": {"variance": 2}}
    model = probit("y ~ x + (1 | top/g)", DATA.drop(columns="y"), [0, 1], given)
    model.save(tmp_path / "m", data=True)
    for same in (model, limen.load(tmp_path / "m")):
        np.testing.assert_allclose(same.predict(), ndtr(DATA.x / 2))
        assert "no standard errors or intervals" in " ".join(same.summary().split())
        assert same.coefficients.conf_low.isna().all() and np.isnan(same.loglik)
        with pytest.raises(limen.LimenError, match="response"):
            same.predict(target="specific")


def test_a_covariance_of_coefficients_holds_the_variances_fixed():
    model = probit("y ~ x + (1 | g)", DATA, [0, 1], {"g": 1.2}, np.eye(2) / 100)
    assert "held fixed" in model.notes[0] and np.isnan(model.variance_components.std_error[0])
    with pytest.raises(limen.LimenError, match="maximum"):
        limen.confint(model)
    assert limen.bootstrap(model, 30).parameters[:, 1].mean() == pytest.approx(1, abs=0.2)


def test_aliased_coefficients():
    data = DATA.assign(twice=2 * DATA.x)
    model = probit("y ~ x + twice", data, [0, 1, np.nan])
    np.testing.assert_allclose(model.predict(), ndtr(data.x))
    model = probit("y ~ x + twice", data, [0, 1, 1])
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
        ({"variance_components": {"g": {"rho": 0.5}}}, "Unknown entry for 'g': 'rho'"),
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
        probit(SLOPE, DATA, **arguments)


@pytest.mark.parametrize("vcov", [pd.DataFrame(), np.empty((0, 0)), []])
def test_a_model_without_parameters_takes_an_empty_covariance(vcov):
    model = probit("y ~ 0 + offset(x)", DATA, [], vcov=vcov)
    found = limen.predictions(model)
    np.testing.assert_allclose(found.estimate, ndtr(DATA.x), rtol=1e-12)
    assert (found.std_error == 0).all()


def test_the_covariance_of_no_coefficients_holds_the_variances_fixed():
    model = probit("y ~ 0 + offset(x) + (1 | g)", DATA, [], {"g": 1}, vcov=[])
    assert "held fixed" in model.summary()
    np.testing.assert_allclose(model.predict(), ndtr(DATA.x / np.sqrt(2)), rtol=1e-12)
    with pytest.raises(limen.LimenError, match="vcov= has 0 rows"):
        probit("y ~ x", DATA, [0, 1], vcov=[])


def test_the_link_is_required():
    with pytest.raises(limen.LimenError, match=r'link="logit".*lme4.*melogit'):
        limen.from_estimates("y ~ x", DATA, [0, 1])
    assert limen.from_estimates("y ~ x", DATA, [0, 1], None, None, "cloglog").link == "cloglog"


def factorial():
    data = study(groups=30, trials=5)[0]
    f, e = np.array(list("abc"))[data.t % 3], np.array(list("uvw"))[data.item % 3]
    return data.assign(f=f, e=e, z=data.east, flag=data.north > 0.5)


def test_lme4s_output_gives_its_predictions_and_likelihood():
    """From glmer with nAGQ = 25, whose log-likelihood is taken less the saturated model's."""
    fixef = {
        "(Intercept)": 0.20124103, "x": 1.43088189, "fb": -0.19111612, "fc": 0.02392341,
        "ev": -0.00886595, "ew": 0.02991222, "I(z > 0.2)TRUE": -0.28007097, "x:fb": -0.43132817,
        "x:fc": -0.65395422, "fb:ev": -0.27286623, "fc:ev": -0.26241628, "fb:ew": 0.64119066,
        "fc:ew": -0.22879363,
    }  # fmt: skip
    formula, data = "cbind(y, n - y) ~ x*f + e*f + I(z > 0.2) + (1 | g)", factorial()
    model = limen.from_estimates(formula, data, fixef, {"g": 1.90140055}, link="logit")
    expected = [0.44898765, 0.40077996, 0.62551418, 0.37941766]
    np.testing.assert_allclose(model.predict(target="typical")[:4], expected, atol=1e-7)
    assert model.loglik == pytest.approx(-232.04689, abs=1e-3)
    with pytest.raises(limen.LimenError, match=r"e:f differently.*by name"):
        limen.from_estimates(formula, data, list(fixef.values()), {"g": 1.9}, link="logit")


def test_a_list_is_refused_only_where_r_has_another_order():
    data = factorial().assign(mixed=lambda d: d.f.replace("b", "B"))
    for terms in ("f:e", "f + e + e:f", "mixed"):
        with pytest.raises(limen.LimenError, match="by name"):
            probit(f"cbind(y, n - y) ~ {terms}", data, [0])
    for terms, size in (("f*e", 9), ("f/e", 9), ("f + x + x:f", 6), ("0 + f:e", 9)):
        assert probit(f"cbind(y, n - y) ~ {terms}", data, [0] * size).n_parameters == size
    with pytest.raises(limen.LimenError, match="by term"):
        probit("y ~ 1 + (1 | top/g)", DATA, [0], [1, 2])


def test_rs_names_of_logical_effects():
    given = {"g": {"sd": {"flagTRUE": 2, "(Intercept)": 1}, "correlation": 0}}
    model = probit("cbind(y, n - y) ~ flag + (flag | g)", factorial(), [0, 1], given)
    assert model.parameters.tolist() == [0, 1, 1, 2, 0]


def test_trials_are_kept_without_the_outcomes(tmp_path):
    data = DATA.drop(columns="y").assign(n=np.where(DATA.x > 0, 50, 2))
    probit("cbind(y, n - y) ~ x", data, [0, 1], vcov=np.eye(2)).save(tmp_path / "m", data=True)
    model = limen.load(tmp_path / "m")
    average = np.average(ndtr(data.x), weights=data.n)
    assert limen.avg_predictions(model).estimate[0] == pytest.approx(average)
    assert model.simulate().sum() / data.n.sum() == pytest.approx(average, abs=0.03)
    for response, rows, message in [
        ("cbind(y, other)", data, "lack the counts"),
        ("cbind(y, n - y)", data.drop(columns="n"), "lack the counts"),
        ("cbind(y, n - y)", data.assign(n=data.n.mask(data.index == 4)), "nan in row 5"),
    ]:
        with pytest.raises(limen.LimenError, match=message):
            probit(f"{response} ~ x", rows, [0, 1])


@pytest.mark.parametrize("labels", ["321", "234", ["none", "low: 5", "high"]])
def test_statas_levels_are_codes_not_labels(labels, tmp_path):
    pytest.importorskip("pyreadstat")
    data, path = DATA.assign(arm=1 + DATA.t % 3), tmp_path / "trial.dta"
    data.to_stata(path, value_labels={"arm": dict(enumerate(labels, 1))})
    given = {"1b.arm": 0, "2.arm": 0.2, "3.arm": 0.7, "2.arm#c.x": 1, "3.arm#c.x": 2, "x": 0}
    given = pd.Series({**given, "_cons": -1})
    vcov = pd.DataFrame(np.diag(given**2), given.index, given.index)
    model = probit("y ~ arm * x", path, given, vcov=vcov)
    expected = ndtr(np.array([-1, -0.8, -0.3])[data.arm - 1] + (data.arm - 1) * data.x)
    np.testing.assert_allclose(model.predict(), expected)
    np.testing.assert_allclose(model.std_errors, abs(model.parameters))
    with pytest.raises(limen.LimenError, match=r"'2\.arm'"):  # pandas forgets the codes
        probit("y ~ arm * x", pd.read_stata(path), given)


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(("term", "size"), [("scale(x)", 1), ("bs(x, df=4)", 4), ("poly(x, 2)", 2)])
def test_transforms_that_r_learns_from_other_rows_are_refused(term, size):
    formula, beta = f"y ~ {term} + east", [0.1] * (size + 2)
    with pytest.raises(limen.LimenError, match=r"all 180 rows.* the 150"):
        probit(formula, DATA.assign(east=DATA.east.mask(DATA.t == 0)), beta)
    gappy = DATA.assign(x=DATA.x.mask(DATA.t == 0))  # R skips these rows too
    assert probit(formula, gappy, beta).loglik == probit(formula, gappy.dropna(), beta).loglik


def test_the_kind_of_weights_is_stated():
    weighted = functools.partial(probit, "y ~ x", DATA.assign(w=3), [0, 1], weights="w")
    assert weighted(weight_type="frequency").n_obs == 3 * len(DATA)
    assert weighted(weight_type="sampling").design.sample.sampling
    weights = {"cluster_weights": 10.5 + DATA.g % 3, "weight_type": "sampling"}
    fit = limen.fit("y ~ x + (1 | g)", DATA, **weights)
    model = probit(fit.formula, DATA, fit.coefficients, fit.variance_components, **weights)
    assert model.loglik == pytest.approx(fit.loglik, rel=1e-5)

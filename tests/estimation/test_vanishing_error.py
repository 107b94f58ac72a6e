"""Series that leave little or nothing to the link's independent error."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import limen

SERIES = "y ~ x + ar1(t | id)"


def panel(n, times, sd, rho, seed, between=0.0):
    rng = np.random.default_rng(seed)
    z, x = rng.normal(size=(2, n, times))
    for t in range(1, times):
        z[:, t] = rho * z[:, t - 1] + np.sqrt(1 - rho**2) * z[:, t]
    liability = np.hypot(sd, 1) * (0.4 * x - 0.3) + sd * z + rng.normal(size=z.shape)
    liability = (liability + between * rng.normal(size=n // 10).repeat(10)[:, None]).ravel()
    unit = np.arange(n).repeat(times)
    columns = {"y": (liability > 0) * 1, "grade": np.digitize(liability, [0, sd]), "x": x.ravel()}
    others = {"t": np.tile(np.arange(times), n), "id": unit, "site": unit // 10}
    return pd.DataFrame({**columns, **others, "w": rng.normal(size=len(unit))})


DATA = panel(80, 4, 30, 0.7, seed=0)


@functools.cache
def boundary(link="logit"):
    return limen.fit(SERIES, DATA, link)


@pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])
def test_the_limit_is_the_probit_with_serial_errors_under_every_link(link):
    fit, errors = boundary(link), limen.fit('y ~ x + errors(t | id, "ar1")', DATA)
    assert fit.converged and fit.link == "probit" and "no independent error" in fit.notes[0]
    assert fit.parameters == pytest.approx(errors.parameters, abs=1e-3)
    assert fit.aic == pytest.approx(errors.aic + 2, abs=1e-3)
    row = fit.variance_components.iloc[0]
    assert (row["term"], row["parameter"]) == ("ar1(t | id)", "rho")


def test_its_likelihood_is_that_of_normal_orthants():
    fit, total = boundary(), 0.0
    a, b, rho = fit.parameters
    correlation = rho ** np.abs(np.subtract.outer(range(4), range(4)))
    for _, unit in DATA.groupby("id"):
        sign = 2 * unit["y"].to_numpy() - 1
        normal = stats.multivariate_normal(cov=correlation * np.outer(sign, sign), seed=0)
        total += np.log(normal.cdf(sign * (a + b * unit["x"].to_numpy())))
    assert fit.loglik == pytest.approx(total, abs=0.02)


def test_an_exponential_keeps_its_range(tmp_path):
    fit = limen.fit("y ~ x + exponential(t | id)", DATA.assign(t=7 * DATA["t"]))
    assert fit.loglik == pytest.approx(boundary().loglik, abs=1e-4)
    assert np.exp(-7 / fit.parameters[-1]) == pytest.approx(boundary().parameters[-1], abs=1e-3)
    fit.save(tmp_path / "model", data=True)
    loaded = limen.load(tmp_path / "model")
    assert loaded.variance_components["parameter"].tolist() == ["range"]
    assert loaded.require_estimate().loglik == pytest.approx(fit.loglik, abs=1e-4)


@pytest.mark.parametrize("left", ["ordered(grade) ~ x", "y ~ x + (1 | site)"])
def test_ordered_outcomes_and_enclosing_intercepts(left):
    data = panel(60, 4, 30, 0.6, seed=0, between=20)
    fit = limen.fit(f"{left} + ar1(t | id)", data, "logit")
    errors = limen.fit(f'{left} + errors(t | id, "ar1")', data)
    assert fit.converged and fit.parameters == pytest.approx(errors.parameters, abs=3e-3)


@pytest.mark.parametrize(("sd", "rho"), list(itertools.product([0.5, 2, 20], [-0.5, 0.05, 0.9])))
def test_no_panel_is_refused_or_left_below_the_limit(sd, rho):
    for seed, link in enumerate(["probit", "logit"]):
        data = panel(50, 4, sd, rho, seed)
        fit = limen.fit(SERIES, data, link)
        limit = limen.fit('y ~ x + errors(t | id, "ar1")', data)
        assert fit.converged and fit.loglik > limit.loglik - 2e-3


def test_a_boundary_fit_saves_loads_and_bootstraps(tmp_path):
    fit = limen.fit(SERIES, DATA, "cloglog", method="filter")
    fit.save(tmp_path / "model", data=True)
    loaded = limen.load(tmp_path / "model")
    assert repr(loaded) == repr(fit)
    a, b, _ = fit.parameters
    assert loaded.predict() == pytest.approx(stats.norm.cdf(a + b * DATA["x"]))
    refits = limen.bootstrap(loaded, n=30)
    assert refits.n_failed == 0
    assert refits["std_error"].to_numpy() == pytest.approx(fit.std_errors, rel=0.4)


def test_it_is_compared_within_the_link_that_was_asked_for():
    intercept = limen.fit("y ~ x + (1 | id)", DATA, "logit")
    row = limen.compare(intercept, boundary()).iloc[1]
    assert row["df"] == 1 and row["test"].startswith("0.5 chi2(0) + 0.5 chi2(1)")
    assert "not nested" in limen.compare(intercept, boundary("cloglog"))["test"][1]


def test_conditioning_on_the_series_is_refused_with_a_remedy_that_works():
    for ask in (boundary().predict, functools.partial(limen.avg_predictions, boundary())):
        with pytest.raises(limen.LimenError, match="penalty=True"):
            ask(target="specific")
    chance = limen.fit(SERIES, DATA, penalty=True).predict(target="specific")
    assert np.corrcoef(chance, DATA["y"])[0, 1] > 0.9


@functools.cache
def nearly():
    data = panel(400, 5, 4, 0.7, seed=1)
    return data, limen.fit("y ~ x + w + ar1(t | id)", data, vcov="model")


def test_near_the_boundary_tests_agree_with_the_likelihood_ratio():
    data, fit = nearly()
    table = fit.coefficients.set_index("term")
    assert table["estimate"]["x"] < 3 * table["std_error"]["x"]
    for tested, kept in ("xw", "wx"):
        deviance = 2 * (fit.loglik - limen.fit(f"y ~ {kept} + ar1(t | id)", data).loglik)
        z = stats.norm.isf(table["p_value"][tested] / 2)
        assert z == pytest.approx(np.sqrt(deviance), rel=0.1)  # as for any probit at z = 14
    profile = limen.confint(fit, parameters="x")
    assert table["conf_low"]["x"] == pytest.approx(profile["conf_low"][0], rel=0.03)


def test_every_table_gives_the_same_tests_after_loading(tmp_path):
    (fit := nearly()[1]).save(tmp_path / "model")
    loaded, table = limen.load(tmp_path / "model"), fit.coefficients[1:]
    p, ends = pytest.approx(table["p_value"].tolist(), rel=1e-5, abs=0), ["conf_low", "conf_high"]
    asked = limen.hypotheses(loaded, ["x = 0", "w = 0"])
    assert limen.anova(loaded)["p_value"].tolist() == p and asked["p_value"].tolist() == p
    assert [limen.hypotheses(loaded, h, joint=True)["p_value"][0] for h in "xw"] == p
    for other in (asked, limen.confint(loaded, "wald")[1:3]):
        assert other[ends].to_numpy() == pytest.approx(table[ends].to_numpy(), rel=1e-5)
    low = limen.confint(loaded, "wald", 0.8)["conf_low"][1]
    assert limen.hypotheses(loaded, f"x = {low}")["p_value"][0] == pytest.approx(0.2, rel=1e-4)


def test_a_ratio_has_no_scale_to_allow_for():
    row = limen.hypotheses(nearly()[1], "w / x = 0.1").iloc[0]
    assert row["conf_high"] == pytest.approx(row["estimate"] + 1.96 * row["std_error"], abs=1e-4)


def test_a_well_determined_series_keeps_walds_tests():
    table = limen.fit(SERIES, panel(400, 8, 1, 0.8, seed=0), vcov="model").coefficients
    z = table["estimate"] / table["std_error"]
    assert table["conf_low"].tolist() == pytest.approx(table["std_error"] * (z - 1.959964))


def test_a_field_with_no_independent_error_is_refused_with_remedies_that_work():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.uniform(size=(150, 3)), columns=["east", "north", "x"])
    data["y"] = np.sin(5 * data["east"]) + np.cos(4 * data["north"]) + 0.5 * data["x"] > 0.3
    formula = "y ~ x + exponential(east, north)"
    with pytest.raises(limen.LimenError, match=r"independent error.*penalty=True"):
        limen.fit(formula, data)
    assert limen.fit(formula, data, penalty=True).converged
    assert limen.fit(formula, data.round({"east": 1, "north": 1})).converged

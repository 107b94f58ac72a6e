"""Predictions, comparisons and slopes, against references, simulation and finite differences."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import INVERSE_LINKS, TERMS, study

import limen
from limen.inference.bootstrap import Bootstrap

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "fits.json").read_text())
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]


@functools.cache
def fitted(kind="intercept", link="probit"):
    data, formula = study(kind, link, groups=60, size=10 if kind.startswith("ar1") else 6, seed=3)
    return data, limen.fit(formula, data, link)


def delta(fit, function):
    """A value and its standard error, by finite differences of a function of the whole fit."""
    moves = [
        function(dataclasses.replace(fit, parameters=fit.parameters + 1e-3 * axis))
        - function(dataclasses.replace(fit, parameters=fit.parameters - 1e-3 * axis))
        for axis in fit.covariance_root.T
    ]
    return function(fit), np.linalg.norm(np.array(moves) / 2e-3, axis=0)


def assert_matches(table, expected, rtol=1e-5):
    np.testing.assert_allclose(table["estimate"], expected[0], rtol=rtol, atol=1e-9)
    np.testing.assert_allclose(table["std_error"], expected[1], rtol=10 * rtol)


@pytest.mark.parametrize(
    "name", [k for k, v in REFERENCE.items() if "average_risk_difference" in v]
)
def test_reference_risk_differences(name, shared_data):
    case = REFERENCE[name]
    right = case["average_risk_difference"]
    fit = limen.fit(case["formula"], shared_data(case["data"]), case["link"])
    row = limen.avg_comparisons(fit, variables=right["variable"]).iloc[0]
    assert abs(row.estimate - right["estimate"]) < 0.05 * right["std_error"]
    assert row.std_error == pytest.approx(right["std_error"], rel=0.02)


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("kind", [kind for kind in TERMS if kind != "ar1+intercept"])
def test_probabilities_and_correlations_match_simulation(kind, link):
    data, fit = fitted(kind, link)
    first, second, n = [0, 0, 0, 7], [1, 4, 6, 200], 60_000
    used = sorted({*first, *second})
    rows, rng = fit.encode(data.iloc[used]), np.random.default_rng(1)
    model, field = fit.model, 0.0
    for term, span, own in zip(model.terms, model.spans, rows.terms, strict=True):
        field = field + term.draw(fit.parameters[span], own, n, rng)
    eta = (rows.fixed @ fit.coefficients["estimate"].to_numpy())[:, None] + field
    y = rng.random(eta.shape) < INVERSE_LINKS[link](eta)
    np.testing.assert_allclose(limen.predictions(fit).estimate[used], y.mean(axis=1), atol=0.009)
    at = np.searchsorted(used, first), np.searchsorted(used, second)
    table = limen.correlations(fit, first, second).set_index("scale")
    np.testing.assert_allclose(table.estimate["response"], np.corrcoef(y)[at], atol=0.018)
    np.testing.assert_allclose(table.estimate["field"], np.corrcoef(field)[at], atol=0.018)


@pytest.mark.parametrize("target", ["population", "typical"])
@pytest.mark.parametrize(
    ("kind", "link"), [("slope", "logit"), ("nested", "cloglog"), ("ar1", "probit")]
)
def test_gradients_match_finite_differences(kind, link, target):
    data, fit = fitted(kind, link)

    def p(model, **changes):
        return model.predict(data.assign(**changes), target=target)

    def odds(model, treated):
        mean = p(model, treated=treated).mean()
        return mean / (1 - mean)

    def slope(model):
        return (p(model, x=data.x + 1e-4) - p(model, x=data.x - 1e-4)) / 2e-4

    def step(model):
        return p(model, x=data.x + 1) - p(model)

    def by_arm(model):
        return pd.Series(step(model)).groupby(data.treated).mean().to_numpy()

    assert_matches(limen.predictions(fit, target=target), delta(fit, p))
    assert_matches(limen.comparisons(fit, "x", target=target), delta(fit, step))
    assert_matches(limen.slopes(fit, "x", target=target), delta(fit, slope))
    assert_matches(limen.avg_slopes(fit, "x", target=target), delta(fit, lambda m: slope(m).mean()))
    assert_matches(limen.avg_comparisons(fit, "x", by="treated", target=target), delta(fit, by_arm))
    table = limen.avg_comparisons(fit, "treated", comparison="odds_ratio", target=target)
    assert_matches(table, delta(fit, lambda m: odds(m, 1) / odds(m, 0)))
    assert (table.conf_low * table.conf_high)[0] == pytest.approx(table.estimate[0] ** 2)


def test_counts_and_expanded_rows_agree():
    data, formula = study(groups=40, size=3, trials=4)
    data["n"] = np.maximum(data.y, 1 + data.t)
    rows = data.loc[data.index.repeat(data.n)]
    rows = rows.assign(y=(rows.groupby(level=0).cumcount() < rows.y).astype(int))
    counts, single = limen.fit(formula, data), limen.fit("y ~ x + treated + (1 | g)", rows)
    analyses = limen.avg_slopes, limen.avg_predictions, limen.icc, limen.correlogram
    for analysis in analyses:
        np.testing.assert_allclose(
            analysis(counts)[NUMBERS[:1]],
            analysis(single)[NUMBERS[:1]],
            atol=2e-3 if analysis is limen.correlogram else 1e-5,
        )
    one, two = limen.correlogram(counts), limen.correlogram(single)
    np.testing.assert_allclose(one.observed, two.observed, atol=1e-5)
    assert one.n_pairs.tolist() == two.n_pairs.tolist()


def test_offsets_transforms_and_factors_are_evaluated_again():
    data, _ = study(groups=60)
    data = data.assign(dose=np.exp(3 * data.x), arm=np.array(list("abc"))[data.item % 3])
    fit = limen.fit("y ~ log(dose) + arm + offset(0.1 * t) + (1 | g)", data, "cloglog")
    table = limen.avg_comparisons(fit, {"arm": "pairwise", "t": [0, 5]})
    assert table.contrast.tolist() == ["b - a", "c - a", "c - b", "5 - 0"]
    right = fit.predict(data.assign(t=5)) - fit.predict(data.assign(t=0))
    assert table.estimate[3] == pytest.approx(right.mean())
    assert table.estimate[2] == pytest.approx(table.estimate[1] - table.estimate[0])
    up, down = (fit.predict(data.assign(dose=data.dose * k)) for k in (1 + 1e-5, 1 - 1e-5))
    right = (up - down) / (2e-5 * data.dose)
    np.testing.assert_allclose(limen.slopes(fit, "dose").estimate, right, rtol=1e-5)


def test_a_slope_at_a_jump_is_undefined():
    data, _ = study(groups=60)
    fit = limen.fit("y ~ t + I(t > 2) + (1 | g)", data)
    assert limen.slopes(fit, "t").estimate.isna().tolist() == (data.t == 2).tolist()
    with pytest.warns(limen.LimenWarning, match="jumps"):
        assert limen.avg_slopes(fit).estimate.isna().all()
    kinked = limen.fit("y ~ t + I((t > 2) * (t - 2)) + (1 | g)", data)
    assert limen.avg_slopes(kinked).estimate.notna().all()


def test_units_and_dates_do_not_matter():
    data, fit = fitted()
    right = limen.avg_slopes(fit, "x")[NUMBERS]
    scaled = limen.fit(fit.formula, data.assign(x=data.x * 1e6 + 1e9))
    np.testing.assert_allclose(limen.avg_slopes(scaled, "x")[NUMBERS] * 1e6, right, rtol=1e-5)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * data.x, unit="D")
    dated = limen.fit(fit.formula, data.assign(x=dates))
    np.testing.assert_allclose(limen.avg_slopes(dated, "x")[NUMBERS] * 100, right, rtol=1e-5)
    assert abs(limen.datagrid(dated).x[0] - dates.mean()) < pd.Timedelta(2, "s")


def test_missing_rows_keep_their_place(ohio):
    data = ohio.assign(age=ohio.age.mask(ohio.index == 1))
    with pytest.warns(limen.LimenWarning):
        fit = limen.fit("resp ~ age + smoke + (1 | id)", data)
    for table in (limen.predictions(fit), limen.predictions(fit, data)):
        np.testing.assert_allclose(table.estimate, fit.predict())
        assert table.rowid.tolist() == list(range(len(data)))
    with pytest.warns(limen.LimenWarning, match="Left 1 of"):
        average = limen.avg_predictions(fit, data, by="smoke")
    pd.testing.assert_frame_equal(average, limen.avg_predictions(fit, by="smoke"))
    weighted = limen.avg_predictions(fit, weights=data.smoke)
    assert weighted.estimate[0] == pytest.approx(average.estimate[1])


def test_results_never_overwrite_the_data():
    data, fit = fitted()
    new = data.head(3).assign(estimate=7, target="mine").set_axis([9, 9, 4])
    table = limen.predictions(fit, new)
    assert table.index.tolist() == [9, 9, 4]
    assert table.estimate_.tolist() == [7] * 3
    assert table.target.tolist() == ["population"] * 3


def test_extreme_rows_stay_in_range():
    _, fit = fitted("intercept", "cloglog")
    new = {"x": [-1e4, -30, 30, 1e4], "treated": 1, "g": 3}
    for target in ("population", "typical", "specific"):
        table = limen.predictions(fit, pd.DataFrame(new), target=target, exceedance=0.5)
        assert table[NUMBERS].stack().between(0, 1 + 1e-12).all()
        assert table.exceedance.round(3).tolist() == [0, 0, 1, 1]
    assert limen.predictions(fit, pd.DataFrame(new).head(0)).empty


def test_datagrid(ohio):
    fit = limen.fit("resp ~ C(age) + smoke + (1 | id)", ohio)
    assert limen.datagrid(fit, age=[-2, 0], smoke=[0, 1]).values.tolist() == [
        [-2, 0], [-2, 1], [0, 0], [0, 1],
    ]  # fmt: skip
    assert limen.datagrid(fit, smoke=max).to_dict("list") == {"smoke": [1], "age": [-2]}
    assert len(limen.datagrid(fit, grid_type="balanced")) == 8
    whole = limen.datagrid(fit, smoke=[0, 1], grid_type="counterfactual")
    means = limen.avg_predictions(fit, whole, by="smoke").estimate
    assert means[1] - means[0] == pytest.approx(limen.avg_comparisons(fit, "smoke").estimate[0])


def test_marginal_coefficients():
    data, fit = fitted("nested")
    table, sd = limen.marginal_coefficients(fit), fit.variance_components.estimate
    assert table.exact.all()
    np.testing.assert_allclose(table.estimate, table.conditional / np.sqrt(1 + (sd**2).sum()))
    data, fit = fitted("slope", "logit")
    design = np.column_stack([np.ones(len(data)), data.x, data.treated])

    def projection(model):
        return np.linalg.lstsq(design, np.log(model.predict() / (1 - model.predict())))[0]

    table = limen.marginal_coefficients(fit)
    assert_matches(table, delta(fit, projection))
    error = np.abs(INVERSE_LINKS["logit"](design @ table.estimate) - fit.predict()).max()
    assert not table.exact.any()
    assert table.approximation_error[0] == pytest.approx(error)


def test_bootstrap_goes_through_the_same_estimands():
    data, fit = fitted()
    noise = np.random.default_rng(0).normal(size=(200, fit.covariance_root.shape[1]))
    refits = Bootstrap({"term": fit.model.names})
    refits.parameters = refits.draws = fit.parameters + noise @ fit.covariance_root.T
    refits.fitted = fit.parameters
    draws = [dataclasses.replace(fit, parameters=p).predict().mean() for p in refits.parameters]
    row = limen.avg_predictions(fit, interval=refits).iloc[0]
    np.testing.assert_allclose(
        [row.conf_low, row.conf_high], np.quantile(draws, [0.025, 0.975], method="weibull")
    )
    for analysis, options in [
        (limen.avg_slopes, {}),
        (limen.icc, {}),
        (limen.marginal_coefficients, {}),
        (limen.predictions, {"newdata": data.head(), "target": "specific"}),
    ]:
        resampled = analysis(fit, interval=refits, **options).std_error
        np.testing.assert_allclose(resampled, analysis(fit, **options).std_error, rtol=0.2)
    one, two = (limen.icc(fit, interval="bootstrap", n_boot=20, seed=1) for _ in range(2))
    pd.testing.assert_frame_equal(one, two)


def test_without_covariance_or_data(tmp_path):
    data, fit = fitted()
    bare = dataclasses.replace(fit, covariance_root=None)
    for analysis in (limen.predictions, limen.avg_slopes, limen.icc, limen.correlogram):
        with pytest.warns(limen.LimenWarning, match="no intervals"):
            table = analysis(bare)
        np.testing.assert_allclose(table.estimate, analysis(fit).estimate)
        assert table[NUMBERS[1:]].isna().all(axis=None)
    fit.save(tmp_path / "model.limen")
    light = limen.load(tmp_path / "model.limen")
    pd.testing.assert_frame_equal(limen.icc(light), limen.icc(fit))
    pd.testing.assert_frame_equal(limen.avg_slopes(light, newdata=data), limen.avg_slopes(fit))
    with pytest.raises(limen.LimenError, match="newdata"):
        limen.avg_slopes(light)


@pytest.mark.parametrize(
    ("analysis", "options", "message"),
    [
        ("comparisons", {"variables": "treatd"}, "Did you mean 'treated'"),
        ("comparisons", {"variables": "g"}, "only a group"),
        ("comparisons", {"variables": {"x": [1]}}, "two or more"),
        ("comparisons", {"variables": {"x": "big"}}, "iqr"),
        ("comparisons", {"variables": {"x": ["a", "b"]}}, "'x'"),
        ("comparisons", {"comparison": "lift"}, "Unknown comparison"),
        ("slopes", {"variables": {"x": 2}}, "takes no values"),
        ("avg_predictions", {"by": "elsewhere"}, "pass the data as newdata"),
        ("avg_predictions", {"weights": [1, 2]}, "one value for each"),
        ("predictions", {"weights": "x"}, "for averages"),
        ("predictions", {"conf_level": 95}, "between 0 and 1"),
        ("predictions", {"exceedance": 20}, "between 0 and 1"),
        ("predictions", {"given": "g"}, "specific"),
        ("predictions", {"interval": "jackknife"}, "Unknown interval"),
        ("datagrid", {"z": [1]}, "no variable 'z'"),
        ("icc", {"probability": 1}, "between 0 and 1"),
        ("correlations", {"rows1": [0, 1], "rows2": [1, 2, 3]}, "equally many"),
        ("correlations", {"rows1": [0], "rows2": [9999]}, "row 9999"),
        ("correlations", {"rows1": {"x": 0, "treated": 1}, "rows2": [1]}, "no column 'g'"),
        ("correlogram", {"time": "x", "bins": [2, 1]}, "rising edges"),
        ("correlogram", {"time": "elsewhere"}, "give its values"),
    ],
)
def test_bad_arguments(analysis, options, message):
    with pytest.raises(limen.LimenError, match=message):
        getattr(limen, analysis)(fitted()[1], **options)


@pytest.mark.parametrize(
    "fixed",
    [
        "x * arm + t + treated",
        "0 + arm + C(treated) + x + t",
        "arm:C(treated) + I(x * t) + sin(np.pi * x / 7)",
        "C(arm, Sum) / x + bs(t, df=3):treated",
        "arm + treated + x + offset(0.1 * x * t) + t",
    ],
)
def test_contrasts_in_one_pass_match_whole_new_designs(fixed):
    data, _ = study(groups=3000)  # more rows than one run takes
    data = data.assign(arm=np.array(list("abc"))[data.item % 3], site=data.g % 3)
    fit = limen.fit(f"y ~ {fixed} + (1 | g)", data)

    def mean(model, **changes):
        return np.bincount(data.site, model.predict(data.assign(**changes))) / 6000

    def contrasts(m):
        arms = [mean(m, arm=arm) for arm in "abc"]
        steps = [mean(m, x=data.x + 1) - mean(m), mean(m, treated=1) - mean(m, treated=0)]
        return np.concatenate([steps[0], arms[1] - arms[0], arms[2] - arms[0], steps[1]])

    def slope(m):
        return (mean(m, x=data.x + 1e-4) - mean(m, x=data.x - 1e-4)) / 2e-4

    table = limen.avg_comparisons(fit, ["x", "arm", "treated"], by="site")
    assert_matches(table, delta(fit, contrasts))
    assert table.site.tolist() == [0, 1, 2] * 4
    assert_matches(limen.avg_slopes(fit, ["x", "arm"], by="site")[:3], delta(fit, slope))


@pytest.mark.parametrize("kind", ["slope", "ar1", "field"])
def test_errors_of_correlations_and_projections_match_finite_differences(kind):
    data, formula = study(kind, "logit", groups=80, seed=3, trials=4)
    fit = limen.fit(formula + " + offset(0.1 * t)", data, "logit")

    def pairs(model):
        return limen.correlations(model, [0, 0, 3], [1, 4, 200])

    def check(analysis):
        expected = delta(fit, lambda model: analysis(model).estimate.to_numpy())
        np.testing.assert_allclose(analysis(fit).std_error, expected[1], rtol=1e-4, atol=1e-9)

    check(pairs)
    check(limen.marginal_coefficients)


def test_marginal_coefficients_by_group():
    data, fit = fitted("intercept", "logit")
    table = limen.marginal_coefficients(fit, by="treated").set_index(["treated", "term"])
    for arm, part in data.groupby("treated"):
        p = fit.predict(part)
        assert table.estimate[arm, "x"] == pytest.approx(
            np.polyfit(part.x, np.log(p / (1 - p)), 1)[0]
        )
        # Among the treated, the intercept cannot be told from the treatment.
        assert table.estimate[arm].isna().tolist() == [arm == 1, False, True]
    with pytest.raises(limen.LimenError, match="do not determine"):
        limen.marginal_coefficients(fit, data[data.treated == 0])
    exact = limen.marginal_coefficients(fitted()[1], by="treated").estimate
    assert exact.tolist() == limen.marginal_coefficients(fitted()[1]).estimate.tolist() * 2


@pytest.mark.parametrize("term", ["log(dose)", "I(dose ** 0.1)", "log(dose) + I(dose * 1e-6)"])
def test_slopes_in_a_variable_of_many_magnitudes(term):
    data, _ = study(groups=80, seed=1)
    data["dose"] = np.exp(4 * data.x)
    fit = limen.fit(f"y ~ {term} + (1 | g)", data)
    up, down = (fit.predict(data.assign(dose=data.dose * k)) for k in (1 + 1e-5, 1 - 1e-5))
    right = (up - down) / (2e-5 * data.dose)
    np.testing.assert_allclose(limen.slopes(fit, "dose").estimate, right, rtol=1e-5, atol=1e-12)
    assert limen.avg_slopes(fit).estimate[0] == pytest.approx(right.mean())

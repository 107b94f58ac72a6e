"""Fits to ordered outcomes: against other programs, against binary fits, and their refusals."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from studies import INVERSE_LINKS, graded, study

import limen
from limen.cli import main

CASES = json.loads((Path(__file__).parents[1] / "reference" / "ordered_fits.json").read_text())
DATA, FORMULA = graded(), "ordered(y) ~ x + treated + (1 | g)"
WINE = (
    pd.DataFrame(  # Randall (1989), as counts
        [(t, c, r) for t in ("cold", "warm") for c in ("no", "yes") for r in range(1, 6)],
        columns=["temp", "contact", "rating"],
    )
    .assign(n=[4, 9, 5, 0, 0, 1, 7, 8, 2, 0, 0, 5, 8, 3, 2, 0, 1, 5, 7, 5])
    .query("n > 0")
)
COUNTS = {"weights": "n", "weight_type": "frequency"}
# R's clm(rating ~ temp, nominal = ~contact), whose "loglog" is "cloglog" here: the log-likelihood,
# contact's effects and their errors, and predictions for warm wine with contact and their errors.
CLM = {
    "logit": (
        -86.208553,
        [-1.615059, -1.511567, -1.674756, -1.050623],
        [1.161801, 0.590641, 0.648837, 0.896511],
        [0.004248, 0.053938, 0.286212, 0.404093, 0.251509],
        [0.004724, 0.030036, 0.088747, 0.104695, 0.097166],
    ),
    "probit": (
        -85.326679,
        [-0.822914, -0.889205, -1.009366, -0.581849],
        [0.564976, 0.343075, 0.379667, 0.479991],
        [0.000913, 0.048715, 0.299201, 0.39691, 0.25426],
        [0.00165, 0.032282, 0.08663, 0.103651, 0.096111],
    ),
    "cloglog": (
        -87.127352,
        [-0.644351, -0.940869, -1.313167, -0.995489],
        [0.434252, 0.34779, 0.526794, 0.837574],
        [2e-06, 0.029338, 0.352589, 0.389982, 0.228089],
        [1.2e-05, 0.029669, 0.097591, 0.103564, 0.090631],
    ),
}


def assert_same(one, two, signs=1.0, tolerance=2e-3):
    assert one.loglik == pytest.approx(two.loglik, abs=tolerance)
    assert (abs(one.parameters * signs - two.parameters) <= tolerance * one.std_errors).all()
    np.testing.assert_allclose(one.std_errors, two.std_errors, rtol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_fit_matches_the_reference(name, shared_data):
    case = CASES[name]
    fit = limen.fit(case["formula"], shared_data(case["data"]), case["link"], vcov="model")
    kinds = "thresholds", "coef", "sd"
    expected, errors = (np.concatenate([case[kind + end] for kind in kinds]) for end in ("", "_se"))
    assert fit.coefficients["term"].tolist() == case["terms"]
    assert np.abs((fit.parameters - expected) / errors).max() < 0.01
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.002)
    np.testing.assert_allclose(fit.std_errors, errors, rtol=0.01)


def test_nested_terms_match_statas_example(shared_data):
    formula = "ordered(knowledge) ~ before + cc * tv + (1 | school/classroom)"
    fit = limen.fit(formula, shared_data("tvsfp.csv"), "logit", vcov="model")
    assert fit.loglik == pytest.approx(-2114.5881, abs=0.002)
    np.testing.assert_allclose(fit.coefficients.estimate[:2], [0.40853, 0.88444], atol=3e-4)
    np.testing.assert_allclose(fit.coefficients.std_error[:2], [0.03962, 0.20991], rtol=0.01)
    np.testing.assert_allclose(fit.parameters[-2:] ** 2, [0.04487, 0.14822], atol=3e-4)


@pytest.mark.parametrize("link", CLM)
def test_nominal_effects_and_predictions_match_clm(link):
    loglik, effects, errors, *predicted = CLM[link]
    fit = limen.fit("ordered(rating) ~ temp + nominal(contact)", WINE, link, **COUNTS)
    assert fit.loglik == pytest.approx(loglik, abs=1e-5)
    np.testing.assert_allclose(-fit.coefficients.estimate[1:], effects, atol=1e-4)
    np.testing.assert_allclose(fit.coefficients.std_error[1:], errors, atol=1e-4)
    table = limen.predictions(fit, {"temp": ["warm"], "contact": ["yes"]})
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, predicted, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "link", "options"),
    [
        ("intercept", "cloglog", {}),
        ("intercept", "logit", {"vcov": "robust"}),
        ("intercept", "probit", {"penalty": True}),
        ("slope", "logit", {}),
        ("crossed", "probit", {}),
    ],
)
def test_two_categories_give_the_binary_fit(kind, link, options):
    data, formula = study(kind, link, groups=60)
    binary, ordered = (
        limen.fit(f, data, link, **options) for f in (formula, f"ordered(y){formula[1:]}")
    )
    assert_same(ordered, binary, np.append(-1, np.ones(len(binary.parameters) - 1)))
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    for analysis, rows in (
        (lambda f: limen.predictions(f, data[:5], target="specific"), slice(5, None)),
        (lambda f: limen.avg_slopes(f, cumulative=True), slice(None)),
        (limen.icc, slice(None)),
    ):
        np.testing.assert_allclose(
            analysis(ordered)[columns][rows], analysis(binary)[columns], atol=1e-3
        )


@pytest.mark.parametrize("vcov", ["adjusted", "robust"])
def test_weights_equal_repeated_rows(vcov):
    data = DATA.assign(n=1 + DATA.t % 3)
    weighted = limen.fit(FORMULA, data, vcov=vcov, **COUNTS)
    repeated = limen.fit(FORMULA, data.loc[data.index.repeat(data.n)], vcov=vcov)
    assert_same(weighted, repeated)
    assert weighted.overview["category_counts"] == data.groupby("y").n.sum().tolist()
    for analysis in (limen.avg_comparisons, limen.icc, lambda f: limen.correlogram(f, "g")):
        pd.testing.assert_frame_equal(analysis(weighted), analysis(repeated), atol=3e-3, rtol=0.01)
    assert (weighted.simulate(3) != repeated.simulate(3)).mean() < 1e-3
    one, two = (limen.bootstrap(fit, 3).parameters for fit in (weighted, repeated))
    np.testing.assert_allclose(one, two, atol=0.01)


def test_an_offset_takes_the_place_of_part_of_a_coefficient():
    plain, moved = (limen.fit(FORMULA + more, DATA) for more in ("", " + offset(2 * x)"))
    np.testing.assert_allclose(plain.parameters - moved.parameters, [0, 0, 0, 2, 0, 0], atol=1e-3)
    np.testing.assert_allclose(moved.predict(), plain.predict(), atol=1e-4)


def test_the_sandwich_is_that_of_numerical_scores():
    data = DATA.assign(w=1.0 + DATA.t % 3)
    fit = limen.fit(
        "ordered(y) ~ x", data, "logit", weights="w", weight_type="sampling", cluster="g"
    )

    def by_cluster(at):
        cuts, eta = np.array([-np.inf, *at[:3], np.inf]), at[3] * data.x
        chance = special.expit(eta - cuts[data.y - 1]) - special.expit(eta - cuts[data.y])
        return np.bincount(data.g, data.w * np.log(chance))

    def derivative(function, at):
        return np.array([function(at + h) - function(at - h) for h in 1e-4 * np.eye(4)]) / 2e-4

    bread = derivative(lambda at: derivative(by_cluster, at).sum(axis=1), fit.parameters)
    influence = np.linalg.solve(bread, derivative(by_cluster, fit.parameters))
    np.testing.assert_allclose(fit.vcov, influence @ influence.T * 80 / 79, rtol=1e-3, atol=1e-7)


def test_a_mixture_of_normals_predicts_what_it_simulates():
    fit = limen.fit(FORMULA, graded(150), distribution="mixture")
    assert fit.loglik >= limen.fit(FORMULA, graded(150)).loglik - 1e-3
    draws = fit.simulate(4000)
    shares = np.bincount(draws.ravel()) / draws.size
    np.testing.assert_allclose(limen.avg_predictions(fit).estimate, shares, atol=2e-3)
    found = limen.correlations(fit, [0], [1]).estimate[2]
    assert found == pytest.approx(np.corrcoef(draws[:, :2].T)[0, 1], abs=0.04)


@pytest.mark.parametrize("link", INVERSE_LINKS)
def test_simulated_categories_have_the_predicted_shares(link):
    fit = limen.fit("ordered(y) ~ x + nominal(treated) + (1 | g)", DATA, link)
    shares = (fit.simulate(2000)[..., None] == np.arange(4)).mean(axis=0)
    assert np.abs(shares - fit.predict()).max() < 0.05


@pytest.mark.parametrize(
    ("kind", "options"), [("parametric", {}), ("cluster", {}), ("cluster", {"strata": "s"})]
)
def test_a_refit_that_loses_a_category_is_counted_out(kind, options):
    data = DATA.assign(y=DATA.y.where(DATA.index != 0, 2.5), s=DATA.g % 4)
    with pytest.warns(limen.LimenWarning, match="a category was empty"):
        refits = limen.bootstrap(fit := limen.fit(FORMULA, data, **options), 20, kind=kind)
    assert 0 < refits.n_failed < 15 and (np.diff(refits.parameters[:, :4]) > 0).all()
    assert (limen.avg_predictions(fit, interval=refits).conf_low >= 0).all()


def test_tests_of_nominal_effects(tmp_path):
    fits = [
        limen.fit(f"ordered(y) ~ {terms} + (1 | g)", DATA)
        for terms in ("C(t) + treated", "nominal(treated) + C(t)", "nominal(C(t))")
    ]
    table = limen.compare(*fits)
    assert table.df[1] == 2 and "not nested" in table.test[2]
    assert table.statistic[1] == pytest.approx(2 * (fits[1].loglik - fits[0].loglik))
    names = [f"`treated[{cut}]`" for cut in fits[1].thresholds.term]
    wald = limen.hypotheses(fits[1], [f"{name} = {names[0]}" for name in names[1:]], joint=True)
    assert wald.p_value.item() == pytest.approx(table.p_value[1], abs=0.02)
    whole = limen.hypotheses(fits[1], [f"{name} = 0" for name in names], joint=True)
    terms = limen.anova(fits[1]).set_index("term")
    assert terms.df_num.to_dict() == {"treated": 3, "C(t)": 5}
    assert terms.statistic["treated"] == pytest.approx(whole.statistic.item())
    for k, fit in enumerate(fits):
        fit.save(tmp_path / f"{k}.limen")
    loaded = [limen.load(tmp_path / f"{k}.limen") for k in range(3)]
    pd.testing.assert_frame_equal(limen.compare(*loaded), table)
    assert loaded[1].summary() == fits[1].summary()
    with pytest.raises(limen.LimenError, match="4 and 2 categories"):
        limen.compare(fits[0], limen.fit("y > 2 ~ treated + (1 | g)", DATA))


def test_pooling_takes_the_thresholds_too():
    fits = [limen.fit(FORMULA, graded(seed=seed)) for seed in (0, 1)]
    mean = (fits[0].parameters + fits[1].parameters) / 2
    np.testing.assert_allclose(limen.pool(fits).estimate, mean[:5])
    assert limen.pool([limen.avg_predictions(fit) for fit in fits]).category.tolist() == [
        1,
        2,
        3,
        4,
    ]
    with pytest.raises(limen.LimenError, match="differ"):
        limen.pool([fits[0], limen.fit(FORMULA, DATA.assign(y=DATA.y.clip(2)))])


def test_estimates_from_clm_and_stata_keep_their_signs():
    cuts = [-1.344383, 1.250809, 3.466887, 5.006404]  # clm(rating ~ temp + contact)
    named = {"tempwarm": 2.503102, "contactyes": 1.527798}
    by_r = dict(zip(["1|2", "2|3", "3|4", "4|5"], cuts, strict=True))
    by_stata = {f"/cut{k}": cuts[k - 1] for k in (4, 2, 3, 1)}

    def model(coefficients, thresholds):
        formula = "ordered(rating) ~ temp + contact"
        return limen.from_estimates(
            formula, WINE, coefficients, link="logit", thresholds=thresholds, **COUNTS
        )

    values = list(named.values())
    for given in (
        (named, cuts),
        (values, by_stata),
        (named | by_r, None),
        (named | by_stata, None),
        (cuts + values, None),
    ):
        assert model(*given).loglik == pytest.approx(-86.491923, abs=1e-5)
    for wrong, message in (
        (cuts[::-1], "increasing order"),
        (cuts[1:], "need 4"),
        (None, r"no value for '1\|2'"),
    ):
        with pytest.raises(limen.LimenError, match=message):
            model(named, wrong)


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("ordered(y) ~ x", {"y": DATA.y.map(dict(enumerate("abcde")))}, "no stated order"),
        ("y ~ x", {}, r"write ordered\(y\)"),
        ("ordered(y) ~ z", {"z": (DATA.y == 4) & (DATA.t < 2)}, "separation.*category '4'"),
        ("ordered(y) ~ z", {"z": (DATA.y > 1) | (DATA.t < 4)}, "separation.*category '1'"),
        ("ordered(y) ~ nominal(z)", {"z": (DATA.y < 4) & (DATA.t < 2)}, "separation.*category '4'"),
        (
            "ordered(y) ~ nominal(z)",
            {"z": (DATA.y != 2) & (DATA.t < 2)},
            "separation.*category '2'",
        ),
    ],
)
def test_refusals_name_their_cause(formula, changes, message):
    with pytest.raises(limen.LimenError, match=message):
        limen.fit(formula, DATA.assign(**changes))


def test_thresholds_that_cross_in_the_data_are_refused():
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 2, 2000)
    liability = rng.normal(size=2000)
    y = (liability > 0).astype(int) + (liability > np.maximum(1 - z, 0))
    with pytest.raises(limen.LimenError, match=r"cross.*category '1'"):
        limen.fit("ordered(y) ~ nominal(z)", {"y": y, "z": z})


def test_a_penalty_gives_a_separated_category_an_estimate():
    data = DATA.assign(z=(DATA.y == 4) & (DATA.t < 2))
    fit = limen.fit("ordered(y) ~ z + (1 | g)", data, penalty=True)
    assert fit.converged and 0.9 < fit.predict({"z": [True]})[0, 3] < 1


def test_a_nominal_effect_aliases_a_common_one():
    with pytest.warns(limen.LimenWarning, match=r"treated\[3\|4\] is collinear with z"):
        fit = limen.fit("ordered(y) ~ z + nominal(treated)", DATA.assign(z=DATA.treated))
    known = ~np.isnan(fit.predict({"z": [0], "treated": [1]}))
    assert not known.any() and np.isfinite(fit.predict()).all()


def test_an_empty_category_is_dropped_with_a_warning():
    with pytest.warns(limen.LimenWarning, match="y = '7'"):
        fit = limen.fit("ordered(y, levels=[1, 2, 7, 3, 4]) ~ x", DATA)
    assert_same(fit, limen.fit("ordered(y) ~ x", DATA))


def test_the_commands_have_a_row_for_each_category(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("old.csv", index=False)
    Path("new.csv").write_text("x,treated\n0.5,1\n-1,0\n")
    fit = limen.fit(FORMULA, DATA)
    np.testing.assert_allclose(
        fit.overview["typical_probability"], fit.predict(target="typical").mean(axis=0)
    )
    assert main(["fit", "old.csv", FORMULA]) == 0
    assert "contrast  category" in capsys.readouterr().out
    assert main(["fit", "old.csv", FORMULA, "--save", "m.limen", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["categories"] == [1, 2, 3, 4] and len(printed["thresholds"]) == 3
    effects = pd.DataFrame(printed["average_effects"])
    np.testing.assert_allclose(effects.estimate, limen.avg_slopes(fit).estimate, atol=1e-6)
    for cumulative in (False, True):
        assert main(["predict", "m.limen", "new.csv", *["--cumulative"] * cumulative]) == 0
        table = pd.read_csv(io.StringIO(capsys.readouterr().out))
        assert table.category.tolist() == [1, 2, 3, 4][: 4 - cumulative] * 2
        assert table.x.tolist() == np.repeat([0.5, -1], 4 - cumulative).tolist()
        np.testing.assert_allclose(
            table.estimate, fit.predict("new.csv", cumulative=cumulative).ravel(), atol=1e-6
        )

"""Data that users of other mixed-model software have met."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from studies import INVERSE_LINKS, TERMS, study

import limen
from limen.errors import IdentificationError, LimenError, LimenWarning, SeparationError


@pytest.mark.parametrize("kind", TERMS)
def test_units_order_and_labels_change_nothing(kind):
    data, formula = study(kind, "logit", seed=5, trials=3)
    plain = limen.fit(formula, data, "logit")
    other = data.assign(x=data.x * 1e6 + 1e9, treated=1 - data.treated, t=data.t + 1e9)
    other = other.assign(east=data.east * 1e6 + 1e9, north=data.north * 1e6)
    other["g"] = "id" + (data.g * 37 % 1009).astype(str)
    other = other.sample(frac=1, random_state=0)
    changed = limen.fit(formula, other, "logit")
    assert changed.converged
    assert changed.loglik == pytest.approx(plain.loglik, abs=1e-5)
    for target in ("population", "specific"):
        expected = plain.predict(target=target)[other.index]
        np.testing.assert_allclose(changed.predict(target=target), expected, atol=1e-4)


@pytest.mark.parametrize("kind", TERMS)
def test_counts_rows_and_frequency_weights_agree(kind):
    data, formula = study(kind, groups=40, size=5, trials=3, seed=6)
    counted = limen.fit(formula, data)
    both = pd.concat(
        [data.assign(w=data.y, y=1), data.assign(w=data.n - data.y, y=0)], ignore_index=True
    )
    binary = "y ~" + formula.split("~")[1]
    rows = limen.fit(binary, both.loc[both.index.repeat(both.w)])
    weighted = limen.fit(binary, both, weights="w", weight_type="frequency")
    constants = np.log(special.comb(data.n, data.y)).sum()
    for fit in (rows, weighted):
        assert fit.loglik + constants == pytest.approx(counted.loglik, abs=1e-4)
        np.testing.assert_allclose(fit.parameters, counted.parameters, atol=1e-3)
        assert fit.n_obs == 600


@pytest.mark.parametrize("kind", ["intercept", "slope", "nested", "ar1"])
def test_cluster_weights_are_copies_of_clusters(kind):
    data, formula = study(kind, groups=60, seed=7, trials=3)
    data["w"] = 1 + data.top % 2
    copies = pd.concat([data, data[data.w == 2].assign(g=data.g + 1000, top=data.top + 1000)])
    weighted, copied = (
        limen.fit(formula, data, cluster_weights="w", weight_type="frequency"),
        limen.fit(formula, copies),
    )
    assert weighted.loglik == pytest.approx(copied.loglik, abs=1e-4)
    np.testing.assert_allclose(weighted.vcov, copied.vcov, rtol=1e-2, atol=1e-5)
    with pytest.raises(LimenError, match="vary within"):
        limen.fit(formula, data, cluster_weights=1 + data.t, weight_type="frequency")


@pytest.mark.parametrize("link", INVERSE_LINKS)
def test_no_random_term_is_a_glm_with_its_offset(link):
    data, _ = study(link=link, sd=0)

    def deviance(beta):
        chance = INVERSE_LINKS[link](beta[0] + beta[1] * data.x + 0.1 * data.t)
        return -np.log(np.where(data.y, chance, 1 - chance)).sum()

    expected = optimize.minimize(deviance, [-0.4, 0.5], method="Nelder-Mead", tol=1e-10)
    fit = limen.fit("y ~ x + offset(0.1 * t)", data, link)
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-7)
    np.testing.assert_allclose(fit.parameters, expected.x, atol=1e-5)
    assert fit.variance_components.empty
    assert fit.random_effects.empty


def test_missing_rows_are_counted_and_predicted_as_nan(ohio):
    data = ohio.assign(age=ohio.age.mask(ohio.index < 3), unused=np.nan)
    with pytest.warns(LimenWarning, match="age"):
        fit = limen.fit("resp ~ age + (1 | id)", data)
    assert fit.n_obs == len(data) - 3
    assert "age (3)" in fit.summary()
    for predicted in (fit.predict(), fit.predict(data), fit.predict(data, "specific")):
        assert np.isnan(predicted).tolist() == [True] * 3 + [False] * fit.n_obs


def test_aliased_columns_are_named_and_not_estimable():
    data, _ = study()
    data = data.assign(twice=2 * data.x, late=data.t > 3)
    data = data[~(data.late & (data.treated == 1))]
    with pytest.warns(LimenWarning, match="twice is collinear with x.*zero in every row"):
        fit = limen.fit("y ~ x + twice + late * treated + (1 | g)", data)
    smaller = limen.fit("y ~ x + late + treated + (1 | g)", data)
    assert fit.coefficients.estimate.isna().tolist() == [False, False, True, False, False, True]
    assert fit.aic == pytest.approx(smaller.aic)
    new = {"x": [1, 1, 1], "twice": [2, 3, 2], "late": [True] * 3, "treated": [0, 0, 1]}
    assert np.isnan(fit.predict(new)).tolist() == [False, True, True]


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("groups", [20, 3000])
@pytest.mark.parametrize("terms", ["", "+ (1 | g)"])
def test_separation_is_named_and_a_penalty_fits_it(link, groups, terms):
    data, _ = study(link=link, groups=groups)
    data["rare"] = (data.y == 1) & (data.index < 12)
    data["score"] = data.y + 0.1 * data.east
    for column in ("rare", "score"):
        with pytest.raises(SeparationError, match=f"by '{column}[^,]*separation.*penalty="):
            limen.fit(f"y ~ x + {column} {terms}", data, link)
        fit = limen.fit(f"y ~ x + {column} {terms}", data, link, penalty=True)
        assert fit.converged
        assert fit.coefficients.std_error.max() < 3
        assert "Penalty" in fit.summary()


@pytest.mark.parametrize("terms", [*TERMS.values(), "(1 + x || g)"])
def test_zero_variance_is_a_converged_boundary_fit(terms):
    data, _ = study(groups=48)
    data["x"], data["item"] = (data.t // 2) * 1.0, data.g % 8
    data["y"] = (
        data.t + data.g // 8 * (data.t > 1) + data.g * (data.t > 3)
    ) % 2  # balanced in pairs
    data["t"] //= 2
    fit = limen.fit(f"y ~ x + {terms}", data)
    sds = fit.variance_components.query("parameter == 'sd'")
    assert fit.converged
    assert (sds.estimate == 0).all()
    assert (sds.conf_low == 0).all()
    assert sds.conf_high.between(0.01, 1).all()
    assert np.isfinite(fit.coefficients.drop(columns=["term", "df"]).to_numpy()).all()
    assert (fit.coefficients.df >= 1).all()
    assert fit.loglik == pytest.approx(limen.fit("y ~ x", data).loglik, abs=1e-4)
    assert "estimated at zero" in fit.summary()


def test_perfect_correlation_is_exact_and_said():
    fits = (limen.fit("y ~ x + (1 + x | g)", study(seed=seed, groups=50)[0]) for seed in range(20))
    fit = next(fit for fit in fits if fit.notes)
    row = fit.variance_components.iloc[2]
    assert abs(row.estimate) == 1
    assert -1 <= row.conf_low < row.conf_high <= 1
    assert "on the boundary" in fit.notes[0]
    assert np.isfinite(fit.variance_components[["conf_low", "conf_high"]].to_numpy()).all()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(1 | row)", "one yes/no outcome"),
        ("(1 | g:same)", "never varies within"),
        ("(1 | n)", "only one level"),
        ("(1 | g) + (1 | east)", "for 'east' cannot be told apart"),
        ("ar1(east | g)", "only one distinct east"),
        ("(1 + n | g)", "effect 'n' is constant"),
        ("(1 + treated | g)", "not identified: the term .* for 'g'"),
    ],
)
def test_unidentified_terms_are_refused(terms, message):
    data, _ = study()
    with pytest.raises(IdentificationError, match=message):
        limen.fit(f"y ~ x + {terms}", data.assign(row=data.index, same=data.y))


def test_a_variance_that_runs_away_is_refused():
    data, _ = study()
    data["y"] = data.t > data.g % 7 - 1  # each group switches once, at its own time
    with pytest.raises(IdentificationError, match="no finite maximum"):
        limen.fit("y ~ t + (1 | g)", data)


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize(
    ("sizes", "intercept", "sd"),
    [([100_000] + [20] * 60, -0.5, 1.0), ([10] * 1500, 0.0, 10.0), ([3000] * 100, None, 0.5)],
    ids=["huge cluster", "sd 10", "rare"],
)
def test_extremes_recover_the_truth(link, sizes, intercept, sd):
    rng = np.random.default_rng(8)
    if intercept is None:
        intercept = limen.conditional_predictor(1e-4, sd=sd, link=link)
    g = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(g))
    chance = INVERSE_LINKS[link](intercept + 0.3 * x + sd * rng.normal(size=len(sizes))[g])
    fit = limen.fit("y ~ x + (1 | g)", {"y": rng.random(len(g)) < chance, "x": x, "g": g}, link)
    row = fit.variance_components.iloc[0]
    assert fit.converged
    assert fit.integration_error < 0.01
    assert np.abs((fit.parameters - [intercept, 0.3, sd])[:2] / fit.std_errors[:2]).max() < 3.5
    assert 0.8 * row.conf_low <= sd <= 1.2 * row.conf_high


def test_series_use_the_true_lag_whatever_the_spelling():
    data, _ = study("ar1", groups=200, size=8, sd=1.2, trials=3)
    data = data[~data.t.isin([2, 5, 6])]
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(14 * data.t, unit="D")
    fits = [
        limen.fit(f"cbind(y, n - y) ~ x + {term}", data)
        for term in ("ar1(t | g)", "ar1(day | g)", "exponential(t | g)")
    ]
    rho, daily, length = (fit.parameters[-1] for fit in fits)
    assert [fit.loglik for fit in fits] == pytest.approx([fits[0].loglik] * 3, abs=1e-4)
    assert [daily**14, np.exp(-1 / length)] == pytest.approx([rho, rho], abs=1e-4)
    assert abs(rho - 0.6) < 3 * fits[0].std_errors[-1]


def test_alternating_series_have_negative_rho():
    data, _ = study("ar1", groups=200, trials=3)
    data["y"] = np.where(data.t % 2, data.n - data.y, data.y)
    assert limen.fit("cbind(y, n - y) ~ C(t) + ar1(t | g)", data).parameters[-1] < -0.4


def test_nesting_is_recognised_from_the_data():
    data, formula = study("nested")
    spelt, found = (
        limen.fit(formula, data),
        limen.fit("y ~ x + treated + (1 | g) + (1 | top)", data),
    )
    assert found.method == spelt.method == "nested adaptive quadrature"
    np.testing.assert_allclose(found.parameters[[0, 1, 2, 4, 3]], spelt.parameters, atol=1e-5)


@pytest.mark.parametrize("solver", ["dense", "sparse"])
@pytest.mark.parametrize("term", ["exponential(east, north)", "matern(east, north, nu=2.5)"])
def test_nearly_coincident_sites_change_nothing(term, solver):
    data, _ = study("field", groups=50)
    exact = limen.fit(f"y ~ x + {term}", data, solver=solver)
    jittered = limen.fit(
        f"y ~ x + {term}", data.assign(east=data.east + 1e-11 * (data.t % 2)), solver=solver
    )
    assert jittered.converged
    assert jittered.loglik == pytest.approx(exact.loglik, abs=0.05)
    assert np.abs((jittered.parameters - exact.parameters) / exact.std_errors).max() < 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"link": "logti"}, "Did you mean 'logit'"),
        ({"method": "laplace"}, "Unknown method"),
        ({"method": "filter"}, "cannot fit these terms"),
        ({"penalty": -1}, "penalty is -1"),
        ({"vcov": "hc3"}, "Unknown vcov"),
    ],
)
def test_bad_arguments_name_the_remedy(ohio, arguments, message):
    with pytest.raises(LimenError, match=message):
        limen.fit("resp ~ age + (1 | id)", ohio, **arguments)

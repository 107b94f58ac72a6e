"""Predictions, random effects and simulation against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import INVERSE_LINKS, TERMS, study

import limen


def importance_sample(fit, data, new, given=None, draws=400_000):
    """The specific probability at `new`, by weighting prior draws with the data's likelihood."""
    model, parameters = fit.model, fit.parameters
    rows, rng = fit.encode(pd.concat([data, new])), np.random.default_rng(0)
    i, j = np.meshgrid(range(len(rows)), range(len(rows)))
    eta = np.tile(model.predictor(parameters, rows), (draws, 1))
    for term, span, at in zip(model.terms, model.spans, rows.terms, strict=True):
        variances, axes = np.linalg.eigh(term.covariance(parameters[span], at[i], at[j]))
        effect = rng.normal(size=eta.shape) @ (axes * np.sqrt(variances.clip(0))).T
        if given and term.label not in given:
            effect[:, len(data) :] = rng.permutation(effect[:, len(data) :])
        eta += effect
    chance = INVERSE_LINKS[fit.link](eta)
    weight = np.where(data.y, chance[:, : len(data)], 1 - chance[:, : len(data)]).prod(axis=1)
    return weight @ chance[:, len(data) :] / weight.sum()


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("kind", ["intercept", "slope", "nested", "ar1", "ar1+intercept"])
@pytest.mark.filterwarnings("ignore:In the new data")
def test_specific_predictions_average_over_the_exact_posterior(kind, link):
    data, formula = study(kind, link, groups=300, size=6, sd=1.5, seed=1)
    data = data[(data.top > 0) | (data.t.isin([0, 1, 4]) & (data.g < 2))].copy()
    data.loc[data.g == 0, "y"] = 0  # the most skewed posterior
    fit, own = limen.fit(formula, data, link), data[data.top == 0]
    new = pd.DataFrame(
        {"g": [0, 0, 0, 1, 1, 9999], "t": [1, 2, 7, -1, 4, 0], "x": [2, 1, 0, -1, 0, 0]}
    )
    new = new.assign(top=0, treated=1)
    expected = importance_sample(fit, own, new)
    np.testing.assert_allclose(fit.predict(new, "specific"), expected, atol=0.006)
    if len(fit.model.terms) > 1:
        for term in fit.model.terms:
            expected = importance_sample(fit, own, new, [term.label])
            np.testing.assert_allclose(
                fit.predict(new, "specific", term.label), expected, atol=0.01
            )


@pytest.mark.parametrize("kind", ["slope", "nested", "ar1+intercept"])
def test_propagation_predicts_like_the_exact_posterior(kind):
    data, formula = study(kind, sd=0.8, trials=4, size=10)
    exact, other = limen.fit(formula, data), limen.fit(formula, data, method="propagation")
    new = data.assign(t=data.t + 0.5)
    np.testing.assert_allclose(
        other.predict(new, "specific"), exact.predict(new, "specific"), atol=0.01
    )
    found, expected = other.random_effects, exact.random_effects
    assert ((found.estimate - expected.estimate).abs() < 0.05 * expected.std_error).all()
    np.testing.assert_allclose(
        found.std_error, expected.std_error, rtol=0.06
    )  # a normal has no skew


@pytest.mark.parametrize("groups", [60, 500])
def test_a_field_is_kriged_to_new_places(groups):
    data, formula = study("field", groups=groups, size=2, trials=5)
    fit = limen.fit(formula, data)
    new = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["east", "north"])
    new = new.assign(x=0.0, treated=0)
    state, sites = (
        fit.estimate.integrator.plain.solve(fit.estimate.theta, 1e-6),
        fit.estimate.integrator.plain.sites,
    )
    (intercept, *_, sd, length), places = fit.parameters, sites.rows[0].values

    def covariance(points):
        return sd**2 * np.exp(-np.linalg.norm(points[:, None] - places, axis=2) / length)

    across = covariance(new[["east", "north"]].to_numpy())
    gain = np.linalg.solve(covariance(places) + np.diag(1 / state.precision), across.T).T
    mean, variance = (
        gain @ (state.natural_mean / state.precision),
        sd**2 - (gain * across).sum(axis=1),
    )
    expected = stats.norm.cdf((intercept + mean) / np.sqrt(1 + variance))
    np.testing.assert_allclose(fit.predict(new, "specific"), expected, atol=3e-3)


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.filterwarnings("ignore:In the new data")
def test_unseen_groups_are_averaged_over_and_simulation_agrees(kind):
    data, formula = study(kind, "logit", groups=40, trials=3)
    fit = limen.fit(formula, data, "logit")
    population = fit.predict(data[["x", "treated"]])
    unseen = data.assign(g=-5, top=-5, item=-5, east=1e6)
    np.testing.assert_allclose(fit.predict(unseen, "specific"), population, atol=1e-9)
    eta = fit.parameters[0] + data[["x", "treated"]] @ fit.parameters[1:3]
    np.testing.assert_allclose(fit.predict(target="typical"), INVERSE_LINKS["logit"](eta))
    simulated = fit.simulate(4000, seed=1)
    assert (simulated == fit.simulate(4000, seed=1)).all()
    np.testing.assert_allclose(simulated.mean(axis=0) / 3, population, atol=0.03)


def test_bad_targets_and_terms_are_named(ohio):
    fit = limen.fit("resp ~ age + (1 | id)", ohio)
    for arguments, message in [
        ({"target": "populaton"}, "Did you mean 'population'"),
        ({"target": "specific", "given": ["idd"]}, "Did you mean 'id'"),
        ({"given": ["id"]}, "narrows"),
    ]:
        with pytest.raises(limen.LimenError, match=message):
            fit.predict(**arguments)


@pytest.mark.parametrize(("term", "column"), [("(1 | g)", "g"), ("ar1(log(t + 1))", "t")])
def test_specific_predictions_need_the_columns_that_place_a_row(term, column):
    data, _ = study("intercept")
    fit = limen.fit(f"y ~ x + {term}", data)
    with pytest.raises(limen.LimenError, match=f"needs the column '{column}'"):
        fit.predict(data.drop(columns=column), "specific")

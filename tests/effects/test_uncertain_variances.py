"""Intervals for groups' own effects, and for a term with slopes, when the groups are few."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_ndtr, logsumexp, ndtr
from studies import study

import limen

FORMULA = "cbind(y, n - y) ~ arm + (1 | g)"


def trial(rng, clusters=8, sd=0.3):
    u = sd * rng.normal(size=clusters)
    data = pd.DataFrame({"g": range(clusters), "arm": np.arange(clusters) % 2, "n": 40})
    chance = ndtr(-0.5 + 0.3 * data.arm + u)
    return data.assign(y=rng.binomial(40, chance)), u, chance


def covered(table, truth):
    return np.mean((table.conf_low <= truth) & (truth <= table.conf_high))


def test_effects_and_areas_hold_their_level_with_eight_clusters():
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        data, u, chance = trial(rng)
        fit = limen.fit(FORMULA, data)
        areas = limen.predictions(fit, target="specific")
        found.append((covered(fit.random_effects, u), covered(areas, chance)))
    assert min(np.mean(found, axis=0)) > 0.92 and max(np.mean(found, axis=0)) < 0.98


def test_errors_at_a_variance_of_zero_are_near_those_of_full_bayes():
    y = np.array([12, 15, 9, 14, 11, 13, 16, 10, 12, 13, 8, 14])
    data = pd.DataFrame({"g": range(12), "y": y})
    fit = limen.fit("cbind(y, 40 - y) ~ 1 + (1 | g)", data)
    # Flat priors on the intercept and the sd, on a grid.
    mean, sd, z = np.ix_(
        np.linspace(-1, 0, 41), np.linspace(0.005, 0.8, 80), np.linspace(-5, 5, 61)
    )
    eta, counts = mean + sd * z, y[:, None, None, None]
    joint = counts * log_ndtr(eta) + (40 - counts) * log_ndtr(-eta) - z**2 / 2
    each = logsumexp(joint, axis=3, keepdims=True)
    mass = np.exp(joint - each + each.sum(axis=0) - logsumexp(each.sum(axis=0)))
    table = fit.random_effects
    assert (table.estimate == 0).all()
    exact = np.sqrt((mass * (sd * z) ** 2).sum(axis=(1, 2, 3)))
    np.testing.assert_allclose(table.std_error, exact, rtol=0.2)
    plain = limen.fit(fit.formula, data, vcov="model").random_effects
    assert (plain.std_error == 0).all() and np.isinf(plain.df).all()


def test_many_clusters_need_no_second_posterior():
    assert limen.fit(FORMULA, trial(np.random.default_rng(0), 1000)[0]).widened is None


@pytest.mark.parametrize("kind", ["intercept", "slope", "crossed", "field"])
def test_a_loaded_model_gives_the_same_intervals(kind, tmp_path):
    data, formula = study(kind, groups=16)
    fit = limen.fit(formula, data)
    fit.save(tmp_path / "m.limen", groups=True)
    loaded = limen.load(tmp_path / "m.limen")
    assert loaded.widened is not None
    for analysis in (
        lambda model: model.random_effects,
        lambda model: limen.predictions(model, data, target="specific"),
        limen.icc,
    ):
        pd.testing.assert_frame_equal(analysis(loaded), analysis(fit))


def test_the_icc_of_a_term_with_slopes_follows_the_profile_of_its_average_variance():
    rng, (g, arm) = np.random.default_rng(1), np.divmod(np.arange(24), 2)
    u, slope = rng.normal(size=(2, 12)) * [[0.4], [0.3]]
    y = rng.binomial(40, ndtr(-0.5 + u[g] + (0.3 + slope[g]) * arm))
    data = pd.DataFrame({"g": g, "arm": arm, "y": y})
    fit = limen.fit("cbind(y, 40 - y) ~ arm + (arm | g)", data)
    adjusted, row = fit.adjusted, limen.icc(fit).iloc[0]
    for end in (row.conf_low, row.conf_high):

        def deviance(theta, sd=(end / (1 - end)) ** 0.5):
            at = np.append(theta[:2], theta[2:] * sd / np.linalg.norm(theta[2:]))
            return 2 * (adjusted.top.value - adjusted.objective(at).value)

        least = minimize(deviance, adjusted.theta, method="SLSQP", tol=1e-4).fun
        assert least == pytest.approx(3.84, abs=0.1)

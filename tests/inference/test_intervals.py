"""At a profile limit, the best likelihood that a general optimiser finds is down by the cutoff."""

import numpy as np
import pytest
from scipy import optimize, stats
from studies import study

import limen
from limen.integration.choice import choose_integrator


def deviance_at(fit, j, value):
    """Maximise over the other reported parameters, using only the likelihood's values."""
    problem = fit.estimate.problem
    integrator, penalty = choose_integrator(problem), fit.estimate.objective.prior
    integrator.evaluate(fit.estimate.theta)
    integrator.refine(fit.estimate.theta, fit.estimate.root @ fit.estimate.root.T)
    kinds = [name.partition("(")[0] for name in fit.model.names]
    ranges = {"sd": (1e-4, 10), "correlation": (-1, 1), "rho": (-0.999, 0.999), "range": (0.01, 50)}
    bounds = np.array([ranges.get(kind, (-20, 20)) for kind in kinds], dtype=float)
    bounds = np.delete(bounds, j, axis=0)

    def loss(rest):
        theta = problem.from_reported(np.insert(rest, j, value))
        return -integrator.evaluate(theta).value - (penalty(theta).value if penalty else 0)

    start = np.delete(fit.parameters + 0.1 * (fit.parameters == 0), j).clip(*bounds.T)
    found = optimize.minimize(loss, start, method="SLSQP", bounds=bounds, options={"eps": 1e-5})
    return 2 * (found.fun + fit.loglik + (penalty(fit.estimate.theta).value if penalty else 0))


def check(fit, names=None, conf_level=0.95):
    table = limen.confint(fit, conf_level=conf_level, parameters=names)
    cutoff = stats.chi2.ppf(conf_level, 1)
    for row in table.dropna(subset="estimate").itertuples():
        j = fit.model.names.index(row.term)
        assert row.conf_low <= row.estimate <= row.conf_high
        for limit in (row.conf_low, row.conf_high):
            if limit in (0, -1, 1):
                assert deviance_at(fit, j, limit) < cutoff + 0.03, row
            else:
                assert deviance_at(fit, j, limit) == pytest.approx(cutoff, abs=0.03), row
    return table.set_index("term")


def fitted(kind, link="probit", **settings):
    data, formula = study(kind, link, **settings)
    return limen.fit(formula, data, link, vcov="model")


@pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])
def test_coefficients_and_sd(link):
    check(fitted("intercept", link, groups=40), conf_level=0.9)


def test_slopes_and_their_correlation():
    check(fitted("slope", groups=60, size=10), "g")


def test_nested_sds():
    check(fitted("nested", groups=32, size=5), "top")


def test_rho():
    check(fitted("ar1", groups=25, size=5, trials=6), "ar1(t | g)")


@pytest.mark.parametrize("j", [3, 4])
def test_a_fields_sd_and_range(j):
    fit = fitted("field", groups=30, size=2, trials=6, seed=1)
    found, row = fit.estimate, limen.confint(fit, parameters=fit.model.names[j]).iloc[0]

    def loss(rest, limit):
        values = np.insert(rest, j, limit)
        values[3:] = np.abs(values[3:])
        theta = found.problem.from_reported(values)
        found.objective(theta)  # after a long step, propagation's first answer is rough
        return 2 * (fit.loglik - found.objective(theta).value)

    options = {"xatol": 0.05, "fatol": 4e-3}
    start = np.delete(fit.parameters, j)
    best = optimize.minimize(loss, start, (row.conf_low,), "Nelder-Mead", options=options)
    assert best.fun == pytest.approx(3.841, abs=0.03)


def test_a_variance_of_zero():
    fits = (fitted("intercept", groups=40, sd=0.0, seed=seed) for seed in range(20))
    fit = next(fit for fit in fits if fit.parameters[-1] == 0)
    table = check(fit)
    assert table.conf_low.iloc[-1] == 0 < table.conf_high.iloc[-1]
    assert fit.variance_components.conf_high[0] == pytest.approx(table.conf_high.iloc[-1], rel=1e-3)


def test_a_correlation_of_one():
    fits = (fitted("slope", groups=30, seed=seed) for seed in range(40))
    check(next(fit for fit in fits if abs(fit.parameters[-1]) == 1), "g")


def test_a_penalised_fit_profiles_what_it_maximised():
    data, _ = study(groups=30)
    data["sure"] = data.y * (data.t == 0)
    check(limen.fit("y ~ sure + (1 | g)", data, penalty=True, vcov="model"), "sure")


def test_units_and_aliased_columns_change_nothing():
    data, formula = study(groups=40)
    plain = limen.confint(limen.fit(formula, data))
    data = data.assign(x=data.x * 1e6, twice=2 * data.treated)
    with pytest.warns(limen.LimenWarning, match="Aliased"):
        table = limen.confint(limen.fit(formula + " + twice", data)).set_index("term")
    assert table.loc["twice"].iloc[:4].isna().all()
    limits = table.drop("twice")[["conf_low", "conf_high"]] * np.array([[1], [1e6], [1], [1]])
    np.testing.assert_allclose(limits, plain[["conf_low", "conf_high"]], atol=2e-3)


def test_wald_and_bootstrap_methods():
    fit = fitted("intercept", groups=40)
    wald = limen.confint(fit, "wald", 0.8, ["x"]).iloc[0]
    assert wald.conf_high == pytest.approx(fit.parameters[1] + 1.2815516 * fit.std_errors[1])
    table = limen.confint(fit, "bootstrap", n=20, seed=3)
    assert table.conf_low.tolist() == limen.bootstrap(fit, 20, 3).conf_low.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "profil"}, "Did you mean 'profile'"),
        ({"parameters": "treatd"}, "Did you mean 'treated'"),
        ({"conf_level": 95}, "between 0 and 1"),
        ({"n": 10}, "no argument n="),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(limen.LimenError, match=message):
        limen.confint(fitted("intercept", groups=20), **arguments)


@pytest.mark.parametrize("seed", [4, 30, 87, 106])
def test_a_slopes_sd_beside_a_perfect_correlation(seed):
    rng = np.random.default_rng(seed)
    g, x = np.arange(72) // 12, rng.normal(size=72)
    y = 0.5 * x + 2 * rng.normal(size=6)[g] + rng.normal(size=72) > 0
    fit = limen.fit("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": g}, vcov="model")
    high = limen.confint(fit, conf_level=0.5, parameters=fit.model.names[3]).conf_high.item()
    assert deviance_at(fit, 3, high) == pytest.approx(stats.chi2.ppf(0.5, 1), abs=0.01)

"""Joint probabilities against simulation from dense matrices, direct integrals and differences."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conformance import oracle
from conformance.oracle import Binomial, Case, Ordered, intercepts, matern, same, series, slopes
from scipy import integrate, special, stats
from studies import INVERSE_LINKS

import limen
from limen.formula import build_design
from limen.terms import make_terms

ONE = Binomial()
ERRORS = {"probit": stats.norm, "logit": stats.logistic, "cloglog": stats.gumbel_l}
AR1 = series("t", lambda lag, rho: rho**lag)
FREE = [0.5, 0.3, 0.2, 0.1, -0.2, 0.4, 0.3, 0.2, 0.1, 0.5, 0.2, 0.1, 0.4, 0.3, 0.5]


def beyond_independence(errors):
    return lambda d, *values: errors(d, *values) - np.eye(len(d))


serial_errors, common_errors, free_errors = map(
    beyond_independence, (oracle.serial_errors, oracle.common_errors, oracle.free_errors)
)


# Terms, their covariance and parameters, the link, and the groups and rows of a unit.
# fmt: off
MODELS = {
    "none": ("", intercepts(), (), "logit", (1, 3)),
    "intercept": ("(1 | g)", intercepts("g"), (1.5,), "cloglog", (1, 6)),
    "two groups": ("(1 | g)", intercepts("g"), (1.5,), "probit", (2, 3)),
    "slope": ("(1 + x | g)", slopes, (1.2, 0.7, -0.4), "logit", (1, 5)),
    "nested": ("(1 | g/half)", intercepts("g", "g:half"), (0.9, 1.1), "logit", (1, 6)),
    "crossed": ("(1 | g) + (1 | t)", intercepts("g", "t"), (0.9, 1.1), "cloglog", (2, 3)),
    "crossed probit": ("(1 | g) + (1 | t)", intercepts("g", "t"), (0.9, 1.1), "probit", (2, 3)),
    "items apart": ("(1 | g) + (1 | t)", intercepts("g", "t"), (0.9, 1.1), "logit", (1, 5)),
    "series": ("ar1(t | g)", AR1, (1.5, -0.6), "logit", (1, 5)),
    "irregular": ("exponential(time | g)", series("time", lambda h, r: np.exp(-h / r)), (1.5, 3.0), "cloglog", (1, 6)),  # noqa: E501
    "long series": ("(1 | g) + ar1(t | g)", lambda d, a, *v: a**2 * same(d, "g") + AR1(d, *v), (1.5, 1.0, 0.7), "probit", (1, 25)),  # noqa: E501
    "field": ("matern(east, north)", matern(1.5), (1.5, 0.5), "logit", (4, 2)),
    "wide field": ("exponential(east, north)", matern(0.5), (2.0, 1.0), "probit", (24, 1)),
    "free errors": ("errors(t | g)", free_errors, FREE, "probit", (1, 6)),
    "negative errors": ('errors(t | g, "exchangeable")', common_errors, (-0.15,), "probit", (1, 5)),
    "long errors": ('errors(t | g, "ar1")', serial_errors, (0.9,), "probit", (1, 30)),
    "errors in groups": ('(1 | g) + errors(t | g, "ar1")', lambda d, a, r: a**2 * same(d, "g") + serial_errors(d, r), (1.2, 0.6), "probit", (1, 22)),  # noqa: E501
}
# fmt: on


def study(family):
    return Case("", intercepts(), (), "logit", family).simulate((40, 6))


def made(name, family=ONE, intercept=None):
    """A model from its estimates, with a unit's rows and their covariance."""
    terms, covariance, truth, link, shape = MODELS[name]
    case = Case(terms, covariance, tuple(truth), link, family)
    data = study(family)
    fixed = list(family.truth) if intercept is None else [intercept, 0.6]
    values = np.array([*fixed, *truth])
    return from_values(case.formula, data, link, values, len(fixed)), case.simulate(shape), case


def from_values(formula, data, link, values, p, vcov=None):
    schema = build_design(formula, data).schema
    terms = make_terms(schema.random)
    names = [f"{v.kind}({t.label}: {v.effect})" for t in terms for v in t.parameters]
    vcov = 1e-4 * (np.eye(len(values)) + 0.5) if vcov is None else vcov
    fixed = dict(zip(schema.coefficient_names, values[:p], strict=True))
    variances = dict(zip(names, values[p:], strict=True))
    return limen.from_estimates(formula, data.drop(columns="y"), fixed, variances, vcov, link)


def liabilities(case, unit, n=200_000):
    rng, covariance = np.random.default_rng(1), case.covariance(unit, *case.truth)
    errors = 0.0
    if case.link == "probit":
        covariance = covariance + np.eye(len(unit))
    else:
        errors = ERRORS[case.link].rvs(size=(n, len(unit)), random_state=rng)
    effects = rng.multivariate_normal(np.zeros(len(unit)), covariance, n, method="eigh")
    return case.family.predictor(case.family.truth, unit.x.to_numpy()) + effects - errors


def assert_simulated(table, hits):
    p = table.estimate.item()
    assert abs(hits.mean() - p) < 4 * np.sqrt(p * (1 - p) / len(hits)) + 1e-3 * min(p, 1 - p)
    assert table.conf_low.item() <= p <= table.conf_high.item()


def chance(fit, unit, event, **options):
    return limen.joint_probability(fit, unit, by=True, event=event, **options)


@pytest.mark.parametrize("name", MODELS)
def test_events_match_simulation(name):
    fit, unit, case = made(name)
    y = liabilities(case, unit, 100_000) > 0
    assert_simulated(chance(fit, unit, "any"), y.any(axis=1))
    assert_simulated(chance(fit, unit, "all"), y.all(axis=1))
    pattern = [1, None, 0, *[None] * (len(unit) - 3)]
    assert_simulated(chance(fit, unit, pattern), y[:, 0] & ~y[:, 2])


@pytest.mark.parametrize("name", ["intercept", "two groups", "series", "field", "negative errors"])
def test_ordered_events_match_simulation(name):
    fit, unit, case = made(name, Ordered())
    y = np.searchsorted(Ordered.truth[:3], liabilities(case, unit))
    assert_simulated(chance(fit, unit, "any", above=2), (y > 2).any(axis=1))
    assert_simulated(chance(fit, unit, "all", above=0), (y > 0).all(axis=1))
    pattern = [1, 3, 2, 0, 1, *[None] * (len(unit) - 5)]
    assert_simulated(chance(fit, unit, pattern), (y[:, :5] == pattern[:5]).all(axis=1))


@pytest.mark.parametrize(
    ("name", "family", "event"),
    [(name, ONE, "none") for name in MODELS]
    + [(name, Ordered(), [1, 3, 2, 0, 1]) for name in ("slope", "series", "negative errors")],
)
def test_standard_errors_match_differences(name, family, event):
    _, unit, case = made(name, family)
    data, p = study(family), len(family.truth)
    # With this covariance, the standard error is the derivative along one direction.
    axis = 0.01 * np.cos(np.arange(len(case.parameters)) * 2.0)

    def at(values):
        model = from_values(case.formula, data, case.link, values, p, np.outer(axis, axis))
        return chance(model, unit, event)

    up, here, down = (at(case.parameters + h * axis) for h in (2, 0, -2))
    slope = abs(np.log(up.estimate / down.estimate).item()) / 4
    assert (here.std_error / here.estimate).item() == pytest.approx(slope, rel=0.02, abs=2e-4)


@pytest.mark.parametrize("link", ERRORS)
@pytest.mark.parametrize("terms", ["(1 | g)", "ar1(t | g)", "exponential(east, north)"])
def test_rare_events_keep_their_digits(terms, link):
    """A series or a field of nearly endless reach is a random intercept."""
    case = Case(terms, intercepts(), (), link, ONE)
    data, unit = case.simulate((40, 6)), case.simulate((1, 7))
    unit["east"] += 1e-3 * unit.t
    rest = {"(": [], "a": [1 - 1e-13], "e": [1e6]}[terms[0]]
    start = -11.0 if link == "probit" else -30.0
    fit = from_values(case.formula, data, link, np.array([start, 0.6, 1.2, *rest]), 2)
    z = np.linspace(-30, 30, 6001)
    p = INVERSE_LINKS[link](start + 0.6 * unit.x.to_numpy() + 1.2 * z[:, None]).clip(max=1 - 1e-16)
    given = {"all": p.prod(axis=1), "any": -np.expm1(np.log1p(-p).sum(axis=1))}
    for event, each in given.items():
        expected = integrate.trapezoid(each * stats.norm.pdf(z), z)
        assert expected < 1e-9
        tolerance = 2e-3 if terms[0] == "e" else 1e-6
        assert chance(fit, unit, event).estimate.item() == pytest.approx(expected, tolerance, 0)


def test_a_rare_event_in_a_long_series_of_errors():
    fit, unit, _ = made("long errors", intercept=-9.0)
    unit = unit.assign(t=unit.t * 500)  # so far apart that they are independent
    expected = special.ndtr(-9 + 0.6 * unit.x).sum()
    assert chance(fit, unit, "any").estimate.item() == pytest.approx(expected, 1e-6, 0)


@pytest.mark.parametrize(
    ("name", "masses"), [("skew", oracle.skew_normal), ("mixture", oracle.two_normals)]
)
def test_effects_that_are_not_normal(name, masses):
    truth = (1.2, 0.5) if name == "skew" else (1.2, 0.3, 0.8)
    case = Case("(1 | g)", None, truth, "logit", Binomial(20), masses=masses)
    fit = limen.fit(case.formula, case.simulate((150, 3)), "logit", distribution=name)
    unit = case.simulate((2, 3), seed=1).assign(y=[1, 0, 1, 0, 0, 1])
    found = chance(fit, unit, list(unit.y))

    def expected(values):
        return np.exp(replace(case, family=ONE).loglik(unit, values))

    steps = 1e-4 * np.eye(len(fit.parameters))
    slope = np.array([expected(fit.parameters + h) - expected(fit.parameters - h) for h in steps])
    error = np.linalg.norm(slope / 2e-4 @ fit.covariance_root)
    assert found.estimate.item() == pytest.approx(expected(fit.parameters), rel=1e-4)
    assert found.std_error.item() == pytest.approx(error, rel=1e-2)


@pytest.fixture(scope="module")
def ohio():
    data = pd.read_csv("examples/ohio.csv")
    return data, limen.fit("resp ~ age + smoke + errors(age | id)", data)


def test_the_fitted_patterns_give_the_likelihood(ohio):
    data, fit = ohio
    seen, total = data.groupby("id").resp.agg(tuple), 0.0
    tables = {p: limen.joint_probability(fit, event=p) for p in itertools.product((0, 1), repeat=4)}
    for pattern, table in tables.items():
        total += np.log(table.estimate[(seen == pattern).to_numpy()]).sum()
    assert total == pytest.approx(fit.loglik, abs=1e-4)
    np.testing.assert_allclose(sum(table.estimate for table in tables.values()), 1, atol=1e-7)


def test_a_unit_of_one_row_has_its_prediction(ohio):
    data, fit = ohio
    columns = ["estimate", "std_error", "conf_low", "conf_high", "df"]
    found = limen.joint_probability(fit, data[:4], by=["id", "age"])[columns]
    np.testing.assert_allclose(found, limen.predictions(fit, data[:4])[columns], rtol=1e-6)


def test_missing_values_hypotheses_and_the_bootstrap(ohio):
    data = ohio[0]
    fit = limen.fit("resp ~ age + smoke + (1 | id)", data)
    new = pd.concat([data[:8], data[-4:]]).astype({"smoke": float})
    new.loc[1, "smoke"] = np.nan
    found = limen.joint_probability(fit, new)
    assert found.estimate.isna().tolist() == [True, False, False]
    gap = limen.joint_probability(fit, new[4:], hypothesis="b1 - b0 = 0")
    assert gap.estimate.item() == pytest.approx(found.estimate[2] - found.estimate[1])
    drawn = limen.joint_probability(fit, new[4:], interval="bootstrap", n_boot=60)
    np.testing.assert_allclose(drawn.std_error, found.std_error[1:], rtol=0.35)


def test_a_fitted_row_stands_for_all_its_trials():
    case = Case("(1 | g)", intercepts("g"), (0.8,), "logit", Binomial(3))
    data = case.simulate((30, 2))
    fit = limen.fit(case.formula, data, "logit")
    found = limen.joint_probability(fit, event="all")
    pd.testing.assert_frame_equal(
        found, limen.joint_probability(fit, pd.concat([data] * 3), event="all"), rtol=1e-6
    )
    assert set(found.n_outcomes) == {6}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {"event": "some"}, "event"),
        (lambda d: d, {"event": [1, 0]}, "2 values.*id = 0 has 4"),
        (lambda d: d, {"event": [1, 0, 2, 0]}, "value 2"),
        (lambda d: d, {"above": 0}, "ordered"),
        (lambda d: d, {"target": "specific"}, "population"),
        (lambda d: d.drop(columns="id"), {"by": True}, "no column 'id'"),
        (lambda d: d.assign(age=0), {}, "Rows 1 and . are the same outcome"),
    ],
)
def test_refusals_say_why(ohio, change, options, message):
    with pytest.raises(limen.LimenError, match=message):
        limen.joint_probability(ohio[1], change(ohio[0][:8]), **options)


def test_units_beyond_the_model_or_the_limits_are_refused():
    for name, shape, message in [
        ("negative errors", (1, 9), "9 rows cannot have"),
        ("field", (301, 1), "up to 300"),
    ]:
        unit = Case("", intercepts(), ()).simulate(shape)
        with pytest.raises(limen.LimenError, match=message):
            chance(made(name)[0], unit, "any")


@pytest.fixture(scope="module")
def several():
    rng, r = np.random.default_rng(0), [[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]
    data = pd.DataFrame({"x": rng.normal(size=400), "family": np.arange(400) // 2})
    z = rng.multivariate_normal(np.zeros(3), r, 400).T + 0.5 * data.x.to_numpy()
    data = data.assign(a=1 * (z[0] > 0), b=np.searchsorted([-0.5, 0.6], z[1]), c=1 * (z[2] > 0.4))
    fit = limen.fit("mvbind(a, ordered(b), c) ~ x", data)
    # Draws of the outcomes where x is one.
    value, r = dict(zip(fit.model.names, fit.parameters, strict=True)), np.eye(3)
    r[np.triu_indices(3, 1)] = r[np.tril_indices(3, -1)] = fit.parameters[-3:]
    z = rng.multivariate_normal([value[f"{k}:x"] for k in "abc"], r, 300_000).T
    b = np.searchsorted([value["b:0|1"], value["b:1|2"]], z[1])
    return data, fit, (z[0] + value["a:Intercept"] > 0, b, z[2] + value["c:Intercept"] > 0)


def test_the_outcomes_of_a_row_are_a_unit(several):
    data, fit, (a, b, c) = several
    for options, hits in [
        ({"event": {"c": 0, "b": 1}}, (b == 1) & ~c),
        ({"event": [1, 2, None]}, a & (b == 2)),
        ({"event": "any", "above": {"b": 1}}, a | (b > 1) | c),
        ({"event": "all", "above": {"b": 0}}, a & (b > 0) & c),
    ]:
        assert_simulated(limen.joint_probability(fit, {"x": [1.0]}, **options), hits)
    rows = limen.joint_probability(fit, event={"a": 1, "c": 1}).estimate.to_numpy()
    pairs = limen.joint_probability(fit, data, by="family", event={"a": 1, "c": 1}).estimate
    np.testing.assert_allclose(pairs, rows[::2] * rows[1::2])
    with pytest.raises(limen.LimenError, match=r"above=\{'b': 0\}"):
        limen.joint_probability(fit)


def test_the_matrices_between_outcomes(several):
    _, fit, draws = several
    table, pairs = limen.correlation_matrix(fit, {"x": [1.0]}), np.triu_indices(3, 1)
    np.testing.assert_allclose(table.loc["response", "estimate"], np.corrcoef(draws), atol=0.006)
    for name in ("estimate", "std_error"):
        own = table.loc["liability", name].to_numpy()[pairs]
        np.testing.assert_allclose(own, fit.variance_components[name], rtol=1e-4)

"""Analyses of ordered outcomes, against sums over a grid of effects and finite differences."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special
from studies import INVERSE_LINKS, graded

import limen

DATA = graded()
NOMINAL = "ordered(y) ~ x + nominal(treated) + (1 | g)"
NODES, MASSES = special.roots_hermitenorm(120)
MASSES = MASSES / MASSES.sum()
every_link = pytest.mark.parametrize("link", INVERSE_LINKS)


@functools.cache
def fitted(link="probit", formula=NOMINAL):
    return limen.fit(formula, DATA, link, vcov="model")


def passing(link, values, data):
    """P(Y > k | U) under NOMINAL, by row, threshold and node."""
    eta = values[3] * data.x.to_numpy()[:, None] + np.outer(data.treated, values[4:7]) - values[:3]
    return INVERSE_LINKS[link](eta[..., None] + values[7] * NODES)


def chances(link, values, data):
    """P(Y = k | U), by row, category and node."""
    return -np.diff(passing(link, values, data), axis=1, prepend=1.0, append=0.0)


def posterior(link, values):
    """The weight of each node in each group."""
    own = chances(link, values, DATA)[np.arange(len(DATA)), DATA.y - 1]
    weights = own.reshape(-1, 6, len(NODES)).prod(axis=1) * MASSES
    return weights / weights.sum(axis=1, keepdims=True)


def assert_delta(table, fit, function, rtol=1e-4):
    steps = 1e-5 * np.eye(len(fit.parameters))
    slopes = np.array([function(fit.parameters + h) - function(fit.parameters - h) for h in steps])
    variance = np.einsum("jn,jk,kn->n", slopes / 2e-5, fit.vcov, slopes / 2e-5)
    np.testing.assert_allclose(table.estimate, function(fit.parameters), rtol=rtol, atol=1e-8)
    np.testing.assert_allclose(table.std_error, np.sqrt(variance), rtol=10 * rtol)


@every_link
@pytest.mark.parametrize("cumulative", [False, True])
def test_predictions_by_row(link, cumulative):
    fit, new, exact = fitted(link), DATA[::60], passing if cumulative else chances
    table = limen.predictions(fit, new, cumulative=cumulative)
    assert table.category.tolist() == np.repeat([1, 2, 3, 4][: 4 - cumulative], 8).tolist()
    assert_delta(table, fit, lambda at: (exact(link, at, new) @ MASSES).T.ravel())
    np.testing.assert_allclose(fit.predict(new, cumulative=cumulative).T.ravel(), table.estimate)
    typical = limen.predictions(fit, new, target="typical", cumulative=cumulative)
    assert_delta(typical, fit, lambda at: exact(link, [*at[:7], 0.0], new)[..., 0].T.ravel())


@every_link
def test_averages_comparisons_and_slopes(link):
    fit, weights = fitted(link), 1.0 + DATA.t.to_numpy()

    def mean(at, **changes):
        each = chances(link, at, DATA.assign(**changes)) @ MASSES
        return np.average(each, axis=0, weights=weights)

    assert_delta(limen.avg_predictions(fit, weights=weights), fit, mean)
    table = limen.avg_comparisons(fit, "treated", comparison="ratio", weights=weights)
    assert_delta(table, fit, lambda at: mean(at, treated=1) / mean(at, treated=0))
    table = limen.avg_slopes(fit, "x", weights=weights)
    assert_delta(
        table, fit, lambda at: (mean(at, x=DATA.x + 1e-3) - mean(at, x=DATA.x - 1e-3)) / 2e-3
    )
    table = limen.avg_predictions(fit, weights=weights, hypothesis=[[1, 2, 3, 4]])
    assert_delta(table, fit, lambda at: mean(at)[None] @ [1, 2, 3, 4])


def test_groups_and_hypotheses_are_labelled_by_category():
    fit = fitted()
    table = limen.avg_comparisons(fit, "x", by="treated")
    assert list(table.columns[:4]) == ["term", "contrast", "category", "treated"]
    rows = limen.comparisons(fit, "x").groupby(["category", "treated"]).estimate.mean()
    np.testing.assert_allclose(table.estimate, rows)
    test = limen.avg_comparisons(fit, "x", by="treated", hypothesis="b7 - b0 = 0")
    assert "category=4, treated=1" in test.quantity.item()
    assert test.estimate.item() == pytest.approx(rows[4, 1] - rows[1, 0])
    assert limen.avg_comparisons(fit, "treated", joint=True).df_num.item() == 3


def test_a_dropped_row_keeps_its_place_and_the_users_categories():
    words = ["none", "mild", "moderate", "grave"]
    data = DATA.assign(y=pd.Categorical.from_codes(DATA.y - 1, words, True), x=DATA.x.shift())
    with pytest.warns(limen.LimenWarning, match="missing"):
        fit = limen.fit(NOMINAL, data)
    table = limen.predictions(fit)
    first = table[table.rowid == 0]
    assert first.category.tolist() == words and first.estimate.isna().all()
    np.testing.assert_allclose(fit.predict().T.ravel(), table.estimate)


@every_link
def test_specific_probabilities_average_over_the_posterior(link):
    fit, new = fitted(link), DATA[::30]
    weights, each = posterior(link, fit.parameters)[new.g], chances(link, fit.parameters, new)
    mean = np.einsum("nkq,nq->kn", each, weights)
    table = limen.predictions(fit, new, target="specific", exceedance=0.3)
    np.testing.assert_allclose(table.estimate, mean.ravel(), atol=3e-4)

    # Draws of the parameters, and then of the effect, show what the intervals cover.
    draws = np.random.default_rng(0).multivariate_normal(fit.parameters, fit.vcov, 60)
    inside, above = np.zeros((2, *mean.shape))
    low, high = (table[end].to_numpy().reshape(4, -1, 1) for end in ("conf_low", "conf_high"))
    for at in draws:
        each, weights = chances(link, at, new).swapaxes(0, 1), posterior(link, at)[new.g] / 60
        inside += (((low <= each) & (each <= high)) * weights).sum(axis=2)
        above += ((each > 0.3) * weights).sum(axis=2)
    assert (abs(inside.mean(axis=1) - 0.95) < 0.03).all() and inside.min() > 0.88
    assert np.abs(table.exceedance - above.ravel()).mean() < 0.03


def test_specific_averages_with_slopes_have_the_errors_of_a_normal_posterior():
    formula = "ordered(y) ~ x + treated + (1 + x | g)"
    fits = fitted("probit", formula), limen.fit(formula, DATA, vcov="model", method="propagation")
    one, two = (limen.avg_comparisons(fit, "x", by="g", target="specific") for fit in fits)
    np.testing.assert_allclose(one.estimate, two.estimate, atol=5e-3)
    assert np.median(abs(one.std_error / two.std_error - 1)) < 0.03


def test_narrow_and_remote_categories_keep_their_digits():
    cuts, new = [0.0, 1e-12, 3.0], pd.DataFrame({"x": [-40.0, 0.3, 40.0], "g": 0})
    formula = "ordered(y, levels=[1, 2, 3, 4]) ~ x + (1 | g)"
    model = limen.from_estimates(formula, new, [1.0], {"g": 1.0}, link="probit", thresholds=cuts)
    z = (new.x.to_numpy() - np.c_[cuts]) / np.sqrt(2)
    narrow = 1e-12 * np.exp(-z[0] * z[1] / 2) / np.sqrt(4 * np.pi)
    side = np.sign(z[1])
    wide = side * (special.ndtr(-side * z[2]) - special.ndtr(-side * z[1]))
    expected = np.column_stack([special.ndtr(-z[0]), narrow, wide, special.ndtr(z[2])])
    np.testing.assert_allclose(model.predict(), expected, rtol=1e-11)


def test_rows_at_which_thresholds_cross_are_refused():
    formula = "ordered(y) ~ nominal(x)"
    values = {"x[1|2]": 0.5, "x[2|3]": 0.5, "x[3|4]": 0.7}
    model = limen.from_estimates(
        formula, DATA, values, None, np.eye(6), "probit", thresholds=[-1, 0, 1]
    )
    for analysis in (
        lambda: model.predict({"x": [0, 6]}),
        lambda: limen.avg_predictions(model, {"x": [0, 6]}, cumulative=True),
        lambda: limen.avg_comparisons(model, {"x": [0, 6]}),
    ):
        with pytest.raises(limen.LimenError, match=r"'2\|3' and '3\|4' cross.*category '3'"):
            analysis()


def score_correlation(one, two):
    """From two outcomes' chances, by category and node."""
    table = (one * MASSES) @ two.T
    covariance = np.cov(np.indices(table.shape).reshape(2, -1), aweights=table.ravel())
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@every_link
def test_the_response_correlation_is_that_of_the_scores(link):
    fit, pair = fitted(link), pd.DataFrame({"x": [-1.0, 0.7], "treated": [0, 1], "g": 0})
    table = limen.correlations(fit, pair[:1], pair[1:]).query("scale == 'response'")
    assert_delta(table, fit, lambda at: np.array([score_correlation(*chances(link, at, pair))]))
    # The most that two margins allow comes from one uniform variable for both.
    uniform = (np.arange(200_000) + 0.5) / 200_000
    one, two = (uniform[:, None] < passing(link, fit.parameters, pair)[:, None] @ MASSES).sum(
        axis=2
    )
    bounds = [np.corrcoef(one, other)[0, 1] for other in (two[::-1], two)]
    np.testing.assert_allclose(
        table[["attainable_low", "attainable_high"]].iloc[0], bounds, atol=1e-4
    )


def test_the_icc_is_at_the_average_probabilities_or_at_those_given(tmp_path):
    fit = fitted()

    def correlation(at, above=None):
        above = (passing("probit", at, DATA) @ MASSES).mean(axis=0) if above is None else above
        eta = special.ndtri(above)[:, None] * np.hypot(1, at[7]) + at[7] * NODES
        each = -np.diff(special.ndtr(eta), axis=0, prepend=1.0, append=0.0)
        return np.array([score_correlation(each, each)])

    fit.save(tmp_path / "m.limen")
    for model in (fit, limen.load(tmp_path / "m.limen")):
        assert_delta(limen.icc(model)[1:], fit, correlation)
    given = limen.icc(fit, probability=[0.7, 0.1, 0.1, 0.1])[1:]
    assert_delta(given, fit, lambda at: correlation(at, [0.3, 0.2, 0.1]))
    for wrong in (0.3, [0.5, 0.5], [0.3] * 4):
        with pytest.raises(limen.LimenError, match="each of the 4 categories"):
            limen.icc(fit, probability=wrong)


def test_the_correlogram_averages_the_pairs():
    fit = fitted()
    row = limen.correlogram(fit, "g").query("scale == 'response'").iloc[0]
    each, scores = chances("probit", fit.parameters, DATA), np.arange(1, 5)
    mean, square = (each @ MASSES @ scores**k for k in (1, 2))
    residual = ((DATA.y - mean) / np.sqrt(square - mean**2)).to_numpy()
    pairs = [(i, j) for j in range(len(DATA)) for i in range(j - j % 6, j)]
    assert row.observed == pytest.approx(np.mean([residual[i] * residual[j] for i, j in pairs]))
    assert row.estimate == pytest.approx(
        np.mean([score_correlation(each[i], each[j]) for i, j in pairs])
    )


@every_link
def test_marginal_coefficients_project_over_all_thresholds(link):
    fit, cuts = fitted(link), np.tile(np.eye(3), (len(DATA), 1))
    x, treated = (np.repeat(DATA[[name]].to_numpy(), 3, axis=0) for name in ("x", "treated"))
    design = np.hstack([-cuts, x, treated * cuts])

    def projected(at):
        marginal = fit.model.link.quantile((passing(link, at, DATA) @ MASSES).ravel())
        return np.linalg.lstsq(design, marginal)[0]

    assert_delta(limen.marginal_coefficients(fit), fit, projected)


def test_bootstrap_intervals_are_near_the_delta_methods():
    fit = fitted()
    delta = limen.avg_comparisons(fit, "x")
    refits = limen.bootstrap(fit, 150, n_jobs=1)
    table = limen.avg_comparisons(fit, "x", interval=refits)
    np.testing.assert_allclose(table.std_error, delta.std_error, rtol=0.25)
    assert limen.icc(fit, interval=refits).std_error[1] == pytest.approx(
        limen.icc(fit).std_error[1], rel=0.25
    )

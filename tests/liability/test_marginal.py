from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

from limen import LimenError, conditional_predictor, marginal_predictor, marginal_probability

REFERENCE = Path(__file__).parents[1] / "reference"
every_link = pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])


@pytest.mark.parametrize(
    ("eta", "variance", "predictor", "marginal", "at_zero"),
    [
        (0.8, 0.36, 0.6860, 0.7536, 0.7881),
        (-0.5, 0.64, -0.3904, 0.3481, 0.3085),
        (0.4, 0.64, 0.3123, 0.6226, 0.6554),
        (1.2, 1.25, 0.8, 0.7881, 0.8849),
        (0.3, 0.44, 0.25, 0.5987, 0.6179),
    ],
)
def test_worked_examples(eta, variance, predictor, marginal, at_zero):
    assert round(marginal_predictor(eta, variance=variance), 4) == predictor
    assert round(marginal_probability(eta, variance=variance), 4) == marginal
    assert round(marginal_probability(eta, variance=0), 4) == at_zero


def test_marginal_and_conditional_risk_differences():
    assert np.ptp(marginal_probability([-0.5, 0.4], variance=0.64)) == approx(0.2745, abs=5e-5)
    assert np.ptp(marginal_probability([-0.5, 0.4], variance=0)) == approx(0.3469, abs=5e-5)


def test_probit_coefficients_shrink_by_one_factor():
    change = np.diff(marginal_predictor(-0.5 + 0.9 * np.arange(4), variance=0.64))
    assert_allclose(change, 0.9 / np.sqrt(1.64))


def test_an_effect_that_covaries_with_the_error_needs_twice_the_covariance():
    effect, error = (
        np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 10**5).T
    )
    observed = np.mean(0.8 + effect + error > 0)
    assert observed == approx(marginal_probability(0.8, variance=1 + 2 * 0.5), abs=0.005)
    assert abs(observed - marginal_probability(0.8, variance=1)) > 0.025


def test_probit_average_is_closer_to_one_half():
    eta = np.linspace(-4, 4, 40)
    assert (abs(marginal_probability(eta, sd=0.6) - 0.5) < abs(special.ndtr(eta) - 0.5)).all()


def test_reference_table():
    for link, rows in pd.read_csv(REFERENCE / "marginal_probability.csv").groupby("link"):
        found = marginal_probability(rows.eta, variance=rows.variance, link=link)
        assert_allclose(found, rows.probability, rtol=1e-10)


@every_link
def test_monotone_and_invertible(link):
    eta, variance = np.linspace(-20, 2, 221), np.array([[0], [0.3], [5], [200]])
    p = marginal_probability(eta, variance=variance, link=link)
    assert (np.diff(p) > 0).all()
    assert_allclose(conditional_predictor(p, variance=variance, link=link) - eta, 0, atol=1e-10)
    predictor = marginal_predictor(eta, variance=variance, link=link)
    assert_allclose(marginal_probability(predictor, variance=0, link=link), p, rtol=1e-12)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_predictor_of_a_rare_event_gains_half_the_variance(link):
    eta, variance = np.array([-300, -700, -800, -5000.0]), np.array([[1e-12], [2], [100]])
    found = marginal_predictor(eta, variance=variance, link=link)
    assert_allclose(found, eta + variance / 2, rtol=1e-12)


@pytest.mark.parametrize(
    ("eta", "variance"), [(4, 0.1), (7, 1e-4), (12, 0.01), (60, 1), (900, 400)]
)
def test_cloglog_predictor_where_the_probability_rounds_to_one(eta, variance):
    z = np.arange(-100, 10, 2.0**-10)
    terms = stats.norm.logpdf(z) - np.exp(np.minimum(eta + np.sqrt(variance) * z, 700))
    expected = np.log(-special.logsumexp(terms, b=2.0**-10))
    assert marginal_predictor(eta, variance=variance, link="cloglog") == approx(expected, rel=1e-10)


@every_link
@pytest.mark.parametrize(
    "function", [marginal_probability, marginal_predictor, conditional_predictor]
)
def test_scalars_sd_and_missing_values(function, link):
    value = function(0.3, sd=2, link=link)
    assert type(value) is float
    assert value == function(0.3, variance=4, link=link)
    found = function(pd.Series([0.3, None, 0.3], dtype="Float64"), sd=[2, 2, np.nan], link=link)
    assert_allclose(found, [value, np.nan, np.nan])


@pytest.mark.parametrize(
    ("eta", "options", "message"),
    [
        (0, {}, "exactly one of variance= and sd=; got neither"),
        (0, {"variance": 4, "sd": 2}, "both variance=4 and sd=2"),
        (0, {"variance": -0.5}, "variance is -0.5; it must be finite and 0 or more"),
        (0, {"sd": [1, np.nan, -2]}, r"sd\[2\] is -2"),
        (0, {"variance": np.inf}, "variance is inf"),
        ("high", {"sd": 1}, "eta is 'high'"),
        (1j, {"sd": 1}, "real number"),
        ([1, 2], {"sd": [1, 2, 3]}, r"eta \(2,\), variance \(3,\)"),
    ],
)
def test_bad_input(eta, options, message):
    with pytest.raises(LimenError, match=message):
        marginal_probability(eta, **options)


def test_probability_out_of_range():
    with pytest.raises(LimenError, match="probability is 75; it must be between 0 and 1"):
        conditional_predictor(75, variance=1)

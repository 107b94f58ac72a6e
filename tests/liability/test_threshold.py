from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.special import ndtr

from limen import (
    LimenError,
    LimenWarning,
    bivariate_normal_cdf,
    correlation_bounds,
    liability_correlation,
    marginal_probability,
    pair,
    response_correlation,
)
from limen.liability.cells import normal_cells

REFERENCE = Path(__file__).parents[1] / "reference"
NODES, WEIGHTS = np.polynomial.legendre.leggauss(20)


def hard_cases(size, seed):
    """Far tails, a near b or -b, and r near 0 or either end."""
    g = np.random.default_rng(seed)
    a, b = g.normal(size=(2, size)) * g.choice([1e-6, 0.1, 1, 3, 3, 3, 8], (2, size))
    twin = g.choice([-1, 1], size) * (a + g.normal(size=size) * 10 ** g.uniform(-9, 0, size))
    small = 10 ** g.uniform([[-12], [-15], [-4.5]], [[0], [0], [-2]], (3, size))
    r = np.choose(g.integers(0, 4, size), [g.random(size), small[0], 1 - small[1], 1 - small[2]])
    return a, np.where(g.random(size) < 0.5, twin, b), g.choice([-1, 1], size) * r


def integral(f, edges):
    half = np.diff(edges)[:, None] / 2
    return (f(edges[:-1, None] + half * (1 + NODES)) * half * WEIGHTS).sum()


def density_in_r(a, b):
    """The bivariate density as an integrand over arctanh(r)."""

    def density(y):
        form = (a + b) ** 2 * (1 + np.exp(-2 * y)) + (a - b) ** 2 * (1 + np.exp(2 * y))
        return np.exp(-form / 8) / np.cosh(y) / (2 * np.pi)

    return density


def plackett(a, b, r):
    """The lower Frechet bound plus the density's integral from -1 to r: all terms are positive."""
    depths = np.r_[0, np.geomspace(1e-4, 0.5, 20), np.arange(0.6, 50, 0.15)]
    low, high = -max(a, b), min(a, b)
    bound = ndtr(high) - ndtr(low) if high > low else 0
    if 0 < high - low < 0.1:
        bound = integral(lambda x: np.exp(-x * x / 2), np.array([low, high])) / np.sqrt(2 * np.pi)
    return bound + integral(density_in_r(a, b), np.arctanh(r) - depths[::-1])


def worst_errors(size, seed):
    a, b, r = hard_cases(size, seed)
    expected = [
        [plackett(s * x, t * y, s * t * z) for s in (1, -1) for t in (1, -1)]
        + [integral(density_in_r(x, y), np.linspace(0, np.arctanh(z), 150))]
        for x, y, z in zip(a, b, r, strict=True)
    ]
    expected = np.array(expected).T
    return (np.abs(normal_cells(a, b, r) - expected) / (np.abs(expected) + 1e-280)).max(axis=1)


def test_reference_table():
    rows = pd.read_csv(REFERENCE / "bivariate_normal.csv")
    assert_allclose(bivariate_normal_cdf(rows.a, rows.b, rows.r), rows.joint, rtol=1e-10)
    found = pair(rows.a, rows.b, sd1=0, sd2=0, field_correlation=0, error_correlation=rows.r)
    assert_allclose(found.joint, rows.joint, rtol=1e-10)
    assert_allclose(found.covariance, rows.covariance, rtol=1e-10)
    assert_allclose(found.response_correlation, rows.correlation, rtol=1e-10)
    rows = rows[(rows.a < 3) & (rows.b < 3)]
    found = response_correlation(rows.p1, rows.p2, liability_correlation=rows.r)
    assert_allclose(found, rows.correlation, rtol=1e-10)


def test_every_cell_and_the_covariance_on_hard_cases():
    assert worst_errors(1500, seed=0).max() < 2e-11


def test_exact_cases():
    a, b, _ = hard_cases(1000, seed=1)
    p1, p2 = marginal_probability([a, b], variance=0)
    assert_array_equal(bivariate_normal_cdf(a, b, 0), p1 * p2)
    assert_allclose(bivariate_normal_cdf(a, b, 1), np.minimum(p1, p2), rtol=1e-14)
    assert_allclose(bivariate_normal_cdf(a, b, -1), np.maximum(p1 + p2 - 1, 0), atol=1e-15)
    assert_array_equal(bivariate_normal_cdf(a, -a, -1), 0)
    assert bivariate_normal_cdf(0, 0, [-1, 0, 1]).tolist() == [0, 0.25, 0.5]
    for r in (-1, -0.99999, -0.3, 0, 0.7, 0.99999, 1):
        assert_array_equal(bivariate_normal_cdf(a, np.inf, r), p1)
        assert_array_equal(bivariate_normal_cdf(-np.inf, b, r), 0)
        assert bivariate_normal_cdf(np.inf, [np.inf, -np.inf], r).tolist() == [1, 0]
    assert np.isnan(bivariate_normal_cdf([np.nan, 0, 0], [0, np.nan, 0], [0, 1, np.nan])).all()


def test_symmetry_bounds_and_monotonicity():
    a, b, r = hard_cases(50_000, seed=2)
    joint, (p1, p2) = bivariate_normal_cdf(a, b, r), marginal_probability([a, b], variance=0)
    assert_allclose(bivariate_normal_cdf(b, a, r), joint, rtol=1e-12)
    assert (joint <= np.minimum(p1, p2)).all()
    assert (joint >= np.maximum(p1 + p2 - 1 - 3e-16, 0)).all()
    assert (bivariate_normal_cdf(a + 0.01, b, r) >= joint * (1 - 1e-12)).all()
    assert (bivariate_normal_cdf(a, b, np.minimum(r + 0.01, 1)) >= joint * (1 - 1e-12)).all()


def test_arcsine_law_holds_at_one_half_only():
    r = np.linspace(-1, 1, 81)
    assert_allclose(bivariate_normal_cdf(0, 0, r), 0.25 + np.arcsin(r) / (2 * np.pi), atol=1e-14)
    found = response_correlation(0.5, 0.5, liability_correlation=r)
    assert_allclose(found, 2 * np.arcsin(r) / np.pi, rtol=1e-12)
    p = np.array([0.5, 0.3, 0.1, 0.01, 1e-4])
    falling = response_correlation(p, p, liability_correlation=0.5)
    assert (np.diff(falling) < -0.005).all()
    assert falling[-1] < 0.03


def test_flipping_both_outcomes_changes_nothing_and_one_changes_the_sign():
    p1, p2, r = 2.0 ** -np.arange(1, 50), 2.0**-20, np.linspace(-0.9, 0.9, 49)
    found = response_correlation(p1, p2, liability_correlation=r)
    assert_allclose(
        response_correlation(1 - p1, 1 - p2, liability_correlation=r), found, rtol=1e-12
    )
    assert_allclose(response_correlation(p1, 1 - p2, liability_correlation=-r), -found, rtol=1e-12)


def test_bounds_are_frechets_and_are_attained():
    p1, p2 = np.random.default_rng(3).uniform(0.03, 0.97, (2, 2000))
    joint = np.array([np.maximum(p1 + p2 - 1, 0), np.minimum(p1, p2)])
    by_hand = (joint - p1 * p2) / np.sqrt(p1 * (1 - p1) * p2 * (1 - p2))
    bounds, ends = correlation_bounds(p1, p2), np.array([[-1], [1]])
    assert_allclose(bounds, by_hand, rtol=1e-10)
    assert_array_equal(response_correlation(p1, p2, liability_correlation=ends), bounds)
    assert (liability_correlation(p1, p2, response_correlation=bounds) == ends).all()
    assert (liability_correlation(p1, p2, response_correlation=by_hand) == ends).all()


def test_round_trips():
    g = np.random.default_rng(4)
    p1, p2 = ndtr(g.uniform(-7, 5, (2, 5000)))
    low, high = correlation_bounds(p1, p2)
    target = np.where(g.random(5000) < 0.5, low, high) * g.random(5000) ** 4
    r = liability_correlation(p1, p2, response_correlation=target)
    assert_allclose(response_correlation(p1, p2, liability_correlation=r), target, rtol=1e-10)
    for r in (-0.999999, -1e-12, 0, 0.4, 0.999999):
        found = response_correlation(0.5, 0.5, liability_correlation=r)
        assert liability_correlation(0.5, 0.5, response_correlation=found) == approx(r, rel=1e-11)


def test_constant_margin_is_nan_with_a_warning():
    with pytest.warns(LimenWarning, match="exactly 0 or 1"):
        found = response_correlation([0, 0.5, 1], 0.5, liability_correlation=0.5)
    assert_allclose(found, [np.nan, 1 / 3, np.nan])
    with pytest.warns(LimenWarning):
        assert np.isnan(liability_correlation(0, 0.5, response_correlation=0))
    with pytest.warns(LimenWarning):
        assert np.isnan(correlation_bounds(1, 0.5)).all()
    assert np.isnan(
        liability_correlation([np.nan, 0.5], 0.5, response_correlation=[0, np.nan])
    ).all()


def test_bad_input():
    with pytest.raises(LimenError, match=r"is 0\.5, .* between -0\.333333 and 0\.333333"):
        liability_correlation(0.1, 0.5, response_correlation=0.5)
    with pytest.raises(LimenError, match=r"r is 1\.2; it must be between -1 and 1"):
        bivariate_normal_cdf(0, 0, 1.2)
    with pytest.raises(LimenError, match=r"p2\[1\] is -0\.1; it must be between 0 and 1"):
        response_correlation(0.5, [0.2, -0.1], liability_correlation=0)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, special, stats

from limen import (
    LimenError,
    LimenWarning,
    bivariate_normal_cdf,
    simulate_binary,
    tetrachoric,
    tetrachoric_matrix,
)

TABLES = [[[40, 20], [20, 40]], [[900, 30], [60, 10]], [[3, 14], [25, 2]], [[10**6, 40], [70, 1]]]


def cells(a, b, r):
    first, second = np.array([[1], [-1]]), np.array([1, -1])
    return bivariate_normal_cdf(first * a, second * b, first * second * r)


def thresholds(table):
    return special.ndtri(np.array([np.sum(table[0]), np.sum(table, 0)[0]]) / np.sum(table))


def profile_deviance(table, r):
    def deviance(cuts):
        return 2 * special.rel_entr(table, np.sum(table) * cells(*cuts, r)).sum()

    options = {"xatol": 1e-7, "fatol": 1e-8}
    return optimize.minimize(deviance, thresholds(table), method="Nelder-Mead", options=options).fun


def test_even_margins_follow_the_sine_law():
    assert tetrachoric([[45, 5], [5, 45]]).estimate == approx(np.sin(np.pi / 2 * 0.8), rel=1e-12)
    assert tetrachoric([[2, 4], [3, 6]]).estimate == 0


@pytest.mark.parametrize("table", TABLES)
def test_estimate_error_and_interval_are_the_likelihoods(table):
    found = tetrachoric(table, conf_level=0.9)
    point = np.array([*thresholds(table), found.estimate])
    assert_allclose(cells(*point) * np.sum(table), table, rtol=1e-9)
    scores = np.array(
        [np.log(cells(*point + h) / cells(*point - h)).ravel() / 2e-5 for h in 1e-5 * np.eye(3)]
    )
    covariance = np.linalg.inv(scores * np.ravel(table) @ scores.T)
    assert found.std_error == approx(np.sqrt(covariance[2, 2]), rel=1e-6)
    assert found.conf_low < found.estimate < found.conf_high
    for limit in (found.conf_low, found.conf_high):
        assert profile_deviance(table, limit) == approx(stats.chi2.ppf(0.9, 1), abs=1e-5)


@pytest.mark.parametrize("table", [[[30, 0], [10, 20]], [[5, 0], [0, 7]], [[1, 0], [500, 3]]])
def test_empty_cell_gives_the_boundary_and_a_one_sided_interval(table):
    found, mirrored = tetrachoric(table), tetrachoric(table[::-1])
    assert (found.estimate, found.conf_high, mirrored.estimate, mirrored.conf_low) == (1, 1, -1, -1)
    assert mirrored.conf_high == approx(-found.conf_low)
    assert profile_deviance(table, found.conf_low) == approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    assert np.isnan(found.std_error)


def test_empty_margin():
    with pytest.warns(LimenWarning, match="does not vary"):
        assert np.isnan(tetrachoric([[0, 0], [4, 5]]).estimate)


def test_matrix_recovers_the_truth_and_uses_complete_pairs():
    truth = np.array([[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]])
    draws = simulate_binary(50_000, [0.2, 0.5, 0.7], liability_correlation=truth, seed=0)
    assert_allclose(tetrachoric_matrix(draws), truth, atol=0.025)
    frame = pd.DataFrame(draws, columns=list("xyz")).astype({"x": "boolean", "y": float})
    frame.loc[:999, "x"], frame.loc[500:2999, "y"] = pd.NA, np.nan
    found = tetrachoric_matrix(frame)
    for one, other in ("xy", "xz", "zy"):
        table = pd.crosstab(frame[one], frame[other])
        assert found.loc[one, other] == approx(tetrachoric(table).estimate)


def test_constant_column_is_named():
    with pytest.warns(LimenWarning, match="of 'z' are undefined"):
        found = tetrachoric_matrix({"x": [0, 1, 1], "y": [0, 1, 0], "z": [1, 1, 1]})
    assert found.loc["x", "y"] == 1
    assert found["z"].isna().all()


def test_bad_input():
    with pytest.raises(LimenError, match=r"table\[0, 1\] is -2"):
        tetrachoric([[1, -2], [3, 4]])
    with pytest.raises(LimenError, match=r"shape \(3, 3\)"):
        tetrachoric(np.ones((3, 3)))
    with pytest.raises(LimenError, match="conf_level is 95"):
        tetrachoric(np.ones((2, 2)), conf_level=95)
    with pytest.raises(LimenError, match="Column 'y' holds 2"):
        tetrachoric_matrix({"x": [0, 1], "y": [1, 2]})


def test_matrix_counts_many_rows_exactly_whatever_the_column_types():
    g = np.random.default_rng(0)
    x = g.random(1_500_000) < 0.7
    y = pd.array(x ^ (g.random(len(x)) < 0.2), dtype="boolean")
    y[::3] = None
    frame = pd.DataFrame({"x": x, "y": y, "z": pd.Categorical(x.astype(int))})
    expected = tetrachoric(pd.crosstab(frame.x, frame.y)).estimate
    assert_allclose(tetrachoric_matrix(frame)["y"], [expected, 1, expected], rtol=1e-12)

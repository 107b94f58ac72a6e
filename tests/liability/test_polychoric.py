import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, special, stats

from limen import (
    LimenError,
    LimenWarning,
    polychoric,
    polychoric_matrix,
    simulate_ordered,
    tetrachoric,
    tetrachoric_matrix,
)

NODES, WEIGHTS = np.polynomial.legendre.leggauss(300)
TABLES = [
    [[30, 15, 5], [15, 30, 15], [5, 15, 30]],
    [[2, 9, 30, 11], [14, 8, 0, 1]],
    [[50, 3, 0], [4, 40, 2], [1, 0, 9], [0, 1, 3]],
]


def deviance(table, cuts, r):
    """By integrating, in logs, the columns' conditional probabilities across each row."""
    table = np.array(table, dtype=float)
    a, b = (np.r_[-9, part, 9] for part in np.split(cuts, [len(table) - 1]))
    half = np.diff(a)[:, None] / 2
    x = a[:-1, None] + half * (1 + NODES)
    z = (np.r_[-np.inf, b[1:-1], np.inf][:, None, None] - r * x) / np.sqrt(1 - r * r)
    low, high = special.log_ndtr([np.minimum(z[:-1], -z[1:]), np.minimum(z[1:], -z[:-1])])
    given = high + np.log1p(-np.exp(low - high))
    log_p = special.logsumexp(given - x * x / 2, b=half * WEIGHTS / np.sqrt(2 * np.pi), axis=-1).T
    return 2 * (special.xlogy(table, table / table.sum()) - table * log_p).sum()


def profile(table, r):
    margins = [np.sum(table, axis).cumsum()[:-1] / np.sum(table) for axis in (1, 0)]
    start = special.ndtri(np.concatenate(margins))
    options = {"hess_inv0": np.eye(len(start)) / np.sum(table) / 10}
    return optimize.minimize(lambda cuts: deviance(table, cuts, r), start, options=options).fun


@pytest.mark.parametrize("table", TABLES)
def test_estimate_error_and_interval_are_the_likelihoods(table):
    found = polychoric(table, conf_level=0.9)
    step = 0.01 * found.std_error
    left, least, right = (profile(table, found.estimate + h) for h in (-step, 0, step))
    assert (right - left) / 0.02 == approx(0, abs=1e-4)
    assert (left + right - 2 * least) / 0.01**2 == approx(2, rel=1e-3)
    for limit in (found.conf_low, found.conf_high):
        assert profile(table, limit) - least == approx(stats.chi2.ppf(0.9, 1), abs=1e-5)
    assert polychoric(np.transpose(table)[::-1]).estimate == approx(-found.estimate, rel=1e-10)


@pytest.mark.parametrize("turn", [1, -1])
def test_an_outlier_whose_probability_underflows(turn):
    table = np.diag([1e5, 3e6, 1e5])
    table[0, 2] = 1
    found = polychoric(table[::turn])
    assert (2 * 1.86) ** 2 / (2 * (1 - found.estimate**2)) > 800  # the cell's -log probability
    least = profile(table[::turn], found.estimate)
    for limit in (found.conf_low, found.conf_high):
        assert profile(table[::turn], limit) - least == approx(stats.chi2.ppf(0.95, 1), abs=1e-2)


def test_a_staircase_gives_the_boundary():
    table = [[9, 4, 0], [0, 7, 0], [0, 2, 5]]
    found, mirrored = polychoric(table), polychoric(table[::-1])
    assert (found.estimate, found.conf_high, mirrored.estimate, mirrored.conf_low) == (1, 1, -1, -1)
    assert profile(table, found.conf_low) == approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    assert np.isnan(found.std_error)


def test_empty_categories_are_ignored():
    assert vars(polychoric([[9, 0, 3], [0, 0, 0], [2, 0, 7]])) == vars(
        tetrachoric([[9, 3], [2, 7]])
    )
    with pytest.warns(LimenWarning, match="does not vary"):
        assert np.isnan(polychoric([[0, 0, 0], [4, 5, 6]]).estimate)


def test_matrix_recovers_the_truth_and_uses_complete_pairs():
    truth = np.array([[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]])
    p = [[0.1, 0.2, 0.3, 0.4], [0.7, 0.3], [0.5, 0.4, 0.1]]
    draws = simulate_ordered(50_000, p, liability_correlation=truth, seed=0)
    assert_allclose(polychoric_matrix(draws), truth, atol=0.02)
    assert_allclose(polychoric_matrix(draws > 0), tetrachoric_matrix(draws > 0), rtol=1e-12)
    frame = pd.DataFrame(draws, columns=list("xyz")).astype({"x": "Int64", "y": float})
    frame.loc[frame.x == 1, "y"], frame.loc[:999, "x"] = np.nan, pd.NA
    found = polychoric_matrix(frame)
    for one, other in ("xy", "xz", "zy"):
        table = pd.crosstab(frame[one], frame[other])
        assert found.loc[one, other] == approx(polychoric(table).estimate, rel=1e-9)


def test_order_is_stated_and_never_alphabetical(tmp_path):
    y = simulate_ordered(300, [[0.3, 0.4, 0.3]] * 2, liability_correlation=0.6, seed=1)
    expected, names = polychoric_matrix(y).iloc[0, 1], ["low", "medium", "high"]
    frame = pd.DataFrame({"x": pd.Categorical.from_codes(y[:, 0], names, True), "y": 5 * y[:, 1]})
    frame.to_stata(tmp_path / "labelled.dta", write_index=False)
    for data in (frame, frame.astype({"y": str}), tmp_path / "labelled.dta"):
        assert polychoric_matrix(data).iloc[0, 1] == approx(expected)
    assert polychoric(pd.crosstab(frame.x, frame.y)).estimate == approx(expected)
    for text in (frame.x.astype(str), frame.x.astype(str).astype("category")):
        with pytest.raises(LimenError, match="'x' holds text"):
            polychoric_matrix(frame.assign(x=text))
        with pytest.raises(LimenError, match="alphabetical order: high, low, medium"):
            polychoric(pd.crosstab(text, frame.y))
    with pytest.raises(LimenError, match="margins=True"):
        polychoric(pd.crosstab(*y.T, margins=True))


def test_columns_that_cannot_be_used():
    with pytest.warns(LimenWarning, match="of 'z', 'w' are undefined"):
        found = polychoric_matrix(
            {"x": [0, 1, 2], "z": [1, 1, 1], "w": pd.Categorical([None] * 3, ["a"])}
        )
    assert found.notna().sum().tolist() == [1, 0, 0]
    with pytest.raises(LimenError, match="'id' has 500 distinct values"):
        polychoric_matrix({"id": range(500)})
    with pytest.raises(LimenError, match=r"shape \(3,\)"):
        polychoric([1, 2, 3])

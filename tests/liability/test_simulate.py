import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from limen import (
    LimenError,
    LimenWarning,
    correlation_bounds,
    liability_correlation,
    response_correlation,
    simulate_binary,
    simulate_ordered,
)

P = np.array([0.1, 0.4, 0.75])
TARGET = np.array([[1, 0.25, -0.2], [0.25, 1, 0.1], [-0.2, 0.1, 1]])


def test_margins_and_response_correlations_are_met():
    y = simulate_binary(300_000, P, response_correlation=TARGET, seed=0)
    assert y.shape == (300_000, 3)
    assert_allclose(y.mean(axis=0), P, atol=0.003)
    assert_allclose(np.corrcoef(y.T), TARGET, atol=0.007)


def test_liability_correlations_are_translated():
    y = simulate_binary(300_000, P, liability_correlation=TARGET, seed=1)
    expected = response_correlation(P[:, None], P, liability_correlation=TARGET)
    assert_allclose(np.corrcoef(y.T), expected, atol=0.007)


def test_seed_decides_the_draw():
    first, again, other = (
        simulate_binary(50, P, response_correlation=0.1, seed=s) for s in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).any()


def test_targets_on_the_bounds_are_accepted():
    low, high = correlation_bounds(0.2, 0.6)
    y = simulate_binary(20_000, [0.2, 0.6], response_correlation=high, seed=0)
    assert (y[:, 0] <= y[:, 1]).all()
    y = simulate_binary(20_000, [0.2, 0.6], response_correlation=low, seed=0)
    assert y.sum(axis=1).max() == 1


def test_constant_outcomes_and_no_rows():
    assert (simulate_binary(99, [0, 1], response_correlation=0) == [0, 1]).all()
    assert simulate_binary(0, P, liability_correlation=0).shape == (0, 3)


@pytest.mark.parametrize(
    ("n", "p", "options", "message"),
    [
        (9, [0.1, 0.5], {"response_correlation": 0.5}, r"\[0, 1\] is 0.5, .* and 0.333333"),
        (9, [0.5] * 3, {"response_correlation": -0.4}, "smallest eigenvalue -0.17557"),
        (9, [0.5] * 3, {"liability_correlation": -0.6}, "smallest eigenvalue -0.2,"),
        (9, [0, 0.5], {"response_correlation": 0.1}, "between 0 and 0"),
        (9, P, {}, "got neither"),
        (9, P, {"response_correlation": 0, "liability_correlation": 0}, "got both"),
        (9, P, {"response_correlation": np.eye(2)}, r"need \(3, 3\)"),
        (9, P, {"response_correlation": np.eye(3) / 2}, "1 on its diagonal"),
        (9, P, {"response_correlation": np.nan}, "is nan"),
        (9, P, {"response_correlation": 0, "seed": -1}, "seed is -1"),
        (9, [0.5, 1.5], {"response_correlation": 0}, r"p\[1\] is 1.5"),
        (2.5, P, {"response_correlation": 0}, "n is 2.5"),
        (10**15, P, {"response_correlation": 0}, "memory"),
    ],
)
def test_bad_input(n, p, options, message):
    with pytest.raises(LimenError, match=message):
        simulate_binary(n, p, **options)


CATEGORIES = [[0.1, 0.2, 0.3, 0.4], [0.7, 0.3], [0.5, 0, 0.4, 0.1]]


def test_ordered_margins_and_score_correlations_are_met():
    y = simulate_ordered(300_000, CATEGORIES, response_correlation=TARGET, seed=0)
    for column, p in zip(y.T, CATEGORIES, strict=True):
        assert_allclose(np.bincount(column) / len(y), p, atol=0.003)
    assert_allclose(np.corrcoef(y.T), TARGET, atol=0.006)


def test_score_correlations_translate_both_ways():
    r, (p1, _, p2) = np.array([-1, -0.8, 0, 0.4, 1]), CATEGORIES
    found = response_correlation(p1, p2, liability_correlation=r, ordered=True)
    draws = [simulate_ordered(200_000, [p1, p2], liability_correlation=x, seed=2) for x in r]
    assert_allclose(found, [np.corrcoef(y.T)[0, 1] for y in draws], atol=0.006)
    assert_allclose(correlation_bounds(p1, p2, ordered=True), found[[0, -1]])
    assert_allclose(liability_correlation(p1, p2, response_correlation=found, ordered=True), r)
    with pytest.warns(LimenWarning, match="does not vary"):
        assert np.isnan(response_correlation(p1, [0, 1], liability_correlation=0.5, ordered=True))


def test_two_categories_are_the_binary_case():
    target, both = {"response_correlation": TARGET, "seed": 3}, np.c_[1 - P, P]
    assert_array_equal(simulate_ordered(999, both, **target), simulate_binary(999, P, **target))
    assert_allclose(
        response_correlation(both[:, None], both, liability_correlation=TARGET, ordered=True),
        response_correlation(P[:, None], P, liability_correlation=TARGET),
    )


@pytest.mark.parametrize(
    ("p", "target", "message"),
    [
        ([[0.25, 0.5, 0.25], [0.5, 0.5]], 0.8, r"\[0, 1\] is 0.8, .* -0.707107 and 0.707107"),
        ([[0.25, 0.5, 0.25]] * 3, -0.45, "smallest eigenvalue"),
        ([[0, 1, 0], [0.5, 0.5]], 0.1, "between 0 and 0"),
        ([[0.5, 0.5], [0.2, 0.3]], 0, r"p\[1\] adds up to 0.5"),
        ([0.5, 0.5], 0, "two or more categories"),
        (0.5, 0, "for each outcome"),
    ],
)
def test_bad_ordered_input(p, target, message):
    with pytest.raises(LimenError, match=message):
        simulate_ordered(9, p, response_correlation=target)

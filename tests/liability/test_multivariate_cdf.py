"""The multivariate normal distribution function, against one-dimensional integrals."""

import numpy as np
import pytest
from scipy import special

import limen
from limen import multivariate_normal_cdf as cdf

NODES, WEIGHTS = special.roots_legendre(400)


def interval(low, high):
    turn = np.where(low > -high, -1, 1)
    return np.abs(special.ndtr(turn * high) - special.ndtr(turn * low))


def one_factor(lower, upper, loading):
    v, sd = np.linspace(-30, 30, 30_001)[:, None], np.sqrt(1 - loading**2)
    given = interval((lower - loading * v) / sd, (upper - loading * v) / sd).prod(axis=1)
    return given @ np.exp(-0.5 * v[:, 0] ** 2) * 0.002 / np.sqrt(2 * np.pi)


def markov(lower, upper, steps):
    x, mass = np.zeros(1), np.ones(1)
    for low, high, r in zip(np.maximum(lower, -14), upper, [0, *steps], strict=True):
        y, sd = low + (high - low) * (NODES + 1) / 2, np.sqrt(1 - r * r)
        density = np.exp(-0.5 * ((y[:, None] - r * x) / sd) ** 2) @ mass / sd / np.sqrt(2 * np.pi)
        x, mass = y, density * WEIGHTS * (high - low) / 2
    return mass.sum()


def limits(rng, d, centre):
    upper = rng.normal(centre, 1, d)
    return np.where(rng.random(d) < 0.3, upper - rng.exponential(1, d), -np.inf), upper


def promised(d):
    return {"rel": 1e-8 if d <= 4 else 1e-3, "abs": 1e-290}


@pytest.mark.parametrize("centre", [1, -1, -3])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 6, 11, 20])
def test_one_factor(d, centre):
    rng = np.random.default_rng(d)
    for spread in (0.5, 1, 2.5 if d <= 5 else 1) * (3 if d <= 5 else 1):
        loading = np.clip(np.tanh(rng.normal(0, spread, d)), -0.99999, 0.99999)
        r, (lower, upper) = np.outer(loading, loading), limits(rng, d, centre)
        np.fill_diagonal(r, 1)
        expected = one_factor(lower, upper, loading)
        assert cdf(upper, r, lower=lower) == pytest.approx(expected, **promised(d))


@pytest.mark.parametrize("centre", [1, -2])
@pytest.mark.parametrize("d", [3, 4, 5, 8, 20])
def test_markov(d, centre):
    rng = np.random.default_rng(d)
    steps, (lower, upper) = rng.uniform(-0.8, 0.95, d - 1), limits(rng, d, centre)
    r = [[steps[min(i, j) : max(i, j)].prod() for j in range(d)] for i in range(d)]
    assert cdf(upper, r, lower=lower) == pytest.approx(markov(lower, upper, steps), **promised(d))


def test_trivariate_orthants_have_a_closed_form():
    rows = np.random.default_rng(0).normal(size=(60, 3, 3))
    rows[:, :, 2] *= np.geomspace(1e-3, 1, 60)[:, None]
    rows /= np.linalg.norm(rows, axis=2, keepdims=True)
    r = rows @ rows.transpose(0, 2, 1)
    expected = 1 / 8 + np.arcsin(r[:, [0, 0, 1], [1, 2, 2]]).sum(axis=1) / (4 * np.pi)
    np.testing.assert_allclose(cdf([0, 0, 0], r), expected, rtol=1e-8, atol=1e-16)


@pytest.mark.parametrize("d", [3, 4, 5, 9])
@pytest.mark.parametrize("centre", [1, -3])
def test_rank_two_is_a_polygon(d, centre):
    rng = np.random.default_rng(d)
    angle, upper = rng.uniform(-1.3, 1.3, d), rng.normal(centre, 0.5, d)
    i, j = np.triu_indices(d, 1)
    vertices = (upper[j] * np.cos(angle[i]) - upper[i] * np.cos(angle[j])) / np.sin(
        angle[j] - angle[i]
    )
    cuts = np.unique(np.clip([-14, 14, *vertices], -14, 14))
    half = np.diff(cuts)[:, None] / 2
    y, weights = (cuts[:-1, None] + half * (NODES + 1)).ravel(), (half * WEIGHTS).ravel()
    edge = ((upper[:, None] - np.sin(angle)[:, None] * y) / np.cos(angle)[:, None]).min(axis=0)
    expected = special.ndtr(edge) @ (np.exp(-0.5 * y * y) * weights) / np.sqrt(2 * np.pi)
    assert cdf(upper, np.cos(angle - angle[:, None])) == pytest.approx(expected, **promised(d))


@pytest.mark.parametrize("d", [2, 3, 4, 7])
def test_rank_one_is_an_interval(d):
    sign, upper = (-1.0) ** np.arange(d), np.linspace(0.3, 1, d)
    expected = interval(-upper[1], upper[0])
    assert cdf(upper, np.outer(sign, sign)) == pytest.approx(expected, **promised(d))
    assert cdf(-upper, np.outer(sign, sign)) == 0


def test_broadcasting_and_special_limits():
    r = np.array([0.5 + 0.5 * np.eye(6), np.eye(6), np.full((6, 6), np.nan)])
    upper = np.full((4, 1, 6), np.inf)
    upper[0, 0, :3], upper[1, 0, 0], upper[2, 0, 0] = 0, -np.inf, np.nan
    expected = [[0.25, 0.125, np.nan], [0, 0, np.nan], [np.nan] * 3, [1, 1, np.nan]]
    np.testing.assert_allclose(cdf(upper, r), expected, rtol=1e-9)
    assert cdf(np.zeros((0, 6)), r[0]).shape == (0,)
    assert cdf(np.zeros((2, 6)), r[0]).tolist() == [cdf(np.zeros(6), r[0])] * 2


@pytest.mark.parametrize(
    ("upper", "r", "message"),
    [
        (np.zeros(21), np.eye(21), "1 to 20"),
        ([0, 0], 0.5, "square matrix"),
        ([0, 0], np.eye(3), "one limit for each"),
        ([0, 0], [[1, 0.2], [0.3, 1]], "symmetric"),
        ([0, 0], [[0.5, 0], [0, 1]], "diagonal"),
        ([0, 0, 0], 1.6 * np.eye(3) - 0.6, "eigenvalue -0.2"),
    ],
)
def test_bad_arguments(upper, r, message):
    with pytest.raises(limen.LimenError, match=message):
        cdf(upper, r)


@pytest.mark.parametrize(
    ("upper", "loading", "expected"),
    [
        ([-6, -5, -7], [0.8, -0.7, 0.6], 2.966548543444473e-45),
        ([-8, -3, -4, -9], [0.9, -0.5, -0.6, 0.3], 5.5687043523582406e-64),
        (
            [-5, -4, -6, -5, -3, -4, -5],
            [0.7, -0.6, 0.5, -0.8, 0.4, 0.9, -0.3],
            2.138503522101023e-72,
        ),
    ],
)
def test_far_tails_under_negative_correlation(upper, loading, expected):
    """Against one-factor integrals by mpmath, in 20 digits."""
    r = np.where(np.eye(len(upper)), 1, np.outer(loading, loading))
    assert cdf(upper, r) == pytest.approx(expected, **promised(len(upper)))

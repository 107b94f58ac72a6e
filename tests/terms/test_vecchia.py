import numpy as np
import pytest
from scipy.special import gamma, kv

from limen.terms.spatial import matern, ordering


def bessel_matern(nu, distance):
    t = np.sqrt(2 * nu) * np.maximum(distance, 1e-30)
    return 2 ** (1 - nu) / gamma(nu) * t**nu * kv(nu, t)


def distances(one, other):
    return np.linalg.norm(one[:, None] - other, axis=2)


@pytest.mark.parametrize("nu", [0.5, 1, 1.5, 2.5])
def test_matern_matches_the_bessel_form(nu):
    d, h = np.geomspace(1e-3, 50, 21).reshape(3, 7), 1e-5
    correlation, slope = matern.matern(nu, d)
    np.testing.assert_allclose(correlation, bessel_matern(nu, d), rtol=1e-12)
    difference = bessel_matern(nu, d * np.exp(-h)) - bessel_matern(nu, d * np.exp(h))
    np.testing.assert_allclose(slope, difference / (2 * h), atol=1e-9)
    np.testing.assert_array_equal(
        matern.matern(nu, [0, np.inf, np.nan]), [[1, 0, np.nan], [0, 0, np.nan]]
    )


@pytest.mark.parametrize(("nu", "d"), [(0.5, 1), (0.5, 2), (1, 2), (1.5, 3), (2.5, 2)])
def test_regress_matches_kriging_and_finite_differences(nu, d):
    rng = np.random.default_rng(d)
    points, targets = rng.random((60, d)), rng.random((21, d))
    near = np.array([rng.permutation(60)[:7] for _ in targets])
    near[rng.random(near.shape) < 0.3], near[0] = -1, -1
    b, v, db, dv = matern.regress(nu, 0.3, targets, points, near)
    for target, row, coefficients, variance in zip(targets, near, b, v, strict=True):
        sites = np.vstack([points[row[row >= 0]], target])
        c = bessel_matern(nu, distances(sites, sites) / 0.3) + 1e-10 * np.eye(len(sites))
        expected = np.linalg.solve(c[:-1, :-1], c[-1, :-1])
        np.testing.assert_allclose(coefficients[row >= 0], expected, atol=1e-9)
        assert variance == pytest.approx(c[-1, -1] - expected @ c[-1, :-1], abs=1e-11)
    assert not b[near < 0].any()
    up, down = (matern.regress(nu, 0.3 * np.exp(h), targets, points, near) for h in (1e-4, -1e-4))
    np.testing.assert_allclose(db, (up[0] - down[0]) / 2e-4, atol=1e-6)
    np.testing.assert_allclose(dv, (up[1] - down[1]) / 2e-4, atol=1e-7)


@pytest.mark.parametrize("range_", [1e-12, 1.0, 1e12])
def test_coincident_points_and_extreme_ranges_are_safe(range_):
    points = np.random.default_rng(0).random((30, 2)).repeat(2, axis=0)
    near = ordering.earlier_neighbours(points, np.zeros(60, dtype=int), 30)
    results = matern.regress(2.5, range_, points, points, near)
    assert all(np.isfinite(result).all() for result in results)
    assert results[1].min() > 0


def test_no_neighbours_leave_the_prior():
    nowhere = np.full((2, 2), np.nan)
    for near in (np.full((2, 3), -1), np.empty((2, 0), dtype=int)):
        b, v, db, dv = matern.regress(1.5, 1.0, nowhere, np.zeros((1, 2)), near)
        assert v == pytest.approx([1, 1])
        assert not (b.any() or db.any() or dv.any())

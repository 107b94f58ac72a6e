import numpy as np
import pytest

from limen.terms.spatial.ordering import earlier_neighbours, maximin_order, nearest_neighbours

CASES = [(1, 1, 1), (13, 2, 1), (300, 1, 3), (501, 2, 1), (400, 3, 90)]


def sites(m, d, copies):
    rng = np.random.default_rng(m)
    return rng.normal(size=(m, d)), 3 * rng.integers(copies, size=m)


def brute_force(points, allowed, targets, k):
    gaps = np.where(allowed, np.linalg.norm(targets[:, None] - points, axis=2), np.inf)
    gaps = np.hstack([gaps, np.full((len(targets), k), np.inf)])
    order = np.argsort(gaps, axis=1, kind="stable")[:, :k]
    return np.where(np.isfinite(np.take_along_axis(gaps, order, axis=1)), order, -1)


@pytest.mark.parametrize("case", CASES)
def test_each_point_is_the_farthest_from_those_before(case):
    points, groups = sites(*case)
    order = maximin_order(points, groups)
    assert sorted(order) == list(range(len(points)))
    assert (np.diff(groups[order]) >= 0).all()
    for group in np.unique(groups):
        own = points[order][groups[order] == group]
        gaps = np.minimum.accumulate(np.linalg.norm(own[:, None] - own, axis=2))[:-1]
        np.testing.assert_allclose(np.diagonal(gaps, 1), gaps.max(axis=1), atol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_neighbours_match_brute_force(case):
    points, groups = sites(*case)
    earlier = np.tri(len(points), k=-1, dtype=bool) & (groups[:, None] == groups)
    expected = brute_force(points, earlier, points, 6)
    np.testing.assert_array_equal(earlier_neighbours(points, groups, 6), expected)
    new, new_groups = sites(77, *case[1:])
    new[0], new[1], new_groups[2:5] = np.nan, 500.0, [-1, 1, 10_000]
    expected = brute_force(points, new_groups[:, None] == groups, new, 6)
    np.testing.assert_array_equal(nearest_neighbours(points, groups, new, new_groups, 6), expected)


@pytest.mark.parametrize("scale", [1e-150, 0.3048, 1e150])
def test_ties_on_a_grid_break_the_same_way_in_any_units(scale):
    grid, groups = np.indices((19, 14)).reshape(2, -1).T.astype(float), np.zeros(266, dtype=int)
    moved = (grid + 1234.5) * scale
    np.testing.assert_array_equal(maximin_order(grid, groups), maximin_order(moved, groups))
    np.testing.assert_array_equal(
        earlier_neighbours(grid, groups, 9), earlier_neighbours(moved, groups, 9)
    )


@pytest.mark.parametrize("k", [1, 6, 30])
def test_ties_go_to_the_earlier_point(k):
    # A width of 16 makes every distance exact.
    grid = np.random.default_rng(0).permutation(np.indices((17, 17)).reshape(2, -1).T * 1.0)
    groups, earlier = np.zeros(len(grid), dtype=int), np.tri(len(grid), k=-1, dtype=bool)
    found = earlier_neighbours(grid, groups, k)
    np.testing.assert_array_equal(found, brute_force(grid, earlier, grid, k))
    found = nearest_neighbours(grid, groups, grid + 0.5, groups, k)
    np.testing.assert_array_equal(found, brute_force(grid, True, grid + 0.5, k))


def test_identical_points_keep_their_order():
    points, groups = np.ones((100, 2)), np.zeros(100, dtype=int)
    assert maximin_order(points, groups).tolist() == list(range(100))
    assert earlier_neighbours(points, groups, 3)[-1].tolist() == [0, 1, 2]

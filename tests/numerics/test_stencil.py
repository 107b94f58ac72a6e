import numpy as np
import pytest
from scipy import sparse

from limen._numerics.sparse import SparseRows
from limen._numerics.sparse import rows_loops as kernels


def as_matrix(sparse_rows):
    n, k = sparse_rows.index.shape
    where = np.arange(n).repeat(k), sparse_rows.index.ravel()
    return sparse.csr_array((sparse_rows.weight.ravel(), where), shape=(n, sparse_rows.size))


@pytest.mark.parametrize("columns", [(), (0,), (1,), (3,), (8,), (19,)])
@pytest.mark.parametrize(("n", "k", "size"), [(0, 2, 3), (1, 1, 1), (50, 4, 7), (70_000, 3, 90)])
def test_products_match_scipy(n, k, size, columns):
    rng = np.random.default_rng(n)
    sparse_rows = SparseRows(rng.integers(size, size=(n, k)), rng.normal(size=(n, k)), size)
    x, y = rng.normal(size=(size, *columns)), rng.normal(size=(n, *columns))
    matrix = as_matrix(sparse_rows)
    np.testing.assert_allclose(sparse_rows.apply(x), matrix @ x, atol=1e-13, strict=True)
    np.testing.assert_allclose(sparse_rows.transposed(y), matrix.T @ y, atol=1e-10, strict=True)


@pytest.mark.parametrize("columns", [(), (1,), (5,), (16,)])
def test_forward_solve_undoes_apply(columns):
    rng = np.random.default_rng(1)
    own = np.arange(40)[:, None]
    index = np.hstack([own, (rng.random((40, 3)) * own).astype(int)])
    weight = np.hstack([1 + rng.random((40, 1)), rng.normal(size=(40, 3)) / 3 * (own > 0)])
    sparse_rows, x = SparseRows(index, weight, 40), rng.normal(size=(40, *columns))
    np.testing.assert_allclose(sparse_rows.forward_solve(as_matrix(sparse_rows) @ x), x, atol=1e-12)


def test_a_nan_stays_in_its_own_column():
    sparse_rows = SparseRows(np.array([[0], [1], [2]]), np.ones((3, 1)), 3)
    x = np.array([[1.0, 2.0], [np.nan, 3.0], [4.0, 5.0]])
    np.testing.assert_array_equal(sparse_rows.apply(x), x)
    np.testing.assert_array_equal(sparse_rows.transposed(x), x)


def test_any_array_layout_shares_one_compilation():
    x = np.asfortranarray(np.arange(6.0).reshape(3, 2))
    sparse_rows = SparseRows(np.array([[2], [0]], dtype=np.int32), np.broadcast_to(2.0, (2, 1)), 3)
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    assert sparse_rows.apply(x).tolist() == [[8, 10], [0, 2]]
    assert sparse_rows.apply(frozen).tolist() == [4, 0]
    assert len(kernels.gather.signatures) == 1


def test_mismatched_input_is_refused():
    with pytest.raises(ValueError, match="size is 2"):
        SparseRows(np.array([[2]]), np.ones((1, 1)), 2)
    with pytest.raises(ValueError, match="2 rows"):
        SparseRows(np.array([[1]]), np.ones((1, 1)), 2).apply(np.ones(3))

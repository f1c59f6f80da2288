import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.gradients import evaluate_with_gradients
from helpers.graphs import compute_relative_error, make_random_adjacency, make_sparse_matrix
from hypothesis import given
from hypothesis import strategies as st

from ld2bench import InputError, SparseMatrix

dense_adjacencies = st.builds(
    make_random_adjacency,
    st.integers(1, 60),
    st.sampled_from([0, 1, 4, 30]),
    seed=st.integers(0, 99),
    directed=st.booleans(),
)
exponents = st.sampled_from([0, 0.3, 1])
normalizations = st.fixed_dictionaries(
    {"left": exponents, "right": exponents, "loops": st.booleans(), "in_degree": st.booleans()}
)
# float32 runs on numba, and float64 on the reference backend.
backend_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4)


def make_random_tensor(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def normalize_dense(dense, left, right, loops, in_degree):
    if loops:
        dense = dense + np.eye(len(dense))
    row_degree = np.maximum(dense.sum(1), 1)
    column_degree = np.maximum(dense.sum(0 if in_degree else 1), 1)
    return row_degree[:, None] ** -left * dense * column_degree**-right


@backend_dtypes
@given(
    dense=dense_adjacencies,
    width=st.integers(1, 150),
    normalization=normalizations,
    coefficients=st.lists(st.sampled_from([0.0, 0.5, -1.0]), min_size=1, max_size=4),
)
def test_polynomial_and_gradient_match_dense(dtype, dense, width, normalization, coefficients):
    operator = make_sparse_matrix(dense).normalized(**normalization).affine(-0.1, 0.25)
    dense_operator = torch.tensor(
        0.25 * np.eye(len(dense)) - 0.1 * normalize_dense(dense, **normalization), dtype=dtype
    )
    dense_polynomial = sum(
        coefficient * dense_operator.matrix_power(power)
        for power, coefficient in enumerate(coefficients)
    )
    x = make_random_tensor(len(dense), width, dtype=dtype)
    assert_close(
        evaluate_with_gradients(lambda x: operator.polynomial(x, coefficients), x),
        evaluate_with_gradients(dense_polynomial.matmul, x),
    )


@backend_dtypes
@given(dense=dense_adjacencies, width=st.integers(1, 40))
def test_weighted_sum_and_gradients_match_index_add(dtype, dense, width):
    rows, columns = torch.tensor(dense).nonzero().T
    x = make_random_tensor(len(dense), width, dtype=dtype)
    weights = make_random_tensor(len(rows), dtype=dtype)

    def sum_by_indexing(weights, x):
        return torch.zeros_like(x).index_add(0, rows, weights[:, None] * x[columns])

    assert_close(
        evaluate_with_gradients(make_sparse_matrix(dense).weighted_sum, weights, x),
        evaluate_with_gradients(sum_by_indexing, weights, x),
    )


@backend_dtypes
@given(dense=dense_adjacencies, width=st.integers(1, 40))
def test_edge_dot_and_gradients_match_indexing(dtype, dense, width):
    rows, columns = torch.tensor(dense).nonzero().T
    x, y = make_random_tensor(2, len(dense), width, dtype=dtype)
    assert_close(
        evaluate_with_gradients(make_sparse_matrix(dense).edge_dot, x, y),
        evaluate_with_gradients(lambda x, y: (x[rows] * y[columns]).sum(1), x, y),
    )


rectangular_matrices = st.builds(
    lambda shape, seed: scipy.sparse.random_array(shape, density=0.2, rng=seed).tocsr(),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.integers(0, 99),
)


@given(source=rectangular_matrices, seed=st.integers(0, 99))
def test_take_rows_matches_scipy(source, seed):
    rows = np.random.default_rng(seed).integers(source.shape[0], size=7)
    actual = SparseMatrix.from_scipy(source).take_rows(rows)
    expected = torch.tensor(source[rows].toarray(), dtype=torch.float32)
    x = make_random_tensor(source.shape[1], 5)
    assert_close(
        evaluate_with_gradients(actual.__matmul__, x), evaluate_with_gradients(expected.matmul, x)
    )


@given(source=rectangular_matrices)
def test_removing_empty_columns_preserves_product(source):
    source = source[:7]
    compacted, columns = SparseMatrix.from_scipy(source).drop_empty_columns()
    x = make_random_tensor(source.shape[1], 5)
    assert_close(compacted @ x[columns], torch.tensor(source.toarray(), dtype=torch.float32) @ x)


@given(dense=dense_adjacencies)
def test_as_adjacency_detects_symmetry(dense):
    assert make_sparse_matrix(dense).pattern.symmetric == (dense == dense.T).all()


@given(dense=dense_adjacencies, seed=st.integers(0, 99))
def test_subgraph_matches_dense(dense, seed):
    nodes = np.flatnonzero(np.random.default_rng(seed).random(len(dense)) < 0.6)
    actual = make_sparse_matrix(dense).induce_subgraph(nodes).to_scipy().toarray()
    assert np.array_equal(actual, dense[np.ix_(nodes, nodes)])


@given(dense=dense_adjacencies)
def test_transpose_matches_dense(dense):
    assert np.array_equal(make_sparse_matrix(dense).T.to_scipy().toarray(), dense.T)


@given(dense=dense_adjacencies)
def test_symmetrized_matches_dense(dense):
    actual = make_sparse_matrix(dense).symmetrized().to_scipy().toarray()
    assert np.array_equal(actual, np.maximum(dense, dense.T))


def test_as_adjacency_drops_loops_duplicates_weights_and_explicit_zeros():
    rows, columns = [0, 0, 0, 1, 2, 2], [1, 1, 0, 0, 0, 1]
    source = scipy.sparse.coo_array(([2, 3, 1, 7, 0, 0], (rows, columns)), shape=(3, 3))
    matrix = SparseMatrix.as_adjacency(source)
    assert matrix.to_scipy().toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert matrix.pattern.symmetric


def test_as_adjacency_rejects_rectangular_matrix():
    with pytest.raises(InputError, match=r"must be square.*\(2, 3\)"):
        SparseMatrix.as_adjacency(scipy.sparse.eye_array(2, 3))


def test_matmul_accepts_strided_and_expanded_inputs():
    dense, x = make_random_adjacency(50), make_random_tensor(50, 50)
    matrix = make_sparse_matrix(dense)
    for view in (x.T, x[:, ::2], x[:, 3:20], x[:1].expand(50, 50), x[:, :1].expand(50, 9)):
        assert compute_relative_error(matrix @ view, dense @ view.numpy()) < 1e-6


def test_matmul_preserves_bfloat16():
    dense, x = make_random_adjacency(50), make_random_tensor(50, 50)
    product = make_sparse_matrix(dense) @ x.bfloat16()
    assert product.dtype == torch.bfloat16
    assert compute_relative_error(product.float(), dense @ x.numpy()) < 1e-2


def test_matmul_rejects_mismatched_shape():
    with pytest.raises(ValueError, match=r"x must have shape \(50, features\); got \(49, 3\)"):
        make_sparse_matrix(make_random_adjacency(50)) @ torch.ones(49, 3)


def test_weighted_sum_rejects_mismatched_weights():
    with pytest.raises(ValueError, match=r"weights must have shape \(2,\); got \(1,\)"):
        make_sparse_matrix(1 - np.eye(2)).weighted_sum(torch.ones(1), torch.ones(2, 3))


def test_edge_dot_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match=r"got shapes \(2, 3\) and \(1, 3\)"):
        make_sparse_matrix(1 - np.eye(2)).edge_dot(torch.ones(2, 3), torch.ones(1, 3))


def test_edge_operations_have_second_derivatives():
    matrix = make_sparse_matrix(make_random_adjacency(5, 2, directed=True))
    x, y = make_random_tensor(2, 5, 2, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda x, y: matrix.weighted_sum(matrix.edge_dot(x, y), y), (x, y)
    )

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix

from ld2bench.sparse.ppr import compute_top_k_ppr


def compute_exact_ppr(dense, alpha):
    transition = dense / np.maximum(dense.sum(1, keepdims=True), 1)
    return alpha * np.linalg.inv(np.eye(len(dense)) - (1 - alpha) * transition)


def estimate_ppr(dense, sources, **parameters):
    return compute_top_k_ppr(make_sparse_matrix(dense), sources, **parameters).to_scipy()


@pytest.mark.parametrize("epsilon", [1e-2, 1e-4, 1e-7])
def test_ppr_underestimates_by_at_most_epsilon_times_degree(epsilon):
    dense = make_random_adjacency(80, isolated=3)
    actual = estimate_ppr(dense, np.arange(80), alpha=0.2, epsilon=epsilon, k=999)
    error = compute_exact_ppr(dense, 0.2) - actual.toarray()
    assert error.min() > -1e-6
    assert (error <= epsilon * np.maximum(dense.sum(1), 1) + 1e-6).all()


@pytest.mark.parametrize("directed", [False, True])
def test_ppr_returns_k_largest_entries_per_source(directed):
    dense, sources = make_random_adjacency(80, 2, directed=directed), np.array([70, 3, 41, 3])
    actual = estimate_ppr(dense, sources, alpha=0.5, epsilon=1e-8, k=5)
    expected = compute_exact_ppr(dense, 0.5)[sources]
    assert actual.has_sorted_indices
    # Summing six entries detects a row that has more than five.
    np.testing.assert_allclose(
        np.sort(actual.toarray())[:, -6:].sum(1), np.sort(expected)[:, -5:].sum(1), atol=1e-5
    )
    np.testing.assert_allclose(actual.data, expected[actual.nonzero()], atol=1e-5)


def test_ppr_is_independent_of_thread_count():
    dense, results = make_random_adjacency(200), []
    for thread_count in (1, torch.get_num_threads()):
        torch.set_num_threads(thread_count)
        results.append(estimate_ppr(dense, np.arange(200), alpha=0.3, epsilon=1e-3, k=8))
    serial, parallel = results
    assert (serial != parallel).nnz == 0

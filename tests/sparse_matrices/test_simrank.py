import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.oracles.common import compute_simrank

from ld2bench import SparseMatrix
from ld2bench.sparse.simrank import compute_top_k_simrank


def estimate_simrank(dense, decay=0.6, epsilon=1e-9, k=999):
    matrix = compute_top_k_simrank(make_sparse_matrix(dense), decay=decay, epsilon=epsilon, k=k)
    assert matrix.to_scipy().has_sorted_indices
    return matrix.to_scipy().toarray()


def compute_exact_simrank(dense, decay=0.6):
    return compute_simrank(torch.tensor(dense), decay).numpy()


@pytest.mark.parametrize("decay", [0.3, 0.8])
@pytest.mark.parametrize("epsilon", [1e-2, 1e-4, 1e-9])
def test_simrank_underestimates_dense_iteration_by_at_most_a_multiple_of_epsilon(decay, epsilon):
    dense = make_random_adjacency(80, isolated=3)
    error = compute_exact_simrank(dense, decay) - estimate_simrank(dense, decay, epsilon)
    assert error.min() > -1e-7
    assert error.max() < epsilon / (1 - decay) + 1e-7


def test_simrank_finds_largest_scores_with_small_k():
    dense, k = make_random_adjacency(200), 8
    expected, actual = compute_exact_simrank(dense), estimate_simrank(dense, epsilon=0.01, k=k)
    assert (actual.diagonal() == 1).all()
    assert (actual > 0).sum(axis=1).max() == k
    assert (actual <= expected + 1e-7).all()
    is_selected = (actual > 0) & (actual < 1)
    assert expected[is_selected].sum() > 0.9 * np.sort(expected)[:, -k:-1].sum()


@pytest.mark.parametrize("seed", range(3))
def test_simrank_is_independent_of_node_order(seed):
    dense = make_random_adjacency(120, 6, seed=seed)
    dense[0, 1:70] = dense[1:70, 0] = 1  # a hub, which creates ties and exceeds the push limit
    order = np.random.default_rng(seed).permutation(len(dense))
    expected = estimate_simrank(dense, epsilon=1e-3, k=4)[order][:, order]
    assert np.count_nonzero(expected) > 2 * len(dense)
    np.testing.assert_array_equal(estimate_simrank(dense[order][:, order], 0.6, 1e-3, 4), expected)


def test_simrank_is_independent_of_thread_count():
    dense, results = make_random_adjacency(200), []
    for thread_count in (1, torch.get_num_threads()):
        torch.set_num_threads(thread_count)
        results.append(estimate_simrank(dense, epsilon=1e-3, k=8))
    np.testing.assert_array_equal(*results)


def test_simrank_memory_is_linear_on_star_graph():
    # All 10¹⁰ pairs of leaves have the same score.
    node_count, k = 100_000, 4
    edges = np.zeros(node_count - 1, int), np.arange(1, node_count)
    star = scipy.sparse.coo_array((np.ones(node_count - 1), edges), shape=(node_count,) * 2)
    adjacency = SparseMatrix.as_adjacency(star + star.T)
    estimate_simrank(make_random_adjacency(8))  # loads the kernels
    tracemalloc.start()
    scores = compute_top_k_simrank(adjacency, decay=0.6, epsilon=0.01, k=k)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (scores.out_degree == 1).all()
    assert peak_bytes < 64 * k * node_count


@pytest.mark.parametrize(("name", "value"), [("decay", 1.0), ("epsilon", 0.0), ("k", 0)])
def test_simrank_rejects_invalid_argument(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*; got {value}"):
        estimate_simrank(make_random_adjacency(8), **{name: value})

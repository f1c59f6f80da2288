"""The structural embeddings against dense formulas and SciPy."""

import numpy as np
from helpers.graphs import compute_relative_error, make_random_adjacency, make_sparse_matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import floyd_warshall

from ld2bench.ld2.variants.embeddings import compute_distances, cube_eigenvalues, train_node2vec
from ld2bench.sparse.spectral import compute_one_hop_embedding
from ld2bench.sparse.workspace import Workspace


@given(st.integers(2, 40), st.integers(0, 1000), st.integers(1, 3), st.integers(0, 2))
def test_distances_match_floyd_warshall(node_count, seed, component_count, isolated_count):
    adjacency = make_random_adjacency(
        node_count, 2.5, seed=seed, components=component_count, isolated=isolated_count
    )
    expected = floyd_warshall(adjacency)
    expected[np.isinf(expected)] = expected[np.isfinite(expected)].max() + 1
    assert np.array_equal(compute_distances(make_sparse_matrix(adjacency), Workspace()), expected)


def test_cubed_embedding_factors_truncated_adjacency_cube():
    adjacency = make_random_adjacency(60)
    eigenvalues, eigenvectors = np.linalg.eigh(np.linalg.matrix_power(adjacency, 3))
    expected = eigenvectors[:, -8:] * eigenvalues[-8:] @ eigenvectors[:, -8:].T
    embedding = compute_one_hop_embedding(make_sparse_matrix(adjacency), 8, tolerance=1e-4)
    embedding = cube_eigenvalues(embedding)
    assert compute_relative_error(embedding @ embedding.T, expected) < 1e-4


def make_barbell_adjacency():
    """Return two cliques of 10 nodes, joined by the edge (9, 10), and the isolated node 20."""
    adjacency = np.zeros((21, 21))
    adjacency[:10, :10] = adjacency[10:20, 10:20] = adjacency[9, 10] = adjacency[10, 9] = 1
    return adjacency


def embed_with_node2vec(adjacency, seed=0):
    settings = {"walks_per_node": 10, "walk_length": 20, "window": 4, "negative_count": 5}
    generator = np.random.default_rng(seed)
    return train_node2vec(make_sparse_matrix(adjacency), 16, generator, **settings)


def test_node2vec_separates_joined_cliques():
    vectors = embed_with_node2vec(make_barbell_adjacency())[:20]
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = unit_vectors @ unit_vectors.T
    assert min(cosines[:9, :9].min(), cosines[11:, 11:].min()) > cosines[:9, 11:].max() + 0.3


def test_node2vec_returns_zeros_for_isolated_nodes():
    assert not embed_with_node2vec(make_barbell_adjacency())[20].any()
    assert not embed_with_node2vec(np.zeros((3, 3))).any()


def test_node2vec_is_determined_by_seed():
    adjacency = make_barbell_adjacency()
    vectors = embed_with_node2vec(adjacency)
    assert np.array_equal(vectors, embed_with_node2vec(adjacency))
    assert not np.array_equal(vectors, embed_with_node2vec(adjacency, seed=1))

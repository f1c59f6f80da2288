import numpy as np
from helpers.graphs import make_sparse_matrix

from ld2bench.sparse.walks import sample_random_walks


def count_paths():
    """Return the distinct walks from the root of a tree with three leaves, and their counts."""
    dense = np.zeros((5, 5))
    dense[0, [1, 2, 3]] = dense[1, 4] = 1
    roots = np.zeros(30_000, np.int64)
    walks = sample_random_walks(make_sparse_matrix(dense), roots, 3, np.random.default_rng(0))
    return np.unique(walks, axis=0, return_counts=True)


def test_walks_follow_out_edges_until_reaching_sink():
    paths, _ = count_paths()
    assert paths.tolist() == [[0, 1, 4, 4], [0, 2, 2, 2], [0, 3, 3, 3]]


def test_walks_choose_out_edges_uniformly():
    _, counts = count_paths()
    np.testing.assert_allclose(counts / counts.sum(), 1 / 3, atol=0.01)

"""Small random graphs and numeric comparisons."""

import numpy as np
import scipy.sparse

import ld2bench


def make_random_adjacency(nodes, degree=4.0, *, seed=0, directed=False, isolated=0, components=1):
    """Return a dense, binary, loop-free float64 matrix whose last `isolated` nodes have no edge."""
    generator = np.random.default_rng(seed)
    dense = generator.random((nodes, nodes)) < degree * components / nodes
    if not directed:
        dense = np.triu(dense) | np.triu(dense).T
    component_ids = np.arange(nodes) % components
    dense &= component_ids[:, None] == component_ids
    np.fill_diagonal(dense, False)
    dense[nodes - isolated :] = dense[:, nodes - isolated :] = False
    return dense.astype(np.float64)


def make_sparse_matrix(dense):
    return ld2bench.SparseMatrix.as_adjacency(scipy.sparse.csr_array(dense))


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / (np.linalg.norm(expected) or 1)

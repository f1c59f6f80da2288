import mmap
import sys

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.graphs import make_random_adjacency

from ld2bench.sparse import spectral
from ld2bench.sparse.matrix import SparseMatrix


def test_singular_value_estimates_are_exact_to_second_order():
    noise = torch.randn(20, 20, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    upper = torch.arange(1.0, 21.0).diag() + 0.01 * noise.triu(1)
    expected = torch.linalg.svdvals(upper).sum()
    actual = spectral._estimate_singular_values(upper).sum()
    assert abs(actual - expected) < 0.01 * abs(upper.trace() - expected)


@pytest.mark.parametrize("clique_size", [0, 30, 500])
def test_two_hop_embedding_resolves_trailing_eigenvalues_beside_a_dominant_one(clique_size):
    blocks = [make_random_adjacency(600, 2), 1 - np.eye(clique_size)]
    adjacency = scipy.sparse.block_diag(list(map(scipy.sparse.coo_array, blocks)), format="csr")
    matrix = SparseMatrix.as_adjacency(adjacency)
    embedding = spectral.compute_two_hop_embedding(matrix, 16, tolerance=1e-9).astype(np.float64)
    expected = np.sort(np.linalg.eigvalsh(adjacency.toarray()) ** 2)[::-1][:16]
    norms = np.linalg.norm(embedding, axis=0)
    np.testing.assert_allclose(norms**2, expected, rtol=0.02)
    np.testing.assert_allclose((embedding / norms).T @ (embedding / norms), np.eye(16), atol=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="needs madvise")
def test_release_pages_discards_only_whole_pages_within_the_array():
    array = np.ones(10 * mmap.PAGESIZE, np.uint8)
    start = -array.ctypes.data % mmap.PAGESIZE + 1
    spectral._release_pages(array[start : start + 3 * mmap.PAGESIZE])
    expected = start - 1 + np.arange(mmap.PAGESIZE, 3 * mmap.PAGESIZE)
    assert np.array_equal(np.flatnonzero(array == 0), expected)

import numpy as np
import pytest
import torch

from ld2bench import SparseMatrix
from ld2bench.kernels.cpu import tiling
from ld2bench.kernels.cpu.spmm import compute_edge_dots
from ld2bench.kernels.cpu.tiling import get_thread_bounds
from ld2bench.sparse.pattern import CsrPattern

FIRST_OFFSET = 2**31 + 5
X = np.array([[1], [10]], np.float32)


def map_sparse_file(path, dtype):
    """Return an array that ends 3 elements after FIRST_OFFSET. Only written pages use disk."""
    return np.asarray(np.memmap(path, dtype, "w+", shape=FIRST_OFFSET + 3))


@pytest.fixture
def pattern(tmp_path):
    """Return the pattern of [[0, 1], [1, 1]], with row offsets beyond the int32 range."""
    indices = map_sparse_file(tmp_path / "indices", np.int32)
    indices[FIRST_OFFSET:] = [1, 0, 1]
    return CsrPattern(FIRST_OFFSET + np.array([0, 1, 3]), indices, 2)


def test_matmul_supports_64_bit_offsets(pattern):
    assert (SparseMatrix(pattern) @ torch.from_numpy(X)).tolist() == [[10.0], [11.0]]


def test_take_rows_supports_64_bit_offsets(pattern):
    selected, _ = pattern.take_rows(np.array([1]))
    assert selected.indices.tolist() == [0, 1]


def test_induce_subgraph_supports_64_bit_offsets(pattern):
    assert pattern.induce_subgraph(np.array([0, 1])).indices.tolist() == [1, 0, 1]


def test_edge_dots_support_64_bit_offsets(pattern, tmp_path):
    dots = map_sparse_file(tmp_path / "dots", np.float32)
    compute_edge_dots(get_thread_bounds(pattern), pattern.indptr, pattern.indices, X, X, dots)
    assert dots[FIRST_OFFSET:].tolist() == [10, 10, 100]


def test_thread_bounds_follow_the_thread_count(monkeypatch):
    ring = CsrPattern(np.arange(13), np.roll(np.arange(12, dtype=np.int32), 1), 12)
    for thread_count, expected in [(1, [0, 12]), (3, [0, 4, 8, 12])]:
        monkeypatch.setattr(tiling, "get_thread_count", lambda count=thread_count: count)
        assert get_thread_bounds(ring).tolist() == expected

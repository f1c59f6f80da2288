from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from helpers.graphs import compute_relative_error
from hypothesis import given
from hypothesis import strategies as st

from ld2bench.kernels.cpu import tiling
from ld2bench.kernels.cpu.tiling import evaluate_polynomial, iter_column_blocks
from ld2bench.kernels.operands import EMPTY_FLOAT32, CsrStructure, FactoredCsr

matrix_shapes = given(row_count=st.integers(1, 2**31), column_count=st.integers(0, 3000))


@matrix_shapes
def test_column_blocks_cover_every_column_once(row_count, column_count):
    blocks = iter_column_blocks(row_count, column_count)
    columns = [column for block, _ in blocks for column in range(block.start, block.stop)]
    assert columns == list(range(column_count))


@matrix_shapes
def test_column_blocks_are_padded_by_less_than_one_cache_line(row_count, column_count):
    for block, lane_count in iter_column_blocks(row_count, column_count):
        assert 0 <= lane_count - (block.stop - block.start) < 16


def make_triangular_matrix(row_count, is_weighted):
    """Return a matrix whose row i has i entries, in factored and in dense form."""
    weights = np.random.default_rng(0).uniform(1, 2, (row_count, row_count)) if is_weighted else 1
    dense = np.tri(row_count, k=-1) * weights
    csr = scipy.sparse.csr_array(dense, dtype=np.float32)
    pattern = CsrStructure(csr.indptr.astype(np.int64), csr.indices, row_count)
    return FactoredCsr(pattern, csr.data if is_weighted else EMPTY_FLOAT32), dense


def multiply_matrix(matrix, x):
    out = np.empty_like(x)
    evaluate_polynomial([matrix], x, [0, 1], out)
    return out


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("width", [1, 2, 7, 8, 16, 17, 32, 63, 64, 65])
def test_product_matches_dense_for_every_row_length(width, is_weighted):
    matrix, dense = make_triangular_matrix(30, is_weighted)
    x = np.random.default_rng(1).standard_normal((30, width), np.float32)
    multiply_matrix(matrix, np.full((30, 64), np.nan, np.float32))  # fills the reused buffer
    assert compute_relative_error(multiply_matrix(matrix, x), dense @ x) < 1e-6


def test_infinite_weight_affects_only_its_row():
    matrix, _ = make_triangular_matrix(8, is_weighted=True)
    matrix.values[matrix.pattern.indptr[2]] = np.inf
    out = multiply_matrix(matrix, np.ones((8, 1), np.float32))
    assert np.flatnonzero(~np.isfinite(out)).tolist() == [2]
    assert out[2, 0] == np.inf


def test_temporary_buffer_is_private_to_its_thread():
    with ThreadPoolExecutor(1) as executor:
        other_buffer = executor.submit(tiling._get_temporary_buffer, 16).result()
        assert not np.shares_memory(other_buffer, tiling._get_temporary_buffer(16))


def test_temporary_buffer_is_reused_only_if_small():
    for element_count, is_reused in [(1 << 10, True), (1 << 25, False)]:
        buffers = [tiling._get_temporary_buffer(element_count) for _ in range(2)]
        assert np.shares_memory(*buffers) == is_reused

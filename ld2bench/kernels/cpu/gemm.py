"""A register-blocked kernel for the dense float32 products of a linear layer.

These products have one long dimension, the nodes. A library kernel waits for memory on such shapes,
whereas this kernel prefetches the next rows while it computes.
"""

from typing import Any

import numpy as np
from numba import njit, prange, types
from numpy.lib.stride_tricks import as_strided

from ld2bench.kernels.cpu.jit import make_readonly_type, register_kernel
from ld2bench.kernels.cpu.simd import (
    add_scaled,
    add_vectors,
    load_full_row,
    load_row,
    make_zeros,
    prefetch_row,
    store_row,
)

MAX_BLOCK_SIZE = 384  # a task computes a block of the output, which stays in the L2 cache
_PANEL_ROW_COUNT = 128  # a panel of the right operand stays in the L1 cache
_TILE_ROW_COUNT = 6
_FLOATS_PER_CACHE_LINE = 16

_MATRIX = make_readonly_type(types.float32, 2)
_STRIDED_MATRIX = make_readonly_type(types.float32, 2, "A")
_U64 = np.uint64  # unsigned indices need no check for negative values


@njit(inline="always")
def _multiply_panel(left: Any, right: Any, addend: Any, out: Any, panel: Any, zeros: Any) -> None:
    """Write addend + left · right to `out`, in tiles of six rows that stay in registers."""
    for index in range(len(right)):
        store_row(panel, index, load_row(right, index, zeros))
    last_row, cache_line = len(out) - 1, make_zeros(16)
    for start in range(0, len(out), _TILE_ROW_COUNT):
        if left.strides[0] < left.strides[1]:
            # Together, the tiles prefetch the next panel of both operands.
            first_stream = left.T[:, start:]
            second_stream = right[:, start % right.shape[1] :]
            distance = _U64(len(right))
        else:
            # A tile prefetches the rows of a later tile.
            first_stride = _TILE_ROW_COUNT * left.strides[0] // len(right)
            second_stride = _TILE_ROW_COUNT * out.strides[0] // len(right)
            first_stream = as_strided(left[start:], (1, 1), (first_stride, 4))
            second_stream = as_strided(out[start:], (1, 1), (second_stride, 4))
            distance = _U64(3 * len(right))
        # An incomplete tile repeats the last row.
        row0, row1 = _U64(start), _U64(min(start + 1, last_row))
        row2, row3 = _U64(min(start + 2, last_row)), _U64(min(start + 3, last_row))
        row4, row5 = _U64(min(start + 4, last_row)), _U64(min(start + 5, last_row))
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros
        for index in range(_U64(len(right))):
            prefetch_row(first_stream, index + distance, cache_line)
            prefetch_row(second_stream, index + distance, cache_line)
            vector = load_full_row(panel, index, zeros)
            sum0 = add_scaled(sum0, left[row0, index], vector)
            sum1 = add_scaled(sum1, left[row1, index], vector)
            sum2 = add_scaled(sum2, left[row2, index], vector)
            sum3 = add_scaled(sum3, left[row3, index], vector)
            sum4 = add_scaled(sum4, left[row4, index], vector)
            sum5 = add_scaled(sum5, left[row5, index], vector)
        sum0 = add_vectors(sum0, load_row(addend, row0, zeros))
        sum1 = add_vectors(sum1, load_row(addend, row1, zeros))
        sum2 = add_vectors(sum2, load_row(addend, row2, zeros))
        sum3 = add_vectors(sum3, load_row(addend, row3, zeros))
        sum4 = add_vectors(sum4, load_row(addend, row4, zeros))
        sum5 = add_vectors(sum5, load_row(addend, row5, zeros))
        # Stores follow all loads, because `addend` may be `out` and rows may repeat.
        store_row(out, row0, sum0)
        store_row(out, row1, sum1)
        store_row(out, row2, sum2)
        store_row(out, row3, sum3)
        store_row(out, row4, sum4)
        store_row(out, row5, sum5)


@njit(inline="always")
def _multiply_panels(
    left: Any, right: Any, addend: Any, out: Any, lane_count: int, zeros: Any
) -> None:
    buffer = np.empty(_PANEL_ROW_COUNT * lane_count + _FLOATS_PER_CACHE_LINE, np.float32)
    offset = -np.int64(buffer.ctypes.data) // 4 % _FLOATS_PER_CACHE_LINE
    panel = buffer[offset : offset + _PANEL_ROW_COUNT * lane_count].reshape(-1, lane_count)
    for start in range(0, len(right), _PANEL_ROW_COUNT):
        inner = slice(start, start + _PANEL_ROW_COUNT)
        for column in range(0, right.shape[1], lane_count):
            columns = slice(column, column + lane_count)
            sums = (out if start else addend)[:, columns]
            _multiply_panel(
                left[:, inner], right[inner, columns], sums, out[:, columns], panel, zeros
            )


@njit
def _multiply_block(left: Any, right: Any, addend: Any, out: Any, lane_count: int) -> None:
    if lane_count == 64:
        _multiply_panels(left, right, addend, out, 64, make_zeros(64))
    elif lane_count == 32:
        _multiply_panels(left, right, addend, out, 32, make_zeros(32))
    else:
        _multiply_panels(left, right, addend, out, 16, make_zeros(16))


@register_kernel(
    (_STRIDED_MATRIX, _MATRIX, _STRIDED_MATRIX, types.int64, types.int64, types.float32[:, :, ::1]),
    parallel=True,
)
def multiply_chunks(
    left: np.ndarray,
    right: np.ndarray,
    addend: np.ndarray,
    lane_count: int,
    row_block_count: int,
    out: np.ndarray,
) -> None:
    """Split the inner dimension into len(out) parts, and write addend + left · right of each.

    `addend` must have a column stride of one element. `lane_count` is 16, 32 or 64. No part may be
    empty. The result does not depend on `lane_count` or `row_block_count`.
    """
    chunk_count, row_count, column_count = out.shape
    column_block_count = -(-column_count // MAX_BLOCK_SIZE)
    block_count = row_block_count * column_block_count
    for task in prange(chunk_count * block_count):
        chunk, block = divmod(np.int64(task), block_count)
        start, stop = len(right) * chunk // chunk_count, len(right) * (chunk + 1) // chunk_count
        row_block, column = block // column_block_count, block % column_block_count * MAX_BLOCK_SIZE
        row = row_count * row_block // row_block_count
        row_stop = row_count * (row_block + 1) // row_block_count
        _multiply_block(
            left[row:row_stop, start:stop],
            right[start:stop, column : column + MAX_BLOCK_SIZE],
            addend[row:row_stop, column : column + MAX_BLOCK_SIZE],
            out[chunk, row:row_stop, column : column + MAX_BLOCK_SIZE],
            lane_count,
        )

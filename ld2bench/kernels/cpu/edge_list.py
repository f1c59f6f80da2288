"""Kernels on unsorted edge lists. The caller checks that every index is in range."""

from typing import Any

import numpy as np
from numba import njit, prange, types

from ld2bench.kernels.cpu.jit import OFFSETS, make_readonly_type, register_kernel

_BYTES = make_readonly_type(types.uint8)
_CONTIGUOUS_ROWS = make_readonly_type(types.float32, 2)


@register_kernel((_BYTES, _BYTES), parallel=True)
def count_different_blocks(first: np.ndarray, second: np.ndarray) -> int:
    """Return the number of 64 KiB blocks in which two byte arrays of equal length differ."""
    block_count = 0
    for block in prange((len(first) + 0xFFFF) >> 16):
        start = np.int64(block) << 16
        first_block, second_block = first[start : start + 0x10000], second[start : start + 0x10000]
        difference = np.uint8(0)
        for offset in range(len(first_block)):
            difference = np.uint8(difference | (first_block[offset] ^ second_block[offset]))
        block_count += difference != 0
    return block_count


@njit(nogil=True)
def _sort_by_key(keys: np.ndarray, key_count: int, edges: np.ndarray) -> tuple:
    """Return the offset of each key, and the permutation `edges` stably sorted by `keys[edge]`."""
    cursors = np.zeros(key_count + 1, np.int64)
    for key in keys:
        cursors[key + 1] += 1
    offsets = np.cumsum(cursors)
    cursors = offsets.copy()
    sorted_edges = np.empty_like(edges)
    for edge in edges:
        sorted_edges[cursors[keys[edge]]] = edge
        cursors[keys[edge]] += 1
    return offsets, sorted_edges


@register_kernel((OFFSETS, OFFSETS, types.int64, types.int64))
def compress_edges(
    rows: np.ndarray, columns: np.ndarray, row_count: int, column_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR `indptr` and `indices` of the edges, and the edge of every entry."""
    _, edges = _sort_by_key(columns, column_count, np.arange(len(rows)))
    indptr, edges = _sort_by_key(rows, row_count, edges)
    indices = np.empty(len(edges), np.int32)
    for entry, edge in enumerate(edges):
        indices[entry] = columns[edge]
    return indptr, indices, edges


# The kernels below pass common head counts as constants, so that the inner loop is unrolled.


@njit(inline="always")
def _gather_columns(x: Any, index: Any, out: Any, width: int) -> None:
    for edge in range(len(index)):
        row = np.uint64(index[edge])
        for column in range(width):
            out[edge, column] = x[row, column]


@register_kernel((_CONTIGUOUS_ROWS, OFFSETS, types.float32[:, ::1]), parallel=True)
def gather(x: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    """Set out[e] to x[index[e]] for every e."""
    for block in prange((len(index) + 0xFFF) >> 12):
        start = np.int64(block) << 12
        block_index, block_out = index[start : start + 0x1000], out[start : start + 0x1000]
        if x.shape[1] == 1:
            _gather_columns(x, block_index, block_out, 1)
        elif x.shape[1] == 4:
            _gather_columns(x, block_index, block_out, 4)
        else:
            _gather_columns(x, block_index, block_out, x.shape[1])


@njit(inline="always")
def _scatter_columns(values: Any, index: Any, out: Any, width: int, is_max: bool) -> None:
    for edge in range(len(index)):
        row = np.uint64(index[edge])
        for column in range(width):
            current, value = out[row, column], values[edge, column]
            out[row, column] = max(current, value) if is_max else current + value


@register_kernel(
    (_CONTIGUOUS_ROWS, OFFSETS, types.float32[:, :, ::1], types.boolean),
    parallel=True,
)
def scatter(values: np.ndarray, index: np.ndarray, out: np.ndarray, is_max: bool) -> None:
    """Set out[t, index[e]] to the sum or the maximum of itself and values[e].

    Thread t takes the t-th of `len(out)` equal ranges of edges e.
    """
    for thread_index in prange(len(out)):
        start = len(index) * np.int64(thread_index) // len(out)
        stop = len(index) * (np.int64(thread_index) + 1) // len(out)
        thread_values, thread_rows = values[start:stop], index[start:stop]
        if out.shape[2] == 1:
            _scatter_columns(thread_values, thread_rows, out[thread_index], 1, is_max)
        elif out.shape[2] == 4:
            _scatter_columns(thread_values, thread_rows, out[thread_index], 4, is_max)
        else:
            _scatter_columns(thread_values, thread_rows, out[thread_index], out.shape[2], is_max)

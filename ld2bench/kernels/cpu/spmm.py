"""The SpMM and SDDMM kernels. An empty array stands for an omitted operand."""

from typing import Any

import numpy as np
from numba import njit, prange, types

from ld2bench.kernels.cpu.jit import FLOATS, IDS, OFFSETS, make_readonly_type, register_kernel
from ld2bench.kernels.cpu.simd import (
    add_scaled,
    add_vectors,
    load_element,
    load_full_row,
    load_row,
    make_zeros,
    prefetch_row,
    store_row,
)

# The vector lengths that `multiply_tile` is compiled for.
LANE_COUNTS = (2, 8, 16, 32, 64)

_CONTIGUOUS_INPUT = make_readonly_type(types.float32, 2)
_STRIDED_INPUT = make_readonly_type(types.float32, 2, "A")
_STRIDED_OUTPUT = types.float32[:, :]


@njit(nogil=True, error_model="numpy")
def _multiply_rows(zero: Any, start: int, stop: int, prefetch_distance: int, operands: Any) -> None:
    indptr, indices, values, source, left, diagonal, coefficient, addend, gain, rows, out = operands
    # Unsigned offsets remove numba's check for negative indices.
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    lookahead = np.uint64(prefetch_distance)
    prefetch_end = np.uint64(
        max(len(indices) - prefetch_distance - 4, 0) if prefetch_distance else 0
    )
    zero_row = len(source) - 1
    for index in range(start, stop):
        row = np.uint64(rows[index] if len(rows) else index)
        edge, row_end = np.uint64(indptr[row]), np.uint64(indptr[row + one])
        total = zero
        while True:
            if edge < prefetch_end:
                for step in range(4):
                    prefetch_row(source, indices[edge + lookahead + np.uint64(step)], zero)
            if edge + four > row_end:
                break
            x0 = load_full_row(source, indices[edge], zero)
            x1 = load_full_row(source, indices[edge + one], zero)
            x2 = load_full_row(source, indices[edge + two], zero)
            x3 = load_full_row(source, indices[edge + three], zero)
            # Four entries are summed first, which hides the latency of adding to `total`.
            if len(values):
                subtotal = add_scaled(add_scaled(zero, values[edge], x0), values[edge + one], x1)
                subtotal = add_scaled(subtotal, values[edge + two], x2)
                subtotal = add_scaled(subtotal, values[edge + three], x3)
            else:
                subtotal = add_vectors(add_vectors(add_vectors(x0, x1), x2), x3)
            total = add_vectors(total, subtotal)
            edge += four
        # The remainder is padded to three entries, since a variable count is often mispredicted.
        for step in range(3):
            entry = edge + np.uint64(step)
            x0 = load_full_row(source, load_element(indices, entry, row_end, zero_row), zero)
            if len(values):
                total = add_scaled(total, load_element(values, entry, row_end, 0), x0)
            else:
                total = add_vectors(total, x0)
        if len(left):
            total = add_scaled(zero, left[row], total)
        if len(diagonal):
            total = add_scaled(total, diagonal[row], load_full_row(source, row, zero))
        if coefficient:
            prefetch_row(addend, np.int64(row) + 8, zero)
            total = add_scaled(total, coefficient, load_row(addend, row, zero))
        if len(gain):
            total = add_scaled(zero, gain[row], total)
        prefetch_row(out, index + 8, zero)
        store_row(out, index, total)


@register_kernel(
    (
        OFFSETS,
        types.int64,
        OFFSETS,
        IDS,
        FLOATS,
        _CONTIGUOUS_INPUT,
        FLOATS,
        FLOATS,
        types.float32,
        _STRIDED_INPUT,
        FLOATS,
        OFFSETS,
        _STRIDED_OUTPUT,
    ),
    parallel=True,
)
def multiply_tile(
    thread_bounds: np.ndarray,
    prefetch_distance: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    source: np.ndarray,
    left: np.ndarray,
    diagonal: np.ndarray,
    coefficient: float,
    addend: np.ndarray,
    gain: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute one step of Horner's rule for the selected `rows`.

    out = gain · (left · (A ⊙ values) @ source + diagonal · source + coefficient · addend)

    `source` must end with an extra row of zeros, and its width must be in LANE_COUNTS; `addend`
    and `out` may be narrower. A thread computes the output rows between two consecutive
    `thread_bounds`, and prefetches the source row that is `prefetch_distance` edges ahead.
    """
    for thread_index in prange(len(thread_bounds) - 1):
        start, stop = thread_bounds[thread_index], thread_bounds[thread_index + 1]
        lane_count = source.shape[1]
        operands = (
            indptr,
            indices,
            values,
            source,
            left,
            diagonal,
            coefficient,
            addend,
            gain,
            rows,
            out,
        )
        if lane_count == 2:
            _multiply_rows(make_zeros(2), start, stop, prefetch_distance, operands)
        elif lane_count == 8:
            _multiply_rows(make_zeros(8), start, stop, prefetch_distance, operands)
        elif lane_count == 16:
            _multiply_rows(make_zeros(16), start, stop, prefetch_distance, operands)
        elif lane_count == 32:
            _multiply_rows(make_zeros(32), start, stop, prefetch_distance, operands)
        else:
            _multiply_rows(make_zeros(64), start, stop, prefetch_distance, operands)


@register_kernel((_STRIDED_INPUT, FLOATS, types.float32, _STRIDED_OUTPUT), parallel=True)
def pack_tile(tile: np.ndarray, row_scale: np.ndarray, factor: float, out: np.ndarray) -> None:
    """Write factor · row_scale · tile to `out`, padded with zero columns."""
    for row in prange(len(tile)):
        weight = factor * row_scale[row] if len(row_scale) else factor
        if out.shape[1] <= 16:
            narrow_row = load_row(tile, row, make_zeros(16))
            store_row(out, row, add_scaled(make_zeros(16), weight, narrow_row))
        else:
            prefetch_row(tile, np.int64(row) + 8, make_zeros(64))
            wide_row = load_row(tile, row, make_zeros(64))
            store_row(out, row, add_scaled(make_zeros(64), weight, wide_row))


@njit(nogil=True, fastmath={"reassoc", "contract"})
def _compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return total  # type: ignore[return-value]


@register_kernel(
    (OFFSETS, OFFSETS, IDS, _CONTIGUOUS_INPUT, _CONTIGUOUS_INPUT, types.float32[::1]),
    parallel=True,
)
def compute_edge_dots(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    at_row: np.ndarray,
    at_column: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set out[e] = at_row[u] · at_column[v] for every stored entry e = (u, v)."""
    for thread_index in prange(len(thread_bounds) - 1):
        for row in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            for edge in range(indptr[row], indptr[row + 1]):
                out[edge] = _compute_dot(at_row[row], at_column[indices[edge]])

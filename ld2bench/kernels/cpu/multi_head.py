"""The SpMM and SDDMM of attention, which read the weights of all heads in edge-list order."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils

from ld2bench.kernels.cpu.jit import IDS, OFFSETS, make_readonly_type, register_kernel
from ld2bench.kernels.cpu.simd import (
    add_scaled,
    intrinsic,
    load_full_row,
    make_zeros,
    prefetch_row,
    store_row,
)

BLOCK_WIDTH = 16
_PREFETCH_DISTANCE = 48  # the weights of a row's entries lie anywhere in the edge list

_INPUT = make_readonly_type(types.float32, 2)
_WEIGHTS = make_readonly_type(types.float32, 2, "A")
_OUTPUT = types.float32[:, ::1]


@intrinsic
def _compute_dot(typing_context: Any, first: Any, second: Any) -> Any:
    """Return the dot product of two vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar_type = ir.FloatType()
        prototype = ir.FunctionType(scalar_type, [scalar_type, first.llvm_type])
        name = f"llvm.vector.reduce.fadd.v{first.lane_count}f32"
        function = cgutils.get_or_insert_function(builder.module, prototype, name)
        operands = [scalar_type(-0.0), builder.fmul(*arguments)]
        return builder.call(function, operands, fastmath=["reassoc"])

    return types.float32(first, second), generate_code


@njit(inline="always")
def _add_block(total: Any, row_block: Any, at_column: Any, offset: Any, edge_data: Any) -> Any:
    """Return `total` plus one weighted block of `at_column`, and record its dot product."""
    weights, dots, edge, head = edge_data
    column_block = load_full_row(at_column, offset, total)
    if len(dots):
        dots[edge, head] += _compute_dot(row_block, column_block)
    return add_scaled(total, weights[edge, head], column_block)


# Without numba's runtime, the inner loop does no reference counting.
@njit(nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _multiply_rows(start: int, stop: int, operands: Any) -> None:
    indptr, indices, edge_by_entry, weights, at_column, out, at_row, dots = operands
    block_count = len(out) // (len(indptr) - 1)
    blocks_per_head = block_count // weights.shape[1]
    zero, last_entry = make_zeros(BLOCK_WIDTH), np.uint64(len(indices) - 1)
    for row in range(start, stop):
        # Four blocks share one pass over the row's entries. Unsigned offsets remove numba's check
        # for negative indices.
        for block in range(0, block_count, 4):
            count, offset = block_count - block, row * block_count + block
            head_0 = np.uint64(block // blocks_per_head)
            head_1 = np.uint64((block + 1) // blocks_per_head)
            head_2 = np.uint64((block + 2) // blocks_per_head)
            head_3 = np.uint64((block + 3) // blocks_per_head)
            row_0 = load_full_row(at_row, offset, zero) if len(dots) else zero
            row_1 = load_full_row(at_row, offset + 1, zero) if len(dots) and count > 1 else zero
            row_2 = load_full_row(at_row, offset + 2, zero) if len(dots) and count > 2 else zero
            row_3 = load_full_row(at_row, offset + 3, zero) if len(dots) and count > 3 else zero
            sum_0 = sum_1 = sum_2 = sum_3 = zero
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                ahead = min(entry + np.uint64(_PREFETCH_DISTANCE), last_entry)
                prefetch_row(weights, edge_by_entry[ahead], zero)
                edge, column = np.uint64(edge_by_entry[entry]), indices[entry] * block_count + block
                sum_0 = _add_block(sum_0, row_0, at_column, column, (weights, dots, edge, head_0))
                if count > 1:
                    edge_data = weights, dots, edge, head_1
                    sum_1 = _add_block(sum_1, row_1, at_column, column + 1, edge_data)
                if count > 2:
                    edge_data = weights, dots, edge, head_2
                    sum_2 = _add_block(sum_2, row_2, at_column, column + 2, edge_data)
                if count > 3:
                    edge_data = weights, dots, edge, head_3
                    sum_3 = _add_block(sum_3, row_3, at_column, column + 3, edge_data)
            store_row(out, offset, sum_0)
            if count > 1:
                store_row(out, offset + 1, sum_1)
            if count > 2:
                store_row(out, offset + 2, sum_2)
            if count > 3:
                store_row(out, offset + 3, sum_3)


@register_kernel(
    (OFFSETS, OFFSETS, IDS, OFFSETS, _WEIGHTS, _INPUT, _OUTPUT, _INPUT, _OUTPUT), parallel=True
)
def multiply_heads(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_by_entry: np.ndarray,
    weights: np.ndarray,
    at_column: np.ndarray,
    out: np.ndarray,
    at_row: np.ndarray,
    dots: np.ndarray,
) -> None:
    """Set out[u, h] = Σ weights[e, h] · at_column[v, h], over the edges e = (u, v).

    Unless `dots` is empty, also add at_row[u, h] · at_column[v, h] to dots[e, h]. `at_column`,
    `at_row` and `out` have shape (nodes · heads · blocks, BLOCK_WIDTH).
    """
    for thread_index in prange(len(thread_bounds) - 1):
        start, stop = thread_bounds[thread_index], thread_bounds[thread_index + 1]
        operands = indptr, indices, edge_by_entry, weights, at_column, out, at_row, dots
        _multiply_rows(start, stop, operands)

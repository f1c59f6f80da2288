"""Reductions over the neighbors of selected rows, without an array of per-edge values.

One thread reduces a row in CSR order, so no result depends on the thread count.
"""

import numpy as np
from numba import prange, types

from ld2bench.kernels.cpu.jit import FLOATS, IDS, OFFSETS, make_readonly_type, register_kernel

_INPUT = make_readonly_type(types.float32, 2)
_MIN_DENOMINATOR = np.float32(0.05)
_MAX_MESSAGE = np.float32(8)


@register_kernel(
    (OFFSETS, OFFSETS, IDS, OFFSETS, _INPUT, *[types.float32[:, :]] * 3), parallel=True
)
def reduce_dense(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    means: np.ndarray,
    maxima: np.ndarray,
    minima: np.ndarray,
) -> None:
    """Reduce each column of `values` over the neighbors of `rows`, ignoring NaN.

    A reduction of no value is NaN. `maxima` and `minima` may omit trailing columns.
    """
    width = values.shape[1]
    for thread_index in prange(len(thread_bounds) - 1):
        total, count = np.empty(width, np.float64), np.empty(width, np.int32)
        high, low = np.empty(width, np.float32), np.empty(width, np.float32)
        for index in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            for column in range(width):
                total[column], count[column], high[column], low[column] = 0, 0, -np.inf, np.inf
            for edge in range(indptr[rows[index]], indptr[rows[index] + 1]):
                neighbor = np.uint32(indices[edge])
                for column in range(width):
                    value = values[neighbor, column]
                    is_number = value == value
                    total[column] += value if is_number else np.float32(0)
                    count[column] += is_number
                    high[column] = value if value > high[column] else high[column]
                    low[column] = value if value < low[column] else low[column]
            for column in range(width):
                means[index, column] = total[column] / count[column]
            for column in range(maxima.shape[1]):
                maxima[index, column] = high[column] if count[column] else np.nan
                minima[index, column] = low[column] if count[column] else np.nan


@register_kernel(
    (OFFSETS, OFFSETS, IDS, OFFSETS, IDS, FLOATS, types.int64, OFFSETS, IDS, types.float32[:, ::1]),
    parallel=True,
)
def reduce_sparse(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    value_indptr: np.ndarray,
    value_columns: np.ndarray,
    values: np.ndarray,
    column_count: int,
    out_indptr: np.ndarray,
    out_columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Reduce a CSR matrix like `reduce_dense`, at the stored entries of the product's pattern.

    The three rows of `out` receive the means, the maxima and the minima.
    """
    for thread_index in prange(len(thread_bounds) - 1):
        total = np.empty(column_count, np.float64)
        stored_count, nan_count = np.empty(column_count, np.int32), np.empty(column_count, np.int32)
        high, low = np.empty(column_count, np.float32), np.empty(column_count, np.float32)
        for row in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            for column in out_columns[out_indptr[row] : out_indptr[row + 1]]:
                total[column], stored_count[column], nan_count[column] = 0, 0, 0
                high[column], low[column] = -np.inf, np.inf
            for neighbor in indices[indptr[row] : indptr[row + 1]]:
                for entry in range(value_indptr[neighbor], value_indptr[neighbor + 1]):
                    column, value = value_columns[entry], values[entry]
                    stored_count[column] += 1
                    if np.isnan(value):
                        nan_count[column] += 1
                    else:
                        total[column] += value
                        high[column] = max(high[column], value)
                        low[column] = min(low[column], value)
            degree = indptr[row + 1] - indptr[row]
            for entry in range(out_indptr[row], out_indptr[row + 1]):
                column = out_columns[entry]
                if stored_count[column] < degree:  # some neighbor has an implicit zero
                    high[column] = np.maximum(high[column], 0)
                    low[column] = np.minimum(low[column], 0)
                count = degree - nan_count[column]
                out[0, entry] = total[column] / count
                out[1, entry] = high[column] if count else np.nan
                out[2, entry] = low[column] if count else np.nan


@register_kernel(
    (
        OFFSETS,
        OFFSETS,
        IDS,
        OFFSETS,
        make_readonly_type(types.float32, 3),
        _INPUT,
        types.float32[:, :, ::1],
    ),
    parallel=True,
)
def sum_cavity_messages(
    thread_bounds: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    beliefs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the messages that the neighbors v of each node u in `rows` send to it.

    For one class, `factors[v, class]` holds (t, λ, a, c), and b is `beliefs[u, class]`. `out[0]`
    receives the sum of t. `out[1]` receives the sum of (a + λ·b) / (c − λ·b·(1 − b)), in which the
    terms with b remove u's own contribution from a and c.
    """
    for thread_index in prange(len(thread_bounds) - 1):
        for index in range(thread_bounds[thread_index], thread_bounds[thread_index + 1]):
            row = rows[index]
            neighbors = indices[indptr[row] : indptr[row + 1]].view(np.uint32)
            for column in range(beliefs.shape[1]):
                belief = beliefs[row, column]
                variance = belief - belief * belief
                shift_sum, message_sum = np.float64(0), np.float64(0)
                for neighbor in neighbors:
                    precision = factors[neighbor, column, 1]
                    message = (factors[neighbor, column, 2] + precision * belief) / max(
                        factors[neighbor, column, 3] - precision * variance, _MIN_DENOMINATOR
                    )
                    shift_sum += factors[neighbor, column, 0]
                    message_sum += min(max(message, -_MAX_MESSAGE), _MAX_MESSAGE)
                out[0, index, column], out[1, index, column] = shift_sum, message_sum

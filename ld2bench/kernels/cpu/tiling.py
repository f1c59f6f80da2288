"""Sparse × dense products on the CPU, one block of columns at a time.

A block is copied once into an aligned buffer, with the matrix's column scaling applied, and stays
there for every hop of a polynomial. Products therefore need no per-edge values, temporary memory
is independent of the number of columns, and inputs and outputs may be memory-mapped files.
"""

import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ld2bench.kernels.cpu.jit import get_thread_count
from ld2bench.kernels.cpu.spmm import LANE_COUNTS, multiply_tile, pack_tile
from ld2bench.kernels.operands import (
    EMPTY_FLOAT32,
    EMPTY_INT64,
    CsrStructure,
    FactoredCsr,
    list_horner_steps,
)

_CACHE_LINE_BYTES = 64
_CORE_CACHE_BYTES = 1 << 20
_HUGE_PAGE_BYTES = 2 << 20
_MAX_RETAINED_BYTES = 64 << 20  # reuse saves the page faults of a new buffer
_PREFETCH_BYTES = 10 << 10  # more would be evicted from the L1 cache before use
_MAX_BUFFER_BYTES = 1 << 29  # exceeded only to give every row one cache line

_THREAD_STATE = threading.local()


def split_work(indptr: np.ndarray) -> np.ndarray:
    """Return the boundaries of one row range per thread, with equal work in every range."""
    work = indptr + 4 * np.arange(len(indptr))  # a row's fixed cost is that of a few entries
    return np.searchsorted(work, np.linspace(0, work[-1], get_thread_count() + 1))


def get_thread_bounds(pattern: CsrStructure) -> np.ndarray:
    """Return `split_work` for all rows of `pattern`, computed once for each thread count."""
    key = f"thread_bounds_{get_thread_count()}"
    if key not in pattern.backend_cache:
        pattern.backend_cache[key] = split_work(pattern.indptr)
    return pattern.backend_cache[key]


def iter_column_blocks(row_count: int, column_count: int) -> Iterator[tuple[slice, int]]:
    """Yield blocks of columns, paired with the lane count that they are padded to."""
    max_lane_count = 16
    while max_lane_count < LANE_COUNTS[-1] and row_count * max_lane_count * 8 <= _MAX_BUFFER_BYTES:
        max_lane_count *= 2
    start = 0
    while start < column_count:
        width = min(column_count - start, max_lane_count)
        lane_count = next(count for count in LANE_COUNTS if count >= width)
        # Padding by a cache line or more costs more memory traffic than an extra, narrower pass.
        if lane_count - width >= 16:
            lane_count //= 2
        yield slice(start, min(start + lane_count, column_count)), lane_count
        start += lane_count


def _get_temporary_buffer(element_count: int) -> np.ndarray:
    """Return uninitialized float32 memory that is valid until this thread's next call.

    It is aligned to a huge page, which NumPy requests for 4 MiB or more. Random access to small
    pages misses the TLB, and their physical addresses conflict in the core's cache.
    """
    buffer = getattr(_THREAD_STATE, "buffer", None)
    if buffer is None or len(buffer) < element_count:
        page_count = 4 * element_count // _HUGE_PAGE_BYTES + 2
        unaligned = np.empty(page_count * _HUGE_PAGE_BYTES, np.uint8)
        buffer = unaligned[-unaligned.ctypes.data % _HUGE_PAGE_BYTES :].view(np.float32)
        if buffer.nbytes <= _MAX_RETAINED_BYTES:
            _THREAD_STATE.buffer = buffer
    return buffer[:element_count]


def _get_prefetch_distance(source: np.ndarray) -> int:
    """Return how many edges ahead to prefetch, or 0 if `source` is narrow and fits the cache."""
    row_bytes = source.strides[0]
    if row_bytes < _CACHE_LINE_BYTES and source.nbytes <= _CORE_CACHE_BYTES:
        return 0
    return _PREFETCH_BYTES // max(row_bytes, _CACHE_LINE_BYTES)


def evaluate_polynomial(
    factors: Sequence[FactoredCsr],
    x: np.ndarray,
    coefficients: Sequence[float],
    out: np.ndarray,
    rows: np.ndarray = EMPTY_INT64,
) -> None:
    """Write (Σ_k coefficients[k] · Tᵏ x)[rows] to `out`, where T is the product of `factors`.

    Horner's rule requires two or more `coefficients`. An empty `rows` selects all rows, and then
    `out` may alias `x`.
    """
    steps = list_horner_steps(factors, coefficients)
    height = max(factor.pattern.column_count for factor in factors) + 1  # for a row of zeros
    blocks = list(iter_column_blocks(height, x.shape[1]))
    max_lane_count = max((lane_count for _, lane_count in blocks), default=0)
    buffer_shape = min(len(steps), 2), height * max_lane_count
    flat_buffers = _get_temporary_buffer(math.prod(buffer_shape)).reshape(buffer_shape)
    if len(rows):
        entry_counts = np.diff(factors[0].pattern.indptr)[rows]
        output_bounds = split_work(np.concatenate([[0], entry_counts.cumsum()]))
    else:
        output_bounds = get_thread_bounds(factors[0].pattern)

    for columns, lane_count in blocks:
        buffers = flat_buffers[:, : height * lane_count].reshape(-1, height, lane_count)
        buffers[:, -1] = 0
        tile = x[:, columns]
        if tile.strides[1] != tile.itemsize:
            tile = torch.tensor(tile).contiguous().numpy()  # torch's transpose is cache-blocked
        pack_tile(tile, steps[0].factor.right, coefficients[-1], buffers[0])
        for hop, (factor, coefficient) in enumerate(steps):
            pattern, source = factor.pattern, buffers[hop % 2]
            if hop + 1 < len(steps):
                # The next factor's column scaling is applied as this step's result is stored.
                thread_bounds, gain = get_thread_bounds(pattern), steps[hop + 1].factor.right
                target_rows, target = EMPTY_INT64, buffers[1 - hop % 2]
            else:
                thread_bounds, gain = output_bounds, EMPTY_FLOAT32
                target_rows, target = rows, out[:, columns]
            multiply_tile(
                thread_bounds,
                _get_prefetch_distance(source),
                pattern.indptr,
                pattern.indices,
                factor.values,
                source,
                factor.left,
                factor.packed_diagonal,
                coefficient,
                tile,
                gain,
                target_rows,
                target,
            )

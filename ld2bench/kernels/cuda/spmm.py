"""The Triton backend: deterministic sparse × dense and sampled dense × dense products in float32.

Optional operands are run-time flags, and no size is specialized. The kernels therefore have a few
fixed variants, which `CHECKED_WIDTHS` compiles and checks before any timer starts.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ld2bench.kernels.cuda.segments import Segments, build_segment_plan
from ld2bench.kernels.operands import CsrStructure, FactoredCsr, get_cached, list_horner_steps

NAME = "triton"
CHECKED_WIDTHS = (1, 5, 9, 17, 33, 8, 16, 32, 68)  # one for each launch configuration

# The bits of `terms`.
_VALUES, _LEFT, _RIGHT, _DIAGONAL, _ADDEND = (tl.constexpr(1 << bit) for bit in range(5))


@triton.jit(
    do_not_specialize=["terms", "segment_count", "vector_count"],
    do_not_specialize_on_alignment=["indices", "values", "left", "right", "diagonal"],
)
def sum_segments(  # type: ignore[no-untyped-def]
    starts, lengths, targets, indices, values, left, right, diagonal,
    source, x, addend, out, partials, scale, theta, terms, segment_count, vector_count,
    VECTOR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Write scale · (left · Σ values · right · source + diagonal · x) + theta · addend."""
    width = vector_count * VECTOR  # tells the compiler that rows are aligned
    segments = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    is_segment, is_column = segments < segment_count, columns < width
    start = tl.load(starts + segments, is_segment, 0)
    length = tl.load(lengths + segments, is_segment, 0)
    flags = terms + tl.full((ROWS,), 0, tl.int32)
    has_values, has_right = (flags & _VALUES) != 0, (flags & _RIGHT) != 0
    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    max_length = tl.load(lengths + tl.program_id(0) * ROWS)  # lengths are in descending order
    for base in range(0, max_length, UNROLL):
        for offset in tl.static_range(UNROLL):
            entry, is_entry = start + base + offset, base + offset < length
            neighbor = tl.load(indices + entry, is_entry, 0)
            weight = tl.load(values + entry, is_entry & has_values, 1.0)
            weight *= tl.load(right + neighbor, is_entry & has_right, 1.0)
            addresses = source + neighbor.to(tl.int64)[:, None] * width + columns
            total += weight[:, None] * tl.load(addresses, is_entry[:, None] & is_column, 0)

    target = tl.load(targets + segments, is_segment, 0).to(tl.int64)
    is_partial, is_row = target < 0, is_segment & (target >= 0)
    pointers = partials + (-target - 1)[:, None] * width + columns
    tl.store(pointers, total, is_partial[:, None] & is_column)
    offsets, mask = target[:, None] * width + columns, is_row[:, None] & is_column
    total *= tl.load(left + target, is_row & ((flags & _LEFT) != 0), 1.0)[:, None]
    if (terms & _DIAGONAL) != 0:
        total += tl.load(diagonal + target, is_row, 0)[:, None] * tl.load(x + offsets, mask, 0)
    total *= scale
    if (terms & _ADDEND) != 0:
        total += theta * tl.load(addend + offsets, mask, 0)
    tl.store(out + offsets, total, mask)


@triton.jit(
    do_not_specialize=["entry_count", "vector_count"], do_not_specialize_on_alignment=["indices"]
)
def sum_entry_products(  # type: ignore[no-untyped-def]
    rows, indices, at_row, at_column, out, entry_count: tl.int64, vector_count,
    VECTOR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write at_row[rows[e]] · at_column[indices[e]] for every entry e."""
    width = vector_count * VECTOR
    entries = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    is_entry = entries < entry_count
    row = tl.load(rows + entries, is_entry, 0).to(tl.int64)[:, None]
    column = tl.load(indices + entries, is_entry, 0).to(tl.int64)[:, None]
    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for base in range(0, width, COLUMNS):
        features = (base + tl.arange(0, COLUMNS))[None, :]
        mask = is_entry[:, None] & (features < width)
        first = tl.load(at_row + row * width + features, mask, 0)
        total += first * tl.load(at_column + column * width + features, mask, 0)
    tl.store(out + entries, tl.sum(total, 1), is_entry)


class LaunchConfig(NamedTuple):
    """A block of `rows` × `columns` elements, which threads load `vector` floats at a time."""

    vector: int
    rows: int
    columns: int
    unroll: int = 8
    warp_count: int = 4


def select_product_config(width: int) -> LaunchConfig:
    vector = 4 if width % 4 == 0 else 1
    columns = 2 if width <= 2 else min(max(8, 1 << (width - 1).bit_length()), 64)
    return LaunchConfig(vector, max(128 * vector // columns, 4), columns)


def select_dot_config(width: int) -> LaunchConfig:
    return LaunchConfig(4, 64, 32) if width % 4 == 0 else LaunchConfig(1, 64, 8)


def _align(x: Tensor) -> Tensor:
    """Return `x` contiguous and aligned to 16 bytes, so that it needs no other kernel variant."""
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 else x


def _select_device(x: Tensor) -> torch.cuda.device | nullcontext:
    """Triton launches on the current device, whatever the device of its arguments."""
    return torch.cuda.device(x.device.index) if x.is_cuda else nullcontext()


def _multiply_add(
    matrix: FactoredCsr, x: Tensor, scale: float, addend: Tensor, theta: float
) -> Tensor:
    """Return scale · matrix @ x + theta · addend."""
    pattern, width = matrix.pattern, x.shape[1]
    out = x.new_empty(pattern.row_count, width)
    if not out.numel():
        return out
    config = select_product_config(width)
    plan = get_cached(pattern.backend_cache, "segments", lambda: build_segment_plan(pattern))
    factors = matrix.values, matrix.left, matrix.right, matrix.diagonal
    terms = sum(1 << bit for bit, factor in enumerate(factors) if len(factor))
    terms |= _ADDEND.value if theta else 0
    # The kernel never reads an absent operand, but needs a pointer of its type.
    pointers = [factor.float().contiguous() if len(factor) else out for factor in factors]
    partials = x.new_empty(len(plan.second_pass.indices), width) if plan.second_pass else out

    def launch_pass(segments: Segments, source: Tensor, terms: int) -> None:
        count = len(segments.starts)
        sum_segments[-(-count // config.rows), -(-width // config.columns)](
            *segments, *pointers, source, x, addend, out, partials,
            float(scale), float(theta), terms, count, width // config.vector,
            *config[:4], num_warps=config.warp_count, enable_fp_fusion=True,
        )  # fmt: skip

    launch_pass(plan.first_pass, x, terms)
    if plan.second_pass:
        launch_pass(plan.second_pass, partials, terms & ~(_VALUES.value | _RIGHT.value))
    return out


def evaluate_polynomial(
    factors: Sequence[FactoredCsr], x: Tensor, coefficients: Sequence[float]
) -> Tensor:
    result = x = _align(x)
    scale = coefficients[-1]
    with _select_device(x):
        for factor, coefficient in list_horner_steps(factors, coefficients):
            result, scale = _multiply_add(factor.to(x.device), result, scale, x, coefficient), 1.0
    return result


def compute_edge_dots(pattern: CsrStructure, at_row: Tensor, at_column: Tensor) -> Tensor:
    pattern, width = pattern.to(at_row.device), at_row.shape[1]
    out = at_row.new_empty(len(pattern.indices))
    if not len(out):
        return out
    rows = get_cached(pattern.backend_cache, "rows", lambda: pattern.compute_entry_rows().int())
    config = select_dot_config(width)
    with _select_device(out):
        sum_entry_products[(-(-len(out) // config.rows),)](
            rows, pattern.indices, _align(at_row), _align(at_column), out,
            len(out), width // config.vector, *config[:3],
            num_warps=config.warp_count, enable_fp_fusion=True,
        )  # fmt: skip
    return out

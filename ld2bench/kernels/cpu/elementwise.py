"""Kernels that apply normalization, ReLU and dropout in one pass over a dense matrix.

They compute y = dropout(max(max(x, floors.input) · scale + shift, floors.output)). The dropout mask
is a hash of the element's row and column, so it is never stored. bfloat16 matrices are passed as
uint16. Arithmetic is in float32 and column sums are in float64 for both element types.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange, types
from numba.extending import overload

from ld2bench.kernels.cpu.jit import FLOATS, OFFSETS, make_readonly_type, register_kernel


class Floors(NamedTuple):
    """Lower bounds before and after the affine map: 0 for a ReLU, −∞ for no activation."""

    input: np.float32
    output: np.float32


class DropoutMask(NamedTuple):
    """The parameters from which the kernels recompute a dropout mask."""

    seed: np.uint32
    threshold: np.uint32  # an element is dropped if its hash is below this
    scale: np.float32  # 1 / (1 − p)


_F32, _U32 = np.float32, np.uint32

_ELEMENT_TYPES = (types.float32, types.uint16)
_FLOORS = types.NamedUniTuple(types.float32, 2, Floors)
_MASK = types.NamedTuple((types.uint32, types.uint32, types.float32), DropoutMask)
_SUMS = types.float64[:, :, ::1]  # (threads, 2, columns)
_FLOAT32_SUM_LENGTH = 64  # gradients of this many rows are summed before they are added in float64


def _to_float32(element: Any) -> Any:
    """Convert a matrix element to float32. Only compiled code can call this."""


def _from_float32(value: Any, matrix: Any) -> Any:
    """Convert a float32 to the element type of `matrix`. Only compiled code can call this."""


@overload(_to_float32, strict=False)
def _overload_to_float32(element: Any) -> Any:
    if element == types.float32:
        return lambda element: element
    return lambda element: _U32(_U32(element) << 16).view(_F32)


@overload(_from_float32, strict=False)
def _overload_from_float32(value: Any, matrix: Any) -> Any:
    if matrix.dtype == types.float32:
        return lambda value, matrix: value

    def round_to_even(value, matrix):  # type: ignore[no-untyped-def]
        bits = _F32(value).view(_U32)
        return np.uint16(_U32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)

    return round_to_even


@njit(inline="always")
def _hash_uint32(key: Any) -> Any:
    key = _U32(key)
    key = _U32(_U32(key ^ _U32(key >> 16)) * _U32(0x7FEB352D))
    key = _U32(_U32(key ^ _U32(key >> 15)) * _U32(0x846CA68B))
    return _U32(key ^ _U32(key >> 16))


@njit(inline="always")
def _clamp_min(value: Any, floor: Any) -> Any:
    return floor if value < floor else value  # unlike max, this propagates a NaN


@njit(inline="always")
def _get_dropout_scale(row_key: Any, column: int, mask: Any) -> Any:
    """Return 0 if `mask` drops the element, and 1 / (1 − p) otherwise."""
    element_hash = _hash_uint32(row_key + _U32(column) * _U32(0x9E3779B9))
    return mask.scale if element_hash >= mask.threshold else _F32(0)


@njit(inline="always")
def _get_thread_range(thread_index: int, thread_count: int, row_count: int) -> Any:
    start = row_count * thread_index // thread_count
    return range(start, row_count * (thread_index + 1) // thread_count)


@register_kernel(
    *[
        (make_readonly_type(element, 2), OFFSETS, types.float32, FLOATS, _SUMS)
        for element in _ELEMENT_TYPES
    ],
    parallel=True,
)
def accumulate_moments(
    x: np.ndarray, rows: np.ndarray, floor: float, origin: np.ndarray, sums: np.ndarray
) -> None:
    """Sum max(x, floor) − origin and its square by column. An empty `rows` selects all rows."""
    for thread_index in prange(len(sums)):
        value_sums, square_sums = sums[thread_index, 0], sums[thread_index, 1]
        row_count = len(rows) if len(rows) else len(x)
        for index in _get_thread_range(thread_index, len(sums), row_count):
            x_row = x[rows[index] if len(rows) else index]
            for column in range(len(x_row)):
                value = np.float64(_clamp_min(_to_float32(x_row[column]), floor)) - origin[column]
                value_sums[column] += value
                square_sums[column] += value * value


@register_kernel(
    *[
        (make_readonly_type(element, 2), FLOATS, FLOATS, _FLOORS, _MASK, element[:, ::1])
        for element in _ELEMENT_TYPES
    ],
    parallel=True,
)
def apply_forward(
    x: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    floors: Floors,
    mask: DropoutMask,
    out: np.ndarray,
) -> None:
    """Write y to `out`."""
    for row in prange(len(x)):
        x_row, out_row = x[row], out[row]
        row_key = _hash_uint32(mask.seed + _U32(row))
        for column in range(len(x_row)):
            value = _clamp_min(_to_float32(x_row[column]), floors.input)
            value = _clamp_min(value * scale[column] + shift[column], floors.output)
            out_row[column] = _from_float32(value * _get_dropout_scale(row_key, column, mask), out)


def _list_backward_inputs(element: Any) -> tuple:
    """Return the types of `x`, `grad`, `scale`, `shift`, `floors` and `mask`."""
    matrix = make_readonly_type(element, 2)
    return matrix, matrix, FLOATS, FLOATS, _FLOORS, _MASK


@register_kernel(
    *[(*_list_backward_inputs(element), _SUMS) for element in _ELEMENT_TYPES], parallel=True
)
def accumulate_backward_sums(
    x: np.ndarray,
    grad: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    floors: Floors,
    mask: DropoutMask,
    sums: np.ndarray,
) -> None:
    """Sum the gradients of `shift` and of `scale` by column."""
    for thread_index in prange(len(sums)):
        rows = _get_thread_range(thread_index, len(sums), len(x))
        grad_shift, grad_scale = np.zeros(x.shape[1], _F32), np.zeros(x.shape[1], _F32)
        for start in range(rows.start, rows.stop, _FLOAT32_SUM_LENGTH):
            for row in range(start, min(start + _FLOAT32_SUM_LENGTH, rows.stop)):
                row_key = _hash_uint32(mask.seed + _U32(row))
                for column in range(x.shape[1]):
                    value = _clamp_min(_to_float32(x[row, column]), floors.input)
                    upstream = _to_float32(grad[row, column])
                    upstream *= _get_dropout_scale(row_key, column, mask)
                    is_active = value * scale[column] + shift[column] > floors.output
                    upstream = upstream if is_active else _F32(0)
                    grad_shift[column] += upstream
                    grad_scale[column] += upstream * value
            for column in range(x.shape[1]):
                sums[thread_index, 0, column] += grad_shift[column]
                sums[thread_index, 1, column] += grad_scale[column]
                grad_shift[column] = grad_scale[column] = 0


@register_kernel(
    *[
        (*_list_backward_inputs(element), FLOATS, FLOATS, element[:, ::1])
        for element in _ELEMENT_TYPES
    ],
    parallel=True,
)
def apply_backward(
    x: np.ndarray,
    grad: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    floors: Floors,
    mask: DropoutMask,
    slope: np.ndarray,
    offset: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the gradient of `x` to `out`.

    The gradient through the batch statistics is affine in x, with `slope` and `offset` by column.
    """
    for row in prange(len(x)):
        row_key = _hash_uint32(mask.seed + _U32(row))
        for column in range(x.shape[1]):
            value = _clamp_min(_to_float32(x[row, column]), floors.input)
            upstream = _to_float32(grad[row, column]) * _get_dropout_scale(row_key, column, mask)
            is_active = value * scale[column] + shift[column] > floors.output
            upstream = upstream if is_active else _F32(0)
            total = upstream * scale[column] + value * slope[column] + offset[column]
            out[row, column] = _from_float32(total if value > floors.input else _F32(0), out)


@register_kernel(
    (make_readonly_type(types.float32, 2), OFFSETS, FLOATS, FLOATS, types.float32[:, ::1]),
    parallel=True,
)
def take_standardized(
    x: np.ndarray, rows: np.ndarray, mean: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    """Write (x[rows] − mean) · scale to `out`."""
    for index in prange(len(rows)):
        x_row, out_row = x[rows[index]], out[index]
        for column in range(len(x_row)):
            out_row[column] = (x_row[column] - mean[column]) * scale[column]

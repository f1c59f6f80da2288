"""Dropout of a CSR matrix, with the mask that its dense form would get."""

import numpy as np
from numba import prange, types

from ld2bench.kernels.cpu.elementwise import _MASK, DropoutMask, _get_dropout_scale, _hash_uint32
from ld2bench.kernels.cpu.fused import _draw_dropout_mask
from ld2bench.kernels.cpu.jit import FLOATS, IDS, OFFSETS, register_kernel
from ld2bench.kernels.operands import FactoredCsr


@register_kernel((OFFSETS, IDS, FLOATS, _MASK, types.float32[::1]), parallel=True)
def _apply_mask(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, mask: DropoutMask, out: np.ndarray
) -> None:
    for row in prange(len(indptr) - 1):
        row_key = _hash_uint32(mask.seed + np.uint32(row))
        entries = slice(indptr[row], indptr[row + 1])
        columns, value_row, out_row = indices[entries], values[entries], out[entries]
        for entry in range(len(columns)):
            out_row[entry] = value_row[entry] * _get_dropout_scale(row_key, columns[entry], mask)


def drop_entries(matrix: FactoredCsr, p: float) -> np.ndarray:
    """Return the entry values of the host `matrix` after dropout, for 0 < `p` < 1."""
    pattern, values = matrix.pattern, matrix.entry_values()
    out = np.empty(len(values), np.float32)
    _apply_mask(pattern.indptr, pattern.indices, values, _draw_dropout_mask(p), out)
    return out

"""The numba backend, for float32 tensors on the CPU."""

from collections.abc import Sequence

from torch import Tensor

from ld2bench.kernels.cpu import spmm, tiling
from ld2bench.kernels.operands import CsrStructure, FactoredCsr

NAME = "numba"


def evaluate_polynomial(
    factors: Sequence[FactoredCsr], x: Tensor, coefficients: Sequence[float]
) -> Tensor:
    out = x.new_empty(factors[0].pattern.row_count, x.shape[1])
    host_factors = [factor.to_host() for factor in factors]
    tiling.evaluate_polynomial(host_factors, x.numpy(), coefficients, out.numpy())
    return out


def compute_edge_dots(pattern: CsrStructure, at_row: Tensor, at_column: Tensor) -> Tensor:
    pattern = pattern.to_host()
    out = at_row.new_zeros(len(pattern.indices))
    spmm.compute_edge_dots(
        tiling.get_thread_bounds(pattern),
        pattern.indptr,
        pattern.indices,
        at_row.contiguous().numpy(),
        at_column.contiguous().numpy(),
        out.numpy(),
    )
    return out

"""The reference backend: torch.sparse, for float64 and as the fallback on any device."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from ld2bench.kernels.operands import CsrStructure, FactoredCsr, get_cached, list_horner_steps

NAME = "reference"
_MAX_GATHERED_ELEMENT_COUNT = 1 << 24


def _build_csr_tensor(matrix: FactoredCsr, dtype: torch.dtype) -> Tensor:
    pattern = matrix.pattern
    index_dtype = torch.int32 if len(pattern.indices) < 2**31 else torch.int64
    indptr, indices = pattern.indptr.to(index_dtype), pattern.indices.to(index_dtype)
    values = matrix.compute_entry_values().to(dtype)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "support is in beta"
        return torch.sparse_csr_tensor(indptr, indices, values, pattern.shape)


def _multiply_dense(matrix: FactoredCsr, x: Tensor) -> Tensor:
    csr = get_cached(matrix.backend_cache, x.dtype, lambda: _build_csr_tensor(matrix, x.dtype))
    product = csr @ x
    if len(matrix.diagonal):
        product.addcmul_(matrix.diagonal[:, None].to(x.dtype), x)
    return product


def evaluate_polynomial(
    factors: Sequence[FactoredCsr], x: Tensor, coefficients: Sequence[float]
) -> Tensor:
    result = x * coefficients[-1]
    with torch.autocast(x.device.type, enabled=False):
        for factor, coefficient in list_horner_steps(factors, coefficients):
            result = _multiply_dense(factor.to(x.device), result)
            if coefficient:
                result.add_(x, alpha=coefficient)
    return result


def compute_edge_dots(pattern: CsrStructure, at_row: Tensor, at_column: Tensor) -> Tensor:
    pattern = pattern.to(at_row.device)
    chunk_count = 1 + len(pattern.indices) * at_row.shape[1] // _MAX_GATHERED_ELEMENT_COUNT
    rows, columns = (
        ids.tensor_split(chunk_count) for ids in (pattern.compute_entry_rows(), pattern.indices)
    )
    return torch.cat(
        [(at_row[u] * at_column[v]).sum(1) for u, v in zip(rows, columns, strict=True)]
    )

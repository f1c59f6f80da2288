"""The rule for products of a `torch.sparse` matrix and a dense one."""

import math
from typing import Any

import torch
from torch import Tensor

from ld2bench.fusion import costs
from ld2bench.fusion.aggregation import aggregate_rows
from ld2bench.fusion.cache import Constant
from ld2bench.fusion.context import FusionContext, is_plain_float
from ld2bench.fusion.expressions import FeatureMap, Projection
from ld2bench.fusion.features import MATRIX_PRODUCTS
from ld2bench.fusion.lazy_tensor import materialize
from ld2bench.fusion.rules import match_expression, register_rule

_LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


def is_sparse_matrix(value: Any) -> bool:
    """Return True for a COO, CSR or CSC matrix with scalar entries."""
    is_sparse = type(value) is Tensor and value.layout in _LAYOUTS
    return is_sparse and value.ndim == 2 and not value.dense_dim()


def get_components(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the stored row array, column array and values of a sparse matrix."""
    if matrix.layout == torch.sparse_csr:
        return matrix.crow_indices(), matrix.col_indices(), matrix.values()
    if matrix.layout == torch.sparse_csc:
        return matrix.row_indices(), matrix.ccol_indices(), matrix.values()
    rows, columns = matrix._indices()
    return rows, columns, matrix.values() if matrix.is_coalesced() else matrix._values()


def _expand_offsets(context: FusionContext, offsets: Tensor) -> Tensor:
    constant = context.cache.intern(offsets)
    return context.cache.get_or_compute(
        (_expand_offsets, constant), lambda: torch.repeat_interleave(constant.tensor.diff().long())
    )


def _intern_endpoints(
    context: FusionContext, matrix: Tensor, rows: Tensor, columns: Tensor
) -> list[Constant | None]:
    if matrix.layout == torch.sparse_csr:
        rows = _expand_offsets(context, rows)
    elif matrix.layout == torch.sparse_csc:
        columns = _expand_offsets(context, columns)
    endpoints = zip((rows, columns), matrix.shape, strict=True)
    return [context.intern_index(index, size, matrix.device) for index, size in endpoints]


@register_rule(torch.sparse.mm, torch.spmm, *MATRIX_PRODUCTS)
def fuse_sparse_product(
    context: FusionContext, func: Any, matrix: Any, dense: Any, /, reduce: str = "sum"
) -> Any:
    """Multiply a sparse matrix by a dense one on the sparse kernels."""
    if not is_sparse_matrix(matrix) or matrix.dtype != torch.float32:
        return None
    # Torch accepts `reduce` for CSR only.
    if reduce != "sum" and not (reduce == "mean" and matrix.layout == torch.sparse_csr):
        return None
    x = match_expression(dense, FeatureMap, Projection) or materialize(dense)
    if not (isinstance(x, FeatureMap | Projection) or is_plain_float(x)) or len(x.shape) != 2:
        return None
    is_autocast = torch.is_autocast_enabled(x.device.type)
    dtype = torch.get_autocast_dtype(x.device.type) if is_autocast else torch.float32
    if x.dtype not in (torch.float32, dtype) or (is_autocast and x.device.type != "cpu"):
        return None
    if (x.shape[0], x.device) != (matrix.shape[1], matrix.device):
        return None
    if is_autocast:
        context.saving = math.inf  # torch lacks most of these in bfloat16, so fusion must stay on
    elif matrix._nnz() * x.shape[1] < max(costs.MIN_ELEMENT_COUNT, 1):
        return None
    if matrix.requires_grad and torch.is_grad_enabled():
        if func is not torch.sparse.mm or matrix.layout != torch.sparse_coo:
            return None  # the other products have a dense gradient for `matrix`
        matrix = matrix.coalesce()
    rows, columns, values = get_components(matrix)
    target, source = _intern_endpoints(context, matrix, rows, columns)
    if target is None or source is None:
        return None
    edges = context.get_edge_matrix(target, source, (matrix.shape[0], matrix.shape[1]))
    weights = context.take_snapshot(values)
    return aggregate_rows(context, edges, x, weights, dtype, is_mean=reduce == "mean")

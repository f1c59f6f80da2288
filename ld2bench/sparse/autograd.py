"""Autograd functions for the sparse products. Their backward passes are differentiable too."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ld2bench.kernels.arrays import view_as_tensor
from ld2bench.kernels.backend import get_backend
from ld2bench.kernels.operands import FactoredCsr
from ld2bench.sparse.pattern import CsrPattern

if TYPE_CHECKING:
    from ld2bench.sparse.matrix import SparseMatrix


def _promote_precision(x: Tensor) -> Tensor:
    """Detach `x` and convert it to float32 or wider, so that sums never run in bfloat16."""
    return x.detach().to(torch.promote_types(x.dtype, torch.float32))


def _evaluate_polynomial(matrix: FactoredCsr, x: Tensor, coefficients: Sequence[float]) -> Tensor:
    column_count = matrix.pattern.column_count
    if x.ndim != 2 or len(x) != column_count:
        raise ValueError(f"x must have shape ({column_count}, features); got {tuple(x.shape)}.")
    promoted = _promote_precision(x)
    backend = get_backend(x.device, promoted.dtype)
    return backend.evaluate_polynomial([matrix], promoted, coefficients).to(x.dtype)


def _compute_weighted_sum(pattern: CsrPattern, weights: Tensor, x: Tensor) -> Tensor:
    if weights.shape != pattern.indices.shape:
        raise ValueError(
            f"weights must have shape ({len(pattern.indices)},); got {tuple(weights.shape)}."
        )
    values = weights.detach().to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    return _evaluate_polynomial(FactoredCsr(pattern, values), x, (0.0, 1.0))


def _compute_transposed_sum(pattern: CsrPattern, weights: Tensor, x: Tensor) -> Tensor:
    order = view_as_tensor(pattern.transposed_order).to(weights.device)
    return WeightedSumFunction.apply(weights.index_select(0, order), x, pattern.transposed)


def _compute_edge_dots(pattern: CsrPattern, at_row: Tensor, at_column: Tensor) -> Tensor:
    shapes = tuple(at_row.shape), tuple(at_column.shape)
    if at_row.ndim != 2 or shapes != tuple((count, at_row.shape[1]) for count in pattern.shape):
        raise ValueError(
            f"at_row and at_column must be matrices of equal width with {pattern.row_count} and "
            f"{pattern.column_count} rows; got shapes {shapes[0]} and {shapes[1]}."
        )
    at_row = _promote_precision(at_row)
    at_column = at_column.detach().to(at_row.dtype)
    return get_backend(at_row.device, at_row.dtype).compute_edge_dots(pattern, at_row, at_column)


class PolynomialFunction(torch.autograd.Function):
    """`SparseMatrix.polynomial`. Its gradient is the same polynomial of the transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: "SparseMatrix", coefficients: tuple) -> Tensor:
        ctx.matrix, ctx.coefficients = matrix, coefficients
        return _evaluate_polynomial(matrix, x, coefficients)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return PolynomialFunction.apply(grad, ctx.matrix.T, ctx.coefficients), None, None


class WeightedSumFunction(torch.autograd.Function):
    """`SparseMatrix.weighted_sum`."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, x: Tensor, pattern: CsrPattern) -> Tensor:
        ctx.save_for_backward(weights, x)
        ctx.pattern = pattern
        return _compute_weighted_sum(pattern, weights, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        weights, x = ctx.saved_tensors
        needs_grad_weights, needs_grad_x, _ = ctx.needs_input_grad
        grad_weights = EdgeDotFunction.apply(grad, x, ctx.pattern) if needs_grad_weights else None
        grad_x = _compute_transposed_sum(ctx.pattern, weights, grad) if needs_grad_x else None
        return grad_weights, grad_x, None


class EdgeDotFunction(torch.autograd.Function):
    """`SparseMatrix.edge_dot`."""

    @staticmethod
    def forward(ctx: Any, at_row: Tensor, at_column: Tensor, pattern: CsrPattern) -> Tensor:
        ctx.save_for_backward(at_row, at_column)
        ctx.pattern = pattern
        return _compute_edge_dots(pattern, at_row, at_column)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        at_row, at_column = ctx.saved_tensors
        grad_at_row = WeightedSumFunction.apply(grad, at_column, ctx.pattern)
        grad_at_column = _compute_transposed_sum(ctx.pattern, grad, at_row)
        return grad_at_row, grad_at_column, None

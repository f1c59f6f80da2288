"""The sum or mean of weighted source rows at every target, as sparse matrix products."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.fusion.cache import Constant
from ld2bench.fusion.context import FusionContext
from ld2bench.fusion.edge_matrix import EdgeMatrix
from ld2bench.fusion.expressions import FeatureMap, Projection, evaluate
from ld2bench.fusion.lazy_tensor import LazyTensor
from ld2bench.sparse.matrix import SparseMatrix


def count_heads(weights_shape: tuple[int, ...], messages_shape: tuple[int, ...]) -> int | None:
    """Return the number of weights for each edge, or None unless each scales whole vectors."""
    for end in range(1, len(messages_shape)):
        if weights_shape == messages_shape[:end] + (1,) * (len(messages_shape) - end):
            return math.prod(messages_shape[1:end])
    return None


def aggregate_rows(
    context: FusionContext,
    edges: EdgeMatrix,
    x: Any,
    weights: Tensor | Constant | None,
    dtype: torch.dtype,
    *,
    is_mean: bool = False,
) -> Tensor:
    """Reduce weights[e] · x[source of e] over the edges e to every target.

    Args:
        context: The context that caches the matrix of recurring `weights`.
        edges: The edge list.
        x: A tensor or an expression of shape (sources, ...).
        weights: A snapshot of a shape that `count_heads` accepts, or None for weights of 1.
        dtype: The dtype of the result.
        is_mean: Whether to divide each sum by its number of edges.

    Returns:
        A tensor of shape (targets, ...). It is lazy if `x` derives from sparse features.
    """
    context.record_fusion(len(edges.edge_by_entry) * math.prod(x.shape[1:]), x.device)
    factor: Any = evaluate(weights)
    if weights is None:
        factor = edges.matrix
    elif isinstance(weights, Constant) and weights.first_call < weights.last_call:
        factor = context.cache.get_or_compute(
            (edges, weights), partial(edges.apply_weights, weights.tensor)
        )
    multiply = partial(_multiply_rows, edges, dtype, is_mean)
    if isinstance(x, FeatureMap):
        shape = edges.matrix.shape[0], x.shape[1]
        return LazyTensor.wrap(FeatureMap(multiply, (factor, x), shape, dtype, x.device))
    with torch.autocast(x.device.type, enabled=False):
        if isinstance(x, Projection):
            narrow_rows, weight = x.operands
            return functional.linear(multiply(factor, narrow_rows), weight.to(dtype))
        return multiply(factor, evaluate(x))


def _multiply_rows(
    edges: EdgeMatrix, dtype: torch.dtype, is_mean: bool, factor: SparseMatrix | Tensor, x: Tensor
) -> Tensor:
    row_shape, x = x.shape[1:], x.to(dtype)
    if isinstance(factor, SparseMatrix):
        product = factor @ x.flatten(1)
    else:
        weights = factor.reshape(len(factor), -1)
        product = edges.compute_weighted_sum(weights, x.reshape(len(x), weights.shape[1], -1))
    if is_mean:
        product = (product.flatten(1) / edges.mean_divisor).to(dtype)
    return product.view(len(product), *row_shape)

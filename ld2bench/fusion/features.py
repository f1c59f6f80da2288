"""Rules that keep input features sparse, and that aggregate on the narrow side of a projection."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.fusion import costs
from ld2bench.fusion.context import FusionContext, is_plain
from ld2bench.fusion.expressions import FeatureMap, Projection, SparseFeatures, evaluate
from ld2bench.fusion.lazy_tensor import LazyTensor, make_probe
from ld2bench.fusion.messages import ADDITIONS, DIVISIONS, MULTIPLICATIONS
from ld2bench.fusion.rules import match_expression, match_float_tensor, register_rule
from ld2bench.kernels.cpu import sparse_dropout
from ld2bench.sparse.matrix import SparseMatrix

MATRIX_PRODUCTS = torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm


def wrap_sparse_features(matrix: SparseMatrix, device: torch.device) -> Tensor:
    """Return `matrix` as a float32 tensor on `device`, which is densified only if it must be."""
    device = torch.empty(0, device=device).device  # resolves the index of the current GPU
    densify = partial(_convert_to_dense, device)
    return LazyTensor.wrap(SparseFeatures(densify, (matrix,), matrix.shape, torch.float32, device))


def _convert_to_dense(device: torch.device, matrix: SparseMatrix) -> Tensor:
    return matrix.to_dense().to(device)


def _project_features(features: Any, weight: Tensor) -> Any:
    """Return `features @ weight`, by projecting the sparse matrices that `features` derive from."""
    if isinstance(features, SparseFeatures):
        return features.operands[0] @ weight
    if isinstance(features, FeatureMap):
        return features.function(*(_project_features(item, weight) for item in features.operands))
    return evaluate(features)


@register_rule(functional.linear, needs_lazy_argument=True)
def fuse_linear(
    context: FusionContext, func: Any, input: Any, weight: Any, bias: Any = None
) -> Any:
    """Apply a linear layer to sparse features."""
    if not (is_plain(weight) and weight.ndim == 2):
        return None
    if bias is not None and not (is_plain(bias) and bias.shape == weight.shape[:1]):
        return None
    product = fuse_matrix_product(context, func, input, weight.T)
    return product if product is None or bias is None else product.add_(bias)


@register_rule(*MATRIX_PRODUCTS, needs_lazy_argument=True)
def fuse_matrix_product(context: FusionContext, func: Any, x: Any, weight: Any, /) -> Any:
    """Multiply sparse features by a dense matrix."""
    features = match_expression(x, FeatureMap)
    if features is None or (weight := match_float_tensor(weight, features)) is None:
        return None
    if weight.dtype != torch.float32 or weight.ndim != 2 or len(weight) != features.shape[1]:
        return None
    context.record_fusion(math.prod(features.shape), features.device)
    dtype = torch.mm(make_probe(features), make_probe(weight)).dtype  # follows autocast
    with torch.autocast(features.device.type, enabled=False):
        return _project_features(features, weight.contiguous()).to(dtype)


@register_rule(functional.dropout, needs_lazy_argument=True)
def drop_entries(
    context: FusionContext,
    func: Any,
    input: Any,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Any:
    """Apply dropout to the stored entries of sparse features."""
    if 0 <= p <= 1 and not (training and p):
        return input
    features = match_expression(input, SparseFeatures)
    if features is None or inplace or not 0 < p < 1 or features.device.type != "cpu":
        return None
    (matrix,) = features.operands
    matrix = matrix.to_host()
    values = sparse_dropout.drop_entries(matrix, p)
    return wrap_sparse_features(matrix.replace_values(values), features.device)


@register_rule(Tensor.to, Tensor.float, needs_lazy_argument=True)
def skip_conversion(context: FusionContext, func: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return sparse features themselves from a conversion that changes nothing."""
    features = match_expression(x, FeatureMap)
    if features is None or any(isinstance(value, LazyTensor) for value in args):
        return None
    probe = make_probe(features)
    return x if func(probe, *args, **kwargs) is probe else None


@register_rule(*ADDITIONS, needs_lazy_argument=True)
def defer_feature_sum(context: FusionContext, func: Any, first: Any, second: Any, /) -> Any:
    """Defer the sum or difference of two functions of sparse features."""
    left, right = (match_expression(value, FeatureMap) for value in (first, second))
    if not (left and right and (left.shape, left.device) == (right.shape, right.device)):
        return None
    dtype = torch.promote_types(left.dtype, right.dtype)
    return LazyTensor.wrap(FeatureMap(func, (left, right), left.shape, dtype, left.device))


@register_rule(*MULTIPLICATIONS, *DIVISIONS, needs_lazy_argument=True)
def defer_row_scaling(context: FusionContext, func: Any, x: Any, scale: Any, /) -> Any:
    """Defer the scaling of sparse features by a scalar, or by one factor for each row."""
    if func in MULTIPLICATIONS and not isinstance(x, LazyTensor):
        func, x, scale = torch.mul, scale, x
    if (features := match_expression(x, FeatureMap)) is None:
        return None
    if not isinstance(scale, int | float):
        scale = match_float_tensor(scale, features)
        if scale is None or scale.shape not in ((), (1,), (1, 1), (features.shape[0], 1)):
            return None
        scale = scale.clone()
    # A zero that is not stored would have become NaN.
    if func in DIVISIONS and not torch.as_tensor(scale).all():
        return None
    dtype = func(make_probe(features), make_probe(scale)).dtype
    metadata = features.shape, dtype, features.device
    return LazyTensor.wrap(FeatureMap(func, (features, scale), *metadata))


@register_rule(functional.linear)
def defer_projection(
    context: FusionContext, func: Any, input: Any, weight: Any, bias: Any = None
) -> Any:
    """Defer a linear layer that widens its input, in case an aggregation follows."""
    if bias is not None or not all(is_plain(item) and item.ndim == 2 for item in (input, weight)):
        return None
    (row_count, width), (output_width, weight_width) = input.shape, weight.shape
    is_widening = 0 < 2 * width <= output_width and width == weight_width
    if not is_widening or row_count * output_width < costs.MIN_ELEMENT_COUNT:
        return None
    is_float32 = input.dtype == weight.dtype == torch.float32
    if not is_float32 or torch.is_autocast_enabled(input.device.type):
        return None
    operands, shape = (input.clone(), weight.clone()), (row_count, output_width)
    return LazyTensor.wrap(Projection(func, operands, shape, input.dtype, input.device))

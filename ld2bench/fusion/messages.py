"""Rules that defer a gather and the elementwise operations on it, and fuse them with a scatter."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ld2bench.fusion import costs
from ld2bench.fusion.aggregation import aggregate_rows, count_heads
from ld2bench.fusion.context import FusionContext, is_first_dimension, is_plain, is_plain_float
from ld2bench.fusion.expressions import (
    EdgeMap,
    Expression,
    FeatureMap,
    Gather,
    Projection,
    evaluate,
)
from ld2bench.fusion.indexing import gather_rows
from ld2bench.fusion.lazy_tensor import LazyTensor, make_probe, materialize
from ld2bench.fusion.rules import match_expression, match_float_tensor, register_rule

MULTIPLICATIONS = torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__
DIVISIONS = torch.div, Tensor.div, Tensor.__truediv__
ADDITIONS = torch.add, Tensor.add, Tensor.__add__, torch.sub, Tensor.sub, Tensor.__sub__
_ACTIVATIONS = (
    functional.leaky_relu,
    functional.relu,
    functional.elu,
    torch.relu,
    Tensor.relu,
    torch.tanh,
    Tensor.tanh,
    torch.sigmoid,
    Tensor.sigmoid,
)


@register_rule(Tensor.index_select, torch.index_select)
def defer_gather(context: FusionContext, func: Any, input: Any, dim: Any, index: Any) -> Any:
    """Defer `input[index]` if it has at least as many rows as `input`, as a gather by edge has."""
    if not (is_plain(index) and index.ndim == 1):
        return None
    x = match_expression(input, FeatureMap, Projection) or materialize(input)
    if not (isinstance(x, Expression) or is_plain_float(x)) or len(x.shape) < 2:
        return None
    shape = len(index), *x.shape[1:]
    is_large = shape[0] >= x.shape[0] and math.prod(shape) >= max(costs.MIN_ELEMENT_COUNT, 1)
    if not (is_large and is_first_dimension(dim, len(shape))):
        return None
    if (source := context.intern_index(index, x.shape[0], x.device)) is None:
        return None
    operands = x if isinstance(x, Expression) else x.clone(), source
    return LazyTensor.wrap(Gather(gather_rows, operands, shape, x.dtype, x.device))


@register_rule(Tensor.__getitem__)
def defer_indexing(context: FusionContext, func: Any, x: Any, key: Any) -> Any:
    """Defer `x[index]` and `x[index, :]`."""
    if type(key) is tuple and len(key) == 2 and type(key[1]) is slice and key[1] == slice(None):
        key = key[0]
    return defer_gather(context, func, x, 0, key)


@register_rule(functional.embedding)
def defer_embedding(
    context: FusionContext,
    func: Any,
    input: Any,
    weight: Any,
    *,
    norm_type: Any = 2,
    **options: Any,
) -> Any:
    """Defer an embedding lookup whose options, such as `padding_idx`, are all unset."""
    if any(value is not None and value is not False for value in options.values()):
        return None
    return defer_gather(context, func, weight, 0, input) if weight.ndim == 2 else None


@register_rule(*MULTIPLICATIONS, *DIVISIONS, *ADDITIONS, needs_lazy_argument=True)
def defer_arithmetic(context: FusionContext, func: Any, first: Any, second: Any, /) -> Any:
    """Defer arithmetic of gathered rows with each other, with weights or with parameters."""
    expressions = [match_expression(value, Gather, EdgeMap) for value in (first, second)]
    widest = max(filter(None, expressions), key=lambda item: math.prod(item.shape), default=None)
    if widest is None:
        return None
    operands: list = []
    for value, expression in zip((first, second), expressions, strict=True):
        if expression and (expression.shape, expression.device) == (widest.shape, widest.device):
            operands.append(expression)
        elif isinstance(value, int | float):
            operands.append(value)
        elif _is_small_operand(tensor := match_float_tensor(value, widest), widest.shape):
            operands.append(tensor)
        else:
            return None
    dtype = func(*map(make_probe, operands)).dtype
    snapshots = [context.take_snapshot(item) if is_plain(item) else item for item in operands]
    return LazyTensor.wrap(EdgeMap(func, tuple(snapshots), widest.shape, dtype, widest.device))


def _is_small_operand(tensor: Tensor | None, shape: tuple[int, ...]) -> bool:
    """Return True if `tensor` broadcasts to `shape`, and has no vector for each edge."""
    if tensor is None or tensor.ndim > len(shape) or tensor.shape == shape:
        return False
    sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return all(size in (1, full_size) for size, full_size in sizes)


@register_rule(*_ACTIVATIONS, needs_lazy_argument=True)
def defer_activation(
    context: FusionContext, func: Any, x: Any, /, *, inplace: bool = False, **options: Any
) -> Any:
    """Defer an activation of gathered rows."""
    expression = match_expression(x, Gather, EdgeMap)
    has_scalar_options = all(isinstance(value, int | float) for value in options.values())
    if expression is None or inplace or not has_scalar_options:
        return None
    metadata = expression.shape, expression.dtype, expression.device
    return LazyTensor.wrap(EdgeMap(partial(func, **options), (expression,), *metadata))


def _split_factors(expression: Expression) -> tuple[Gather, list] | None:
    """Return the gather and the edge weights of which `expression` is the product, or None."""
    if isinstance(expression, Gather):
        return expression, []
    if expression.function not in MULTIPLICATIONS or len(expression.children) != 1:
        return None
    (child,) = expression.children
    (weights,) = [operand for operand in expression.operands if operand is not child]
    is_weight = count_heads(getattr(evaluate(weights), "shape", ()), expression.shape)
    if not is_weight or (factors := _split_factors(child)) is None:
        return None
    return factors[0], [*factors[1], weights]


def reduce_messages(
    context: FusionContext, messages: Any, index: Any, row_count: int, *, is_mean: bool = False
) -> Tensor | None:
    """Return the sum or mean of `messages` by `index`, or None unless they are weighted rows."""
    expression = match_expression(messages, Gather, EdgeMap)
    if expression is None or (factors := _split_factors(expression)) is None:
        return None
    target = context.intern_index(index, row_count, expression.device)
    if target is None or len(target.tensor) != expression.shape[0]:
        return None
    gather, weights = factors
    x, source = gather.operands
    if len(weights) > 1:
        weights = [reduce(torch.mul, map(evaluate, weights))]
    edges = context.get_edge_matrix(target, source, (row_count, x.shape[0]))
    weight = weights[0] if weights else None
    return aggregate_rows(context, edges, x, weight, expression.dtype, is_mean=is_mean)


def _add_messages(
    context: FusionContext, func: Callable, out: Any, dim: Any, index: Any, messages: Any
) -> Tensor | None:
    expression, out = match_expression(messages, Gather, EdgeMap), materialize(out)
    if not (expression and is_plain(out) and is_first_dimension(dim, out.ndim)):
        return None
    out_metadata = out.shape[1:], out.dtype, out.device
    if out_metadata != (expression.shape[1:], expression.dtype, expression.device):
        return None
    if (total := reduce_messages(context, messages, index, len(out))) is None:
        return None
    total = materialize(total)
    return out.add_(total) if func.__name__.endswith("_") else out + total


@register_rule(Tensor.index_add_, Tensor.index_add, torch.index_add, needs_lazy_argument=True)
def fuse_index_add(
    context: FusionContext, func: Any, input: Any, dim: Any, index: Any, source: Any
) -> Any:
    """Fuse `index_add` of weighted rows."""
    return _add_messages(context, func, input, dim, index, source)


@register_rule(Tensor.scatter_add_, Tensor.scatter_add, torch.scatter_add, needs_lazy_argument=True)
def fuse_scatter_add(
    context: FusionContext, func: Any, input: Any, dim: Any, index: Any, src: Any
) -> Any:
    """Fuse `scatter_add` of weighted rows, if `index` is an expanded vector."""
    if not (is_plain(index) and isinstance(src, LazyTensor) and index.shape == src.shape):
        return None
    dimensions = zip(index.shape[1:], index.stride()[1:], strict=True)
    if any(size > 1 and stride for size, stride in dimensions):
        return None
    vector = index.as_strided(index.shape[:1], index.stride()[:1])
    return _add_messages(context, func, input, dim, vector, src)

"""Rules that compute attention scores without storing a vector for each edge."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ld2bench.fusion.context import FusionContext
from ld2bench.fusion.expressions import EdgeMap, Expression, Gather, evaluate
from ld2bench.fusion.indexing import scatter_into
from ld2bench.fusion.lazy_tensor import make_probe
from ld2bench.fusion.messages import MULTIPLICATIONS
from ld2bench.fusion.rules import match_expression, register_rule

_CHUNK_ELEMENT_COUNT = 1 << 18  # a chunk's intermediate values stay in the processor's cache


@register_rule(Tensor.sum, torch.sum, needs_lazy_argument=True)
def fuse_vector_sum(
    context: FusionContext, func: Any, input: Any, dim: Any, keepdim: bool = False
) -> Any:
    """Fuse the sum over the last dimension of an elementwise function of gathered rows."""
    expression = match_expression(input, EdgeMap)
    if expression is None or not isinstance(dim, int) or dim not in (-1, len(expression.shape) - 1):
        return None
    is_product = expression.function in MULTIPLICATIONS
    if is_product and all(isinstance(operand, Gather) for operand in expression.operands):
        scores = _compute_dot_products(context, expression)
    elif expression.device.type == "cpu":
        inputs = list(_iter_inputs(expression))
        scores = _ChunkedSum.apply(expression, inputs, *(item.tensor for item in inputs))
    else:
        return None
    context.record_fusion(math.prod(expression.shape), expression.device)
    scores = scores.to(make_probe(expression).sum(-1).dtype)  # autocast may widen a sum
    return scores.unsqueeze(-1) if keepdim else scores


def _compute_dot_products(context: FusionContext, product: Expression) -> Tensor:
    (first, target), (second, source) = (gather.operands for gather in product.operands)
    edges = context.get_edge_matrix(target, source, (first.shape[0], second.shape[0]))
    heads = (evaluate(x).float().reshape(x.shape[0], -1, x.shape[-1]) for x in (first, second))
    return edges.compute_edge_dots(*heads).view(product.shape[:-1])


class _Input(NamedTuple):
    """A tensor that an expression reads: gathered at `rows`, by edge, or as a whole."""

    tensor: Any
    rows: Tensor | None
    is_by_edge: bool

    def select_chunk(self, edges: slice) -> Any:
        if self.rows is not None:
            return self.tensor.index_select(0, self.rows[edges])
        return self.tensor[edges] if self.is_by_edge else self.tensor

    def accumulate_gradient(self, total: Tensor, edges: slice, grad: Tensor) -> None:
        if self.rows is None:
            (total[edges] if self.is_by_edge else total).add_(grad)
        elif grad.requires_grad:  # a second derivative is being recorded
            total.index_add_(0, self.rows[edges], grad.float())
        else:
            scatter_into(grad, self.rows[edges], total[None])


def _iter_inputs(expression: Expression) -> Iterator[_Input]:
    for operand in expression.operands:
        if isinstance(operand, Gather):
            x, index = map(evaluate, operand.operands)
            yield _Input(x, index, True)
        elif isinstance(operand, Expression):
            yield from _iter_inputs(operand)
        else:
            value = evaluate(operand)
            has_all_dimensions = getattr(value, "ndim", 0) == len(expression.shape)
            yield _Input(value, None, has_all_dimensions and len(value) > 1)


def _combine_inputs(expression: Expression, values: Iterator) -> Tensor:
    """Evaluate `expression` on `values`, which are in the order of `_iter_inputs`."""
    arguments = [
        _combine_inputs(operand, values) if isinstance(operand, EdgeMap) else next(values)
        for operand in expression.operands
    ]
    return expression.function(*arguments)


def _iter_chunks(shape: tuple[int, ...]) -> Iterator[slice]:
    edge_count = max(_CHUNK_ELEMENT_COUNT // math.prod(shape[1:]), 1)
    return (slice(start, start + edge_count) for start in range(0, shape[0], edge_count))


class _ChunkedSum(torch.autograd.Function):
    """Evaluates a few edges at a time, and evaluates them again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, expression: Expression, inputs: list[_Input], *tensors: Any) -> Tensor:
        ctx.expression, ctx.inputs = expression, inputs
        out = torch.empty(expression.shape[:-1], dtype=expression.dtype, device=expression.device)
        for edges in _iter_chunks(expression.shape):
            values = (item.select_chunk(edges) for item in inputs)
            torch.sum(_combine_inputs(expression, values), -1, out=out[edges])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        expression, inputs = ctx.expression, ctx.inputs
        indices = [index for index, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
        is_recorded = torch.is_grad_enabled()
        totals = {
            index: torch.zeros(inputs[index].tensor.shape, dtype=torch.float32) for index in indices
        }
        for edges in [slice(None)] if is_recorded else _iter_chunks(expression.shape):
            values = [item.select_chunk(edges) for item in inputs]
            for index in indices:
                value = values[index]
                values[index] = value.view_as(value) if is_recorded else value.detach()
            variables = [values[index].requires_grad_() for index in indices]
            with torch.enable_grad():
                scores = _combine_inputs(expression, iter(values)).sum(-1)
            grads = torch.autograd.grad(scores, variables, grad[edges], create_graph=is_recorded)
            for index, chunk_grad in zip(indices, grads, strict=True):
                inputs[index].accumulate_gradient(totals[index], edges, chunk_grad)
        return None, None, *(totals.get(index) for index in range(len(inputs)))

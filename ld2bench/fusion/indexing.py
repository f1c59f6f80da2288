"""Differentiable gather, scatter and softmax along the first dimension, for valid indices.

On the CPU, torch's `index_add_` and `scatter_reduce_` are several times slower on narrow rows.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ld2bench.kernels.cpu import edge_list
from ld2bench.kernels.cpu.jit import get_thread_count

_SOFTMAX_EPSILON = 1e-16  # as in PyG
_MAX_NARROW_WIDTH = 8  # torch copies wider rows as fast as the kernel does


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """Return `x[index]`."""
    return _GatherRows.apply(x, index) if x.is_cpu else x.index_select(0, index)


def scatter_rows(values: Tensor, index: Tensor, row_count: int) -> Tensor:
    """Return `row_count` rows, of which row u is the sum of the `values` whose `index` is u."""
    if values.is_cpu:
        return _ScatterRows.apply(values, index, row_count)
    return values.new_zeros(row_count, *values.shape[1:]).index_add_(0, index, values)


def compute_group_softmax(scores: Tensor, index: Tensor, group_count: int) -> Tensor:
    """Return the softmax of the float32 CPU `scores` among the rows with equal `index`."""
    return _GroupSoftmax.apply(scores, index, group_count)


def scatter_into(values: Tensor, index: Tensor, outputs: Tensor, *, is_max: bool = False) -> None:
    """Reduce the rows of `values` by sum or maximum, into one float32 output for each thread."""
    rows = values.detach().float().contiguous().view(len(values), -1).numpy()
    edge_list.scatter(rows, index.numpy(), outputs.view(*outputs.shape[:2], -1).numpy(), is_max)


def _reduce_rows(values: Tensor, index: Tensor, row_count: int, *, is_max: bool) -> Tensor:
    # The outputs of all threads together stay smaller than `values`.
    thread_count = max(min(get_thread_count(), len(values) // (2 * row_count)), 1)
    shape = thread_count, row_count, *values.shape[1:]
    outputs = values.new_full(shape, -math.inf if is_max else 0, dtype=torch.float32)
    scatter_into(values, index, outputs, is_max=is_max)
    return outputs.amax(0) if is_max else outputs.sum(0)


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.row_count = index, len(x)
        if x.dtype != torch.float32 or math.prod(x.shape[1:]) > _MAX_NARROW_WIDTH:
            return x.index_select(0, index)
        out = x.new_empty(len(index), *x.shape[1:])
        rows = x.detach().contiguous().view(len(x), -1).numpy()
        edge_list.gather(rows, index.numpy(), out.view(len(out), -1).numpy())
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return scatter_rows(grad, ctx.index, ctx.row_count), None


class _ScatterRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, row_count: int) -> Tensor:
        ctx.index = index
        return _reduce_rows(values, index, row_count, is_max=False).to(values.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return gather_rows(grad, ctx.index), None, None


class _GroupSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, index: Tensor, group_count: int) -> Tensor:
        out = gather_rows(_reduce_rows(scores, index, group_count, is_max=True), index)
        torch.sub(scores, out, out=out).exp_()
        out /= gather_rows(scatter_rows(out, index, group_count) + _SOFTMAX_EPSILON, index)
        ctx.save_for_backward(out)
        ctx.index, ctx.group_count = index, group_count
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (out,) = ctx.saved_tensors
        weighted = grad * out
        totals = gather_rows(scatter_rows(weighted, ctx.index, ctx.group_count), ctx.index)
        return weighted.addcmul_(out, totals, value=-1), None, None

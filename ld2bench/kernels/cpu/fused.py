"""Autograd functions for the elementwise kernels, and the mode that installs the CPU kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ld2bench.kernels.cpu import bfloat16, dense, elementwise
from ld2bench.kernels.cpu.elementwise import DropoutMask, Floors
from ld2bench.kernels.cpu.jit import get_thread_count
from ld2bench.kernels.operands import EMPTY_INT64

_NO_FLOOR = np.float32(-np.inf)
_NO_RELU = Floors(input=_NO_FLOOR, output=_NO_FLOOR)
_RELU_FIRST = Floors(input=np.float32(0), output=_NO_FLOOR)
_RELU_LAST = Floors(input=_NO_FLOOR, output=np.float32(0))


def can_fuse(x: Tensor) -> bool:
    """Return True if the elementwise kernels support the device, layout and dtype of `x`."""
    is_dense_on_cpu = x.is_cpu and x.layout == torch.strided and x.numel() > 0
    return is_dense_on_cpu and x.dtype in (torch.float32, torch.bfloat16)


def view_as_array(x: Tensor) -> np.ndarray:
    """View `x` as a contiguous array. NumPy has no bfloat16, so that becomes uint16."""
    x = x.detach().contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def _draw_dropout_mask(p: float) -> DropoutMask:
    seed = int(torch.randint(1 << 32, ())) if p else 0
    return DropoutMask(np.uint32(seed), np.uint32(p * (1 << 32)), np.float32(1 / (1 - p)))


def compute_column_moments(
    x: np.ndarray, origin: np.ndarray, rows: np.ndarray = EMPTY_INT64, floor: Any = _NO_FLOOR
) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 column means and variances of max(x[rows], floor).

    An empty `rows` selects all rows. An `origin` near the means avoids cancellation.
    """
    sums = np.zeros((get_thread_count(), 2, x.shape[1]))
    elementwise.accumulate_moments(x, rows, floor, origin, sums)
    first_moment, second_moment = sums.sum(axis=0) / (len(rows) or len(x))
    return first_moment + origin, np.maximum(second_moment - first_moment**2, 0)


def apply_dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Compute `torch.nn.functional.dropout` with a hashed mask.

    On the CPU, torch takes as long to draw a mask as to compute a matrix product.
    """
    if inplace or not (training and 0 < p < 1 and input.ndim and can_fuse(input)):
        return functional.dropout(input, p, training, inplace)
    return _Dropout.apply(input, _draw_dropout_mask(p))


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: DropoutMask) -> Tensor:
        ctx.mask = mask
        matrix, out = x.reshape(len(x), -1), x.new_empty(x.shape)
        scale = np.ones(matrix.shape[1], np.float32)
        shift = np.zeros(matrix.shape[1], np.float32)
        elementwise.apply_forward(
            view_as_array(matrix),
            scale,
            shift,
            _NO_RELU,
            mask,
            view_as_array(out.view(matrix.shape)),
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Dropout.apply(grad, ctx.mask), None


def apply_norm_relu_dropout(
    x: Tensor, norm: torch.nn.BatchNorm1d, relu_first: bool, p: float
) -> Tensor:
    """Apply `norm` with a ReLU before or after it, then dropout with probability `p`.

    A batch of one row has no variance, so it is normalized with the running statistics.
    """
    use_batch_statistics = norm.training and len(x) > 1
    p = p if norm.training else 0.0
    if can_fuse(x):
        floors = _RELU_FIRST if relu_first else _RELU_LAST
        return _NormReluDropout.apply(
            x, norm.weight, norm.bias, norm, use_batch_statistics, floors, _draw_dropout_mask(p)
        )
    x = functional.batch_norm(
        x.relu() if relu_first else x,
        norm.running_mean,
        norm.running_var,
        norm.weight,
        norm.bias,
        training=use_batch_statistics,
        momentum=norm.momentum or 0.0,
        eps=norm.eps,
    )
    return functional.dropout(x if relu_first else x.relu(), p)


class _NormReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any,
        use_batch_statistics: bool,
        floors: Floors,
        mask: DropoutMask,
    ) -> Tensor:
        running_mean, running_var = (
            view_as_array(norm.running_mean),
            view_as_array(norm.running_var),
        )
        if use_batch_statistics:
            mean, variance = compute_column_moments(
                view_as_array(x), running_mean, floor=floors.input
            )
            running_mean += norm.momentum * (mean - running_mean)
            running_var += norm.momentum * (variance * len(x) / (len(x) - 1) - running_var)
        else:
            mean, variance = running_mean.copy(), running_var
        inverse_std = (variance + norm.eps) ** -0.5
        scale = (view_as_array(weight) * inverse_std).astype(np.float32)
        shift = (view_as_array(bias) - mean * scale).astype(np.float32)
        ctx.save_for_backward(x)
        ctx.mean, ctx.inverse_std, ctx.scale, ctx.shift = mean, inverse_std, scale, shift
        ctx.use_batch_statistics, ctx.floors, ctx.mask = use_batch_statistics, floors, mask
        out = x.new_empty(x.shape)
        elementwise.apply_forward(view_as_array(x), scale, shift, floors, mask, view_as_array(out))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        (x,) = ctx.saved_tensors
        grad = grad.to(x.dtype)
        inputs = view_as_array(x), view_as_array(grad), ctx.scale, ctx.shift, ctx.floors, ctx.mask
        sums = np.zeros((get_thread_count(), 2, x.shape[1]))
        elementwise.accumulate_backward_sums(*inputs, sums)
        grad_bias, grad_scale = sums.sum(axis=0)
        grad_weight = (grad_scale - ctx.mean * grad_bias) * ctx.inverse_std
        # Running statistics do not depend on x, so no gradient flows through them.
        gain = ctx.scale / len(x) if ctx.use_batch_statistics else np.zeros_like(ctx.scale)
        slope = -gain * grad_weight * ctx.inverse_std
        offset = -gain * grad_bias - slope * ctx.mean
        grad_x = x.new_empty(x.shape)
        elementwise.apply_backward(
            *inputs, slope.astype(np.float32), offset.astype(np.float32), view_as_array(grad_x)
        )
        grad_weight = torch.from_numpy(grad_weight.astype(np.float32))
        grad_bias = torch.from_numpy(grad_bias.astype(np.float32))
        return grad_x, grad_weight, grad_bias, None, None, None, None


_OVERRIDES: dict[Any, Callable] = {
    functional.linear: dense.apply_linear,
    functional.dropout: apply_dropout,
}


class CpuKernelOverrides(TorchFunctionMode):
    """Replaces torch's `linear` and `dropout`, so that user models run on the same kernels.

    It also computes bfloat16 products in float32 if the processor has no bfloat16 instructions.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_emulated = bfloat16.is_emulated(func, args)
        if func in _OVERRIDES and args and type(args[0]) is Tensor:
            func = _OVERRIDES[func]
        if is_emulated:
            return bfloat16.run_in_float32(func, args, kwargs or {})
        return func(*args, **(kwargs or {}))

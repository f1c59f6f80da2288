"""Dense float32 matrix products on x86-64.

Torch dispatches them to MKL, which does not use the wide vector units of AMD processors. The kernel
of `gemm` computes most instead. The forward pass of a wide layer is faster as a 1 × 1 convolution,
which torch dispatches to oneDNN.
"""

import platform
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench.kernels.cpu import gemm
from ld2bench.kernels.cpu.jit import get_thread_count

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# Six rows of a tile must fit in the vector registers.
_LANE_COUNTS = (64, 32, 16) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (16,)
_MIN_WIDTH = 4
_MIN_MULTIPLICATION_COUNT = 1 << 21  # below this, the overhead of a call dominates
_MIN_ONEDNN_WIDTH = 512
# Dilation has no effect on a 1 × 1 filter, but makes torch select oneDNN even with one thread.
_DILATION = (2, 1)
# A small output has too few blocks for all threads, so a long inner dimension is split as well.
_MAX_SPLIT_OUTPUT_SIZE = 1 << 16
_MIN_CHUNK_LENGTH = 1024
_CHUNK_COUNTS = (1, 2, 4, 8, 16, 32)


def _is_supported(x: Tensor, dimension_count: int = 2) -> bool:
    return (
        type(x) in (Tensor, nn.Parameter)
        and x.is_cpu
        and x.dtype == torch.float32
        and x.layout == torch.strided
        and x.ndim == dimension_count
    )


def _should_use_kernel(left: Tensor, right: Tensor) -> bool:
    return (
        _IS_X86
        and _is_supported(left)
        and _is_supported(right)
        and left.shape[1] == len(right)
        and min(len(left), *right.shape) >= _MIN_WIDTH
        and len(left) * right.numel() >= _MIN_MULTIPLICATION_COUNT
        and not torch.is_autocast_enabled("cpu")
    )


def _run_kernel(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return left · right + bias. The result does not depend on the thread count."""
    row_count, column_count = shape = len(left), right.shape[1]
    chunk_count = 1
    if bias is None and row_count * column_count <= _MAX_SPLIT_OUTPUT_SIZE:
        max_chunk_count = max(1, len(right) // _MIN_CHUNK_LENGTH)
        chunk_count = max(count for count in _CHUNK_COUNTS if count <= max_chunk_count)
    # Every thread gets equally many blocks.
    thread_count = -(-get_thread_count() // chunk_count)
    row_block_count = -(-row_count // (gemm.MAX_BLOCK_SIZE * thread_count)) * thread_count
    # Each vector costs about as much as eight more lanes.
    lane_count = min(_LANE_COUNTS, key=lambda count: -(-column_count // count) * (count + 8))
    addend = torch.zeros(column_count) if bias is None else bias.detach().contiguous()
    out = left.new_empty(shape if chunk_count == 1 else (chunk_count, *shape))
    gemm.multiply_chunks(
        left.detach().numpy(),
        right.detach().contiguous().numpy(),
        np.broadcast_to(addend.numpy(), shape),
        lane_count,
        row_block_count,
        out.numpy().reshape(chunk_count, *shape),
    )
    return out if chunk_count == 1 else out.sum(dim=0)


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    needs_gradient = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    if needs_gradient or not _should_use_kernel(left, right):
        return left @ right
    return _run_kernel(left, right)


def _run_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    image = x.contiguous()[None, None].permute(0, 3, 1, 2)  # channels last: (1, columns, 1, rows)
    filters = weight.contiguous()[:, None, None].permute(0, 3, 1, 2)
    image = functional.conv2d(image, filters, bias, dilation=_DILATION)
    # Autograd forbids in-place changes to a view that a custom function returns.
    return image.permute(0, 2, 3, 1).reshape(len(x), -1).detach()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if x.shape[1] >= _MIN_ONEDNN_WIDTH and torch.backends.mkldnn.is_available():
            return _run_convolution(x, weight, bias)
        return _run_kernel(x, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_grad_x, needs_grad_weight, needs_grad_bias = ctx.needs_input_grad
        return (
            _multiply_matrices(grad, weight) if needs_grad_x else None,
            compute_inner_products(grad, x) if needs_grad_weight else None,
            grad.sum(dim=0) if needs_grad_bias else None,
        )


def apply_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `torch.nn.functional.linear`, with the fastest kernel for the shapes."""
    if (
        _is_supported(weight)
        and _should_use_kernel(input, weight.T)
        and (bias is None or (_is_supported(bias, 1) and len(bias) == len(weight)))
    ):
        return _Linear.apply(input, weight, bias)
    return functional.linear(input, weight, bias)


def compute_inner_products(first: Tensor, second: Tensor) -> Tensor:
    """Compute `first.T @ second`, with the fastest kernel for the shapes."""
    return _multiply_matrices(first.T, second)

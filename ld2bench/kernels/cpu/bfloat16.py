"""Bfloat16 products on a processor without bfloat16 instructions.

Torch emulates them many times slower than float32. Rounding the operands and the result of a
float32 product is equivalent, because the instructions also accumulate in float32.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from llvmlite import binding
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

_PRODUCT_NAMES = ("matmul", "mm", "bmm", "addmm", "addbmm", "baddbmm")
_PRODUCTS = {
    *(getattr(owner, name) for owner in (torch, Tensor) for name in _PRODUCT_NAMES),
    Tensor.__matmul__,
    torch.einsum,
    torch.tensordot,
    functional.linear,
    functional.conv1d,
    functional.conv2d,
    functional.scaled_dot_product_attention,
    functional.multi_head_attention_forward,
}
_AUTOCAST_DTYPES = (torch.float32, torch.bfloat16)


@cache
def has_native_products() -> bool:
    """Return True if torch multiplies bfloat16 matrices with bfloat16 instructions."""
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    # oneDNN also reports support on AVX-512 without these instructions, where it emulates them.
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return not is_avx512 or binding.get_host_cpu_features()["avx512bf16"]


def is_emulated(function: Callable, args: tuple) -> bool:
    """Return True if autocast would run `function` on dense `args` in emulated bfloat16."""
    if not (function in _PRODUCTS and torch.is_autocast_enabled("cpu")) or has_native_products():
        return False
    # A tensor subclass or `SparseRows` has its own implementation of the product.
    operands = [leaf for leaf in tree_leaves(args) if hasattr(leaf, "__torch_function__")]
    return all(
        type(operand) in (Tensor, nn.Parameter) and operand.layout == torch.strided
        for operand in operands
    )


def run_in_float32(function: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Return the result of `function` under bfloat16 autocast, computed in float32."""
    args, kwargs = tree_map_only(Tensor, _round_operand, (args, kwargs))
    with torch.autocast("cpu", enabled=False):
        return tree_map_only(Tensor, _convert_result, function(*args, **kwargs))


def _round_operand(x: Tensor) -> Tensor:
    return x.bfloat16().float() if x.dtype in _AUTOCAST_DTYPES else x


def _convert_result(x: Tensor) -> Tensor:
    return x.bfloat16() if x.dtype in _AUTOCAST_DTYPES else x

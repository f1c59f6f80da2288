"""The entry point of fusion, which also turns it off where it would cost time."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ld2bench.fusion import costs
from ld2bench.fusion.context import FusionContext
from ld2bench.fusion.interception import FusionMode, iter_submodules
from ld2bench.fusion.lazy_tensor import LazyTensor, materialize


class FusionRunner:
    """Calls one module with fusion enabled, and owns the caches of that module.

    Intercepting torch calls has a cost. If the estimated saving for inputs of some size is
    negative, later inputs of that size run without interception.
    """

    def __init__(self) -> None:
        self._context = FusionContext()
        self._mode: FusionMode | None = None
        self._saving_by_size: dict[Hashable, float] = {}

    def __reduce__(self) -> tuple:
        return type(self), ()

    @property
    def has_fused(self) -> bool:
        """Whether any call so far ran an operation on the sparse kernels."""
        return self._context.has_fused

    def run(self, module: Callable, /, *args: Any, **kwargs: Any) -> Any:
        """Return `module(*args, **kwargs)`, computed with fusion."""
        size = _describe_size([*args, *kwargs.values()])
        if size not in self._saving_by_size and _is_compiled(module):
            self._saving_by_size[size] = -1
        try:
            if self._saving_by_size.get(size, 0) < 0:
                self._context.cache.distrust_versions()
                dense_kwargs = {name: _densify_argument(value) for name, value in kwargs.items()}
                return module(*map(_densify_argument, args), **dense_kwargs)
            return self._run_fused(module, args, kwargs, size)
        finally:
            self._context.cache.finish_call()

    def _run_fused(self, module: Callable, args: tuple, kwargs: dict, size: Hashable) -> Any:
        if self._mode is None:
            self._mode = FusionMode(module, self._context)
        self._context.saving = 0
        with self._mode.activate():
            output = module(*args, **kwargs)
        if size in self._saving_by_size:
            overhead = costs.INTERCEPTION_COST * self._mode.call_count
            self._saving_by_size[size] += self._context.saving - overhead
        else:
            self._saving_by_size[size] = 0  # the first call fills the cache, so it is not typical
        return tree_map_only(LazyTensor, LazyTensor.materialize, output)


def _describe_size(arguments: list) -> Hashable:
    """Return the gradient mode, and the order of magnitude of every tensor argument."""
    values = [item if isinstance(item, Tensor) else getattr(item, "x", None) for item in arguments]
    with torch._C.DisableTorchFunction():
        sizes = [value.numel().bit_length() for value in values if isinstance(value, Tensor)]
    return torch.is_grad_enabled(), *sizes


def _densify_argument(argument: Any) -> Any:
    """Replace lazy features, which may be the `x` of a PyG `Data`, with an ordinary tensor."""
    if isinstance(getattr(argument, "x", None), LazyTensor):
        argument = copy.copy(argument)
        argument.x = argument.x.materialize()
    return materialize(argument)


def _is_compiled(module: Callable) -> bool:
    """Return True if `torch.compile` wraps a part of `module`."""
    return any(
        hasattr(layer, "_orig_mod") or layer._compiled_call_impl is not None
        for layer in iter_submodules(module)
    )

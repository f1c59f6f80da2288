"""A tensor that is computed only when an operation without a rewrite rule reads it."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ld2bench.fusion.expressions import Expression, compute_gradients, evaluate

# Writes through the results of these functions do not increment the version counter.
UNTRACKED_ALIAS_FUNCTIONS = frozenset({
    Tensor.data.__get__, Tensor.data.__set__,  # type: ignore[attr-defined]
    Tensor.numpy, Tensor.__array__, Tensor.__dlpack__,
    Tensor.data_ptr, Tensor.untyped_storage, Tensor.storage,
})  # fmt: skip
_METADATA_ATTRIBUTES = (
    "shape dtype device ndim layout requires_grad is_cpu is_cuda is_sparse is_sparse_csr is_nested"
)
_METADATA_FUNCTIONS = frozenset({
    Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point,
    torch.is_floating_point,
    *(getattr(Tensor, name).__get__ for name in _METADATA_ATTRIBUTES.split()),
})  # fmt: skip
_FACTORY_METHODS = frozenset({
    Tensor.new_zeros, Tensor.new_ones, Tensor.new_empty, Tensor.new_full, Tensor.new_tensor,
})  # fmt: skip


class LazyTensor(Tensor):
    """The value of an `Expression`.

    It is a complete tensor: code that bypasses `__torch_function__`, such as TorchScript or a
    custom autograd function, gets the value through `__torch_dispatch__`, and gradients through
    its `grad_fn`.
    """

    expression: Expression
    synchronized_version: int  # this tensor's version when it last agreed with the value
    linked_version: int  # the version of the value that this tensor's `grad_fn` describes

    @staticmethod
    def wrap(expression: Expression) -> "LazyTensor":
        """Return a tensor for `expression`, which requires gradients if an operand does."""
        tensors = {id(tensor): tensor for tensor in expression.iter_differentiable_tensors()}
        return _Defer.apply(expression, *tensors.values())

    def materialize(self) -> Tensor:
        """Return the ordinary tensor that replaces this one in every later operation."""
        expression = self.expression
        with torch.inference_mode(False), torch.enable_grad():
            if expression.value is None:
                expression.value = evaluate(expression)
                expression.value_version = self.linked_version = expression.value._version
            if (version := self._get_wrapper_version()) != self.synchronized_version:
                # TorchScript edited the value in place, and autograd recorded that on the wrapper.
                expression.value = _AdoptHistory.apply(self, expression.value.detach())
                expression.value_version, self.synchronized_version = -1, version
                self.linked_version = expression.value._version
        return expression.value

    def has_outdated_history(self) -> bool:
        """Return True if an in-place operation has changed the gradient of the value."""
        value = self.expression.value
        return value is not None and value.requires_grad and value._version != self.linked_version

    def link_to_value(self) -> None:
        """Make the gradients of this tensor flow into its edited value."""
        value = self.materialize()
        with torch._C.DisableTorchFunction(), torch.enable_grad():
            _Relink.apply(self, value)
        self.synchronized_version, self.linked_version = self._get_wrapper_version(), value._version

    def is_rewritable(self) -> bool:
        """Return True if a rule may use `expression` in place of this tensor."""
        expression = self.expression
        if expression.is_edited or expression.is_observed or self._get_wrapper_version():
            return False
        return torch.is_grad_enabled() or not any(
            True for _ in expression.iter_differentiable_tensors()
        )

    def _get_wrapper_version(self) -> int:
        with torch._C.DisableTorchFunction():
            return self._version

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call_as_written(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def get_data(tensor: LazyTensor) -> Tensor:
            _check_history(tensor)
            if tensor.expression.value is None:
                with torch.overrides.enable_reentrant_dispatch():
                    tensor.materialize()
            return tensor.expression.value.detach()  # type: ignore[union-attr]

        args, kwargs = tree_map_only(LazyTensor, get_data, (args, kwargs or {}))
        return func(*args, **kwargs)


def materialize(value: Any) -> Any:
    """Return `value`, or its ordinary tensor if it is lazy."""
    return value.materialize() if isinstance(value, LazyTensor) else value


def call_as_written(func: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Call `func` on ordinary tensors, unless it needs only the metadata of a lazy argument."""
    first = args[0] if args else None
    if isinstance(first, LazyTensor) and first.expression.value is None:
        if func in _METADATA_FUNCTIONS:
            with torch._C.DisableTorchFunction():
                return func(*args, **kwargs)
        if func in _FACTORY_METHODS:
            args = make_probe(first.expression), *args[1:]
    if func is Tensor.expand_as and len(args) == 2 and isinstance(args[1], LazyTensor):
        return materialize(first).expand(args[1].shape)
    is_in_autograd_function = not (
        torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
    )
    if is_in_autograd_function:
        tree_map_only(LazyTensor, _check_history, (args, kwargs))
    args, kwargs = tree_map_only(LazyTensor, LazyTensor.materialize, (args, kwargs))
    result = func(*args, **kwargs)
    if isinstance(first, LazyTensor):
        if func in UNTRACKED_ALIAS_FUNCTIONS:
            first.expression.value_version = -1
        if first.has_outdated_history() and torch._C._is_fwd_grad_enabled():
            first.link_to_value()
    return result


def _check_history(tensor: LazyTensor) -> None:
    """Reject a read by code that has already recorded the outdated `grad_fn` of `tensor`."""
    if tensor.has_outdated_history():
        raise RuntimeError(
            "fusion cannot pass a tensor that was edited through a view to TorchScript or to a "
            "custom autograd function; pass tensor.contiguous(), or set fusion=false."
        )


def make_probe(operand: Any) -> Any:
    """Return an empty stand-in for `operand`, from which an operation infers the same dtype."""
    if isinstance(operand, Expression | Tensor) and operand.shape:
        return torch.empty((0,) * len(operand.shape), dtype=operand.dtype, device=operand.device)
    return operand


class _Defer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, expression: Expression, *tensors: Tensor) -> LazyTensor:
        ctx.expression, ctx.tensors = expression, tensors
        ctx.set_materialize_grads(False)
        tensor = Tensor._make_wrapper_subclass(
            LazyTensor, expression.shape, dtype=expression.dtype, device=expression.device
        )
        torch._C._set_throw_on_mutable_data_ptr(tensor)  # an exception, not a null pointer
        tensor.expression, tensor.synchronized_version, tensor.linked_version = expression, 0, 0
        return tensor

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple:
        if grad is None:
            return (None,) * (1 + len(ctx.tensors))
        return None, *compute_gradients(ctx.expression, ctx.tensors, grad)


class _Relink(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wrapper: LazyTensor, value: Tensor) -> LazyTensor:
        ctx.mark_dirty(wrapper)
        return wrapper

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


class _AdoptHistory(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wrapper: LazyTensor, data: Tensor) -> Tensor:
        return data.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None

"""Routes the torch calls and the library calls of a module to the rewrite rules."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, handle_torch_function

# Importing these modules registers their rules.
from ld2bench.fusion import edge_scores, features, libraries, messages, sparse_tensors  # noqa: F401
from ld2bench.fusion.context import FusionContext
from ld2bench.fusion.lazy_tensor import UNTRACKED_ALIAS_FUNCTIONS, LazyTensor, call_as_written
from ld2bench.fusion.rules import RULES

# Modules through which code calls the library functions without importing their names.
_LIBRARY_MODULE_NAMES = "torch_geometric.utils", "dgl.ops.spmm"


class FusionMode(TorchFunctionMode):
    """Applies the rewrite rules to the calls that `module` makes.

    Attributes:
        call_count: The number of calls intercepted since the last activation.
    """

    def __init__(self, module: Callable, context: FusionContext) -> None:
        super().__init__()
        self.call_count = 0
        self._context = context
        self._rules = {_resolve_function(function): rules for function, rules in RULES.items()}
        functions = [_resolve_function(name) for name in RULES if isinstance(name, str)]
        wrappers = {id(function): _expose_to_modes(function) for function in functions if function}
        self._bindings = [
            (namespace, name, value, wrappers[id(value)])
            for namespace in _find_namespaces(module)
            for name, value in namespace.items()
            if id(value) in wrappers
        ]

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Enter the mode, and rebind the library functions to wrappers that call it."""
        bindings = [item for item in self._bindings if item[0].get(item[1]) is item[2]]
        self.call_count = 0
        for namespace, name, _, wrapper in bindings:
            namespace[name] = wrapper
        try:
            with self:
                yield
        finally:
            for namespace, name, function, _ in bindings:
                namespace[name] = function

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.call_count += 1
        has_lazy_argument = LazyTensor in types
        for rule in self._rules.get(func, ()):
            if has_lazy_argument or not rule.needs_lazy_argument:
                result = rule.apply(self._context, func, args, kwargs)
                if result is not None:
                    return result
        if func in UNTRACKED_ALIAS_FUNCTIONS:
            self._context.cache.distrust_versions()
        return call_as_written(func, args, kwargs) if has_lazy_argument else func(*args, **kwargs)


def _resolve_function(function: Callable | str) -> Callable | None:
    """Return the function of a qualified name, or None if its library is not imported."""
    if not isinstance(function, str):
        return function
    module_name, _, name = function.rpartition(".")
    return getattr(sys.modules.get(module_name), name, None)


def _expose_to_modes(function: Callable) -> Callable:
    @wraps(function)
    def call_through_mode(*args: Any, **kwargs: Any) -> Any:
        if torch._C._is_torch_function_mode_enabled():
            return handle_torch_function(function, (*args, *kwargs.values()), *args, **kwargs)
        return function(*args, **kwargs)

    return call_through_mode


def iter_submodules(function: Callable) -> Iterator[nn.Module]:
    """Yield the modules of `function`, if it is a module or a method of one."""
    owner = getattr(function, "__self__", function)
    if isinstance(owner, nn.Module):
        yield from owner.modules()


def _find_namespaces(module: Callable) -> list[dict[str, Any]]:
    """Return the global namespaces in which the code of `module` looks up library functions."""
    classes = {base for layer in iter_submodules(module) for base in type(layer).__mro__}
    members = [module, *(member for base in classes for member in vars(base).values())]
    namespaces = [member.__globals__ for member in members if inspect.isfunction(member)]
    namespaces += [vars(sys.modules[name]) for name in _LIBRARY_MODULE_NAMES if name in sys.modules]
    return list({id(namespace): namespace for namespace in namespaces}.values())

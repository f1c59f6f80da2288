"""A digest of a user's class that is stable across processes.

Pickled bytes differ between processes, so the digest covers only what determines the class's
behavior: its code, and the values and other code that it refers to.
"""

import hashlib
import inspect
import io
import pickle
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ld2bench.registry.pickling import (
    find_user_modules,
    get_annotations,
    get_globals,
    is_annotate_function,
    is_generated_by_pyg,
    iter_code_names,
)


def compute_class_fingerprint(model: type) -> str | None:
    """Return the digest of `model`, or None if it refers to cyclic data."""
    buffer = io.BytesIO()
    try:
        _FingerprintPickler(buffer, find_user_modules(model)).dump(model)
    except (ValueError, RecursionError, pickle.PicklingError):
        return None
    return hashlib.sha256(buffer.getvalue()).hexdigest()


class _FingerprintPickler(cloudpickle.Pickler):
    """Pickles user code without file names, line numbers, addresses or hash order."""

    def __init__(self, buffer: io.BytesIO, user_modules: set[str]) -> None:
        super().__init__(buffer)
        self.fast = True  # disables the memo, which would record incidental sharing of objects
        self.user_modules = {*user_modules, "__main__"}
        self.visit_order: dict[Any, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_consts, names
        if type(value).__module__.startswith("torch") and hasattr(value, "to_dense"):
            return str(value.dtype), value.detach().to_dense().cpu().double().numpy()
        if is_annotate_function(value):
            return "annotations"
        if not self._is_user_code(value):
            return None
        if value in self.visit_order:
            return self.visit_order[value]
        self.visit_order[value] = len(self.visit_order)
        if isinstance(value, FunctionType):
            referenced = get_globals(value, iter_code_names(value.__code__))
            defaults = value.__defaults__, value.__kwdefaults__, repr(get_annotations(value))
            return value.__code__, defaults, value.__closure__, referenced
        fields = repr(getattr(value, "__pydantic_fields__", None))
        return value.__name__, getattr(value, "__bases__", ()), _get_user_attributes(value), fields

    def _is_user_code(self, value: Any) -> bool:
        if isinstance(value, ModuleType):
            return value.__name__ in self.user_modules
        if not isinstance(value, type | FunctionType):
            return False
        if value.__module__ in self.user_modules or "<locals>" in value.__qualname__:
            return True
        # An object that its module lacks was created by `exec`, unless it is an extension type.
        module = sys.modules.get(value.__module__)
        is_python_object = isinstance(value, FunctionType) or "__module__" in vars(value)
        return is_python_object and not hasattr(module, value.__qualname__.partition(".")[0])


def _get_user_attributes(owner: type | ModuleType) -> dict[str, Any]:
    """Return the attributes of `owner`, without those that Python, pydantic and PyG add."""
    return {
        name: value
        for name, value in vars(owner).items()
        if (inspect.isfunction(value) or not name.startswith("__"))
        and not name.startswith(("_abc_", "_orig_", "_jinja_"))
        and not is_generated_by_pyg(value)
        and not is_annotate_function(value)
    }

"""Serialize a user's class by value, so that a trial process can rebuild it."""

import base64
import inspect
import io
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ld2bench.errors import InputError

if sys.version_info >= (3, 14):
    import annotationlib

# These are pickled by reference, even when they run from a source checkout.
_LIBRARIES = {*sys.stdlib_module_names, "ld2bench", "torch", "torch_geometric", "dgl"}


def serialize_model_class(model: type) -> str:
    """Return `model` as a base64 pickle that includes the user's modules."""
    with ExitStack() as stack:
        for name in find_user_modules(model) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            return base64.b64encode(_ModelPickler().dump_model(model)).decode()
        except Exception as error:
            name = getattr(model, "__name__", type(model).__name__)
            raise InputError(
                f"{name} cannot be sent to a trial process ({error}). "
                "Put it in a file and pass that file's path."
            ) from None


def deserialize_model_class(pickled: str) -> type:
    """Rebuild a class. `pickled` always comes from the process that started this run."""
    unpickler = pickle.Unpickler(io.BytesIO(base64.b64decode(pickled)))
    model = unpickler.load()
    layer_classes, annotation_globals = unpickler.load()
    for module_name, names in annotation_globals.items():
        vars(sys.modules.setdefault(module_name, ModuleType(module_name))).update(names)
    for layer_class in layer_classes:
        # PyG generates `propagate` from the class's source, which `inspect` would read from this
        # line of the wrong file. With no source, PyG uses its generic `propagate`.
        if "__firstlineno__" in vars(layer_class):
            del layer_class.__firstlineno__
    return model


def find_user_modules(model: type) -> set[str]:
    """Return the loaded, uninstalled modules near `model`, the script or the working directory."""
    directories = [Path.cwd()]
    for name in (model.__module__.partition(".")[0], model.__module__, "__main__"):
        if file := getattr(sys.modules.get(name), "__file__", None):
            directories.append(Path(file).resolve().parent)
    user_modules = set()
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        if name.partition(".")[0] in {*_LIBRARIES, "__main__"} or namespace.get("__name__") != name:
            continue
        file = namespace.get("__file__")
        if not isinstance(file, str) or not file.endswith(".py") or re.search(r"-packages\b", file):
            continue
        if any(map(Path(file).resolve().is_relative_to, directories)):
            user_modules.add(name)
    return user_modules


def is_generated_by_pyg(value: Any) -> bool:
    """Return True for the methods that PyG generates, in a module of this process alone."""
    return isinstance(value, FunctionType) and bool(
        re.search(r"_(propagate|edge_updater)$", value.__module__ or "")
        and value.__name__ in ("propagate", "collect", "edge_updater", "edge_collect")
    )


def get_annotations(value: FunctionType | type) -> dict[str, Any]:
    """Return the annotations of `value`, as strings if one refers to an undefined name."""
    try:
        return inspect.get_annotations(value)
    except NameError:
        if sys.version_info >= (3, 14):
            return annotationlib.get_annotations(value, format=annotationlib.Format.STRING)
        raise


def get_globals(function: FunctionType, names: Iterable[str]) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def iter_code_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for nested_code in filter(inspect.iscode, code.co_consts):
        yield from iter_code_names(nested_code)


def is_annotate_function(value: Any) -> bool:
    """Return True for a function that Python 3.14 generates to evaluate annotations lazily."""
    return isinstance(value, FunctionType) and value.__code__.co_name == "__annotate__"


class _ModelPickler(cloudpickle.Pickler):
    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.layer_classes: list[type] = []
        # PyG evaluates a layer's string annotations in its module, which it looks up by name.
        self.annotation_globals: dict[str, dict[str, Any]] = {}

    def dump_model(self, model: type) -> bytes:
        self.dump(model)
        # Copies, since pickling their contents can add entries.
        annotation_globals = {name: dict(names) for name, names in self.annotation_globals.items()}
        self.dump((list(self.layer_classes), annotation_globals))
        return self.buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if is_generated_by_pyg(value):
            return getattr, (sys.modules["torch_geometric.nn"].MessagePassing, value.__name__, None)
        if is_annotate_function(value):
            # Its closure holds the class namespace, which is not picklable.
            return type(None), ()
        if isinstance(value, FunctionType | type) and not _is_library_object(value):
            _evaluate_annotations(value)
        reduced = super().reducer_override(value)
        if inspect.isclass(value) and hasattr(value, "propagate") and reduced is not NotImplemented:
            self._register_layer_class(value)
        return reduced

    def _register_layer_class(self, layer_class: type) -> None:
        self.layer_classes.append(layer_class)
        names = self.annotation_globals.setdefault(layer_class.__module__, {})
        for method in filter(inspect.isfunction, vars(layer_class).values()):
            strings = [
                value for value in get_annotations(method).values() if isinstance(value, str)
            ]
            names |= get_globals(method, re.findall(r"\w+", " ".join(strings)))


def _is_library_object(value: FunctionType | type) -> bool:
    return (value.__module__ or "").partition(".")[0] in _LIBRARIES


def _evaluate_annotations(value: FunctionType | type) -> None:
    """Store lazy annotations. cloudpickle drops those of a class, and fails on undefined names."""
    if getattr(value, "__annotate__", None):
        value.__annotations__ = get_annotations(value)

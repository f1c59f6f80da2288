"""Execute a model's source and find its class. Built-in and user models load the same way."""

import inspect
import shlex
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import cache_from_source, find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ld2bench.errors import make_unknown_name_error
from ld2bench.models.adapters import adapt_module, takes_graph
from ld2bench.models.base import Model
from ld2bench.models.estimator import Estimator
from ld2bench.models.module_arguments import FORWARD_SIGNATURES
from ld2bench.registry.builtin import get_builtin_model_paths, read_model_metadata
from ld2bench.registry.pickling import deserialize_model_class, iter_code_names
from ld2bench.registry.scikit_learn import is_scikit_learn_estimator
from ld2bench.registry.source import ModelSource
from ld2bench.utils.files import write_text
from ld2bench.utils.paths import get_cache_directory


def load_model(source: ModelSource) -> type[Model]:
    """Return the `Model` subclass of `source`, adapting a module or a scikit-learn estimator.

    A user model with the label of a built-in model gets the label prefix "Own".
    """
    if source.pickled:
        model_class = deserialize_model_class(source.pickled)
    elif source.class_name:
        model_class = _get_named_class(_import_source(source), source.class_name)
    else:
        model_class = _find_model_class(_import_source(source))
    if is_scikit_learn_estimator(model_class):
        from ld2bench.models.scikit_learn import adapt_estimator  # noqa: PLC0415  # optional

        model_class = adapt_estimator(model_class)
    elif not issubclass(model_class, Model):
        model_class = adapt_module(model_class)
    label = model_class.label or source.name
    if source.built_in or label.lower() not in _read_builtin_labels():
        return model_class
    return type(model_class.__name__, (model_class,), {"label": f"Own {label}"})


def find_missing_requirements(model_class: type[Model]) -> str | None:
    """Return the reason why an optional dependency prevents `model_class` from running."""
    requirements = model_class.requires if issubclass(model_class, Estimator) else {}
    for module_name, requirement in requirements.items():
        if find_spec(module_name.partition(".")[0]) is None:
            return f"it needs {module_name}: run `pip install {shlex.quote(requirement)}`"
    return None


def import_requirements(model_class: type[Model]) -> None:
    """Import the optional dependencies of `model_class`, so that no timed phase includes that."""
    if reason := find_missing_requirements(model_class):
        raise ImportError(f"{model_class.__name__} cannot run, because {reason}.")
    for module_name in model_class.requires if issubclass(model_class, Estimator) else ():
        import_module(module_name)


def _read_builtin_labels() -> set[str]:
    return {read_model_metadata(name)["label"].lower() for name in get_builtin_model_paths()}


def _materialize_source(source: ModelSource) -> Path:
    """Return `source.path` if the files on disk match `source`, else the path of a cached copy."""
    assert source.path
    text_by_path = {source.path.parent / name: text for name, text in source.files.items()}
    if all(
        path.is_file() and path.read_text("utf-8-sig") == text
        for path, text in text_by_path.items()
    ):
        return source.path
    directory = get_cache_directory("models") / source.digest
    for name, text in source.files.items():
        write_text(directory / name, text)
    return directory / source.path.name


def _import_source(source: ModelSource) -> ModuleType:
    path = _materialize_source(source)
    directory = str(path.parent)
    # The module is a package, so that relative imports such as `from .layers import ...` work.
    spec = spec_from_file_location(
        f"ld2bench_model_{source.digest}", path, submodule_search_locations=[directory]
    )
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    if not source.built_in:
        sys.path.insert(0, directory)
        # Bytecode is validated by file size and an mtime in seconds, which can miss an edit.
        for file_name in source.files:
            with suppress(OSError):
                Path(cache_from_source(path.parent / file_name)).unlink()
    exec(compile(source.files[path.name], path, "exec"), module.__dict__)
    return module


def _get_named_class(module: ModuleType, class_name: str) -> type:
    classes = {
        name: value
        for name, value in vars(module).items()
        if (inspect.isclass(value) and issubclass(value, nn.Module))
        or is_scikit_learn_estimator(value)
    }
    if class_name not in classes:
        raise make_unknown_name_error("model class", class_name, classes)
    return classes[class_name]


def _find_model_class(module: ModuleType) -> type:
    if hasattr(module, "MODEL"):
        if not (inspect.isclass(module.MODEL) or is_scikit_learn_estimator(module.MODEL)):
            raise TypeError(
                "MODEL must be a class, which each trial instantiates; "
                f"got an instance of {type(module.MODEL).__name__}."
            )
        return module.MODEL

    candidates = _find_candidate_classes(module)
    if not candidates and (estimators := _find_estimators(module)):
        return _select_only_model(estimators)
    if not candidates:
        raise TypeError(
            "the file defines no subclass of ld2bench.Model, no scikit-learn classifier, "
            "and no torch module with "
            f"{FORWARD_SIGNATURES}. To use a class that it imports, add a line `MODEL = <class>`"
        )
    # A candidate that another one instantiates or inherits from is a component, not the model.
    referenced_names = {
        name for candidate in candidates for name in _collect_referenced_names(candidate)
    }
    classes = {candidate.__name__: candidate for candidate in candidates}
    top_level = {name: cls for name, cls in classes.items() if name not in referenced_names}
    return _select_only_model(top_level or classes)


def _select_only_model(models: dict[str, Any]) -> Any:
    if len(models) == 1:
        return next(iter(models.values()))
    names = ", ".join(sorted(models))
    raise TypeError(
        f"the file defines several models ({names}); "
        "select one with FILE.py:Class, or add a line `MODEL = <class>`"
    )


def _find_estimators(module: ModuleType) -> dict[str, Any]:
    """Return the scikit-learn instances that are no part of another, or else the local classes."""
    values = {name: item for name, item in vars(module).items() if is_scikit_learn_estimator(item)}
    instances = {name: item for name, item in values.items() if not inspect.isclass(item)}
    if not instances:
        return {name: cls for name, cls in values.items() if cls.__module__ == module.__name__}
    component_ids = {id(part) for item in instances.values() for part in item.get_params().values()}
    return {name: item for name, item in instances.items() if id(item) not in component_ids}


def _find_candidate_classes(module: ModuleType) -> set[Any]:
    """Return the `Model` subclasses that `module` defines, or else its adaptable torch modules."""
    local_classes = {
        value
        for value in vars(module).values()
        if inspect.isclass(value)
        and issubclass(value, nn.Module)
        and value.__module__ == module.__name__
    }
    model_classes = {cls for cls in local_classes if issubclass(cls, Model)}
    return model_classes or {
        cls for cls in local_classes if takes_graph(cls) or hasattr(cls, "precompute")
    }


def _collect_referenced_names(module_class: type) -> set[str]:
    """Return the names of the bases of `module_class`, and the other names in its `__init__`."""
    names = {base.__name__ for base in module_class.__mro__}
    if code := getattr(vars(module_class).get("__init__"), "__code__", None):
        names.update(iter_code_names(code))
    return names - {module_class.__name__}

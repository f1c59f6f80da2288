"""Serialize fitted scikit-learn objects with skops, which runs no code from the file."""

import inspect
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import skops.io

from ld2bench.errors import InputError

_CONTAINER_NAMES = {"collections.OrderedDict", "collections.defaultdict", "numpy.dtype"}


def serialize_classifiers(classifiers: list[Any], template: Any) -> bytes:
    _find_definitions(template)
    return skops.io.dumps(classifiers)


def deserialize_classifiers(content: bytes, template: Any) -> list[Any]:
    """Load fitted copies of `template`, which comes from the user and not from the file.

    Raises:
        InputError: If `content` names a class or a function that `template` does not use, and
            that neither scikit-learn nor the package of one of its estimators defines.
    """
    definitions = _find_definitions(template)
    # skops finds a definition by name, but one that was sent by value is in no module.
    for (module_name, name), definition in definitions.items():
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        vars(module).setdefault(name, definition)
    packages = {"sklearn"} | {
        module_name.partition(".")[0]
        for (module_name, _), definition in definitions.items()
        if hasattr(definition, "get_params")
    }
    known_names = {*_CONTAINER_NAMES, *skops.io.get_untrusted_types(data=skops.io.dumps(template))}
    names = skops.io.get_untrusted_types(data=content)
    if foreign_names := [
        name for name in names if name not in known_names and not _is_defined_in(name, packages)
    ]:
        raise InputError(
            "A saved scikit-learn model must hold only the types of its estimators' packages; "
            f"got {', '.join(foreign_names)}."
        )
    return skops.io.loads(content, trusted=names)


def _find_definitions(template: Any) -> dict[tuple[str, str], Any]:
    """Return the estimator classes and the functions in `template`, by module name and name."""
    definitions: dict[tuple[str, str], Any] = {}
    for value in [template, *template.get_params().values()]:
        if not (inspect.isfunction(value) or hasattr(value, "get_params")):
            continue
        definition = value if inspect.isfunction(value) or inspect.isclass(value) else type(value)
        key = definition.__module__, definition.__name__
        if definitions.setdefault(key, definition) is not definition:
            raise InputError(
                "The functions of a saved scikit-learn model must have distinct names; "
                f"got {definition.__name__} twice."
            )
    return definitions


def _is_defined_in(qualified_name: str, packages: set[str]) -> bool:
    """Return False also for a name that one of `packages` imports from elsewhere."""
    module_name, _, name = qualified_name.rpartition(".")
    if module_name.partition(".")[0] not in packages:
        return False
    definition = getattr(import_module(module_name), name, None)
    return (getattr(definition, "__module__", None) or "").partition(".")[0] in packages

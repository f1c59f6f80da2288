"""Resolve a model's name, file or class to its source."""

import ast
import base64
import inspect
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ld2bench.errors import InputError, make_unknown_name_error
from ld2bench.records import FrozenModel
from ld2bench.registry.builtin import SHARED_MODEL_MODULES, get_builtin_model_paths
from ld2bench.registry.fingerprint import compute_class_fingerprint
from ld2bench.registry.pickling import serialize_model_class
from ld2bench.registry.scikit_learn import (
    copy_unfitted,
    get_estimator_name,
    is_scikit_learn_estimator,
)
from ld2bench.utils.hashing import compute_digest

# By the package name that a model's source contains.
_PRELOADED_MODULES = {
    "torch_geometric": "torch_geometric.nn",
    "sklearn": "ld2bench.models.scikit_learn",
    "lightgbm": "lightgbm",
}


class ModelSource(FrozenModel):
    """A model's code. Each request carries it, so editing a file never affects a running suite."""

    name: str
    base_name: str | None = None  # for a variant, the name of the model that it renames
    class_name: str | None = None  # the class that FILE.py:Class selects
    built_in: bool = False
    path: Path | None = None  # of the main file, on the host that started the run
    files: dict[str, str] = {}  # relative path -> text: the main file, then its local imports
    shared: str = ""  # the text of the SHARED_MODEL_MODULES that a built-in model imports
    pickled: str = ""  # instead of `files`: a class or an estimator from the calling process
    fingerprint: str = ""  # of that class
    class_text: str = ""  # its source code, if Python can find it; stored with the results

    @cached_property
    def digest(self) -> str:
        selection = [self.class_name] if self.class_name else []
        return compute_digest([*self.files.values(), self.shared or self.fingerprint, *selection])

    def list_preloaded_modules(self) -> tuple[str, ...]:
        """Return the slow imports of this model, which its fork server does once for all trials."""
        return tuple(
            module for package, module in _PRELOADED_MODULES.items() if self.mentions(package)
        )

    def mentions(self, package: str) -> bool:
        code = "".join(self.files.values()).encode() + base64.b64decode(self.pickled)
        return package.encode() in code


def split_class_name(reference: str) -> tuple[str, str | None]:
    """Split FILE.py:Class into the path and the class name, which is None if it is absent."""
    match = re.fullmatch(r"(.*\.py):([^/\\]*)", reference)
    return (match[1], match[2]) if match else (reference, None)


def find_model(model: Any) -> ModelSource:
    """Return the source of a built-in model's name, FILE.py, FILE.py:Name, or a Python object."""
    if isinstance(model, type):
        return _capture_object(model, model.__name__)
    if is_scikit_learn_estimator(model):
        return _capture_object(copy_unfitted(model), get_estimator_name(model))
    if not isinstance(model, str | Path):
        type_name = type(model).__name__
        message = (
            "A model must be a name, a .py file, a class or a scikit-learn classifier; "
            f"got a {type_name} object."
        )
        if hasattr(model, "forward"):
            message += f" Pass {type_name} itself: each run builds a new instance."
        raise InputError(message)
    builtin_paths = get_builtin_model_paths()
    if (name := str(model).lower()) in builtin_paths:
        return _capture_builtin(name, builtin_paths[name])
    file_name, class_name = split_class_name(str(model))
    path = Path(file_name).expanduser()
    if path.suffix != ".py":
        raise make_unknown_name_error("model", str(model), builtin_paths)
    if class_name is not None and not class_name.isidentifier():
        raise InputError(f"model must be FILE.py or FILE.py:Class; got {str(model)!r}.")
    name = class_name or path.stem
    _reject_builtin_name(name, "class" if class_name else "file")
    main_path = path.resolve()
    files = _collect_local_imports(main_path)
    return ModelSource(name=name, class_name=class_name, path=main_path, files=files)


def _capture_builtin(name: str, path: Path) -> ModelSource:
    files = _collect_local_imports(path)
    imported = _parse_imports(files[path.name])
    shared_paths = [file for module, file in SHARED_MODEL_MODULES.items() if module in imported]
    shared = "".join(map(_read_source, shared_paths))
    return ModelSource(name=name, built_in=True, path=path, files=files, shared=shared)


def _capture_object(model: Any, name: str) -> ModelSource:
    """`model` is a class, or an instance of a scikit-learn estimator."""
    _reject_builtin_name(name, "class")
    pickled = serialize_model_class(model)
    # A class that refers to cyclic data has no fingerprint. Its pickle is a valid identity,
    # although it differs between processes.
    fingerprint = compute_class_fingerprint(model) or compute_digest(pickled)
    return ModelSource(
        name=name,
        pickled=pickled,
        fingerprint=fingerprint,
        class_text=_read_class_text(model) if isinstance(model, type) else repr(model),
    )


def _read_class_text(model: type) -> str:
    """Return the source of `model`, or of the notebook cell that defines its methods."""
    with suppress(OSError, TypeError):
        return inspect.getsource(model)
    for method in filter(inspect.isfunction, vars(model).values()):
        with suppress(OSError):
            return "".join(inspect.findsource(method)[0])
    return ""


def _reject_builtin_name(name: str, noun: str) -> None:
    if name in get_builtin_model_paths():
        raise InputError(
            f"The model name {name!r} collides with a built-in model in results and settings. "
            f"Rename its {noun}, to my_{name} for example."
        )


def _read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the model file {path}: {error}") from None


def _collect_local_imports(main_path: Path) -> dict[str, str]:
    """Read `main_path` and, recursively, the modules that it imports from its directory."""
    files, pending, directory = {}, [main_path], main_path.parent
    while pending:
        path = pending.pop()
        if (relative_path := path.relative_to(directory).as_posix()) in files:
            continue
        files[relative_path] = _read_source(path)
        packages = {name.partition(".")[0] for name in _parse_imports(files[relative_path])}
        for name in sorted(packages - {"ld2bench", "*"}):
            pending += sorted([*directory.glob(f"{name}.py"), *directory.glob(f"{name}/**/*.py")])
    return files


def _parse_imports(code: str) -> set[str]:
    """Return the dotted name of everything that `code` imports, and of each `from` module."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return set()  # reported when the model is loaded
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names |= {alias.name for alias in node.names}
    return names

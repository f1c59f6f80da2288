"""The built-in models, and the metadata that is parsed from their source."""

import ast
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from ld2bench.utils.paths import PACKAGE_DIRECTORY, get_bundled_directory

if TYPE_CHECKING:  # pydantic is slow to import for `list models`
    from ld2bench.records import Mode

MODES: "tuple[Mode, ...]" = ("minibatch", "full")
# Modules that hold a part of some models' definition. They are part of those models' digests.
SHARED_MODEL_MODULES = {
    "ld2bench.networks": PACKAGE_DIRECTORY / "networks.py",
    "ld2bench.ld2.channels": PACKAGE_DIRECTORY / "ld2" / "channels.py",
    "ld2bench.ld2.inputs": PACKAGE_DIRECTORY / "ld2" / "inputs.py",
    "ld2bench.trees.model": PACKAGE_DIRECTORY / "trees" / "model.py",
    "ld2bench.trees.label_model": PACKAGE_DIRECTORY / "trees" / "label_model.py",
}


class ModelMetadata(TypedDict):
    name: str
    label: str
    modes: list[str]
    family: str
    complexity: dict[str, str]
    unsupported: dict[str, str]
    gradient_free: bool


@cache
def get_builtin_model_paths() -> dict[str, Path]:
    baselines = sorted(get_bundled_directory("baselines").glob("*.py"))
    return {"ld2": PACKAGE_DIRECTORY / "ld2" / "model.py"} | {path.stem: path for path in baselines}


@cache
def read_model_metadata(name: str) -> ModelMetadata:
    attributes = {
        statement.targets[0].id: statement.value
        for definition in _parse_classes(get_builtin_model_paths()[name]).values()
        for statement in definition.body
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    }
    unsupported = ast.literal_eval(attributes.get("unsupported", "{}"))
    return ModelMetadata(
        name=name,
        label=ast.literal_eval(attributes["label"]),
        modes=[mode for mode in MODES if mode not in unsupported],
        family=ast.literal_eval(attributes["family"]),
        complexity=ast.literal_eval(attributes["complexity"]),
        unsupported=unsupported,
        gradient_free="uses_labels" in attributes,  # every built-in `Estimator` declares it
    )


def read_model_description(name: str) -> str:
    return ast.get_docstring(ast.parse(get_builtin_model_paths()[name].read_bytes())) or ""


def read_default_settings(name: str) -> dict[str, Any]:
    """Return the default of each field of the model's `Config`, including inherited fields."""
    base_classes: dict[str, ast.ClassDef] = {}
    for path in (PACKAGE_DIRECTORY / "settings.py", *SHARED_MODEL_MODULES.values()):
        base_classes |= _parse_classes(path)
    config_class = _parse_classes(get_builtin_model_paths()[name])["Config"]
    return _collect_defaults(config_class, base_classes)


def _parse_classes(path: Path) -> dict[str, ast.ClassDef]:
    statements = ast.parse(path.read_bytes()).body
    return {node.name: node for node in statements if isinstance(node, ast.ClassDef)}


def _collect_defaults(
    definition: ast.ClassDef, base_classes: dict[str, ast.ClassDef]
) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for base in definition.bases:
        if base_class := base_classes.get(ast.unparse(base).rpartition(".")[2]):
            defaults |= _collect_defaults(base_class, base_classes)
    for node in definition.body:
        if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation):
            defaults[ast.unparse(node.target)] = ast.literal_eval(node.value or "None")
    return defaults

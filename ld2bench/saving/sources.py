"""Find the code of a saved model. A model's directory never selects a user's code to run."""

import shlex
from pathlib import Path
from typing import Any

from ld2bench.errors import InputError
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.registry.source import ModelSource, find_model
from ld2bench.saving.manifest import SOURCE_DIRECTORY_NAME, ModelManifest, SourceReference


def describe_source(source: ModelSource) -> SourceReference:
    if source.built_in:
        return SourceReference(builtin_name=source.base_name or source.name, digest=source.digest)
    file_name = source.path.name if source.path else None
    return SourceReference(digest=source.digest, file_name=file_name, class_name=source.class_name)


def find_saved_source(
    directory: Path, manifest: ModelManifest, model: Any, allow_changed_source: bool
) -> ModelSource:
    """Return the built-in model of `manifest`, or else `model` after a check of its digest."""
    reference = manifest.source
    if reference.builtin_name is not None:
        if model is not None and model != reference.builtin_name:
            raise InputError(
                f"model must be omitted for the built-in model {reference.builtin_name}; "
                f"got {model!r}."
            )
        # `find_model` also accepts a path, which a manifest must not supply.
        if reference.builtin_name not in get_builtin_model_paths():
            raise InputError(
                f"{directory} holds the model {reference.builtin_name!r}, which is not built into "
                f"this ld2bench. It was saved by ld2bench {manifest.ld2bench_version}."
            )
        return find_model(reference.builtin_name)

    if model is None:
        raise InputError(
            f"{directory} holds the weights of {manifest.model}, which is not a built-in model, so "
            f"its code must be named. {_describe_original_source(directory, manifest)}"
        )
    source = find_model(model)
    if source.digest != reference.digest and not allow_changed_source:
        raise InputError(
            f"The code of {source.name} differs from the code that was trained, and may give other "
            f"predictions. {_describe_original_source(directory, manifest)} To use the changed "
            "code, pass --allow-changed-source."
        )
    return source


def _describe_original_source(directory: Path, manifest: ModelManifest) -> str:
    reference = manifest.source
    if reference.file_name is None:
        return f"It was trained from Python: pass {manifest.model} as `model` to ld2bench.predict."
    selection = f":{reference.class_name}" if reference.class_name else ""
    copy_path = f"{directory / SOURCE_DIRECTORY_NAME / reference.file_name}{selection}"
    return (
        f"Pass --model with the {reference.file_name}{selection} that was trained or, if you trust "
        f"the directory, with its copy: --model {shlex.quote(copy_path)}."
    )

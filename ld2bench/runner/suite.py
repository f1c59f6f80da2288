"""Suites: named selections of datasets, models, modes and a protocol."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ld2bench.errors import make_unknown_name_error, validate_model
from ld2bench.records import FrozenModel, Metric, Mode, Precision, Protocol
from ld2bench.registry.source import split_class_name
from ld2bench.utils.files import read_toml
from ld2bench.utils.paths import get_suite_paths

PAPER_MODELS = ["mlp", "pprgo", "sgc", "gcnjk", "mixhop", "linkx", "ld2"]


class Suite(FrozenModel):
    """The schema of a suite's TOML file."""

    description: str = ""
    datasets: Annotated[list[Any], Field(min_length=1)]
    models: Annotated[list[Any], Field(min_length=1)] = PAPER_MODELS
    variants: dict[str, Any] = {}  # the model that each variant renames, by the variant's name
    modes: Annotated[list[Mode], Field(min_length=1)] = ["minibatch"]
    protocol: Protocol = "standard"
    metric: Metric | None = None  # None is each dataset's own
    runs: Annotated[int, Field(ge=1, le=10_000)] = 5
    seed: int = 0
    precision: Precision = "fp32"
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    tune: Annotated[int, Field(ge=0, le=10_000, strict=True)] = 0  # candidates to search first
    presets: bool = True  # if False, every model starts from its defaults
    set: dict[str, Any] = {}  # the format of `--set`
    settings: dict[str, Any] = {}  # the format of a `--settings` file


def load_suite(name: str | Path) -> Suite:
    """Load a built-in suite, or a TOML file whose paths are relative to its directory."""
    builtin_paths = get_suite_paths()
    path = builtin_paths.get(str(name).lower(), Path(name))
    if path.suffix != ".toml":
        raise make_unknown_name_error("suite", str(name), builtin_paths)
    suite = validate_model(Suite, read_toml(path), context=str(path), noun="key")
    if path in builtin_paths.values():
        return suite
    models = [_resolve_entry(entry, path.parent) for entry in suite.models]
    # A variant may refer to a model by name, and must find its file even if --model excludes it.
    entry_by_name = {_get_model_name(entry): entry for entry in models}
    return suite.model_copy(
        update={
            "datasets": [_resolve_entry(entry, path.parent) for entry in suite.datasets],
            "models": models,
            "variants": {
                name: entry_by_name.get(str(entry)) or _resolve_entry(entry, path.parent)
                for name, entry in suite.variants.items()
            },
        }
    )


def _resolve_entry(entry: Any, directory: Path) -> str:
    """Return `entry` as a path under `directory` if it names a file, and as a name otherwise."""
    path = directory / Path(str(entry)).expanduser()
    file_name, _ = split_class_name(str(entry))
    return str(path if path.exists() or file_name.endswith(".py") else entry)


def _get_model_name(entry: str) -> str:
    file_name, class_name = split_class_name(entry)
    return class_name or Path(file_name).stem

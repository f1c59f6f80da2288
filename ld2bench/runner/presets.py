"""Selection of settings from tables: presets, suites and settings files.

A value in a table is a setting. A subtable applies only if its name matches the dataset, the mode
or the protocol; a name may be a comma-separated list. More specific subtables take precedence.
The key `source` records the provenance of the settings, and the key `null` lists the settings
whose value is None, which TOML cannot express. `presets = false` discards the model's preset.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ld2bench.data.catalog import get_base_names, get_dataset_names
from ld2bench.records import DatasetInfo, Mode
from ld2bench.registry.source import ModelSource
from ld2bench.utils.files import read_toml
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.iterables import ensure_list

SettingsTable = Mapping[str, Any]
TablePath = tuple[str, ...]

_GENERATED_NAME_AFFIXES = re.compile(r"^synth-|-x[\d.e+-]+$")


def parse_scope_names(key: str) -> set[str]:
    """Return the names that the subtable `key` matches. A name may itself contain commas."""
    return {key} | {name.strip() for name in key.split(",")}


def get_qualified_name(dataset: DatasetInfo) -> str:
    """Return NAME@DIGEST, which distinguishes `dataset` from other datasets of its name."""
    identity = [dataset.digest, dataset.directed, dataset.inductive, dataset.metric]
    return f"{dataset.name}@{compute_digest(identity)[:8]}"


def get_scope_weights(dataset: DatasetInfo, mode: Mode) -> dict[str, int]:
    """Return the specificity of each subtable name that matches `dataset` in `mode`."""
    return {dataset.protocol: 1, mode: 2, dataset.name: 4, get_qualified_name(dataset): 8}


def iter_tables(
    table: SettingsTable, path: TablePath = ()
) -> Iterator[tuple[TablePath, dict[str, Any]]]:
    """Yield the path and the settings of `table` and of every subtable that has settings."""
    if settings := {key: value for key, value in table.items() if not isinstance(value, dict)}:
        null_names = ensure_list(settings.pop("null", []))
        yield path, dict.fromkeys(map(str, null_names)) | settings
    for key, value in table.items():
        if isinstance(value, dict):
            yield from iter_tables(value, (*path, key))


def select_settings(table: SettingsTable, scope_weights: Mapping[str, int]) -> dict[str, Any]:
    """Merge the settings of `table` and of its matching subtables, including `source`."""
    matches = []
    for path, settings in iter_tables(table):
        weights = [
            max(scope_weights.get(name, 0) for name in parse_scope_names(key)) for key in path
        ]
        if all(weights):
            matches.append((sum(weights), settings))
    selected: dict[str, Any] = {}
    for _, settings in sorted(matches, key=lambda match: match[0]):
        selected |= settings
    return selected


def get_preset(model: ModelSource, dataset: DatasetInfo, mode: Mode) -> dict[str, Any]:
    """Return the settings in the TOML file beside a built-in model.

    A variant of a dataset inherits the presets of its bases. The generated graph synth-NAME, at
    any scale, inherits those of the dataset NAME under the paper's protocol.
    """
    path = model.path.with_suffix(".toml") if model.built_in and model.path else None
    if path is None or not path.exists():
        return {}
    table = read_toml(path)
    scope_weights: dict[str, int] = {dataset.protocol: 1, mode: 2}
    if dataset.origin == "user":
        return select_settings(table, scope_weights)
    name = _GENERATED_NAME_AFFIXES.sub("", dataset.name)
    base_names = get_base_names(name)
    if dataset.origin == "generated" and name in get_dataset_names():
        name, base_names = dataset.name, [name, *base_names]
        scope_weights = {"paper": 1, mode: 2}
    scope_weights[name] = 4 << len(base_names)
    base_weights = {base: 4 << index for index, base in enumerate(reversed(base_names))}
    preset = select_settings(table, scope_weights | base_weights)
    if preset != select_settings(table, scope_weights):
        preset["source"] += f", for {base_names[0]}"
    return preset

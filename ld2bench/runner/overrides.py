"""The precedence of presets, the suite, `--settings`, `--set` and `--sweep`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from ld2bench.errors import InputError
from ld2bench.records import DatasetInfo, Mode
from ld2bench.registry.source import ModelSource
from ld2bench.runner.presets import (
    SettingsTable,
    get_preset,
    get_scope_weights,
    select_settings,
)
from ld2bench.runner.suite import Suite


@dataclass(frozen=True)
class SettingsOverrides:
    """The user's settings, which take precedence over the suite and the presets."""

    assignments: Mapping[str, Any] = field(default_factory=dict)  # by KEY or MODEL.KEY
    files: Sequence[SettingsTable] = ()  # each by model name; a later one takes precedence
    sweeps: Mapping[str, list] = field(default_factory=dict)  # by KEY or MODEL.KEY
    named_models: bool = False  # True if the user selected the models, False if a suite did


class SettingsLayer(NamedTuple):
    values: SettingsTable
    source: str | None = None  # the provenance of a table; None for assignments
    is_required: bool = True  # if False, keys that the model's Config lacks are ignored
    is_inherited: bool = False  # it addresses the model that a variant renames
    is_preset: bool = False


class MergedSettings(NamedTuple):
    required: dict[str, Any]
    optional: dict[str, Any]  # applied only if the model's Config has the field
    assigned_keys: set[str]  # the keys whose value comes from an assignment, not from a table
    table_source: str
    uses_presets: bool

    def format_source(self, resolved_settings: SettingsTable) -> str:
        """Return the provenance for a record. It names only the keys in `resolved_settings`."""
        if applied_keys := sorted(self.assigned_keys & resolved_settings.keys()):
            return f"{self.table_source}, with {', '.join(applied_keys)} set"
        return self.table_source


def flatten_overrides(overrides: SettingsTable) -> dict[str, Any]:
    """Convert {"ld2": {"hops": 2}}, which is how TOML parses `ld2.hops = 2`, to {"ld2.hops": 2}."""
    flattened: dict[str, Any] = {}
    for key, value in overrides.items():
        if isinstance(value, dict):
            flattened |= {f"{key}.{name}": setting for name, setting in value.items()}
        else:
            flattened[key] = value
    return flattened


def get_model_prefix(key: str) -> str:
    """Return MODEL if `key` is MODEL.KEY, and an empty string otherwise."""
    return key.rpartition(".")[0]


def select_assignments(assignments: SettingsTable, model_prefix: str) -> dict[str, Any]:
    """Return the values of the keys `model_prefix`.KEY, by KEY. An empty prefix selects KEY."""
    return {
        key.rpartition(".")[2]: value
        for key, value in flatten_overrides(assignments).items()
        if get_model_prefix(key) == model_prefix
    }


def iter_layers(
    suite: Suite, overrides: SettingsOverrides, model: ModelSource, dataset: DatasetInfo, mode: Mode
) -> Iterator[SettingsLayer]:
    """Yield the settings of `model` on `dataset` in `mode`, in increasing order of precedence."""
    names = [model.base_name, model.name] if model.base_name else [model.name]
    scope_weights = get_scope_weights(dataset, mode)
    layers, uses_presets = [], suite.presets
    for files, assignments, default_source in [
        ([suite.settings], suite.set, "the suite"),
        (overrides.files, overrides.assignments, "a settings file"),
    ]:
        for tables, name in product(files, names):
            if table := select_settings(tables.get(name, {}), scope_weights):
                source = str(table.pop("source", default_source))
                uses_presets = table.pop("presets", uses_presets)
                if not isinstance(uses_presets, bool):
                    raise InputError(
                        f"In the settings of {name}, presets must be true or false; "
                        f"got {uses_presets!r}."
                    )
                layers.append(SettingsLayer(table, source, is_inherited=name != model.name))
        layers.append(SettingsLayer(select_assignments(assignments, ""), is_required=False))
        for name in names:
            values = select_assignments(assignments, name)
            layers.append(SettingsLayer(values, is_inherited=name != model.name))
    if uses_presets:
        preset = get_preset(model, dataset, mode)
        yield SettingsLayer(preset, source=preset.pop("source", "default"), is_preset=True)
    yield from layers


def merge_layers(layers: Sequence[SettingsLayer], aliases: Mapping[str, str]) -> MergedSettings:
    """Merge `layers`, after replacing each key in `aliases` with its common name.

    An inherited value never replaces one that addresses the variant, so an ablation stays in
    effect when its base model is tuned.
    """
    required: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    assigned_keys: set[str] = set()
    variant_keys: set[str] = set()
    table_source = "default"
    for layer in layers:
        values = {aliases.get(key, key): value for key, value in layer.values.items()}
        if layer.is_inherited:
            values = {key: value for key, value in values.items() if key not in variant_keys}
        elif layer.is_required and not layer.is_preset:
            variant_keys.update(values)
        for key, value in values.items():
            optional.pop(key, None)  # it would otherwise override a later required value
            target = required if layer.is_required else optional
            target[key] = value
        if layer.source is None:
            assigned_keys.update(values)
        else:
            assigned_keys.difference_update(values)
            table_source = layer.source
    uses_presets = any(layer.is_preset for layer in layers)
    return MergedSettings(required, optional, assigned_keys, table_source, uses_presets)

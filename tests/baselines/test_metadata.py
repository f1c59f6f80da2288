"""The metadata, search space, presets and imports of every built-in model."""

import ast
import math

import pytest
from helpers.model_harness import ALL_MODELS, load_builtin_model

from ld2bench.registry.builtin import (
    get_builtin_model_paths,
    read_default_settings,
    read_model_description,
    read_model_metadata,
)
from ld2bench.utils.files import read_toml

PRESET_PATHS = {
    name: path.with_suffix(".toml")
    for name, path in get_builtin_model_paths().items()
    if path.with_suffix(".toml").exists()
}


def iter_preset_tables(table):
    yield {key: value for key, value in table.items() if not isinstance(value, dict)}
    for value in table.values():
        if isinstance(value, dict):
            yield from iter_preset_tables(value)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_parsed_metadata_matches_class_attributes(name):
    metadata = read_model_metadata(name)
    for key in ("label", "family", "complexity", "unsupported"):
        assert metadata[key] == getattr(load_builtin_model(name), key)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_parsed_defaults_match_config(name):
    assert read_default_settings(name) == load_builtin_model(name).Config().model_dump()


@pytest.mark.parametrize("name", ALL_MODELS)
def test_complexity_covers_training_inference_and_memory(name):
    assert {"train", "infer", "memory"} <= load_builtin_model(name).complexity.keys()


@pytest.mark.parametrize("name", ALL_MODELS)
def test_description_contains_equation_citation_and_deviations(name):
    description = read_model_description(name)
    assert " = " in description
    assert any(str(year) in description for year in range(2000, 2040))
    assert "Deviations:" in description


@pytest.mark.parametrize("name", ALL_MODELS)
def test_search_space_contains_valid_settings(name):
    model = load_builtin_model(name)
    assert model.search
    for key, space in model.search.items():
        for value in space:
            model.Config(**{key: value})
        assert isinstance(space, list) or 0 < space[0] < space[1] < math.inf


@pytest.mark.parametrize("name", PRESET_PATHS)
def test_presets_contain_valid_settings(name):
    for table in iter_preset_tables(read_toml(PRESET_PATHS[name])):
        table.pop("source", None)
        load_builtin_model(name).Config(**table)


@pytest.mark.parametrize("name", [name for name in ALL_MODELS if name != "ld2"])
def test_baseline_imports_only_public_modules(name):
    modules = set()
    for node in ast.walk(ast.parse(get_builtin_model_paths()[name].read_bytes())):
        if isinstance(node, ast.ImportFrom):
            modules.add(node.module)
        elif isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
    submodules = {module for module in modules if module.startswith("ld2bench.")}
    assert submodules <= {"ld2bench.layers", "ld2bench.networks", "ld2bench.settings"}

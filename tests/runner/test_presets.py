import re
from itertools import product

import pytest
from helpers.records import make_dataset

from ld2bench.data.catalog import get_dataset_names
from ld2bench.ipc.requests import SettingsQuery
from ld2bench.models.loading import load_model
from ld2bench.models.search import build_search_space
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.registry.source import find_model
from ld2bench.runner.presets import get_preset, get_scope_weights, iter_tables, select_settings
from ld2bench.runner.suite import load_suite
from ld2bench.trial.inspection import resolve_settings
from ld2bench.utils.files import read_toml

MODES = ("minibatch", "full")
PROTOCOLS = ("paper", "standard")
SOURCE_PATTERN = r"(published|inferred|manual): .|search, \d+ trials × \d+ split"
PRESET_PATHS = {
    name: path.with_suffix(".toml")
    for name, path in get_builtin_model_paths().items()
    if path.with_suffix(".toml").exists()
}


def collect_dataset_names(table):
    names = set()
    for key, value in table.items():
        if isinstance(value, dict):
            names.update(key.replace(" ", "").split(","), collect_dataset_names(value))
    return names.difference(MODES, PROTOCOLS)


def get_weights(dataset_name, mode, protocol):
    return get_scope_weights(make_dataset(dataset_name or "other", protocol=protocol), mode)


def test_select_settings_prefers_more_specific_table():
    table = {"a": 0, "b": 0, "c": 0, "x, y": {"a": 1, "full": {"c": 3}}, "full": {"a": 2, "b": 2}}
    assert select_settings(table, get_weights("y", "full", "paper")) == {"a": 1, "b": 2, "c": 3}
    weights = get_weights("z", "minibatch", "paper")
    assert select_settings(table, weights) == {"a": 0, "b": 0, "c": 0}


@pytest.mark.parametrize("model_name", PRESET_PATHS)
def test_preset_names_existing_datasets(model_name):
    assert collect_dataset_names(read_toml(PRESET_PATHS[model_name])) <= set(get_dataset_names())


@pytest.mark.parametrize("model_name", PRESET_PATHS)
def test_preset_has_source_and_valid_settings(model_name):
    table = read_toml(PRESET_PATHS[model_name])
    config_class = load_model(find_model(model_name)).Config
    dataset_names = [None, *collect_dataset_names(table)]
    for dataset_name, mode, protocol in product(dataset_names, MODES, PROTOCOLS):
        if settings := select_settings(table, get_weights(dataset_name, mode, protocol)):
            assert re.match(SOURCE_PATTERN, settings.pop("source"))
            config_class(**settings)


@pytest.mark.parametrize("model_name", PRESET_PATHS)
def test_preset_leaves_stopping_rule_unchanged(model_name):
    for _, settings in iter_tables(read_toml(PRESET_PATHS[model_name])):
        assert settings.keys().isdisjoint({"epochs", "patience"})


@pytest.mark.parametrize("model_name", PRESET_PATHS)
def test_searched_preset_lies_in_search_space(model_name):
    model_class = load_model(find_model(model_name))
    space = build_search_space(model_class, built_in=True)
    defaults = model_class.Config().for_mode("full").model_dump()
    for _, settings in iter_tables(read_toml(PRESET_PATHS[model_name])):
        if not settings.pop("source", "").startswith("search"):
            continue
        for name, value in settings.items():
            if value == defaults[name]:  # the first candidate
                continue
            if isinstance(space[name], tuple):
                # The range of weight_decay is that of the default optimizer.
                assert space[name][0] <= value <= space[name][1] or "optimizer" in settings
            else:
                choice = ",".join(value) if isinstance(value, list) else value
                assert choice in space[name] or (name, choice) == ("features", "raw")  # "auto"


def make_bundled_dataset(name, **fields):
    return make_dataset(name).model_copy(update={"origin": "catalogue"} | fields)


@pytest.mark.parametrize("model_name", load_suite("directed").models)
def test_halves_of_directed_suite_resolve_to_equal_settings(model_name):
    suite, source, results = load_suite("directed"), find_model(model_name), []
    for name, directed in zip(suite.datasets, [False, True], strict=True):
        dataset = make_bundled_dataset(name, protocol=suite.protocol, directed=directed)
        preset = get_preset(source, dataset, "minibatch")
        assert preset.pop("source").startswith("inferred")
        query = SettingsQuery(dataset=dataset, mode="minibatch", settings=preset)
        results.append(resolve_settings(load_model(source), model_name, query).settings)
    assert results[0] == results[1] != {}


def test_inherited_preset_names_its_dataset():
    dataset = make_bundled_dataset("snap-patents-undirected")
    assert get_preset(find_model("mlp"), dataset, "minibatch")["source"].endswith(
        "for snap-patents"
    )


def test_own_preset_takes_precedence_over_inherited_one(tmp_path):
    (tmp_path / "net.toml").write_text(
        '[chameleon-directed]\nsource = "a"\nlr = 1\n'
        '[chameleon.standard.full]\nsource = "b"\nlr = 2\nhidden = 3\n'
    )
    source = find_model("mlp").model_copy(update={"path": tmp_path / "net.py"})
    preset = get_preset(
        source, make_bundled_dataset("chameleon-directed", protocol="standard"), "full"
    )
    assert (preset["lr"], preset["hidden"]) == (1, 3)


def test_generated_graph_inherits_preset_of_paper_protocol():
    dataset = make_bundled_dataset("synth-tolokers-x0.1", origin="generated", protocol="standard")
    assert get_preset(find_model("ld2"), dataset, "minibatch")["rank"] == 250


@pytest.mark.parametrize(
    "model_name", sorted(PRESET_PATHS.keys() & load_suite("full-hetero").models | {"mlp", "pprgo"})
)
def test_paper_protocol_has_no_tuned_preset(model_name):
    table = read_toml(PRESET_PATHS[model_name])
    for dataset_name, mode in product(collect_dataset_names(table), MODES):
        settings = select_settings(table, get_weights(dataset_name, mode, "paper"))
        assert not settings.get("source", "").startswith(("search", "manual"))

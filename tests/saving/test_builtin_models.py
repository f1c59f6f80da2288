"""`predict` with every built-in model, on the training graph and on changed graphs."""

import numpy as np
import pandas as pd
import pytest
from helpers.devices import on_devices, use_torch_kernels
from helpers.saved_models import (
    Tables,
    assert_equal_probabilities,
    generate_tables,
    get_probabilities,
    read_predictions,
    train_and_save,
)

import ld2bench
from ld2bench.data.generators import block_model
from ld2bench.models.loading import load_model
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.registry.source import find_model

# Every node's logits depend on all nodes, so an isolated new node changes them.
GLOBAL_MODELS = {"glognn", "sgformer"}
SMALL_SETTINGS = {"epochs": 2, "hidden": 16, "rank": 6, "steps_per_epoch": 1}


def select_settings(name):
    fields = load_model(find_model(name)).Config.model_fields
    return {key: value for key, value in SMALL_SETTINGS.items() if key in fields}


@pytest.fixture(scope="module", params=get_builtin_model_paths())
def name(request):
    return request.param


@pytest.fixture(scope="module")
def trial(name, dataset, tmp_path_factory):
    unsupported = load_model(find_model(name)).unsupported
    mode = "full" if "minibatch" in unsupported else "minibatch"
    directory = tmp_path_factory.mktemp(name)
    return train_and_save(dataset, name, directory, mode=mode, **select_settings(name))


def test_predict_equals_saved_predictions_on_shuffled_tables(trial, tables):
    actual = tables.shuffle().predict(trial.directory)
    assert_equal_probabilities(actual, trial.predictions)
    assert list(actual.predicted) == list(trial.predictions.predicted)
    assert list(actual.split.fillna("")) == list(trial.predictions.split.fillna(""))


def test_isolated_new_nodes_leave_other_predictions_unchanged(name, trial, tables):
    actual = tables.grow().predict(trial.directory)
    np.testing.assert_allclose(get_probabilities(actual).sum(axis=1), np.ones(92), rtol=1e-5)
    assert list(actual.index[actual.split == "new"]) == ["a new", "n010 new"]
    if name not in GLOBAL_MODELS:
        assert_equal_probabilities(actual, trial.predictions)


def test_predict_accepts_graph_with_new_and_removed_nodes(trial, tables):
    changed = tables.grow(["n001", "n002"]).drop_nodes(["n003", "n004"])
    probabilities = get_probabilities(changed.predict(trial.directory))
    assert list(probabilities.index) == sorted(changed.nodes.id)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("link", {}),
        ("ld2", {"channels": "spectral", "rank": 8}),
        ("ld2", {"channels": "spectral_1hop", "rank": 8}),
    ],
)
def test_new_node_with_neighbors_of_known_node_gets_its_prediction(
    model, settings, dataset, tables, tmp_path
):
    trial = train_and_save(dataset, model, tmp_path, epochs=5, **settings)
    neighbors = dataset.read_node_ids()[dataset.adjacency()[[20]].indices]
    actual = tables.grow(neighbors).predict(trial.directory).p_fraud
    assert actual["a new"] == pytest.approx(trial.predictions.p_fraud["n020"], abs=1e-4)
    assert actual["n010 new"] != pytest.approx(actual["a new"], abs=1e-4)


def test_node_table_is_aligned_if_new_nodes_replace_as_many_removed_ones(tables, tmp_path):
    extra_nodes = tables.nodes[:2].assign(id=["z1", "z2"], label=None)
    dataset = Tables(tables.edges, pd.concat([tables.nodes, extra_nodes])).load()
    trial = train_and_save(dataset, "link", tmp_path, epochs=3)
    actual = tables.grow().predict(trial.directory)
    assert_equal_probabilities(actual, trial.predictions.drop(["z1", "z2"]))


def test_iterated_spectral_basis_is_reused_for_any_node_order(tmp_path):
    tables = generate_tables(700)  # above the size that has an exact basis
    trial = train_and_save(tables.load(directed=True), "ld2", tmp_path, epochs=2, rank=16)
    assert_equal_probabilities(tables.grow().predict(trial.directory), trial.predictions)


@pytest.mark.parametrize(
    ("model", "load_options", "options"),
    [
        ("gcnjk", {}, {"partitions": 3}),
        ("gcnjk", {}, {"mode": "full", "features": "quantile"}),
        ("ld2", {}, {"precision": "bf16", "rank": 8}),
        ("ld2", {"inductive": True}, {}),
        ("nagphormer", {"inductive": True}, {"rank": 4}),
        ("linkx", {"protocol": "paper"}, {}),
    ],
)
def test_predict_equals_saved_predictions_under_option(model, load_options, options, tmp_path):
    tables = generate_tables()
    tables.nodes["split"] = np.resize(["train", "train", "val", "test"], len(tables.nodes))
    dataset = tables.load(**load_options)
    trial = train_and_save(dataset, model, tmp_path, epochs=2, hidden=16, **options)
    actual = tables.predict(trial.directory)
    assert list(actual.index) == list(trial.predictions.index)
    assert_equal_probabilities(actual, trial.predictions)


def test_output_file_equals_saved_predictions_of_multilabel_arrays(tmp_path):
    graph = block_model(nodes=80, edges=200, features=5, classes=3)
    labels = np.eye(3, dtype=int)[graph.labels] | np.eye(3, dtype=int)[np.arange(80) % 3]
    dataset = ld2bench.load(graph.adjacency(), features=graph.features, labels=labels)
    trial = train_and_save(dataset, "sgc", tmp_path, epochs=2)
    ld2bench.predict(trial.directory, dataset, tmp_path / "scores.csv", device="cpu")
    pd.testing.assert_frame_equal(read_predictions(tmp_path / "scores.csv"), trial.predictions)


def test_predicted_class_follows_f1_threshold(tables, tmp_path):
    trial = train_and_save(tables.load(metric="f1"), "mlp", tmp_path, epochs=2)
    actual = tables.predict(trial.directory)
    threshold = 1 / (1 + np.exp(-trial.measures.threshold_logit))
    assert list(actual.predicted == "fraud") == list(actual.p_fraud >= threshold - 1e-6)
    assert list(actual.predicted == "fraud") != list(actual.p_fraud > 0.5)
    assert list(actual.predicted) == list(trial.predictions.predicted)


@on_devices
@pytest.mark.parametrize("model", ["ld2", "linkx", "gcnjk"])
def test_model_saved_on_device_predicts_on_cpu(device, model, dataset, tables, tmp_path):
    with pytest.MonkeyPatch.context() as monkeypatch:
        if device.type == "cpu":
            use_torch_kernels(monkeypatch)
        trial = train_and_save(dataset, model, tmp_path, device, **select_settings(model))
    assert_equal_probabilities(tables.grow().predict(trial.directory), trial.predictions, 1e-4)


@pytest.mark.parametrize("device", on_devices.args[1][1:], ids=str)
def test_predict_on_gpu_equals_predict_on_cpu(device, trial, tables):
    grown = tables.grow()
    actual = ld2bench.predict(trial.directory, grown.edges, nodes=grown.nodes, device=str(device))
    assert_equal_probabilities(actual.set_index("node"), grown.predict(trial.directory), 1e-3)

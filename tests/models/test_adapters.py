"""PyG modules as models."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.trials import make_trial_request, run_trial_in_process
from torch import nn
from torch_geometric.nn import GCNConv, SAGEConv, SGConv, models

from ld2bench import Graph, Shape
from ld2bench.models.adapters import adapt_module

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
NODE_COUNT = 12
SHAPE = Shape(nodes=NODE_COUNT, features=4, classes=3, directed=True, widths={})
FEATURES = np.random.default_rng(0).normal(size=(NODE_COUNT, 4)).astype(np.float32)

pytestmark = pytest.mark.user_models
parametrize_modes = pytest.mark.parametrize("mode", ["minibatch", "full"])


class EdgeIndexEcho(nn.Module):
    def forward(self, x, edge_index):
        return edge_index


class ReservedNamesModule(EdgeIndexEcho):
    """Its parameter names collide with settings of the harness and with attributes of a config."""

    def __init__(
        self,
        lr=0.3,
        epochs=None,
        walk_length=20,
        optimizer="sgd",
        layers=(8, 8),
        copy=False,
        _scale=1,
        act=torch.relu,
    ):
        super().__init__()
        self.training_arguments = lr, epochs
        self.other_arguments = walk_length, optimizer, layers, copy, _scale, act


def build_network(module_class, **settings):
    """Return the config and the network of the adapted `module_class`."""
    model_class = adapt_module(module_class)
    config = model_class.Config(**settings)
    # A trial receives its settings as JSON.
    assert model_class.Config(**config.model_dump(mode="json")) == config
    return config, model_class(config, SHAPE)


def build_batch(network, adjacency, node_count=NODE_COUNT):
    network_config = network.Config()
    inputs = network.precompute(Graph(make_sparse_matrix(adjacency), FEATURES), network_config)
    return {name: value.take(np.arange(node_count)) for name, value in inputs.items()}


@pytest.mark.integration
@parametrize_modes
@pytest.mark.parametrize("file_name", ["pyg_model.py", "decoupled_model.py"])
def test_example_model_learns(file_name, mode, easy_dataset):
    path = EXAMPLES_DIRECTORY / file_name
    assert run_trial_in_process(easy_dataset, path, mode=mode, epochs=15).measures.score > 0.9


@pytest.mark.integration
@parametrize_modes
@pytest.mark.parametrize("module_class", [models.GCN, models.GraphSAGE, models.GAT, models.GIN])
def test_pyg_library_model_learns(module_class, mode, easy_dataset):
    settings = {"hidden_channels": 16, "layers": 2, "epochs": 15}
    if module_class is models.GIN:
        # Otherwise its last MLP has three ReLU units, and the seed decides whether they are active.
        settings["jk"] = "last"
    response = run_trial_in_process(easy_dataset, module_class, mode=mode, **settings)
    assert response.measures.score > 0.9


@pytest.mark.integration
@parametrize_modes
def test_module_learns_with_data_argument_and_lazy_layer(mode, easy_dataset):
    class LazySage(nn.Module):
        def __init__(self, num_classes):
            super().__init__()
            self.conv = SAGEConv(-1, num_classes)

        def forward(self, data):
            return self.conv(data.x, data.edge_index).log_softmax(dim=1)

    measures = run_trial_in_process(easy_dataset, LazySage, mode=mode, epochs=30, lr=0.1).measures
    assert measures.score > 0.9
    assert measures.parameters == 2 * 8 * 3 + 3


def test_edge_index_lists_sources_then_targets():
    adjacency = make_random_adjacency(NODE_COUNT, directed=True)
    _, network = build_network(EdgeIndexEcho)
    edge_index = network(**build_batch(network, adjacency))
    assert edge_index.dtype == torch.int64
    np.testing.assert_array_equal(edge_index, adjacency.nonzero())


@pytest.mark.parametrize("layer_class", [GCNConv, SGConv])
def test_cached_layer_uses_graph_of_current_batch(layer_class):
    class SingleLayer(nn.Module):
        def __init__(self, cached=True):
            super().__init__()
            torch.manual_seed(0)
            self.conv = layer_class(4, 3, cached=cached)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    _, cached = build_network(SingleLayer)
    _, uncached = build_network(SingleLayer, cached=False)
    for node_count in (7, 12, 9):
        inputs = build_batch(uncached, make_random_adjacency(NODE_COUNT), node_count)
        torch.testing.assert_close(cached(**inputs), uncached(**inputs))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (64, 2)),
        ({"hidden": 8, "layers": 3}, (8, 3)),
        ({"hidden_channels": 8, "num_layers": 3}, (8, 3)),
        ({"hidden": 8, "hidden_channels": 16}, (16, 2)),
    ],
)
def test_common_setting_reaches_module_under_either_name(settings, expected):
    config, network = build_network(models.GCN, **settings)
    assert (config.hidden, config.layers) == expected
    assert (network.module.hidden_channels, network.module.num_layers) == expected


def test_walk_length_defaults_to_layer_count(easy_dataset):
    request = make_trial_request(easy_dataset, models.GCN, num_layers=4)
    assert request.trial.settings["walk_length"] == 4


@pytest.mark.parametrize(("name", "value"), [("hidden", 0), ("num_layers", "x"), ("dropout", 1.5)])
def test_invalid_setting_is_rejected_before_trial(name, value, easy_dataset):
    with pytest.raises(AssertionError, match=name):
        make_trial_request(easy_dataset, models.GCN, **{name: value})


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, (0.3, 500)), ({"lr": 0.1, "epochs": 7}, (0.1, 7))]
)
def test_training_parameters_receive_training_settings(settings, expected):
    config, network = build_network(ReservedNamesModule, **settings)
    assert (config.lr, config.epochs) == network.module.training_arguments == expected


def test_other_reserved_parameter_names_get_module_prefix(easy_dataset):
    config, network = build_network(
        ReservedNamesModule, optimizer="adam", module_walk_length=5, module__scale=0.5
    )
    assert network.module.other_arguments == (5, "sgd", (8, 8), False, 0.5, torch.relu)
    assert (config.for_dataset(easy_dataset.info).walk_length, config.optimizer) == (2, "adam")


def test_dgl_import_error_affects_only_dgl_modules(monkeypatch):
    class DglModule(nn.Module):
        def forward(self, g, x): ...

    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(ImportError, match="dgl"):
        adapt_module(DglModule)
    assert adapt_module(EdgeIndexEcho)

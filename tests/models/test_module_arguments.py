"""The arguments and optional methods of users' modules, in entire trials."""

import numpy as np
import pytest
import torch
from helpers.binary_task import ADJACENCY, FEATURES, LABELS, NODE_COUNT, SPLIT, load_binary_task
from helpers.graphs import make_random_adjacency
from helpers.modules import LinearModule, resolve_module
from helpers.trials import run_local_class
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, RGCNConv

import ld2bench

pytestmark = pytest.mark.user_models
parametrize_modes = pytest.mark.parametrize("mode", ["minibatch", "full"])

DIRECTED = make_random_adjacency(NODE_COUNT, 5, directed=True)
WEIGHTS = np.float32(DIRECTED * np.random.default_rng(1).uniform(1, 2, DIRECTED.shape))
TYPES = np.random.default_rng(2).integers(3, size=DIRECTED.shape)
POSITIONS = np.random.default_rng(3).random((NODE_COUNT, 2), np.float32)
SHORT_TRIAL = {"epochs": 2, "batch_size": 30, "steps_per_epoch": 2}


def load_attributed_task(**options):
    edges = DIRECTED.nonzero()
    arrays = {
        "x": np.float32(FEATURES),
        "y": LABELS,
        "edge_index": np.stack(edges),
        "edge_weight": WEIGHTS[edges],
        "edge_type": TYPES[edges],
        "pos": POSITIONS,
    }
    data = Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})
    return ld2bench.load(data, directed=True, **options)


def run_short_trial(dataset, module_class, calls=None, **options):
    """Run a trial, and remove from `calls` what the probe of the module appended."""

    class ClearingModule(module_class):
        def reset_parameters(self):
            if calls:
                calls.clear()

    return run_local_class(dataset, ClearingModule, **SHORT_TRIAL | options)


@parametrize_modes
@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.parametrize("style", ["names", "data"])
def test_arguments_describe_subgraph_of_node_ids(style, inductive, mode):
    names = ["edge_index", "adj", "adj_t", "edge_weight", "edge_type", "batch", "n_id", "pos"]
    calls = []

    class NamedArguments(LinearModule):
        def forward(self, x, edge_index, adj, adj_t, edge_weight, edge_type, batch, n_id, pos):
            calls.append([edge_index, adj, adj_t, edge_weight, edge_type, batch, n_id, pos])
            return self.linear(x)

    class DataArgument(LinearModule):
        def forward(self, data):
            calls.append([getattr(data.to("cpu"), name) for name in names])
            return self.linear(data.x)

    module_class = NamedArguments if style == "names" else DataArgument
    run_short_trial(load_attributed_task(inductive=inductive), module_class, calls, mode=mode)
    assert (len(calls[0][-1]) < NODE_COUNT) == (inductive or mode == "minibatch")
    for edge_index, adj, adj_t, edge_weight, edge_type, batch, n_id, pos in calls:
        block = np.ix_(n_id, n_id)
        edges = DIRECTED[block].nonzero()
        np.testing.assert_array_equal(edge_index, edges)
        np.testing.assert_array_equal(adj.to_dense(), WEIGHTS[block])
        np.testing.assert_array_equal(adj_t.to_dense(), WEIGHTS[block].T)
        np.testing.assert_array_equal(edge_weight, WEIGHTS[block][edges])
        np.testing.assert_array_equal(edge_type, TYPES[block][edges])
        np.testing.assert_array_equal(batch, np.zeros(len(n_id)))
        np.testing.assert_array_equal(pos, POSITIONS[n_id])


def test_edge_weights_are_ones_if_dataset_has_none():
    calls = []

    class Weighted(LinearModule):
        def forward(self, features, edge_index, edge_weight, scale=2):
            calls.append((edge_weight.tolist(), scale))
            return self.linear(features)

    run_short_trial(load_binary_task(), Weighted, calls, mode="full")
    assert calls[0] == ([1] * int(ADJACENCY.sum()), 2)


def test_constructor_receives_edge_type_count():
    class Relational(nn.Module):
        def __init__(self, in_channels, out_channels, num_relations):
            super().__init__()
            self.conv = RGCNConv(in_channels, out_channels, num_relations)

        def forward(self, x, edge_index, edge_type):
            return self.conv(x, edge_index, edge_type)

    measures = run_short_trial(load_attributed_task(), Relational).measures
    assert measures.parameters == (3 + 1) * 6 * 2 + 2


def test_returned_scalar_is_added_to_loss_and_embedding_is_ignored():
    class WithExtras(LinearModule):
        def forward(self, x, edge_index):
            return self.linear(x), x, torch.tensor(3.0)

    plain, extended = (
        run_short_trial(load_binary_task(), module_class).history.loss
        for module_class in (LinearModule, WithExtras)
    )
    assert extended == pytest.approx([loss + 3 for loss in plain], abs=1e-4)


def test_loss_method_is_training_loss():
    class CustomLoss(LinearModule):
        def loss(self, logits, labels):
            return 0 * logits.sum() + labels.sum()

    history = run_short_trial(load_binary_task(), CustomLoss, mode="full").history
    assert history.loss == [LABELS[SPLIT.train].sum()] * 2


def test_reset_parameters_runs_before_training():
    class ZeroWeights(LinearModule):
        def reset_parameters(self):
            nn.init.zeros_(self.linear.weight)
            nn.init.zeros_(self.linear.bias)

    history = run_local_class(load_binary_task(), ZeroWeights, mode="full", epochs=1).history
    assert history.loss == pytest.approx([np.log(2)], abs=1e-5)


@parametrize_modes
def test_precompute_runs_once_and_its_rows_are_batched(mode):
    calls = []

    class Decoupled(LinearModule):
        def precompute(self, x, adj):
            calls.append("precompute")
            return {"sums": adj @ x}

        def forward(self, sums, n_id):
            calls.append((sums, n_id))
            return self.linear(sums)

    dataset = load_binary_task()
    assert resolve_module(dataset, Decoupled).training_mode is None
    run_short_trial(dataset, Decoupled, calls, mode=mode, features="raw")
    assert calls[0] == "precompute"
    for sums, n_id in calls[1:]:
        np.testing.assert_allclose(sums, (ADJACENCY @ FEATURES)[n_id], atol=1e-5)


def test_precompute_may_store_graph_on_module():
    class StoredGraph(LinearModule):
        def precompute(self, data):
            self.adjacency = data.adj

        def forward(self, x):
            return self.adjacency @ self.linear(x)

    assert resolve_module(load_binary_task(), StoredGraph).training_mode == "full"
    assert run_short_trial(load_binary_task(), StoredGraph).measures.steps == 2


def test_exception_carries_history_of_finished_epochs():
    class Diverging(LinearModule):
        step_count = 0

        def forward(self, x, edge_index):
            self.step_count += self.training
            return self.linear(x) * (torch.nan if self.step_count == 4 else 1)

    with pytest.raises(FloatingPointError, match="epoch 4") as caught:
        run_local_class(load_binary_task(), Diverging, mode="full")
    assert len(caught.value.history.loss) == 3


def test_fusion_setting_changes_record_but_not_losses():
    class Convolution(nn.Module):
        def __init__(self, in_channels, out_channels):
            super().__init__()
            self.first, self.second = GCNConv(in_channels, 64), GCNConv(64, out_channels)

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index), edge_index)

    dataset = load_binary_task(make_random_adjacency(NODE_COUNT, 120))
    fused, unfused = (
        run_short_trial(dataset, Convolution, mode="full", fusion=fusion)
        for fusion in (True, False)
    )
    assert fused.history.loss == pytest.approx(unfused.history.loss, abs=1e-4)
    assert (fused.measures.fused, unfused.measures.fused) == (True, False)

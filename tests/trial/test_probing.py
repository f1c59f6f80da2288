"""What inspection concludes from the behavior of a module."""

import pytest
import torch
from helpers.binary_task import NODE_COUNT, load_binary_task
from helpers.modules import LinearModule, resolve_module
from helpers.trials import run_local_class
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GCNConv, SAGEConv, models
from torch_geometric.utils import scatter

pytestmark = pytest.mark.user_models


class ZeroTable(nn.Module):
    def __init__(self, out_channels, num_nodes):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(num_nodes, out_channels))

    def forward(self, x, edge_index):
        return scatter(self.table[edge_index[0]], edge_index[1], dim_size=len(x))


class ConstantSizeTable(ZeroTable):
    def __init__(self, out_channels):
        super().__init__(out_channels, NODE_COUNT)


class AddedTable(ZeroTable):
    def forward(self, x, edge_index):
        return x[:, :2] + self.table


class ConstantSizeOutput(ConstantSizeTable):
    def forward(self, x, edge_index):
        return self.table


class RandomTable(ZeroTable):
    def forward(self, x, edge_index):
        return functional.dropout(super().forward(x, edge_index))


class IndexedTable(ZeroTable):
    def forward(self, data):
        return self.table[data.n_id]


class CachedAdjacency(LinearModule):
    edges = None

    def forward(self, x, edge_index):
        if self.edges is None:
            self.edges = edge_index
        return scatter(self.linear(x)[self.edges[0]], self.edges[1], dim_size=len(x))


class RandomCachedAdjacency(CachedAdjacency):
    def forward(self, x, edge_index):
        return super().forward(functional.dropout(x), edge_index)


class RandomFeatures(LinearModule):
    def forward(self, x, edge_index):
        return self.linear(functional.dropout(x))


class LibraryLayers(nn.Module):
    """It has a cache that the adapter clears, a layer that is sensitive to order, and no table."""

    def __init__(self, in_channels, out_channels, num_nodes):
        super().__init__()
        self.first = GCNConv(in_channels, 4, cached=True)
        self.second = SAGEConv(4, out_channels, aggr="lstm")

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index), edge_index.flip(0))


@pytest.fixture(scope="module")
def dataset():
    return load_binary_task()


@pytest.mark.parametrize(
    "module_class",
    [
        ZeroTable,
        ConstantSizeTable,
        AddedTable,
        ConstantSizeOutput,
        RandomTable,
        CachedAdjacency,
        RandomCachedAdjacency,
    ],
)
def test_module_that_depends_on_graph_trains_in_full_batch(module_class, dataset):
    resolved = resolve_module(dataset, module_class)
    assert (resolved.training_mode, resolved.label) == ("full", module_class.__name__)
    assert "batch_size" not in resolved.settings
    default, full = (
        run_local_class(dataset, module_class, mode=mode, epochs=2).history.loss
        for mode in ("minibatch", "full")
    )
    assert default == full


@pytest.mark.parametrize(
    "module_class", [LinearModule, IndexedTable, RandomFeatures, LibraryLayers]
)
def test_module_that_is_independent_of_numbering_trains_on_subgraphs(module_class, dataset):
    resolved = resolve_module(dataset, module_class)
    assert (resolved.training_mode, resolved.label) == (None, f"{module_class.__name__}-GS")


def test_inductive_task_supports_table_only_with_node_ids():
    dataset = load_binary_task(inductive=True)
    assert "no inductive form" in resolve_module(dataset, ZeroTable, "full").unsupported
    assert run_local_class(dataset, IndexedTable, epochs=1).measures.parameters == 2 * NODE_COUNT


class UnknownArgument(LinearModule):
    def forward(self, x, edge_index, edge_attr): ...


class GraphLevel(LinearModule):
    def forward(self, x, edge_index):
        return self.linear(x).mean(0, keepdim=True)


class DictResult(LinearModule):
    def forward(self, x, edge_index):
        return {"logits": self.linear(x)}


class UnknownLoss(LinearModule):
    def loss(self, data): ...


@pytest.mark.parametrize(
    ("module_class", "reason"),
    [
        (UnknownArgument, "'edge_attr'"),
        (GraphLevel, "shape (nodes, 2); got (1, 2)"),
        (DictResult, "got dict"),
        (UnknownLoss, "got loss(data)"),
    ],
)
def test_module_is_rejected_with_reason(module_class, reason, dataset):
    assert reason in resolve_module(dataset, module_class).unsupported


def test_exception_in_user_code_is_left_to_trial(dataset):
    class WrongShape(LinearModule):
        def forward(self, x, edge_index):
            return self.linear(x.T)

    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        run_local_class(dataset, WrongShape)


RUNNABLE_PYG_SETTINGS = {
    "MLP": {"num_layers": 1},
    "GraphUNet": {"depth": 2},
    "Polynormer": {"local_layers": 2},
} | {
    name: {} for name in ["GCN", "GraphSAGE", "GIN", "GAT", "EdgeCNN", "LINKX", "PMLP", "SGFormer"]
}
PYG_CLASS_NAMES = [name for name in models.__all__ if isinstance(getattr(models, name), type)]


@pytest.mark.parametrize("name", RUNNABLE_PYG_SETTINGS)
def test_pyg_node_classifier_runs(name, dataset):
    settings = RUNNABLE_PYG_SETTINGS[name] | {"epochs": 1, "steps_per_epoch": 1, "batch_size": 30}
    assert run_local_class(dataset, getattr(models, name), **settings).measures.steps == 1


@pytest.mark.parametrize("name", sorted(set(PYG_CLASS_NAMES) - RUNNABLE_PYG_SETTINGS.keys()))
def test_other_pyg_class_is_rejected_before_trial(name, dataset):
    try:
        resolved = resolve_module(dataset, getattr(models, name))
        reason = resolved.unsupported or resolved.invalid
    except TypeError as error:
        reason = str(error)
    assert any(text in reason for text in ["needs a value", "must ", "fails on", "got forward("])

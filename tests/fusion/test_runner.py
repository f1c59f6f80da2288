import copy

import pytest
import scipy.sparse
import torch
from helpers.fusion import NODE_COUNT, WIDTH, assert_matches_unfused, make_edges, make_values
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import degree

from ld2bench.fusion import FusionRunner, wrap_sparse_features
from ld2bench.fusion.edge_matrix import EdgeMatrix
from ld2bench.sparse.matrix import SparseMatrix

CPU = torch.device("cpu")


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_unchanged_graph_is_normalized_and_sorted_once(monkeypatch):
    normalizations = count_calls(monkeypatch, gcn_conv, "add_remaining_self_loops")
    sorts = count_calls(monkeypatch, EdgeMatrix, "from_edges")
    layer, runner = GCNConv(WIDTH, 3), FusionRunner()
    for step in range(4):
        runner.run(layer, make_values(NODE_COUNT, WIDTH), make_edges())
        runner.run(layer, make_values(NODE_COUNT, WIDTH), make_edges(seed=step + 1))
    assert len(normalizations) == len(sorts) == 1 + 4


def test_cache_size_is_bounded_across_subgraphs():
    layer, runner, sizes = GCNConv(WIDTH, 3), FusionRunner(), []
    for seed in range(8):
        x, edges = make_values(NODE_COUNT, WIDTH), make_edges(seed)
        torch.testing.assert_close(runner.run(layer, x, edges), layer(x, edges))
        cache = runner._context.cache
        sizes.append(len(cache.constants) + len(cache.entries))
    assert 0 < sizes[-1] == sizes[2]


def test_edit_between_calls_is_detected_without_version_change():
    layer, runner = GCNConv(WIDTH, 3), FusionRunner()
    x, edges = make_values(NODE_COUNT, WIDTH), make_edges().repeat(1, 200)
    for target in (0, NODE_COUNT - 1, 1):
        edges.data[1, -1] = target
        torch.testing.assert_close(runner.run(layer, x, edges), layer(x, edges), rtol=0, atol=1e-3)


def edit_normalization(x, edges):
    _, weights = gcn_norm(edges, num_nodes=NODE_COUNT)
    _, edited_weights = gcn_norm(edges, num_nodes=NODE_COUNT)
    edited_weights.mul_(2)
    degrees = degree(edges[1], NODE_COUNT).add_(1)
    return x * (weights.sum() + edited_weights.square().sum() + degrees[:, None])


def test_edited_normalization_does_not_change_cache():
    assert_matches_unfused(edit_normalization, make_values(NODE_COUNT, WIDTH), make_edges())


@pytest.mark.parametrize("get_alias", [lambda tensor: tensor, lambda tensor: tensor.data])
def test_edit_of_layer_cache_is_detected(get_alias):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = GCNConv(WIDTH, 3, cached=True)

        def forward(self, x, edges):
            for tensor in self.layer._cached_edge_index or ():
                get_alias(tensor).copy_(tensor.roll(1))
            return self.layer(x, edges)

    assert_matches_unfused(Network(), make_values(NODE_COUNT, WIDTH), make_edges())


@pytest.mark.parametrize("weights", [None, torch.linspace(1, 2, 120)])
def test_layer_matches_unfused_on_undirected_graph(weights):
    edges = torch.cat([make_edges(), make_edges().flip(0)], 1)
    assert_matches_unfused(GCNConv(WIDTH, 3), make_values(NODE_COUNT, WIDTH), edges, weights)


def test_library_functions_are_restored_after_exception():
    with pytest.raises(RuntimeError):
        FusionRunner().run(GCNConv(WIDTH + 1, 3), make_values(NODE_COUNT, WIDTH), make_edges())
    assert gcn_conv.gcn_norm is gcn_norm


def test_copy_of_runner_has_no_state():
    runner = FusionRunner()
    runner.run(GCNConv(WIDTH, 3), make_values(NODE_COUNT, WIDTH), make_edges())
    assert runner.has_fused and not copy.deepcopy(runner).has_fused


class Recorder(nn.Module):
    """Records whether each call is intercepted, and the type of its features."""

    def __init__(self, width):
        super().__init__()
        self.layer, self.calls = GCNConv(width, width), []

    def forward(self, data):
        self.calls.append((torch._C._is_torch_function_mode_enabled(), type(data.x)))
        return self.layer(data.x, data.edge_index)


def make_features(row_count, width):
    matrix = scipy.sparse.random_array((row_count, width), density=0.3, rng=0, dtype="float32")
    lazy = wrap_sparse_features(SparseMatrix.from_scipy(matrix), CPU)
    return lazy, torch.tensor(matrix.toarray())


def test_small_graph_runs_without_interception_after_two_calls(default_costs):
    network, runner = Recorder(WIDTH), FusionRunner()
    for _ in range(3):
        runner.run(network, Data(make_features(NODE_COUNT, WIDTH)[0], make_edges()))
    assert network.calls[-1] == (False, torch.Tensor)


def test_large_graph_stays_intercepted_between_small_ones(default_costs):
    network, runner = Recorder(64), FusionRunner()
    large = Data(torch.rand(500, 64), torch.randint(500, (2, 40_000)))
    for _ in range(3):
        runner.run(network, Data(torch.rand(NODE_COUNT, 64), make_edges()))
        runner.run(network, large)
    assert [is_intercepted for is_intercepted, _ in network.calls[-2:]] == [False, True]


def edit_features(x, weight):
    first = x @ weight.detach()
    x[0] += 1
    return first + x @ weight


@pytest.mark.parametrize(
    "function",
    [
        edit_features,
        lambda x, weight: (x.float().to(CPU) * weight[0, 0] - x / 2) @ weight,
        lambda x, weight: (x / x.sum(1, keepdim=True)).nan_to_num(7) @ weight,
        lambda x, weight: (x * weight[:, 0] + 1) @ weight,
        lambda x, weight: torch.cat([x, x.relu()]).double() @ weight.double(),
    ],
)
def test_operation_on_sparse_features_matches_dense(function):
    (lazy, dense), weight = make_features(NODE_COUNT, WIDTH), make_values(WIDTH, 3)
    assert_matches_unfused(function, dense, weight, fused_arguments=(lazy, weight))

import pytest
import scipy.sparse
import torch
from helpers.fusion import (
    EDGE_COUNT,
    NODE_COUNT,
    WIDTH,
    assert_matches_unfused,
    make_edges,
    make_values,
)

from ld2bench.fusion import wrap_sparse_features
from ld2bench.sparse.matrix import SparseMatrix

dgl = pytest.importorskip("dgl")

LAYERS = {
    "gcn": lambda: dgl.nn.GraphConv(WIDTH, 4, allow_zero_in_degree=True),
    "sage": lambda: dgl.nn.SAGEConv(WIDTH, 8, "mean"),
    "gin": lambda: dgl.nn.GINConv(torch.nn.Linear(WIDTH, 4), "sum"),
    "gat": lambda: dgl.nn.GATConv(WIDTH, 4, 3, allow_zero_in_degree=True),
    "sage_pool": lambda: dgl.nn.SAGEConv(WIDTH, 4, "pool"),
}


def make_graph():
    return dgl.graph(tuple(make_edges()), num_nodes=NODE_COUNT)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_unfused(name):
    runner = assert_matches_unfused(LAYERS[name](), make_graph(), make_values(NODE_COUNT, WIDTH))
    assert runner.has_fused == (name != "sage_pool")


@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_unfused_on_sparse_features(name):
    matrix = scipy.sparse.random_array((NODE_COUNT, WIDTH), density=0.4, rng=0, dtype="float32")
    dense = torch.tensor(matrix.toarray())
    arguments = make_graph(), wrap_sparse_features(SparseMatrix.from_scipy(matrix), dense.device)
    assert_matches_unfused(LAYERS[name](), make_graph(), dense, fused_arguments=arguments)


@pytest.mark.parametrize("name", ["u_mul_e_sum", "u_mul_e_mean", "u_div_e_sum", "u_add_e_sum"])
def test_weighted_reduction_matches_unfused_on_bipartite_graph(name):
    edges = {("source", "to", "target"): tuple(make_edges(target_count=5))}
    graph = dgl.heterograph(edges, {"source": NODE_COUNT, "target": 5})
    x, weights = make_values(NODE_COUNT, WIDTH), make_values(EDGE_COUNT)
    runner = assert_matches_unfused(getattr(dgl.ops, name), graph, x, weights)
    assert runner.has_fused == ("mul" in name)

import pytest
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from helpers.fusion import (
    EDGE_COUNT,
    NODE_COUNT,
    WIDTH,
    assert_matches_unfused,
    make_edges,
    make_values,
)
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex
from torch_geometric.utils import dropout_edge, to_torch_coo_tensor, to_torch_csr_tensor

from ld2bench.fusion import FusionRunner, edge_scores, wrap_sparse_features
from ld2bench.sparse.matrix import SparseMatrix

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse")

LAYERS = {
    "gcn": lambda: pyg.GCNConv(WIDTH, 4),
    "gcn_widening": lambda: pyg.GCNConv(WIDTH, 16, improved=True),
    "gcn_cached": lambda: pyg.GCNConv(WIDTH, 4, cached=True),
    "gcn_without_loops": lambda: pyg.GCNConv(WIDTH, 4, add_self_loops=False),
    "gcn_reversed": lambda: pyg.GCNConv(WIDTH, 4, flow="target_to_source"),
    "sage": lambda: pyg.SAGEConv(WIDTH, 4),
    "sage_multi": lambda: pyg.SAGEConv(WIDTH, 4, aggr=["mean", "sum", "max", "var"]),
    "gin": lambda: pyg.GINConv(nn.Linear(WIDTH, 4), eps=0.3, train_eps=True),
    "graph": lambda: pyg.GraphConv(WIDTH, 4),
    "appnp": lambda: pyg.APPNP(8, 0.1),
    "appnp_dropout": lambda: pyg.APPNP(3, 0.1, dropout=0.3),
    "gat": lambda: pyg.GATConv(WIDTH, 3, heads=4, dropout=0.3),
    "gat_one_head": lambda: pyg.GATConv(WIDTH, 3, concat=False),
    "gatv2": lambda: pyg.GATv2Conv(WIDTH, 3, heads=2),
    "gatv2_shared": lambda: pyg.GATv2Conv(WIDTH, 3, heads=2, share_weights=True),
    "transformer": lambda: pyg.TransformerConv(WIDTH, 3, heads=2, beta=True),
    "agnn": lambda: pyg.AGNNConv(),
    "cheb": lambda: pyg.ChebConv(WIDTH, 4, 4),
    "sg": lambda: pyg.SGConv(WIDTH, 4, 2),
    "ssg": lambda: pyg.SSGConv(WIDTH, 4, 0.1, 4),
    "tag": lambda: pyg.TAGConv(WIDTH, 4),
    "arma": lambda: pyg.ARMAConv(WIDTH, 4),
    "mixhop": lambda: pyg.MixHopConv(WIDTH, 4),
    "le": lambda: pyg.LEConv(WIDTH, 4),
    "lg": lambda: pyg.LGConv(),
    "cluster": lambda: pyg.ClusterGCNConv(WIDTH, 4, 0.2),
    "gated": lambda: pyg.GatedGraphConv(WIDTH, 2),
    "mf": lambda: pyg.MFConv(WIDTH, 4, 3),
    "simple": lambda: pyg.SimpleConv("mean", combine_root="self_loop"),
    "directed": lambda: pyg.DirGNNConv(pyg.GCNConv(WIDTH, 4)),
    "antisymmetric": lambda: pyg.AntiSymmetricConv(WIDTH, num_iters=2),
    "sage_max": lambda: pyg.SAGEConv(WIDTH, 4, aggr="max"),
    "edge": lambda: pyg.EdgeConv(nn.Linear(2 * WIDTH, 4)),
    "res_gated": lambda: pyg.ResGatedGraphConv(WIDTH, 4),
    "feast": lambda: pyg.FeaStConv(WIDTH, 4, 2),
    "film": lambda: pyg.FiLMConv(WIDTH, 4),
    "gen": lambda: pyg.GENConv(WIDTH, 4),
    "general": lambda: pyg.GeneralConv(WIDTH, 4, attention=True, heads=2),
    "eg": lambda: pyg.EGConv(WIDTH, 8, ["symnorm", "mean"], num_heads=2),
    "cg": lambda: pyg.CGConv(WIDTH),
}
# These layers reduce other messages than weighted source rows.
UNFUSED_NAMES = {
    "le",
    "arma",
    "sage_max",
    "edge",
    "res_gated",
    "feast",
    "film",
    "gen",
    "general",
    "cg",
}
COMMON_NAMES = ["gcn", "gcn_widening", "sage", "gin", "gat", "gatv2", "transformer"]


def make_layer(name):
    torch.manual_seed(0)
    return LAYERS[name]()


def make_sparse_features():
    matrix = scipy.sparse.random_array((NODE_COUNT, WIDTH), density=0.4, rng=0, dtype="float32")
    return SparseMatrix.from_scipy(matrix), torch.tensor(matrix.toarray())


@pytest.fixture(autouse=True)
def use_several_chunks(monkeypatch):
    monkeypatch.setattr(edge_scores, "_CHUNK_ELEMENT_COUNT", 150)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_unfused(name):
    runner = assert_matches_unfused(make_layer(name), make_values(NODE_COUNT, WIDTH), make_edges())
    assert runner.has_fused == (name not in UNFUSED_NAMES)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("use_autocast", [False, True])
@pytest.mark.parametrize("name", [*COMMON_NAMES, "appnp", "cheb"])
def test_layer_matches_unfused_on_gpu(name, use_autocast):
    x = make_values(NODE_COUNT, WIDTH).detach().cuda().requires_grad_()
    layer, edges = make_layer(name).cuda(), make_edges().cuda()
    assert assert_matches_unfused(layer, x, edges, use_autocast=use_autocast).has_fused


@pytest.mark.parametrize("name", [*COMMON_NAMES, "appnp", "cheb", "agnn", "res_gated"])
def test_layer_matches_unfused_under_autocast(name):
    x = make_values(NODE_COUNT, WIDTH)
    assert_matches_unfused(make_layer(name), x, make_edges(), use_autocast=True)


@pytest.mark.parametrize("use_autocast", [False, True])
@pytest.mark.parametrize("name", [*COMMON_NAMES, "sg", "ssg", "tag", "cheb", "mixhop", "edge"])
def test_layer_matches_unfused_on_sparse_features(name, use_autocast):
    matrix, dense = make_sparse_features()
    network = pyg.Sequential("x, e", [(nn.Dropout(0.3), "x -> x"), (make_layer(name), "x, e -> x")])
    lazy_arguments = wrap_sparse_features(matrix, dense.device), make_edges()
    assert_matches_unfused(
        network, dense, make_edges(), use_autocast=use_autocast, fused_arguments=lazy_arguments
    )


@pytest.mark.parametrize("name", [*COMMON_NAMES, "sg", "mixhop"])
def test_sparse_features_are_not_densified(name, monkeypatch):
    x = wrap_sparse_features(make_sparse_features()[0], torch.device("cpu"))
    monkeypatch.setattr(x.expression, "function", lambda matrix: pytest.fail("densified"))
    FusionRunner().run(make_layer(name), x, make_edges()).sum().backward()


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", ["gcn", "graph", "appnp", "cheb"])
def test_layer_matches_unfused_with_edge_weights(name, requires_grad):
    x, weights = make_values(NODE_COUNT, WIDTH), make_values(EDGE_COUNT)
    assert_matches_unfused(make_layer(name), x, make_edges(), weights.requires_grad_(requires_grad))


@pytest.mark.parametrize("layer_class", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv])
def test_attention_matches_unfused_with_edge_features(layer_class):
    layer = layer_class(WIDTH, 3, heads=2, edge_dim=2)
    x, edge_features = make_values(NODE_COUNT, WIDTH), make_values(EDGE_COUNT, 2)
    assert_matches_unfused(layer, x, make_edges(), edge_features)


class Apply(nn.Module):
    """Calls `function(layer, *arguments)`."""

    def __init__(self, name, function):
        super().__init__()
        self.layer, self.function = make_layer(name), function

    def forward(self, *arguments):
        return self.function(self.layer, *arguments)


@pytest.mark.parametrize("target_count", [5, 20])
@pytest.mark.parametrize("name", ["sage", "gin", "graph", "gat", "gatv2", "transformer"])
def test_layer_matches_unfused_on_bipartite_graph(name, target_count):
    network = Apply(name, lambda layer, source, target, edges: layer((source, target), edges))
    features = make_values(NODE_COUNT, WIDTH), make_values(target_count, WIDTH, seed=1)
    edges = make_edges(target_count=target_count)
    assert assert_matches_unfused(network, *features, edges).has_fused


def rotate_inplace(layer, x, edges):
    first = layer(x, edges.clone())
    edges[1] = edges[1].roll(1)
    return first + layer(x, edges.clone())


def call_around_edit(get_alias):
    def call_layer(layer, x, edges):
        with torch.no_grad():
            first = layer(x, edges)
        get_alias(edges)[0, :20] += 1
        get_alias(edges)[0, :20] %= NODE_COUNT
        return first + layer(x, edges)

    return call_layer


EDGE_CHANGES = {
    "dropout": lambda layer, x, edges: layer(x, dropout_edge(edges, 0.3)[0]),
    "rotation": rotate_inplace,
    "edit": call_around_edit(lambda edges: edges),
    "edit_through_data": call_around_edit(lambda edges: edges.data),
    "edit_through_numpy": call_around_edit(lambda edges: edges.numpy()),
    "flip": lambda layer, x, edges: layer(x, edges) + layer(x, edges.flip(0)),
    "strided": lambda layer, x, edges: layer(x, edges.T.contiguous().T),
    "empty": lambda layer, x, edges: layer(x, edges[:, :0]),
    "subclass": lambda layer, x, edges: layer(x, EdgeIndex(edges, sparse_size=(len(x), len(x)))),
}


@pytest.mark.parametrize("change", EDGE_CHANGES)
@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_layer_matches_unfused_when_edges_change(name, change):
    network = Apply(name, EDGE_CHANGES[change])
    assert_matches_unfused(network, make_values(NODE_COUNT, WIDTH), make_edges())


@pytest.mark.parametrize("convert", [to_torch_coo_tensor, to_torch_csr_tensor])
@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "appnp"])
def test_layer_matches_unfused_on_sparse_adjacency(name, convert):
    network = Apply(name, lambda layer, x, edges: layer(x, convert(edges, size=len(x))))
    assert assert_matches_unfused(network, make_values(NODE_COUNT, WIDTH), make_edges()).has_fused


def test_layer_matches_unfused_on_batch_of_signals():
    assert_matches_unfused(make_layer("gcn"), make_values(2, NODE_COUNT, WIDTH), make_edges())


def test_layer_matches_unfused_in_float64():
    x = make_values(NODE_COUNT, WIDTH).detach().double().requires_grad_()
    assert_matches_unfused(make_layer("gat").double(), x, make_edges())


def hook_source_gradient(layer, inputs, output):
    inputs[0]["x_j"].register_hook(lambda grad: -3 * grad)


def hook_message_gradient(layer, inputs, output):
    output.register_hook(lambda grad: grad.flip(0))


HOOKS = {
    "replace_messages": ("register_message_forward_hook", lambda _, inputs, out: out.square()),
    "edit_messages": ("register_message_forward_hook", lambda _, inputs, out: out.clamp_(max=0.1)),
    "source_gradient": ("register_message_forward_hook", hook_source_gradient),
    "message_gradient": ("register_message_forward_hook", hook_message_gradient),
    "replace_sum": ("register_aggregate_forward_hook", lambda _, inputs, out: out.mul_(2)),
    "module_backward": ("register_full_backward_pre_hook", lambda _, grads: (2 * grads[0],)),
}


@pytest.mark.parametrize("hook_name", HOOKS)
@pytest.mark.parametrize("name", ["gcn", "gcn_widening", "sage", "gat"])
def test_layer_matches_unfused_with_hook(name, hook_name):
    layer, (method_name, hook) = make_layer(name), HOOKS[hook_name]
    getattr(layer, method_name)(hook)
    assert_matches_unfused(layer, make_values(NODE_COUNT, WIDTH), make_edges())


def test_layer_matches_unfused_with_backward_hooks_on_submodules():
    layer = make_layer("gcn_widening")
    for module in (layer.lin, layer.aggr_module):
        module.register_full_backward_hook(lambda _, grads, __: (2 * grads[0], *grads[1:]))
    assert_matches_unfused(layer, make_values(NODE_COUNT, WIDTH), make_edges())


def add_gradient_penalty(layer, x, edges):
    output = layer(x, edges)
    (grad,) = torch.autograd.grad(output.square().sum(), x, create_graph=True)
    return grad.square()


@pytest.mark.parametrize("name", COMMON_NAMES)
def test_layer_matches_unfused_in_second_derivative(name):
    network = Apply(name, add_gradient_penalty).eval()
    assert_matches_unfused(network, make_values(NODE_COUNT, WIDTH), make_edges())


class ShapeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.shapes.add(tuple(result.shape))
        return result


@pytest.mark.parametrize("layer_class", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv])
def test_attention_allocates_no_vector_for_each_edge(layer_class):
    layer, x, edges = layer_class(WIDTH, 5, heads=4), make_values(NODE_COUNT, WIDTH), make_edges()

    def has_edge_vectors(call):
        with ShapeRecorder() as recorder:
            call(x, edges).sum().backward()
        return any(shape[1:] == (4, 5) and shape[0] > 3 * NODE_COUNT for shape in recorder.shapes)

    assert has_edge_vectors(layer)
    assert not has_edge_vectors(lambda *arguments: FusionRunner().run(layer, *arguments))

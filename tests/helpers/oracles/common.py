"""Dense operators and layers that the oracles share."""

import torch
from torch.func import functional_call
from torch.nn import functional as F
from torch_geometric import nn as pyg


def call_layer(layer, weights, *inputs, **options):
    """Call a PyG `layer` in float64 with its parameters replaced by `weights`."""
    return functional_call(layer.double().eval(), weights, inputs, options, strict=True)


def to_edge_index(a):
    return a.nonzero().T


def make_identity(a):
    return torch.eye(len(a), dtype=a.dtype)


def symmetrize(a):
    return torch.maximum(a, a.T)


def normalize_symmetric(a):
    sqrt_degree = a.sum(1).clamp_min(1).sqrt()
    return a / sqrt_degree[:, None] / sqrt_degree


def normalize_rows(a):
    return a / a.sum(1, keepdim=True).clamp_min(1)


def apply_linear(parameters, name, x):
    return F.linear(x, parameters[f"{name}.weight"], parameters.get(f"{name}.bias"))


def apply_node_table(parameters, name, a):
    return a @ parameters[f"{name}.weight"] + parameters[f"{name}.bias"]


def apply_batch_norm(parameters, name, x):
    keys = ("running_mean", "running_var", "weight", "bias")
    return F.batch_norm(x, *(parameters[f"{name}.{key}"] for key in keys))


def apply_mlp(parameters, name, x, layers, relu_first=True):
    for block in range(layers - 1):
        x = apply_linear(parameters, f"{name}.{2 * block}", x)
        norm_name = f"{name}.{2 * block + 1}"
        x = (
            apply_batch_norm(parameters, norm_name, x.relu())
            if relu_first
            else apply_batch_norm(parameters, norm_name, x).relu()
        )
    return apply_linear(parameters, f"{name}.{2 * layers - 2}", x)


def apply_gcn_conv(parameters, name, x, edges, edge_weight=None):
    weight = parameters[f"{name}.weight"]
    layer = pyg.GCNConv(*weight.T.shape, normalize=edge_weight is None)
    return call_layer(
        layer, {"lin.weight": weight, "bias": parameters[f"{name}.bias"]}, x, edges, edge_weight
    )


def apply_sage_conv(neighbor_weight, bias, root_weight, x, edges):
    weights = {"lin_l.weight": neighbor_weight, "lin_l.bias": bias, "lin_r.weight": root_weight}
    return call_layer(pyg.SAGEConv(*root_weight.T.shape), weights, x, edges)


def propagate_features(layer, x, a):
    """Call a PyG `layer` with its final linear map set to the identity."""
    return call_layer(layer, {"lin.weight": torch.eye(x.shape[1]).double()}, x, to_edge_index(a))


def apply_layer_norm(parameters, name, x):
    return F.layer_norm(x, x.shape[-1:], parameters[f"{name}.weight"], parameters[f"{name}.bias"])


def compute_simrank(a, decay):
    """Iterate the definition of SimRank on a symmetric `a` until it has converged."""
    mean, scores = normalize_rows(a), make_identity(a)
    for _ in range(100):
        scores = (decay * mean @ scores @ mean.T).fill_diagonal_(1)
    return scores

"""Oracles of the graph transformers."""

import torch
from helpers.oracles.common import (
    apply_batch_norm,
    apply_gcn_conv,
    apply_layer_norm,
    apply_linear,
    call_layer,
    make_identity,
    normalize_symmetric,
    symmetrize,
    to_edge_index,
)
from torch.linalg import matrix_power
from torch.nn import functional as F
from torch_geometric import nn as pyg


def compute_polynormer_logits(parameters, config, x, a):
    """Use PyG's convolutions, and the n × n matrix of global attention."""
    edges, head_width = to_edge_index(symmetrize(a)), config.hidden // config.heads

    def get_beta(name):
        values = parameters[f"{name}.beta.values"]
        return values.sigmoid() if config.beta == "sigmoid" else values

    def apply_gat_conv(name, h):
        at_node, at_neighbor = parameters[f"{name}.attention"].split(1)
        weight = parameters[f"{name}.weight"]
        weights = {"lin.weight": weight, "att_dst": at_node, "att_src": at_neighbor}
        layer = pyg.GATConv(config.hidden, head_width, config.heads, bias=False)
        return call_layer(layer, weights, h, edges)

    h, total = apply_linear(parameters, "input.1", x), 0
    for name in (f"local_layers.{layer}" for layer in range(config.layers)):
        h = apply_layer_norm(parameters, f"{name}.pre_norm", h) if config.pre_norm else h
        u = apply_linear(parameters, f"{name}.root_linear", h)
        if config.large_graph:
            u = u + apply_gcn_conv(parameters, f"{name}.conv", h, edges)
            u = apply_batch_norm(parameters, f"{name}.activation", u).relu()
        else:
            u = (u + apply_gat_conv(f"{name}.conv", h)).relu()
        gate, beta = apply_linear(parameters, f"{name}.gate", h).relu(), get_beta(name)
        h = (1 - beta) * apply_layer_norm(parameters, f"{name}.norm", gate * u) + beta * u
        total = total + h
    if parameters["stage"] == 0:
        return apply_linear(parameters, "local_output", total)

    h = apply_layer_norm(parameters, "norm", total)
    for name in (f"global_layers.{layer}" for layer in range(config.global_layers)):
        keys = apply_linear(parameters, f"{name}.key", h).sigmoid().split(head_width, 1)
        values = apply_linear(parameters, f"{name}.value", h).split(head_width, 1)
        heads = [F.normalize(k @ k.T, p=1) @ v for k, v in zip(keys, values, strict=True)]
        gate = apply_linear(parameters, f"{name}.gate", h) + get_beta(name)
        h = apply_layer_norm(parameters, f"{name}.norm", torch.cat(heads, 1)) * gate
        h = apply_linear(parameters, "global_projection.0", h).relu()
    return apply_linear(parameters, "global_output", h)


def compute_sgformer_logits(parameters, config, x, a):
    """Use the n × n attention matrix."""
    h = apply_linear(parameters, "attention.input.0", x)
    h = apply_layer_norm(parameters, "attention.input.1", h).relu()
    q, k, v = (apply_linear(parameters, f"attention.{key}", h) for key in ("query", "key", "value"))
    weights = len(a) * make_identity(a) + (q / q.norm()) @ (k / k.norm()).T
    attended = weights / weights.sum(1, keepdim=True) @ v
    t = apply_layer_norm(parameters, "attention.output.0", (attended + h) / 2)
    t = t.relu() if config.attention_relu else t

    def apply_block(index, g):
        g = apply_linear(parameters, f"blocks.{index}.0", g)
        return apply_batch_norm(parameters, f"blocks.{index}.1", g).relu()

    g = g0 = apply_block(0, x)
    for layer in range(config.layers):
        g = normalize_symmetric(symmetrize(a) + make_identity(a)) @ g
        g = apply_block(layer + 1, torch.cat([g, g0], 1) if config.initial_input else g) + g0
    mixed = config.graph_weight * g + (1 - config.graph_weight) * t
    return apply_linear(parameters, "output", mixed)


def compute_nagphormer_logits(parameters, config, x, a):
    """Use a dense eigendecomposition and torch's transformer layer."""
    a, width = symmetrize(a), config.hidden
    eigenvalues, vectors = torch.linalg.eigh(make_identity(a) - normalize_symmetric(a))
    vectors = vectors * (1 - eigenvalues).clamp_min(0).sqrt() * vectors.pow(3).sum(0).sign()
    x = torch.cat([x, vectors[:, 1 : config.rank + 1]], 1)
    operator = normalize_symmetric(a + make_identity(a))
    powers = torch.stack([matrix_power(operator, k) @ x for k in range(config.hops + 1)], 1)
    weight = torch.cat(
        [parameters[f"{key}_linear.weight"] for key in ("feature", "eigenvector")], 1
    )
    tokens = F.linear(powers, weight, parameters["feature_linear.bias"])

    name_by_prefix = {
        "norm1.": "norm",
        "self_attn.in_proj_": "query_key_value",
        "self_attn.out_proj.": "projection.0",
        "norm2.": "feed_forward.0",
        "linear1.": "feed_forward.1",
        "linear2.": "feed_forward.3",
    }
    layer = torch.nn.TransformerEncoderLayer(
        width, config.heads, 2 * width, activation="gelu", batch_first=True, norm_first=True
    )
    for index in range(config.layers):
        weights = {
            prefix + key: parameters[f"encoder.{index}.{name}.{key}"]
            for prefix, name in name_by_prefix.items()
            for key in ("weight", "bias")
        }
        tokens = call_layer(layer, weights, tokens)
    node, hops = apply_layer_norm(parameters, "norm", tokens).split([1, config.hops], 1)

    # The model omits the weights of T_0 and the bias, so any values must give its logits.
    weight = F.pad(parameters["hop_attention.weight"], (width, 0), value=0.7)
    scores = F.linear(torch.cat([node.expand_as(hops), hops], 2), weight) + 0.3
    readout = node[:, 0] + (scores.softmax(1) * hops).sum(1)
    return apply_linear(
        parameters, "output.2", apply_linear(parameters, "output.0", readout).relu()
    )

"""Oracles of the models that train on rows."""

import torch
from helpers.oracles.common import (
    apply_batch_norm,
    apply_linear,
    apply_mlp,
    apply_node_table,
    compute_simrank,
    make_identity,
    normalize_rows,
    normalize_symmetric,
    propagate_features,
    symmetrize,
    to_edge_index,
)
from torch.linalg import matrix_power
from torch.nn import functional as F
from torch_geometric import nn as pyg
from torch_geometric import transforms
from torch_geometric.data import Data


def compute_mlp_logits(parameters, config, x, a):
    return apply_mlp(parameters, "mlp", x, config.layers)


def compute_sgc_logits(parameters, config, x, a):
    layer = pyg.SGConv(x.shape[1], x.shape[1], config.hops, bias=False)
    return compute_mlp_logits(parameters, config, propagate_features(layer, x, a), a)


def compute_s2gc_logits(parameters, config, x, a):
    layer = pyg.SSGConv(x.shape[1], x.shape[1], config.alpha, config.hops, bias=False)
    return compute_mlp_logits(parameters, config, propagate_features(layer, x, symmetrize(a)), a)


def compute_gdc_logits(parameters, config, x, a):
    heat = torch.linalg.matrix_exp(
        config.time * (normalize_symmetric(symmetrize(a) + make_identity(a)) - make_identity(a))
    )
    return compute_mlp_logits(parameters, config, heat @ x, a)


def compute_sign_logits(parameters, config, x, a):
    looped = Data(x=x, edge_index=to_edge_index(symmetrize(a) + make_identity(a)))
    looped.edge_weight = torch.ones(looped.num_edges).double()
    powers = transforms.SIGN(config.hops)(looped)
    terms = [x, *(powers[f"x{hop + 1}"] for hop in range(config.hops))]
    if not torch.equal(a, a.T):
        terms += [
            matrix_power(normalize_rows(matrix), k + 1) @ x
            for matrix in (a, a.T)
            for k in range(config.hops)
        ]
    return apply_mlp(parameters, "mlp", torch.cat(terms, 1), config.layers, relu_first=False)


def compute_fsgnn_logits(parameters, config, x, a):
    operators = normalize_symmetric(a), normalize_symmetric(a + make_identity(a))
    terms = [x, *(matrix_power(s, k + 1) @ x for s in operators for k in range(config.hops))]
    gate = parameters["gate"].softmax(0)
    projections = [
        gate[j] * F.normalize(apply_linear(parameters, f"branches.{j}", matrix))
        for j, matrix in enumerate(terms)
    ]
    return apply_linear(parameters, "output", torch.cat(projections, 1).relu())


def compute_ld2_logits(parameters, config, x, a):
    def normalize_directed(matrix):
        return (
            matrix
            / matrix.sum(1, keepdim=True).clamp_min(1).sqrt()
            / matrix.sum(0).clamp_min(1).sqrt()
        )

    operators = {
        "identity": make_identity(a),
        "two_hop": normalize_directed(a) @ normalize_directed(a).T,
        "high_pass": 2 * make_identity(a) - normalize_directed(a + make_identity(a)),
    }
    projections = []
    for name in config.channels:
        channel = sum(matrix_power(operators[name], k + 1) for k in range(config.hops)) @ x
        standardized = (channel - channel.mean(0)) / channel.std(0, correction=0)
        projections.append(apply_linear(parameters, f"maps.{name}", standardized))
    if config.layers == 1:
        return sum(projections)
    return apply_mlp(parameters, "head", torch.cat(projections, 1).relu(), config.layers - 1)


def compute_pprgo_logits(parameters, config, x, a):
    scores = config.alpha * torch.linalg.inv(
        make_identity(a) - (1 - config.alpha) * normalize_rows(a)
    )
    if torch.equal(a, a.T):
        sqrt_degree = a.sum(1).clamp_min(1).sqrt()
        scores = scores * sqrt_degree[:, None] / sqrt_degree
    for layer in range(config.layers):
        x = apply_linear(parameters, f"mlp.{3 * layer + 1}", x.relu() if layer else x)
    return scores @ x


def compute_link_logits(parameters, config, x, a):
    return apply_node_table(parameters, "adjacency_linear", a)


def compute_linkx_logits(parameters, config, x, a):
    h_a, h_x = (
        apply_node_table(parameters, "adjacency_linear", a),
        apply_linear(parameters, "feature_linear", x),
    )
    return apply_mlp(
        parameters,
        "head",
        (apply_linear(parameters, "mix", torch.cat([h_a, h_x], 1)) + h_a + h_x).relu(),
        config.layers,
    )


def compute_sigma_logits(parameters, config, x, a):
    a = symmetrize(a)
    h_x = apply_linear(parameters, "feature_linear", x).relu()
    h_a = apply_node_table(parameters, "adjacency_linear", a).relu()
    u = (config.delta * h_x + (1 - config.delta) * h_a).relu()
    skip = parameters["skip_weight"]
    u = skip * u + (1 - skip) * apply_linear(parameters, "linear", u).relu()
    h = apply_linear(parameters, "output", u)
    return compute_simrank(a, config.decay) @ h + h


def compute_gamlp_logits(parameters, config, x, a):
    def apply_prelu(name, h):
        return F.prelu(h, parameters[f"{name}.0.weight"])

    def apply_net(name, h):
        def apply_block(index, u):
            product = apply_linear(parameters, f"{name}.blocks.{index}.0", u)
            return apply_batch_norm(parameters, f"{name}.blocks.{index}.1", product)

        if config.layers == 1:
            return apply_block(0, h)
        h = h0 = apply_block(0, h) + (h if h.shape[1] == config.hidden else 0)
        for index in range(1, config.layers - 1):
            g = apply_prelu(f"{name}.activation", h)
            h = apply_block(index, (1 - config.alpha) * g + config.alpha * h0) + g
        return apply_block(config.layers - 1, apply_prelu(f"{name}.activation", h))

    def compute_score(reference, token):
        score = apply_linear(parameters, "attention", torch.cat([reference, token], 1))
        if config.activation == "sigmoid":
            return score.sigmoid()
        return F.leaky_relu(score, 0.2 if config.activation == "leaky_relu" else 0.0)

    def combine_tokens(scores):
        weights = torch.cat(scores, 1).softmax(1)
        return sum(weights[:, [k]] * tokens[k] for k in range(len(scores)))

    tokens = []
    for k in range(config.hops + 1):
        power = matrix_power(normalize_rows(symmetrize(a)), k) @ x
        h = apply_prelu(f"encoders.{k}.1", apply_linear(parameters, f"encoders.{k}.0", power))
        tokens.append(apply_linear(parameters, f"encoders.{k}.2", h))
    if config.attention == "jk":
        reference = apply_prelu("reference.1", apply_net("reference.0", torch.cat(tokens, 1)))
        scores = [compute_score(reference, token) for token in tokens]
    else:
        scores = [compute_score(tokens[0], tokens[0])]
        for token in tokens[1:]:
            scores.append(compute_score(combine_tokens(scores), token))
    u = combine_tokens(scores)
    if config.residual:
        u = apply_prelu("residual_activation", u + apply_linear(parameters, "residual_linear", x))
    return apply_net("output", u)

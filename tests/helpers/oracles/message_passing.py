"""Oracles of the message-passing models."""

import math

import torch
from helpers.oracles.common import (
    apply_batch_norm,
    apply_gcn_conv,
    apply_layer_norm,
    apply_linear,
    apply_node_table,
    apply_sage_conv,
    call_layer,
    make_identity,
    normalize_rows,
    normalize_symmetric,
    symmetrize,
    to_edge_index,
)
from helpers.oracles.rows import compute_mlp_logits
from torch.linalg import matrix_power
from torch.nn import functional as F
from torch_geometric import nn as pyg


def compute_gcn_logits(parameters, config, x, a):
    for layer in range(config.layers - 1):
        x = apply_batch_norm(
            parameters,
            f"activations.{layer}",
            apply_gcn_conv(parameters, f"convs.{layer}", x, to_edge_index(a)),
        ).relu()
    return apply_gcn_conv(parameters, f"convs.{config.layers - 1}", x, to_edge_index(a))


def compute_gcnjk_logits(parameters, config, x, a):
    states = []
    for layer in range(config.layers):
        x = apply_gcn_conv(parameters, f"convs.{layer}", x, to_edge_index(a))
        x = (
            apply_batch_norm(parameters, f"activations.{layer}", x).relu()
            if layer < config.layers - 1
            else x
        )
        states.append(x)
    return apply_linear(parameters, "output.linear", pyg.JumpingKnowledge(config.jump)(states))


def compute_mixhop_logits(parameters, config, x, a):
    operator = normalize_symmetric(a.T + make_identity(a))
    for layer in range(config.layers):
        terms = [
            apply_linear(parameters, f"layers.{layer}.maps.{hop}", x)
            for hop in range(config.hops + 1)
        ]
        x = torch.cat([matrix_power(operator, hop) @ term for hop, term in enumerate(terms)], 1)
        x = (
            apply_batch_norm(parameters, f"activations.{layer}", x).relu()
            if layer < config.layers - 1
            else x
        )
    return apply_linear(parameters, "output", x)


def compute_gcnii_logits(parameters, config, x, a):
    x = initial = apply_linear(parameters, "input.1", x).relu()
    for layer in range(config.layers):
        conv = pyg.GCN2Conv(config.hidden, config.alpha, config.theta, layer + 1)
        x = call_layer(
            conv, {"weight1": parameters[f"layers.{layer}.weight"].T}, x, initial, to_edge_index(a)
        )
        x = apply_batch_norm(parameters, f"layers.{layer}.activation", x).relu()
    return apply_linear(parameters, "output", x)


def compute_appnp_logits(parameters, config, x, a):
    return pyg.APPNP(config.hops, config.alpha)(
        compute_mlp_logits(parameters, config, x, a), to_edge_index(a)
    )


def compute_gprgnn_logits(parameters, config, x, a):
    operator = normalize_symmetric(a.T + make_identity(a))
    return sum(
        g * matrix_power(operator, k) for k, g in enumerate(parameters["gamma"])
    ) @ compute_mlp_logits(parameters, config, x, a)


def compute_ggcn_logits(parameters, config, x, a):
    degree = a.sum(1) + 1
    s = a / (degree[:, None] * degree).sqrt()

    def apply_layer(depth, h):
        name = f"layers.{depth - 1}"
        v, (slope, offset) = (
            apply_linear(parameters, f"{name}.linear", h),
            parameters[f"{name}.degree_correction"],
        )
        cosine = F.cosine_similarity(v[:, None], v[None], dim=2)
        weights = s * F.softplus(slope * ((degree / degree[:, None]).sqrt() - 1) + offset)
        terms = (weights * cosine.clamp(min=0)) @ v, (weights * cosine.clamp(max=0)) @ v, v
        mixed = sum(
            p * term
            for p, term in zip(parameters[f"{name}.mixing_logits"].softmax(0), terms, strict=True)
        )
        return F.softplus(parameters[f"{name}.scale"]) * mixed

    u = apply_layer(1, x)
    for depth in range(2, config.layers + 1):
        if depth == 2:
            r = F.elu(apply_linear(parameters, "skip", x)) + F.elu(u)
        else:
            r = r + math.log(config.kappa / depth**3 + 1) * F.elu(u)
        u = apply_layer(depth, r)
    return u


def compute_glognn_logits(parameters, config, x, a):
    """Use the paper's n × n coefficient matrix, without the Woodbury identity."""
    mixed = config.delta * apply_linear(parameters, "feature_linear", x) + (
        1 - config.delta
    ) * apply_node_table(parameters, "adjacency_linear", a)
    h = h0 = apply_linear(
        parameters, "mlp.5", apply_linear(parameters, "mlp.2", mixed.relu()).relu()
    )
    hop_sum = sum(
        weight * matrix_power(a, k + 1) for k, weight in enumerate(parameters["hop_weights"])
    )
    state_weight = 1 - config.gamma
    sigma = parameters["sigma"].diag()
    for _ in range(config.layers):
        target = state_weight * (h - config.gamma * h0) @ sigma @ h.T + config.beta * hop_sum
        inverse = torch.linalg.inv(
            state_weight**2 * h @ h.T + (config.alpha + config.beta) * make_identity(a)
        )
        h = state_weight * target @ inverse @ h @ sigma + config.gamma * h0
    return h


def compute_acm_logits(parameters, config, x, a):
    p = normalize_rows(a + make_identity(a))

    def apply_layer(name, h, relu):
        filters = torch.stack([p, make_identity(a) - p, make_identity(a)])
        y = filters @ h @ parameters[f"{name}.weights"].mT
        y = y.relu() if relu else y
        scores = torch.einsum("inf,if->ni", y, parameters[f"{name}.attention_vectors"]).sigmoid()
        return 3 * torch.einsum(
            "ni,inf->nf", (scores @ parameters[f"{name}.mixing"] / 3).softmax(1), y
        )

    for depth in range(config.layers - 1):
        x = apply_layer(f"layers.{depth}", x, True).relu()
    return apply_layer("output", x, config.output_relu)


def compute_h2gcn_logits(parameters, config, x, a):
    two_hop = ((a @ a > 0) & (a + make_identity(a) == 0)).double()
    states = [apply_linear(parameters, "input", x).relu()]
    for _ in range(config.layers):
        states.append(
            torch.cat([normalize_symmetric(matrix.T) @ states[-1] for matrix in (a, two_hop)], 1)
        )
    return apply_linear(parameters, "output", torch.cat(states, 1))


def compute_fagcn_logits(parameters, config, x, a):
    x = initial = apply_linear(parameters, "input", x).relu()
    for layer in range(config.layers):
        # FAConv has no bias, so the bias is the weight of an added column of ones.
        node_gate, neighbor_gate = parameters[f"gates.{layer}.weight"].chunk(2, dim=1)
        node_gate = torch.cat([node_gate, parameters[f"gates.{layer}.bias"][None]], 1)
        weights = {"att_l.weight": F.pad(neighbor_gate, (0, 1)), "att_r.weight": node_gate}
        conv = pyg.FAConv(config.hidden + 1, config.epsilon, add_self_loops=False)
        padded = (F.pad(state, (0, 1), value=1.0) for state in (x, initial))
        x = call_layer(conv, weights, *padded, to_edge_index(symmetrize(a)))[:, :-1]
    return apply_linear(parameters, "output", x)


def compute_unfiltered_logits(parameters, config, x):
    for layer in range(config.layers):
        x = apply_linear(parameters, f"mlp.{3 * layer + 1}", x.relu() if layer else x)
    return x


def compute_bernnet_logits(parameters, config, x, a):
    laplacian, order = make_identity(a) - normalize_symmetric(symmetrize(a)), config.hops
    terms = (
        theta.relu()
        * math.comb(order, k)
        / 2**order
        * (matrix_power(laplacian, k) @ matrix_power(2 * make_identity(a) - laplacian, order - k))
        for k, theta in enumerate(parameters["theta"])
    )
    return sum(terms) @ compute_unfiltered_logits(parameters, config, x)


def compute_chebnetii_logits(parameters, config, x, a):
    h, order = compute_unfiltered_logits(parameters, config, x), config.hops
    angles = (order - torch.arange(order + 1).double() + 0.5) * math.pi / (order + 1)
    weights = {}
    for k in range(order + 1):
        coefficient = (
            (2 if k else 1) / (order + 1) * parameters["theta"].relu() @ (k * angles).cos()
        )
        weights[f"lins.{k}.weight"] = coefficient * make_identity(h.T)
    conv = pyg.ChebConv(h.shape[1], h.shape[1], order + 1, bias=False)
    edges = to_edge_index(symmetrize(a))
    return call_layer(conv, weights, h, edges, torch.ones(edges.shape[1]).double(), lambda_max=2.0)


def compute_dirgnn_logits(parameters, config, x, a):
    s = a / a.sum(1, keepdim=True).clamp_min(1).sqrt() / a.sum(0).clamp_min(1).sqrt()
    states = []
    for layer in range(config.layers):
        name = f"layers.{layer}"
        total = apply_linear(parameters, f"{name}.root_linear", x) if config.conv == "sage" else 0
        # PyG aggregates from the sources of edges, so out-edges are passed reversed.
        for direction, direction_weight, matrix in [
            ("out", config.alpha, s.T),
            ("in", 1 - config.alpha, s),
        ]:
            if direction_weight == 0:
                continue
            conv = f"{name}.convs.{'out' if torch.equal(a, a.T) else direction}"
            if config.conv == "gcn":
                term = apply_gcn_conv(
                    parameters, conv, x, to_edge_index(matrix), matrix[matrix > 0]
                )
            else:
                weight, bias = parameters[f"{conv}.weight"], parameters[f"{conv}.bias"]
                term = apply_sage_conv(
                    weight, bias, torch.zeros_like(weight), x, to_edge_index(matrix)
                )
            total = total + direction_weight * term
        x = F.normalize(total.relu()) if config.unit_rows else total.relu()
        states.append(x)
    return apply_linear(parameters, "output.linear", pyg.JumpingKnowledge(config.jump)(states))


def compute_residual_logits(parameters, config, x, apply_conv):
    def apply_norm(name, h):
        if config.norm == "layer":
            return apply_layer_norm(parameters, name, h)
        return apply_batch_norm(parameters, name, h) if config.norm == "batch" else h

    blocks = [f"blocks.{layer}" for layer in range(config.layers)]
    if config.block == "plain":
        x = apply_linear(parameters, "input.0", x) if config.input_map else x
        for name in blocks:
            x = apply_conv(f"{name}.conv", x) + apply_linear(parameters, f"{name}.linear", x)
            x = apply_norm(
                f"{name}.activation" + (".0" if config.norm == "layer" else ""), x
            ).relu()
        return apply_linear(parameters, "output.0", x)
    x = F.gelu(apply_linear(parameters, "input.0", x))
    for name in blocks:
        x = x + apply_linear(
            parameters,
            f"{name}.linear",
            F.gelu(apply_conv(f"{name}.conv", apply_norm(f"{name}.norm", x))),
        )
    return apply_linear(parameters, "output.1", apply_norm("output.0", x))


def compute_resgcn_logits(parameters, config, x, a):
    return compute_residual_logits(
        parameters,
        config,
        x,
        lambda name, h: apply_gcn_conv(parameters, name, h, to_edge_index(symmetrize(a))),
    )


def compute_ressage_logits(parameters, config, x, a):
    def apply_conv(name, h):
        keys = "neighbor_conv.weight", "neighbor_conv.bias", "root_linear.weight"
        return apply_sage_conv(
            *(parameters[f"{name}.{key}"] for key in keys), h, to_edge_index(symmetrize(a))
        )

    return compute_residual_logits(parameters, config, x, apply_conv)


def compute_resgat_logits(parameters, config, x, a):
    def apply_conv(name, h):
        v = apply_linear(parameters, f"{name}.value_linear", h)
        scores = (
            apply_linear(parameters, f"{name}.node_attention", v)[:, None]
            + apply_linear(parameters, f"{name}.neighbor_attention", v)[None]
        )
        weights = F.leaky_relu(scores, 0.2).exp() * symmetrize(a)[:, :, None]
        weights = weights / weights.sum(1, keepdim=True).clamp_min(1e-100)
        terms = [weights[:, :, j] @ term for j, term in enumerate(v.tensor_split(config.heads, 1))]
        return apply_linear(parameters, f"{name}.output", torch.cat([v, *terms], 1))

    return compute_residual_logits(parameters, config, x, apply_conv)


def compute_fabernet_logits(parameters, config, x, a):
    degrees = a.sum(1, keepdim=True).clamp_min(1) * a.sum(0).clamp_min(1)
    p, states = a / degrees**config.exponent, []
    for layer in range(config.layers):
        name = f"convs.{layer}"
        total = parameters[f"{name}.bias"]
        if config.zero_order:
            total = total + apply_linear(parameters, f"{name}.root_linear", x)
        for direction, weight, matrix in [("out", config.alpha, p), ("in", 1 - config.alpha, p.T)]:
            linears = f"{name}.linears.{'out' if torch.equal(a, a.T) else direction}"
            for k in range(1, config.hops + 1) if weight else ():
                term = apply_linear(parameters, f"{linears}.{k - 1}", matrix_power(matrix, k) @ x)
                total = total + 2 ** (1 - k) * weight * term
        x = total.abs() if config.activation == "abs" else total.relu()
        x = F.normalize(x) if config.unit_rows else x
        states.append(x)
    return apply_linear(parameters, "output.linear", pyg.JumpingKnowledge(config.jump)(states))


def compute_cognn_logits(parameters, config, x, a):
    """Use a weight for every edge, and separate networks for the two actions."""
    a = symmetrize(a)

    def apply_conv(name, h, weights, aggregation):
        divisor = a.sum(1, keepdim=True).clamp_min(1) if aggregation == "mean" else 1
        return apply_linear(parameters, name, torch.cat([h, weights @ h / divisor], 1))

    def compute_probability(action, h):
        for layer in range(config.action_layers):
            name = f"actions.{action}.{layer}"
            h = apply_conv(name, F.gelu(h) if layer else h, a, config.action_aggregation)
        return h.softmax(1)[:, 0]

    x = F.gelu(apply_linear(parameters, "input", x))
    for layer in range(config.layers):
        x = apply_layer_norm(parameters, "norm", x)
        weights = a * compute_probability("listen", x).outer(compute_probability("broadcast", x))
        x = x + F.gelu(apply_conv(f"convs.{layer}", x, weights, config.aggregation))
    return apply_linear(parameters, "output", apply_layer_norm(parameters, "norm", x))

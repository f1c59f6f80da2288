"""The built-in models in PyG and plain torch, with weights copied from an untrained model.

The graph arguments of `forward` are already normalized, as they are with PyG's caching.
"""

import copy
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.nn.functional import dropout
from torch_geometric.utils import spmm


def _convert_batch_norm(layer: Any) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(layer.num_features)  # an untrained layer has no state to copy


def _convert_gcn_conv(layer: Any) -> nn.Module:
    output_width, input_width = layer.weight.shape
    conv = pyg.GCNConv(input_width, output_width, normalize=False)
    conv.load_state_dict({"lin.weight": layer.weight, "bias": layer.bias})
    return conv


def _convert_mlp(mlp: Any) -> nn.Sequential:
    layers: list[nn.Module] = []
    for layer in mlp:
        if isinstance(layer, nn.Linear):
            layers.append(copy.deepcopy(layer))
        else:
            layers += [nn.ReLU(), _convert_batch_norm(layer), nn.Dropout(layer.dropout)]
    return nn.Sequential(*layers)


class Propagation(pyg.MessagePassing):
    """The product with a weighted graph, passed as a CSR tensor or as `edge_index`."""

    def forward(self, x: Tensor, edges: Tensor, weight: Tensor | None) -> Tensor:
        return self.propagate(edges, x=x, weight=weight)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight[:, None] * x_j

    def message_and_aggregate(self, adj_t: Tensor, x: Tensor) -> Tensor:
        return spmm(adj_t, x, reduce="sum")


class GCN(nn.Module):
    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.convs = nn.ModuleList(map(_convert_gcn_conv, model.convs))
        self.norms = nn.ModuleList(map(_convert_batch_norm, model.activations))
        self.dropout = config.dropout

    def compute_states(self, x: Tensor, *graph: Any) -> list[Tensor]:
        states = []
        for conv, norm in zip(self.convs, self.norms, strict=False):
            states.append(norm(conv(x, *graph)).relu())
            x = dropout(states[-1], self.dropout, self.training)
        return [*states, self.convs[-1](x, *graph)]

    def forward(self, x: Tensor, *graph: Any) -> Tensor:
        return self.compute_states(x, *graph)[-1]


class GCNJK(GCN):
    def __init__(self, model: Any, config: Any) -> None:
        super().__init__(model, config)
        self.jump = pyg.JumpingKnowledge(config.jump)
        self.output = copy.deepcopy(model.output.linear)

    def forward(self, x: Tensor, *graph: Any) -> Tensor:
        return self.output(self.jump(self.compute_states(x, *graph)))


class MixHop(nn.Module):
    """MixHop without `MixHopConv`, which normalizes on every call and applies its bias later."""

    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(copy.deepcopy(layer.maps) for layer in model.layers)
        self.norms = nn.ModuleList(map(_convert_batch_norm, model.activations))
        self.dropout = config.dropout
        self.propagation = Propagation()
        self.output = copy.deepcopy(model.output)

    def forward(self, x: Tensor, *graph: Any) -> Tensor:
        for depth, maps in enumerate(self.layers):
            hop_outputs = [linear(x) for linear in maps]  # type: ignore[attr-defined]
            for hop in range(len(hop_outputs)):
                for _ in range(hop):
                    hop_outputs[hop] = self.propagation(hop_outputs[hop], *graph)
            x = torch.cat(hop_outputs, dim=1)
            if depth < len(self.norms):
                x = dropout(self.norms[depth](x).relu(), self.dropout, self.training)
        return self.output(x)


class GPRGNN(nn.Module):
    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.mlp = _convert_mlp(model.mlp)
        self.gamma = copy.deepcopy(model.gamma)
        self.propagation = Propagation()

    def forward(self, x: Tensor, *graph: Any) -> Tensor:
        x = self.mlp(x)
        total = self.gamma[0] * x
        for gamma in self.gamma[1:]:
            x = self.propagation(x, *graph)
            total = total + gamma * x
        return total


class GCNII(nn.Module):
    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.input = copy.deepcopy(model.input)
        self.output = copy.deepcopy(model.output)
        self.norms = nn.ModuleList(_convert_batch_norm(layer.activation) for layer in model.layers)
        self.dropout = config.dropout
        self.convs = nn.ModuleList()
        for depth, layer in enumerate(model.layers, start=1):
            conv = pyg.GCN2Conv(config.hidden, config.alpha, config.theta, depth, normalize=False)
            conv.load_state_dict({"weight1": layer.weight.T})
            self.convs.append(conv)

    def forward(self, x: Tensor, *graph: Any) -> Tensor:
        x = initial = self.input(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(dropout(x, self.dropout, self.training), initial, *graph)).relu()
        return self.output(dropout(x, self.dropout, self.training))


class LD2(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.maps = copy.deepcopy(nn.ModuleList(model.maps.values()))
        self.head = _convert_mlp(model.head)

    def forward(self, *channels: Tensor) -> Tensor:
        mapped = [linear(rows) for linear, rows in zip(self.maps, channels, strict=True)]
        return self.head(torch.cat(mapped, dim=1).relu())

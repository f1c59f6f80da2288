"""MixHop (Abu-El-Haija et al., "MixHop: Higher-Order Graph Convolutional Architectures via
Sparsified Neighborhood Mixing", ICML 2019), as implemented by Lim et al. (2021).

layer(H) = Lin_0(H) ‖ Â·Lin_1(H) ‖ Â²·Lin_2(H). Every layer but the last is followed by BatchNorm,
ReLU and dropout. The last has three outputs per class, and is followed by a linear map.

Deviations: there is no group-lasso term. In minibatch mode the model is evaluated on the full graph
unless `partitions` is set.
"""

import torch
from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import NormActivation, gcn_operator
from ld2bench.settings import Depth, Dropout, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 32
    layers: Depth = 2
    hops: Depth = 2
    dropout: Dropout = 0.5


class MixHopLayer(nn.Module):
    def __init__(self, in_width: int, out_width: int, hops: int) -> None:
        super().__init__()
        self.maps = nn.ModuleList(nn.Linear(in_width, out_width) for _ in range(hops + 1))
        self.out_width = out_width
        self.input_is_narrower = in_width < out_width

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        if not (self.input_is_narrower and isinstance(x, Tensor)):
            # All maps run as one, and each product advances all columns that need another hop.
            weight = torch.cat([linear.weight for linear in self.maps])  # type: ignore[misc]
            bias = torch.cat([linear.bias for linear in self.maps])  # type: ignore[misc]
            pending, hop_outputs = nn.functional.linear(x, weight, bias), []
            while pending.shape[1] > self.out_width:
                output, rest = pending.split([self.out_width, pending.shape[1] - self.out_width], 1)
                hop_outputs.append(output)
                pending = operator @ rest
            return torch.cat([*hop_outputs, pending], dim=1)
        # Propagating the narrower input is cheaper. A column of ones propagates the biases.
        powers = [nn.functional.pad(x, (0, 1), value=1.0)]
        for _ in self.maps[1:]:
            powers.append(operator @ powers[-1])
        weights = [torch.column_stack([linear.weight, linear.bias]) for linear in self.maps]  # type: ignore[list-item]
        return nn.functional.linear(torch.cat(powers, dim=1), torch.block_diag(*weights))


class MixHop(Model):
    label = "MixHop"
    family = "message passing"
    complexity = {
        "train": "I·K·L·m·F + I·L·n·F²",
        "infer": "K·L·m·F + L·n·F²",
        "memory": "K·L·n·F + m + K·L·F²",
    }
    search = {
        "hidden": [16, 32, 64],
        "layers": [2, 3],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {"x": graph.feature_rows(), "operator": Edges(graph.adjacency, gcn_operator)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        power_count = config.hops + 1
        hidden_layer_count = config.layers - 1
        in_widths = [shape.features] + [power_count * config.hidden] * hidden_layer_count
        out_widths = [config.hidden] * hidden_layer_count + [shape.classes]
        self.layers = nn.ModuleList(
            MixHopLayer(in_width, out_width, config.hops)
            for in_width, out_width in zip(in_widths, out_widths, strict=True)
        )
        self.activations = nn.ModuleList(
            NormActivation(width, config.dropout) for width in in_widths[1:]
        )
        self.output = nn.Linear(power_count * shape.classes, shape.classes)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        for layer, activation in zip(self.layers, self.activations, strict=False):
            x = activation(layer(x, operator))
        return self.output(self.layers[-1](x, operator))

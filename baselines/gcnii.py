"""GCNII (Chen et al., "Simple and Deep Graph Convolutional Networks", ICML 2020), as implemented by
Lim et al. (2021).

H_0 = ReLU(Lin(X)); S = (1−α)·Â·drop(H_(l−1)) + α·H_0; H_l = ReLU(BN((1−β_l)·S + β_l·S·W_l)),
with β_l = ln(θ/l + 1); Z = Lin(drop(H_L)).

Deviations: the features are dropped only at the rate `input_dropout`, which is 0 by default.
"""

import math

import torch
from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import NormActivation, gcn_operator
from ld2bench.settings import Depth, Dropout, Fraction, Positive, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 4
    alpha: Fraction = 0.1
    theta: Positive = 0.5
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0


class GCNIILayer(nn.Module):
    def __init__(self, config: Config, depth: int) -> None:
        super().__init__()
        self.alpha = config.alpha
        self.beta = math.log(config.theta / depth + 1)
        weight = torch.empty(config.hidden, config.hidden)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(weight))
        self.activation = NormActivation(config.hidden, config.dropout)

    def forward(self, x: Tensor, scaled_initial: Tensor, operator: SparseMatrix) -> Tensor:
        mixed = operator.polynomial(x, (0, 1 - self.alpha)).add_(scaled_initial)
        # Folding (1−β)·I into the weight matrix saves two passes over the node states.
        weight = self.beta * self.weight
        weight.diagonal().add_(1 - self.beta)
        return self.activation(nn.functional.linear(mixed, weight))


class GCNII(Model):
    label = "GCNII"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "layers": [2, 8, 16, 32],
        "alpha": [0.1, 0.2, 0.5],
        "theta": [0.5, 1.0, 1.5],
        "dropout": [0.2, 0.5],
        "input_dropout": [0.0, 0.5],
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {"x": graph.feature_rows(), "operator": Edges(graph.adjacency, gcn_operator)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.input = nn.Sequential(
            nn.Dropout(config.input_dropout), nn.Linear(shape.features, config.hidden), nn.ReLU()
        )
        self.alpha = config.alpha
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(GCNIILayer(config, depth + 1) for depth in range(config.layers))
        self.output = nn.Linear(config.hidden, shape.classes)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        initial = self.input(x)
        x, scaled_initial = self.dropout(initial), self.alpha * initial
        for layer in self.layers:
            x = layer(x, scaled_initial, operator)
        return self.output(x)

"""LINKX (Lim et al., "Large Scale Learning on Non-Homophilous Graphs", NeurIPS 2021).

Z = MLP(ReLU(Lin(H_A ‖ H_X) + H_A + H_X)), with H_A = MLP(A) on raw out-edge rows and
H_X = MLP(X). Those have `adjacency_layers` and `feature_layers` layers, and no dropout.

Deviations: a minibatch epoch is a full shuffled pass, not one step on one block of nodes.
"""

import torch
from torch import Tensor, nn

from ld2bench import Graph, Model, Rows, Shape, SparseRows, settings
from ld2bench.layers import MLP, NodeTable, NormActivation
from ld2bench.settings import Depth, Dropout, Width


class Config(settings.Config):
    hidden: Width = 64
    layers: Depth = 2
    adjacency_layers: Depth = 1
    feature_layers: Depth = 1
    dropout: Dropout = 0.5


def build_branch_layers(width: int, layer_count: int) -> nn.Sequential:
    """Return the layers of a branch that follow its first linear map."""
    layers = nn.Sequential()
    for _ in range(layer_count - 1):
        layers.extend([NormActivation(width, relu_first=True), nn.Linear(width, width)])
    return layers


class LINKX(Model):
    label = "LINKX"
    family = "adjacency rows"
    complexity = {
        "train": "I·m·F + I·L·n·F²",
        "infer": "m·F + L·n·F²",
        "memory": "L·b·F + L·F² + n·F",
    }
    unsupported = {"inductive": "it learns one row of weights for each node of the training graph"}
    search = {
        "hidden": [32, 64, 128, 256],
        "layers": [1, 2, 3],
        "adjacency_layers": [1, 2],
        "feature_layers": [1, 2],
        "dropout": [0.0, 0.5],
        "lr": (1e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        return {"x": graph.feature_rows(), "adjacency_rows": Rows(graph.adjacency)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        hidden = config.hidden
        self.adjacency_linear = NodeTable(shape.nodes, hidden)
        self.feature_linear = nn.Linear(shape.features, hidden)
        self.adjacency_branch = build_branch_layers(hidden, config.adjacency_layers)
        self.feature_branch = build_branch_layers(hidden, config.feature_layers)
        self.mix = nn.Linear(2 * hidden, hidden)
        self.head = MLP(hidden, hidden, shape.classes, config.layers, config.dropout)

    def forward(self, x: Tensor, adjacency_rows: SparseRows) -> Tensor:
        h_a = self.adjacency_branch(self.adjacency_linear(adjacency_rows))
        h_x = self.feature_branch(self.feature_linear(x))
        return self.head((self.mix(torch.cat([h_a, h_x], dim=1)) + h_a).add_(h_x).relu_())

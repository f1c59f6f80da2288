"""SIGN (Frasca et al., "SIGN: Scalable Inception Graph Neural Networks", 2020), as released for
ogbn-papers.

Z = MLP(X ‖ Â·X ‖ … ‖ Âᴷ·X) on the symmetrized graph, with blocks of Lin → BatchNorm → ReLU →
dropout. A directed graph adds K powers of the out-edge mean and K of the in-edge mean.

Deviations: the default width is smaller and the default learning rate is higher.
"""

import torch
from torch import Tensor

from ld2bench import Graph, Model, Rows, Shape, settings
from ld2bench.layers import MLP, gcn_operator, mean_operator
from ld2bench.settings import Depth, Dropout, Positive, Width


class Config(settings.Config):
    hops: Depth = 3
    hidden: Width = 128
    layers: Depth = 3
    dropout: Dropout = 0.3
    lr: Positive = 0.005


class SIGN(Model):
    label = "SIGN"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·(K + L)·n·F²",
        "infer": "(K + L)·n·F²",
        "memory": "(K + L)·(b·F + F²)",
    }
    search = {
        "hops": [2, 3, 5],
        "hidden": [128, 256, 512],
        "layers": [2, 3],
        "dropout": [0.1, 0.3, 0.5, 0.7],
        "lr": (1e-4, 1e-2),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        adjacency = graph.adjacency
        inputs = {"x": graph.feature_rows()}
        operators = {"symmetric": gcn_operator(adjacency.symmetrized())}
        if graph.directed:
            operators |= {"out": mean_operator(adjacency), "in": mean_operator(adjacency.T)}
        for name, operator in operators.items():
            powers = enumerate(graph.powers(operator, config.hops), start=1)
            inputs |= {f"{name}_{hop}": rows for hop, rows in powers}
        return inputs

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        in_width = sum(shape.widths.values())
        self.mlp = MLP(
            in_width, config.hidden, shape.classes, config.layers, config.dropout, relu_first=False
        )

    def forward(self, **inputs: Tensor) -> Tensor:
        return self.mlp(torch.cat(list(inputs.values()), dim=1))

"""GCN (Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional Networks",
ICLR 2017), as implemented by Lim et al. (2021).

H_l = drop(ReLU(BN(Â·H_(l−1)·W_l + b_l))), with no activation in the last layer.

Deviations: none from that implementation, which adds BatchNorm to the original.
"""

from itertools import pairwise

from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import GCNConv, NormActivation, gcn_operator
from ld2bench.settings import Depth, Dropout, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.5


class GCN(Model):
    label = "GCN"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "hidden": [16, 32, 64, 128],
        "layers": [2, 3],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 1e-1),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {"x": graph.feature_rows(), "operator": Edges(graph.adjacency, gcn_operator)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1), shape.classes]
        self.convs = nn.ModuleList(
            GCNConv(in_width, out_width) for in_width, out_width in pairwise(widths)
        )
        self.activations = nn.ModuleList(
            NormActivation(width, config.dropout) for width in widths[1:-1]
        )

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        for conv, activation in zip(self.convs, self.activations, strict=False):
            x = activation(conv(x, operator))
        return self.convs[-1](x, operator)

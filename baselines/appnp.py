"""APPNP (Gasteiger et al., "Predict then Propagate: Graph Neural Networks meet Personalized
PageRank", ICLR 2019), as implemented by Lim et al. (2021).

From Z = H = MLP(X), apply Z ← (1−α)·Â·Z + α·H for K iterations.

Deviations: none from that implementation, which drops no edges and has BatchNorm in its MLP.
"""

from torch import Tensor

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import MLP, gcn_operator, pagerank_coefficients
from ld2bench.settings import Depth, Dropout, Fraction, Width


class Config(settings.MessagePassingConfig):
    hops: Depth = 10
    alpha: Fraction = 0.1
    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.5


class APPNP(Model):
    label = "APPNP"
    family = "propagation after an MLP"
    complexity = {
        "train": "I·K·m·C + I·L·n·F²",
        "infer": "K·m·C + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "alpha": [0.1, 0.2, 0.5, 0.9],
        "hidden": [32, 64, 128, 256],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {"x": graph.feature_rows(), "operator": Edges(graph.adjacency, gcn_operator)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.mlp = MLP(shape.features, config.hidden, shape.classes, config.layers, config.dropout)
        self.coefficients = pagerank_coefficients(config.alpha, config.hops)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        return operator.polynomial(self.mlp(x), self.coefficients)

"""GPRGNN (Chien et al., "Adaptive Universal Generalized PageRank Graph Neural Network",
ICLR 2021), as implemented by Lim et al. (2021).

Z = Σ_k γ_k·Âᵏ·MLP(X) for k = 0…K. γ is learned, and initialized to the personalized PageRank
coefficients.

Deviations: none from that implementation, which applies weight decay to γ and has BatchNorm in
its MLP.
"""

import torch
from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import MLP, gcn_operator, learnt_polynomial, pagerank_coefficients
from ld2bench.settings import Depth, Dropout, Fraction, Width


class Config(settings.MessagePassingConfig):
    hops: Depth = 10
    alpha: Fraction = 0.1  # teleport probability of the initial γ
    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.5


class GPRGNN(Model):
    label = "GPRGNN"
    family = "propagation after an MLP"
    complexity = {
        "train": "I·K·m·C + I·L·n·F²",
        "infer": "K·m·C + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "alpha": [0.1, 0.5, 0.9],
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
        self.gamma = nn.Parameter(torch.tensor(pagerank_coefficients(config.alpha, config.hops)))

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        return learnt_polynomial(operator, self.mlp(x), self.gamma)

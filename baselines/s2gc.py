"""S²GC (Zhu and Koniusz, "Simple Spectral Graph Convolution", ICLR 2021), on the symmetrized
graph.

Z = Lin(α·X + (1−α)/K·Σ_k Âᵏ·X) for k = 1…K, with the sum computed once.

Deviations: if `layers` is above 1, an MLP replaces the linear map.
"""

from torch import Tensor

from ld2bench import Graph, Model, Rows, Shape, settings
from ld2bench.layers import MLP, gcn_operator
from ld2bench.settings import Depth, Dropout, Fraction, NonNegative, Positive, Width


class Config(settings.Config):
    hops: Depth = 16
    alpha: Fraction = 0.05
    hidden: Width = 256
    layers: Depth = 1
    dropout: Dropout = 0.5
    lr: Positive = 0.05
    weight_decay: NonNegative = 1e-5
    optimizer: settings.Optimizer = "adam"


class S2GC(Model):
    label = "S²GC"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·L·n·F²",
        "infer": "L·n·F²",
        "memory": "L·b·F + L·F²",
    }
    search = {
        "hops": [2, 4, 16],
        "alpha": [0.05, 0.2, 0.5],
        "layers": [1, 2],
        "lr": (1e-3, 2e-1),
        "weight_decay": (1e-7, 1e-3),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        coefficients = [config.alpha, *[(1 - config.alpha) / config.hops] * config.hops]
        return {"x": graph.propagate(gcn_operator(graph.adjacency.symmetrized()), coefficients)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.mlp = MLP(shape.features, config.hidden, shape.classes, config.layers, config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)

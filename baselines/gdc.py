"""GDC with the heat kernel (Gasteiger et al., "Diffusion Improves Graph Learning",
NeurIPS 2019), on the symmetrized graph, in the decoupled form of Wang et al., "Approximate Graph
Propagation" (KDD 2021).

Z = MLP(Σ_k e⁻ᵗ·tᵏ/k!·Âᵏ·X) for k = 0…K, with the sum computed once.

Deviations: the original thresholds a dense kernel and feeds a GCN. The products are exact, and
the head is the MLP of the other baselines. Increase `hops` with `time`: 20 hops suffice for
`time` = 5.
"""

from math import exp

from torch import Tensor

from ld2bench import Graph, Model, Rows, Shape, settings
from ld2bench.layers import MLP, gcn_operator
from ld2bench.settings import Depth, Dropout, Positive, Width


class Config(settings.Config):
    hops: Depth = 20
    time: Positive = 5.0
    hidden: Width = 128
    layers: Depth = 2
    dropout: Dropout = 0.5


class GDC(Model):
    label = "GDC"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·L·n·F²",
        "infer": "L·n·F²",
        "memory": "L·b·F + L·F²",
    }
    search = {
        "time": [1.0, 3.0, 5.0],
        "layers": [2, 3],
        "dropout": [0.1, 0.5, 0.7],
        "lr": (1e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        poisson_coefficients = [exp(-config.time)]
        for hop in range(1, config.hops + 1):
            poisson_coefficients.append(poisson_coefficients[-1] * config.time / hop)
        operator = gcn_operator(graph.adjacency.symmetrized())
        return {"x": graph.propagate(operator, poisson_coefficients)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.mlp = MLP(shape.features, config.hidden, shape.classes, config.layers, config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)

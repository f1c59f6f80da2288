"""SGC (Wu et al., "Simplifying Graph Convolutional Networks", ICML 2019).

Z = MLP(Â^K·X), with Â^K·X computed once. `layers` = 1 is the original linear model, and the
default in full-batch mode; the LD² paper's minibatch variant has two layers.

Deviations: the linear model adds its bias after propagating.
"""

from torch import Tensor

from ld2bench import Graph, Model, Rows, Shape, settings
from ld2bench.layers import MLP, gcn_operator
from ld2bench.settings import Depth, Dropout, NonNegative, Width


class Config(settings.Config):
    full_batch_defaults = {"layers": 1}

    hops: Depth = 2
    hidden: Width = 256
    layers: Depth = 2
    dropout: Dropout = 0.5
    weight_decay: NonNegative = 1e-4


class SGC(Model):
    label = "SGC"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·L·n·F²",
        "infer": "L·n·F²",
        "memory": "L·b·F + L·F²",
    }
    search = {
        "hops": [1, 2, 3],
        "layers": [1, 2],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 1e-1),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        return {"x": graph.propagate(gcn_operator(graph.adjacency), [0] * config.hops + [1])}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.mlp = MLP(shape.features, config.hidden, shape.classes, config.layers, config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)

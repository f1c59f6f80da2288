"""MLP on the features only, as in Lim et al., "Large Scale Learning on Non-Homophilous Graphs"
(NeurIPS 2021).

Z = Lin(block(… block(X))), with block = Lin → ReLU → BatchNorm → dropout.

Deviations: a minibatch epoch is a full shuffled pass, not one step on one block of nodes.
"""

from torch import Tensor

from ld2bench import Model, Shape, layers, settings
from ld2bench.settings import Depth, Dropout, Width


class Config(settings.Config):
    hidden: Width = 256
    layers: Depth = 2
    dropout: Dropout = 0.5


class MLP(Model):
    label = "MLP"
    family = "features only"
    complexity = {"train": "I·L·n·F²", "infer": "L·n·F²", "memory": "L·b·F + L·F²"}
    search = {
        "hidden": [64, 128, 256],
        "layers": [2, 3, 4],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 5e-2),
        "weight_decay": (1e-4, 1.0),
    }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.mlp = layers.MLP(
            shape.features, config.hidden, shape.classes, config.layers, config.dropout
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)

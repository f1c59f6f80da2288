"""GCN with jumping knowledge (Xu et al., "Representation Learning on Graphs with Jumping
Knowledge Networks", ICML 2018), as implemented by Lim et al. (2021).

H_l = ReLU(BN(Â·drop(H_(l−1))·W_l + b_l)), with no activation in the last layer.
Z = Lin(JK(H_1, …, H_L)), where JK is concatenation or the elementwise maximum.

Deviations: in minibatch mode the model is evaluated on the full graph unless `partitions` is set.
"""

from typing import Literal

from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import GCNConv, JumpingKnowledge, NormActivation, gcn_operator
from ld2bench.settings import Depth, Dropout, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.5
    jump: Literal["cat", "max"] = "cat"


class GCNJK(Model):
    label = "GCNJK"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "hidden": [32, 64, 128],
        "layers": [2, 3, 4],
        "jump": ["cat", "max"],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 1e-1),
        "weight_decay": (1e-4, 1.0),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {"x": graph.feature_rows(), "operator": Edges(graph.adjacency, gcn_operator)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        hidden = config.hidden
        in_widths = [shape.features, *[hidden] * (config.layers - 1)]
        self.convs = nn.ModuleList(GCNConv(width, hidden) for width in in_widths)
        self.activations = nn.ModuleList(NormActivation(hidden) for _ in in_widths[1:])
        self.dropout = nn.Dropout(config.dropout)
        self.output = JumpingKnowledge(hidden, config.layers, shape.classes, config.jump)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        states = []
        for conv, activation in zip(self.convs, self.activations, strict=False):
            states.append(activation(conv(x, operator)))
            x = self.dropout(states[-1])
        states.append(self.convs[-1](x, operator))
        return self.output(states)

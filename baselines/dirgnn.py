"""Dir-GNN (Rossi et al., "Edge Directionality Improves Learning on Heterophilic Graphs",
LoG 2023).

With `conv` = "gcn", a layer is α·Lin(S·H) + (1−α)·Lin(Sᵀ·H), where S = D_out^(-1/2)·A·D_in^(-1/2).
With "sage" it is Lin(H) + α·Lin(mean over out-edges) + (1−α)·Lin(mean over in-edges). ReLU and
dropout follow, then L2 row normalization if `unit_rows` is set. Z = Lin(JK(H_1, …, H_L)).

Deviations: on an undirected graph the two directions are equal and use a single linear map. The
neighbor maps are initialized as in GCN.
"""

from functools import partial
from typing import Literal

from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import GCNConv, JumpingKnowledge, mean_operator
from ld2bench.settings import Depth, Dropout, Fraction, NonNegative, Positive, Width


class Config(settings.MessagePassingConfig):
    conv: Literal["gcn", "sage"] = "sage"
    hidden: Width = 64
    layers: Depth = 3
    alpha: Fraction = 0.5
    jump: Literal["cat", "max"] = "cat"
    unit_rows: bool = False
    dropout: Dropout = 0.2
    lr: Positive = 0.005
    weight_decay: NonNegative = 0.0
    optimizer: settings.Optimizer = "adam"


def build_directed_operators(conv: str, adjacency: SparseMatrix) -> dict[str, SparseMatrix]:
    if conv == "sage":
        return {"out": mean_operator(adjacency), "in": mean_operator(adjacency.T)}
    operator = adjacency.normalized(in_degree=True)
    return {"out": operator, "in": operator.T}


class DirLayer(nn.Module):
    def __init__(self, config: Config, in_width: int, directed: bool) -> None:
        super().__init__()
        weights = {"out": config.alpha, "in": 1 - config.alpha} if directed else {"out": 1.0}
        self.direction_weights = {name: weight for name, weight in weights.items() if weight != 0}
        self.convs = nn.ModuleDict(
            {direction: GCNConv(in_width, config.hidden) for direction in self.direction_weights}
        )
        self.root_linear = nn.Linear(in_width, config.hidden) if config.conv == "sage" else None

    def forward(self, x: Tensor, operators: dict[str, SparseMatrix]) -> Tensor:
        output = None if self.root_linear is None else self.root_linear(x)
        for direction, weight in self.direction_weights.items():
            messages = self.convs[direction](x, operators[direction])
            output = weight * messages if output is None else output.add(messages, alpha=weight)
        assert output is not None  # the direction weights sum to one
        return output.relu_()


class DirGNN(Model):
    label = "Dir-GNN"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "conv": ["gcn", "sage"],
        "hidden": [32, 64, 128],
        "layers": [2, 3, 4, 6],
        "alpha": [0.0, 0.5, 1.0],
        "jump": ["cat", "max"],
        "unit_rows": [False, True],
        "dropout": [0.0, 0.2, 0.5],
        "lr": (1e-3, 2e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        operators = Edges(graph.adjacency, partial(build_directed_operators, config.conv))
        return {"x": graph.feature_rows(), "operators": operators}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1)]
        self.layers = nn.ModuleList(DirLayer(config, width, shape.directed) for width in widths)
        self.dropout = nn.Dropout(config.dropout)
        self.unit_rows = config.unit_rows
        self.output = JumpingKnowledge(config.hidden, config.layers, shape.classes, config.jump)

    def forward(self, x: Tensor, operators: dict[str, SparseMatrix]) -> Tensor:
        states = []
        for layer in self.layers:
            x = self.dropout(layer(x, operators))
            if self.unit_rows:
                x = nn.functional.normalize(x)
            states.append(x)
        return self.output(states)

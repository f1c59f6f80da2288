"""FaberNet (Koke and Cremers, "HoloNets: Spectral Convolutions do extend to Directed Graphs",
ICLR 2024), with real weights.

P = D_out^(−e)·A·D_in^(−e), with e = `exponent`. A layer is the sum over k = 1, …, K of
2^(1−k)·(α·Lin(Pᵏ·H) + (1−α)·Lin((Pᵀ)ᵏ·H)), plus Lin(H) if `zero_order` is set. The activation and
dropout follow, then L2 row normalization if `unit_rows` is set. Z = Lin(JK(H_1, …, H_L)).

Deviations: the layer follows the paper's formula. The released code differs from it for K > 1,
where its reverse term is Pᵀ·Pᵏ·H, and the authors use complex weights on chameleon and squirrel.
Terms with equal operators use a single linear map: the two directions of an undirected graph, and
the two of order zero. A layer has one bias. The defaults have a lower order and normalize the rows,
because each product with P scales the state by about the square root of the degree.
"""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import JumpingKnowledge
from ld2bench.settings import Depth, Dropout, Fraction, NonNegative, Positive, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 3
    hops: Depth = 2
    alpha: Fraction = 0.5
    exponent: Fraction = 0.25
    zero_order: bool = False
    activation: Literal["abs", "relu"] = "abs"
    jump: Literal["cat", "max"] = "max"
    unit_rows: bool = True
    dropout: Dropout = 0.0
    lr: Positive = 0.005
    weight_decay: NonNegative = 0.1


def build_operators(exponent: float, adjacency: SparseMatrix) -> dict[str, SparseMatrix]:
    operator = adjacency.normalized(exponent, exponent, in_degree=True)
    return {"out": operator, "in": operator.T}


class FaberConv(nn.Module):
    def __init__(self, config: Config, in_width: int, directed: bool) -> None:
        super().__init__()
        weights = {"out": config.alpha, "in": 1 - config.alpha} if directed else {"out": 1.0}
        self.direction_weights = {name: weight for name, weight in weights.items() if weight != 0}
        build_linear = partial(nn.Linear, in_width, config.hidden, bias=False)
        self.linears: Any = nn.ModuleDict(
            {
                direction: nn.ModuleList(build_linear() for _ in range(config.hops))
                for direction in self.direction_weights
            }
        )
        self.root_linear = build_linear() if config.zero_order else None
        self.bias = nn.Parameter(torch.zeros(config.hidden))

    def forward(self, x: Tensor, operators: dict[str, SparseMatrix]) -> Tensor:
        terms = [] if self.root_linear is None else [self.root_linear(x)]
        for direction, direction_weight in self.direction_weights.items():
            total = None  # Horner's rule needs no power of sparse or wide features
            for hop, linear in reversed(list(enumerate(self.linears[direction]))):
                term = functional.linear(x, direction_weight * 0.5**hop * linear.weight)
                total = operators[direction] @ (term if total is None else term.add_(total))
            terms.append(total)
        return sum(terms, self.bias)


class FaberNet(Model):
    label = "FaberNet"
    family = "message passing"
    complexity = {
        "train": "I·K·L·m·F + I·K·L·n·F²",
        "infer": "K·L·m·F + K·L·n·F²",
        "memory": "L·n·F + m + K·L·F²",
    }
    search = {
        "hidden": [32, 64, 128],
        "layers": [2, 3, 5, 6],
        "hops": [1, 2, 3],
        "alpha": [0.0, 0.5, 1.0],
        "zero_order": [False, True],
        "activation": ["abs", "relu"],
        "jump": ["cat", "max"],
        "unit_rows": [False, True],
        "dropout": [0.0, 0.2, 0.5],
        "lr": (1e-3, 2e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        operators = Edges(graph.adjacency, partial(build_operators, config.exponent))
        return {"x": graph.feature_rows(), "operators": operators}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1)]
        self.convs = nn.ModuleList(FaberConv(config, width, shape.directed) for width in widths)
        self.activation = torch.abs if config.activation == "abs" else torch.relu
        self.dropout = nn.Dropout(config.dropout)
        self.unit_rows = config.unit_rows
        self.output = JumpingKnowledge(config.hidden, config.layers, shape.classes, config.jump)

    def forward(self, x: Tensor, operators: dict[str, SparseMatrix]) -> Tensor:
        states = []
        for conv in self.convs:
            x = self.dropout(self.activation(conv(x, operators)))
            if self.unit_rows:
                x = functional.normalize(x)
            states.append(x)
        return self.output(states)

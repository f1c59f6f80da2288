"""SGFormer (Wu et al., "SGFormer: Simplifying and Empowering Transformers for Large-Graph
Representations", NeurIPS 2023), in the authors' large-graph form, on the symmetrized graph.

Attention branch: H = drop(ReLU(LN(Lin(X)))), and Q, K and V are linear maps of H, with Q and K
divided by their Frobenius norms. O = (n·V + Q·(Kᵀ·V)) / (n + Q·Kᵀ·1), for the n nodes of the batch,
and T = drop(LN((O + H)/2)).
Graph branch: G₀ = drop(ReLU(BN(Lin(X)))); L times G ← drop(ReLU(BN(Lin(Â·G)))) + G₀. With
`initial_input`, Lin reads Â·G ‖ G₀. Z = Lin(w·G + (1 − w)·T), with w = `graph_weight`.
A minibatch is a part of a random partition of the nodes.

Deviations: small graphs use the same graph branch, where the authors use a plain GCN. Both branches
have one dropout rate. Â includes self-loops in every subgraph.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import NormActivation, gcn_operator
from ld2bench.settings import Depth, Dropout, Fraction, NonNegative, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 2
    graph_weight: Fraction = 0.5
    initial_input: bool = True
    attention_relu: bool = False
    dropout: Dropout = 0.3
    weight_decay: NonNegative = 0.0
    attention_weight_decay: NonNegative = 0.0
    optimizer: settings.Optimizer = "adam"
    sampler: Literal["random_walk", "neighbor", "partition"] = "partition"


class AttentionBranch(nn.Module):
    def __init__(self, config: Config, in_width: int) -> None:
        super().__init__()
        width = config.hidden
        self.input = nn.Sequential(
            nn.Linear(in_width, width), nn.LayerNorm(width), nn.ReLU(), nn.Dropout(config.dropout)
        )
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        activation = nn.ReLU() if config.attention_relu else nn.Identity()
        self.output = nn.Sequential(nn.LayerNorm(width), activation, nn.Dropout(config.dropout))

    def forward(self, x: Tensor) -> Tensor:
        x = self.input(x)
        queries, keys, values = self.query(x), self.key(x), self.value(x)
        # The numerator and the denominator are divided by n. The norms scale the small factors.
        scale = 1 / (len(x) * queries.norm() * keys.norm()).clamp(min=1e-12)
        numerator = values + functional.linear(queries, scale * (values.T @ keys))
        denominator = 1 + functional.linear(queries, scale * keys.sum(dim=0, keepdim=True))
        return self.output(torch.addcmul(0.5 * x, numerator, 0.5 / denominator))


class SGFormer(Model):
    label = "SGFormer"
    family = "graph transformer"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "hidden": [64, 128, 256],
        "layers": [1, 2, 3, 5, 7, 10],
        "graph_weight": [0.5, 0.8],
        "initial_input": [False, True],
        "dropout": [0.1, 0.3, 0.5, 0.7],
        "lr": (1e-3, 2e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        operator = Edges(graph.adjacency.symmetrized(), gcn_operator)
        return {"x": graph.feature_rows(), "operator": operator}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        width = config.hidden
        self.config = config
        self.attention = AttentionBranch(config, shape.features)
        in_widths = [
            shape.features,
            *[2 * width if config.initial_input else width] * config.layers,
        ]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(in_width, width), NormActivation(width, config.dropout))
            for in_width in in_widths
        )
        self.output = nn.Linear(width, shape.classes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        decay = self.config.attention_weight_decay
        return [
            {"params": [*self.blocks.parameters(), *self.output.parameters()]},
            {"params": list(self.attention.parameters()), "weight_decay": decay},
        ]

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        input_block, *blocks = self.blocks
        state = initial = input_block(x)
        for block in blocks:
            messages = operator @ state
            if self.config.initial_input:
                messages = torch.cat([messages, initial], dim=1)
            state = block(messages) + initial
        weight = self.config.graph_weight
        return self.output(torch.add(weight * state, self.attention(x), alpha=1 - weight))

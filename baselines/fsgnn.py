"""FSGNN (Maurya et al., "Improving Graph Neural Networks with Simple Architecture Design", 2021).

The M_j are X, and S^k·X for k = 1…K with S the normalized adjacency without and with self-loops.
Z = Lin(drop(ReLU(‖_j g_j·unit(Lin_j(M_j))))), where unit is L2 row normalization and g is the
softmax of a learned vector.

Deviations: feature rows are divided by their sums only with `features` = "row_sum".
"""

from typing import Any

import torch
from torch import Tensor, nn

from ld2bench import Graph, Model, Rows, Shape, settings
from ld2bench.settings import Depth, Dropout, NonNegative, Positive, Width


class Config(settings.Config):
    hops: Depth = 3
    hidden: Width = 64
    dropout: Dropout = 0.5
    optimizer: settings.Optimizer = "adam"
    lr: Positive = 0.02
    gate_lr: Positive = 0.02
    weight_decay: NonNegative = 1e-5  # applies to the branches only
    output_decay: NonNegative = 1e-5
    gate_decay: NonNegative = 1e-5


class FSGNN(Model):
    label = "FSGNN"
    family = "decoupled"
    complexity = {
        "precompute": "K·m·F",
        "train": "I·K·n·F²",
        "infer": "K·n·F²",
        "memory": "K·b·F + K·F²",
    }
    search = {
        "hops": [2, 3, 8],
        "dropout": [0.2, 0.5, 0.7],
        "lr": (1e-3, 4e-2),
        "weight_decay": (1e-6, 1e-3),
        "output_decay": (1e-6, 1e-3),
        "gate_decay": (1e-5, 1e-1),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows]:
        inputs = {"x": graph.feature_rows()}
        for name, loops in [("no_loops", False), ("loops", True)]:
            powers = graph.powers(graph.adjacency.normalized(loops=loops), config.hops)
            inputs |= {f"{name}_{hop}": rows for hop, rows in enumerate(powers, start=1)}
        return inputs

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.config = config
        self.branches = nn.ModuleList(
            nn.Linear(shape.features, config.hidden) for _ in shape.widths
        )
        self.gate = nn.Parameter(torch.ones(len(self.branches)))
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(config.hidden * len(self.branches), shape.classes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        config = self.config
        return [
            {"params": list(self.branches.parameters())},
            {"params": list(self.output.parameters()), "weight_decay": config.output_decay},
            {"params": [self.gate], "lr": config.gate_lr, "weight_decay": config.gate_decay},
        ]

    def forward(self, **inputs: Tensor) -> Tensor:
        # Per-branch evaluation fits the CPU cache, and scales `classes` columns, not `hidden`.
        weights = self.output.weight.chunk(len(self.branches), dim=1)
        logits: Tensor = self.output.bias
        for branch, rows, weight, gate in zip(
            self.branches, inputs.values(), weights, self.gate.softmax(dim=0), strict=True
        ):
            projected = branch(rows)
            scale = gate / projected.norm(dim=1, keepdim=True).clamp_min(1e-12)
            logits = logits + scale * nn.functional.linear(self.dropout(projected.relu()), weight)
        return logits

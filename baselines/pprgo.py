"""PPRGo (Bojchevski et al., "Scaling Graph Neural Networks with Approximate PageRank", KDD 2020).

Z_s = Σ_v w_sv·f(X_v) over the k largest personalized PageRank scores π_sv of node s, with
w_sv = π_sv·√(d_s/d_v) and f a bias-free MLP.

Deviations: the scores of test nodes are computed by forward push in the precompute phase, like all
others; the authors run two power iterations at inference. Batches are shuffled. Directed graphs use
w = π, because the degree ratio is unbounded at a sink.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from ld2bench import Gather, Gathered, Graph, Model, Shape, settings
from ld2bench.settings import Depth, Dropout, NonNegative, Positive, Width


class Config(settings.Config):
    alpha: Annotated[float, Field(ge=0.001, le=1)] = 0.5
    epsilon: Annotated[float, Field(ge=1e-10)] = 1e-4
    top_k: Width = 32
    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.1
    lr: Positive = 0.005
    weight_decay: NonNegative = 1e-4
    optimizer: settings.Optimizer = "adam"


class PPRGo(Model):
    label = "PPRGo"
    family = "propagation after an MLP"
    complexity = {
        "precompute": "n/(α·ε)",
        "train": "I·k·L·n·F²",
        "infer": "k·L·n·F²",
        "memory": "k·L·b·F + L·F²",
    }
    search = {
        "alpha": [0.1, 0.25, 0.5],
        "top_k": [32, 128],
        "hidden": [64, 256],
        "dropout": [0.1, 0.5],
        "lr": (1e-3, 2e-2),
        "weight_decay": (1e-6, 1e-3),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Gather]:
        scores = graph.top_k_ppr(alpha=config.alpha, epsilon=config.epsilon, k=config.top_k)
        if not graph.directed:
            sqrt_degree = np.sqrt(np.maximum(graph.adjacency.out_degree, 1), dtype=np.float32)
            row_scale = sqrt_degree if graph.targets is None else sqrt_degree[graph.targets]
            weights = replace(scores.values, left=row_scale, right=1 / sqrt_degree)
            scores = replace(scores, values=weights)
        return {"neighbors": Gather(scores, graph.feature_rows())}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1), shape.classes]
        modules: list[nn.Module] = []
        for in_width, out_width in pairwise(widths):
            modules += [
                nn.Dropout(config.dropout),
                nn.Linear(in_width, out_width, bias=False),
                nn.ReLU(inplace=True),
            ]
        self.mlp = nn.Sequential(*modules[:-1])  # no ReLU after the last layer

    def forward(self, neighbors: Gathered) -> Tensor:
        return neighbors.weights @ self.mlp(neighbors.rows)

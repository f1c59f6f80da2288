"""SIGMA (Liu, Liao and Luo, "SIGMA: An Efficient Heterophilous Graph Neural Network with Fast
Global Aggregation", arXiv 2305.09958, 2023), on the symmetrized graph.

U = drop(δ·ReLU(Lin(drop(X))) + (1 − δ)·ReLU(Lin(drop(A)))).
H = Lin(a·U + (1 − a)·drop(ReLU(Lin(U)))), with a learned scalar a. Z = drop(S)·H + H.
S holds the `top_k` largest SimRank scores of each node: S = c·M·S·Mᵀ with a diagonal of one, for
the neighbor mean M and c = `decay`.

Deviations: SimRank is approximated by iterating with `top_k` scores per row and without the entries
of M·S below `epsilon`. The authors' local push stores a residual for every pair that it reaches.
Scores that tie at the `top_k` limit are all dropped. Minibatches gather the rows that S selects.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ld2bench import Gather, Gathered, Graph, Model, Rows, Shape, settings
from ld2bench.layers import NodeTable
from ld2bench.settings import Dropout, Fraction, NonNegative, Positive, Width


class Config(settings.Config):
    decay: Annotated[float, Field(gt=0, le=0.99)] = 0.6
    epsilon: Annotated[float, Field(ge=1e-9, lt=1)] = 0.01
    top_k: Width = 32
    hidden: Width = 64
    delta: Fraction = 0.5
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0
    lr: Positive = 0.005
    weight_decay: NonNegative = 1e-4


class SIGMA(Model):
    label = "SIGMA"
    family = "adjacency rows"
    complexity = {
        "precompute": "k·m + k²·n/ε",
        "train": "I·k·(m·F + n·F²)",
        "infer": "k·(m·F + n·F²)",
        "memory": "k·b·F + F² + n·F",
    }
    unsupported = {"inductive": "it learns one row of weights for each node of the training graph"}
    search = {
        "top_k": [32, 128],
        "hidden": [32, 64, 256],
        "delta": [0.1, 0.25, 0.5, 0.75, 0.9, 1.0],
        "dropout": [0.0, 0.3, 0.5, 0.7],
        "input_dropout": [0.0, 0.5],
        "lr": (5e-4, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Gather]:
        scores = graph.top_k_simrank(decay=config.decay, epsilon=config.epsilon, k=config.top_k)
        return {
            "features": Gather(scores, graph.feature_rows()),
            "adjacency": Gather(scores, Rows(graph.adjacency.symmetrized())),
        }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.feature_linear = nn.Linear(shape.features, config.hidden)
        self.adjacency_linear = NodeTable(shape.nodes, config.hidden)
        self.linear = nn.Linear(config.hidden, config.hidden)
        self.skip_weight = nn.Parameter(torch.tensor(0.5))
        self.output = nn.Linear(config.hidden, shape.classes)
        self.input_dropout = nn.Dropout(config.input_dropout)
        self.dropout = nn.Dropout(config.dropout)
        self.delta = config.delta

    def forward(self, features: Gathered, adjacency: Gathered) -> Tensor:
        h_x = self.feature_linear(self.input_dropout(features.rows)).relu_()
        h_a = self.adjacency_linear(self.input_dropout(adjacency.rows)).relu_()
        mixed = self.dropout(torch.add(self.delta * h_x, h_a, alpha=1 - self.delta))
        update = self.dropout(self.linear(mixed).relu_())
        logits = self.output(update.addcmul(self.skip_weight, mixed - update))
        scores = features.weights.get_entry_tensor()
        # Only a node's own score is 1, so the comparison is the identity matrix of drop(S) + I.
        weights = self.dropout(scores[None])[0] + (scores == 1)
        return features.weights.weighted_sum(weights, logits)

"""GloGNN++ (Li et al., "Finding Global Homophily in Graph Neural Networks When Meeting
Heterophily", ICML 2022), in its large-scale variant.

H = H_0 = MLP(ReLU(δ·Lin(X) + (1−δ)·Lin(A))), of width C, on raw out-edge rows. L times:
Q = (1−γ)·H·[(α+β)·I + (1−γ)²·HᵀH]⁻¹·Σ, and
H ← (1−γ)·(H − γ·H_0)·Σ·HᵀQ + β·Σ_k λ_k·Aᵏ·Q + γ·H_0 for k = 1…K.
The diagonal Σ and the λ are learned. Z is the last H.

Deviations: only the dense algebra of width C runs in float64. In a sampled subgraph, HᵀH covers
that subgraph's nodes.
"""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, SparseRows, settings
from ld2bench.layers import NodeTable, learnt_polynomial
from ld2bench.settings import Depth, Dropout, Fraction, NonNegative, Positive, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 1
    hops: Depth = 2
    alpha: NonNegative = 0.0
    beta: NonNegative = 1.0
    gamma: Fraction = 0.5
    delta: Fraction = 0.5
    dropout: Dropout = 0.5
    lr: Positive = 0.005
    weight_decay: NonNegative = 0.1

    @model_validator(mode="after")
    def _validate_regularization(self) -> Self:
        if self.alpha + self.beta == 0:
            raise ValueError(
                f"alpha + beta must be greater than 0; got alpha={self.alpha}, beta={self.beta}."
            )
        return self


class GloGNN(Model):
    label = "GloGNN++"
    family = "adjacency rows"
    complexity = {
        "train": "I·(m·F + n·F² + L·K·m·C + L·n·C²)",
        "infer": "m·F + n·F² + L·K·m·C + L·n·C²",
        "memory": "n·F + L·n·C + m",
    }
    unsupported = {"inductive": "it learns one row of weights for each node of the training graph"}
    search = {
        "hidden": [64, 256],
        "layers": [1, 2],
        "hops": [1, 2, 3],
        "alpha": [0.0, 1.0],
        "beta": [0.1, 1.0, 100.0],
        "gamma": [0.2, 0.5, 0.7, 0.9],
        "delta": [0.0, 0.1, 0.5, 0.9, 1.0],
        "dropout": [0.0, 0.5, 0.8],
        "lr": (1e-3, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {
            "x": graph.feature_rows(),
            "adjacency_rows": Rows(graph.adjacency),
            "adjacency": Edges(graph.adjacency),
        }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.config = config
        self.feature_linear = nn.Linear(shape.features, config.hidden)
        self.adjacency_linear = NodeTable(shape.nodes, config.hidden)
        self.mlp = nn.Sequential(
            nn.ReLU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.hidden, config.hidden),
            nn.ReLU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.hidden, shape.classes),
        )
        self.sigma = nn.Parameter(torch.full([shape.classes], 1 / shape.classes))
        self.hop_weights = nn.Parameter(torch.full([config.hops], 1 / config.hops))  # λ

    def forward(self, x: Tensor, adjacency_rows: SparseRows, adjacency: SparseMatrix) -> Tensor:
        config = self.config
        mixed = self.adjacency_linear(adjacency_rows).mul_(1 - config.delta)
        state = self.mlp(mixed.add_(self.feature_linear(x), alpha=config.delta)).double()
        residual = config.gamma * state
        state_weight = 1 - config.gamma
        sigma = self.sigma.double().diag()
        ridge = (config.alpha + config.beta) * torch.ones_like(self.sigma).double().diag()
        for _ in range(config.layers):
            gram = state.T @ state
            # Q = state @ projection
            projection = state_weight * torch.linalg.solve(ridge + state_weight**2 * gram, sigma)
            one_hop = adjacency @ (state @ projection).to(self.hop_weights.dtype)
            local_term = learnt_polynomial(adjacency, one_hop, config.beta * self.hop_weights)
            state = (
                (state - residual) @ (state_weight * sigma @ gram @ projection)
                + local_term
                + residual
            )
        return state

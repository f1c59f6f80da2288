"""GGCN (Yan et al., "Two Sides of the Same Coin: Heterophily and Oversmoothing in Graph
Convolutional Neural Networks", ICDM 2022).

With V = Lin(H), an edge u→v has c_uv = cosine(V_u, V_v) and
w_uv = softplus(a·(√(d̃_v/d̃_u) − 1) + b)/√(d̃_u·d̃_v). A layer is
G(H)_u = softplus(s)·[Σ_v w_uv·(π_0·max(c_uv, 0) + π_1·min(c_uv, 0))·V_v + π_2·V_u].
From R = ELU(Lin(X)) and U_1 = G_1(X): R ← R + η_l·drop(ELU(U_(l−1))) and U_l = G_l(R), with
η_2 = 1 and then η_l = ln(κ/l³ + 1). Z = U_L.

Deviations: weights are stored per edge, not in n × n matrices. Feature rows are divided by their
sums only with `features` = "row_sum", and dropped at the rate `input_dropout`. Training stops
by the rule of all models, not on the validation loss alone.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.settings import Depth, Dropout, NonNegative, Positive, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 32
    layers: Depth = 2
    kappa: Positive = 1.0
    dropout: Dropout = 0.2
    input_dropout: Dropout = 0.0
    weight_decay: NonNegative = 1e-4
    optimizer: settings.Optimizer = "adam"


class DegreeTerms(NamedTuple):
    """An adjacency matrix with the degree-dependent constants of every edge u→v."""

    adjacency: SparseMatrix
    normalization: Tensor  # 1/√(d̃_u·d̃_v)
    relative_degree: Tensor  # √(d̃_v/d̃_u) − 1


def compute_degree_terms(adjacency: SparseMatrix) -> DegreeTerms:
    normalization = adjacency.normalized(0.5, 0.5, loops=True).get_entry_tensor()
    degree_ratio = adjacency.normalized(0.5, -0.5, loops=True).get_entry_tensor()
    return DegreeTerms(adjacency, normalization, degree_ratio - 1)


class GGCNLayer(nn.Module):
    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_width, out_width)
        self.degree_correction = nn.Parameter(torch.tensor([0.5, 0.0]))  # a and b
        self.mixing_logits = nn.Parameter(torch.zeros(3))  # π, before the softmax
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x: Tensor, edges: DegreeTerms) -> Tensor:
        mixing_weights = functional.softplus(self.scale) * self.mixing_logits.softmax(dim=0)
        positive_weight, negative_weight, self_weight = mixing_weights
        slope, offset = self.degree_correction
        values = self.linear(x)
        unit_values = functional.normalize(values)
        cosine = edges.adjacency.edge_dot(unit_values, unit_values)
        signed_cosine = torch.where(cosine > 0, positive_weight, negative_weight) * cosine
        edge_weights = (
            signed_cosine
            * edges.normalization
            * functional.softplus(torch.addcmul(offset, slope, edges.relative_degree))
        )
        return edges.adjacency.weighted_sum(edge_weights, values).addcmul_(self_weight, values)


class GGCN(Model):
    label = "GGCN"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + L·m + L·F²",
    }
    search = {
        "hidden": [32, 64],
        "layers": [2, 3, 5],
        "kappa": [0.5, 1.0, 1.5],
        "dropout": [0.0, 0.3, 0.5],
        "input_dropout": [0.0, 0.5],
        "weight_decay": (1e-6, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        return {"x": graph.feature_rows(), "edges": Edges(graph.adjacency, compute_degree_terms)}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1), shape.classes]
        self.layers = nn.ModuleList(
            GGCNLayer(in_width, out_width) for in_width, out_width in pairwise(widths)
        )
        self.skip = nn.Linear(shape.features, config.hidden) if config.layers > 1 else None
        self.decays = [1.0]
        self.decays += [math.log1p(config.kappa / depth**3) for depth in range(3, len(widths))]
        self.dropout = nn.Dropout(config.dropout)
        self.input_dropout = nn.Dropout(config.input_dropout)

    def forward(self, x: Tensor, edges: DegreeTerms) -> Tensor:
        x = self.input_dropout(x)
        first_layer, *remaining_layers = self.layers
        update = first_layer(x, edges)
        if self.skip is None:
            return update
        state = functional.elu(self.skip(x))
        for layer, decay in zip(remaining_layers, self.decays, strict=True):
            state = state.add(self.dropout(functional.elu(update)), alpha=decay)
            update = layer(state, edges)
        return update

"""Public base networks, parameterized by a graph convolution or a polynomial basis.

`registry/builtin.py` parses this file without importing it, so setting defaults must be literals.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from ld2bench.layers import BatchNorm, NormActivation
from ld2bench.models.base import Model, Shape
from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Edges, Rows
from ld2bench.settings import (
    Config,
    Depth,
    Dropout,
    MessagePassingConfig,
    NonNegative,
    Optimizer,
    Positive,
    Width,
)
from ld2bench.sparse.matrix import SparseMatrix


class AttentionConfig(Config):
    """Settings of a network whose attention heads have equal widths.

    Args:
        hidden: The width of all heads together.
        heads: The number of heads, which must divide `hidden`.
    """

    hidden: Width = 64
    heads: Depth = 4

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"heads must be a divisor of hidden ({self.hidden}); got {self.heads}")
        return self


class ResidualConfig(MessagePassingConfig):
    """Settings of a `Residual` network.

    Args:
        hidden: The width of every block.
        layers: The number of blocks.
        dropout: The dropout probability.
        norm: The normalization: "layer", "batch" or "none".
        block: The block structure, "feed_forward" or "plain". See `Residual`.
        input_map: Whether a linear layer precedes "plain" blocks. One always precedes
            "feed_forward" blocks.
    """

    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.2
    norm: Literal["layer", "batch", "none"] = "layer"
    block: Literal["feed_forward", "plain"] = "feed_forward"
    input_map: bool = False
    lr: Positive = 0.005
    weight_decay: NonNegative = 0.0


def _build_norm(config: ResidualConfig) -> nn.Module:
    norm_class = {"layer": nn.LayerNorm, "batch": BatchNorm, "none": nn.Identity}[config.norm]
    return norm_class(config.hidden)


class _FeedForwardBlock(nn.Module):
    def __init__(self, config: ResidualConfig, conv: nn.Module) -> None:
        super().__init__()
        self.norm = _build_norm(config)
        self.conv = conv
        self.linear = nn.Linear(config.hidden, config.hidden)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, edges: Any) -> Tensor:
        hidden = functional.gelu(self.dropout(self.conv(self.norm(x), edges)))
        return x + self.dropout(self.linear(hidden))


class _PlainBlock(nn.Module):
    def __init__(self, config: ResidualConfig, conv: nn.Module, in_width: int) -> None:
        super().__init__()
        self.conv = conv
        self.linear = nn.Linear(in_width, config.hidden, bias=False)
        self.activation = (
            NormActivation(config.hidden, config.dropout)
            if config.norm == "batch"
            else nn.Sequential(_build_norm(config), nn.ReLU(), nn.Dropout(config.dropout))
        )

    def forward(self, x: Tensor, edges: Any) -> Tensor:
        return self.activation(self.linear(x).add_(self.conv(x, edges)))


class Residual(Model):
    """A stack of residual blocks around a graph convolution.

    With `block` = "feed_forward" (Platonov et al., 2023), H = GELU(drop(Lin(X))), a block is
    H ← H + drop(Lin(GELU(drop(conv(norm(H)))))), and Z = Lin(norm(H)). With "plain" (Luo et al.,
    2024), a block is H ← drop(ReLU(norm(conv(H) + H·W))), and Z = Lin(H).

    A subclass defines `precompute`, which returns the inputs "x" and "edges".

    Args:
        config: The settings.
        shape: The dimensions of the dataset.
        conv: A factory that is called as `conv(in_width, out_width)` for every block. The module
            that it returns is called as `module(x, edges)`.

    Shapes:
        x: (nodes, features), a tensor or `SparseRows`
        edges: the prepared `Edges` input, which is passed unchanged to the convolutions
        output: (nodes, classes)
    """

    search = {
        "block": ["feed_forward", "plain"],
        "norm": ["layer", "batch"],
        "hidden": [32, 64, 128],
        "layers": [2, 3, 5, 8],
        "dropout": [0.1, 0.2, 0.5],
        "lr": (1e-3, 2e-2),
    }

    def __init__(
        self, config: ResidualConfig, shape: Shape, conv: Callable[[int, int], nn.Module]
    ) -> None:
        super().__init__(config, shape)
        hidden = config.hidden
        is_plain = config.block == "plain"
        self.input = nn.Sequential()
        self.output = nn.Sequential()
        in_widths = [hidden] * config.layers
        if config.input_map or not is_plain:
            self.input.extend([nn.Linear(shape.features, hidden), nn.Dropout(config.dropout)])
        else:
            in_widths[0] = shape.features
        if is_plain:
            self.blocks = nn.ModuleList(
                _PlainBlock(config, conv(width, hidden), width) for width in in_widths
            )
        else:
            self.blocks = nn.ModuleList(
                _FeedForwardBlock(config, conv(width, hidden)) for width in in_widths
            )
            self.input.append(nn.GELU())
            self.output.append(_build_norm(config))
        self.output.append(nn.Linear(hidden, shape.classes))

    def forward(self, x: Tensor, edges: Any) -> Tensor:
        x = self.input(x)
        for block in self.blocks:
            x = block(x, edges)
        return self.output(x)


class SpectralConfig(MessagePassingConfig):
    """Settings of a `SpectralFilter` network.

    Args:
        hidden: The width of the MLP's hidden layers.
        layers: The number of linear layers in the MLP.
        dropout: The dropout probability of the hidden layers.
        input_dropout: The dropout probability of the features.
        filter_dropout: The dropout probability of the MLP's logits, before the filter.
        filter_lr: The learning rate of the filter parameters θ, which have no weight decay.
    """

    hidden: Width = 64
    layers: Depth = 2
    dropout: Dropout = 0.5
    input_dropout: Dropout = 0.0
    filter_dropout: Dropout = 0.0
    weight_decay: NonNegative = 0.0
    filter_lr: Positive = 0.01
    optimizer: Optimizer = "adam"


class SpectralFilter(Model):
    """The network Z = p(Λ)·MLP(X), for a learned polynomial p of the Laplacian Λ = I − Ā.

    Ā is the normalized adjacency matrix of the symmetrized graph. For any `basis`, p is converted
    to the Chebyshev basis, whose evaluation is numerically stable and takes K sparse products.

    Args:
        config: The settings.
        shape: The dimensions of the dataset.
        hops: The degree K of p.
        basis: A function from K + 1 eigenvalues λ in (0, 2) to a matrix of shape (K + 1, K + 1),
            such that p(λ) = `basis(λ) @ ReLU(θ)`. The parameters θ are initialized to one.

    Shapes:
        x: (nodes, features), a tensor or `SparseRows`
        operator: Ā, (nodes, nodes)
        output: (nodes, classes)
    """

    search = {
        "hops": [5, 10],
        "dropout": [0.2, 0.5],
        "input_dropout": [0.0, 0.5],
        "filter_dropout": [0.0, 0.5, 0.7],
        "lr": (1e-3, 5e-2),
        "filter_lr": (1e-3, 5e-2),
        "weight_decay": (1e-6, 1e-3),
    }

    @staticmethod
    def precompute(graph: Graph, config: SpectralConfig) -> dict[str, Rows | Edges]:
        edges = Edges(graph.adjacency.symmetrized(), SparseMatrix.normalized)
        return {"x": graph.feature_rows(), "operator": edges}

    def __init__(
        self,
        config: SpectralConfig,
        shape: Shape,
        hops: int,
        basis: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        super().__init__(config, shape)
        widths = [shape.features, *[config.hidden] * (config.layers - 1)]
        self.mlp = nn.Sequential(nn.Dropout(config.input_dropout))
        for in_width, out_width in pairwise(widths):
            self.mlp.extend([nn.Linear(in_width, out_width), nn.ReLU(), nn.Dropout(config.dropout)])
        self.mlp.extend([nn.Linear(widths[-1], shape.classes), nn.Dropout(config.filter_dropout)])
        self.theta = nn.Parameter(torch.ones(hops + 1))
        self.filter_lr = config.filter_lr

        points = np.polynomial.chebyshev.chebpts1(hops + 1)
        # Λ − I = −Ā, so the point x corresponds to the eigenvalue 1 + x of Λ and −x of Ā.
        vandermonde = np.polynomial.chebyshev.chebvander(-points, hops)
        to_chebyshev = torch.tensor(
            np.linalg.solve(vandermonde, basis(1 + points)), dtype=torch.float32
        )
        self.to_chebyshev = nn.Buffer(to_chebyshev, persistent=False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        filter_group = {"params": [self.theta], "lr": self.filter_lr, "weight_decay": 0.0}
        return [{"params": list(self.mlp.parameters())}, filter_group]

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        # An elementwise product, because autocast would run a matrix product in lower precision.
        coefficients = (self.to_chebyshev * self.theta.relu()).sum(dim=1).unbind()
        logits = self.mlp(x).to(coefficients[-1].dtype)
        # Clenshaw's recurrence saves only `logits` for the backward pass.
        current, previous = coefficients[-1] * logits, torch.zeros_like(logits)
        for coefficient in reversed(coefficients[1:-1]):
            next_term = operator.polynomial(current, (0, 2)).sub_(previous)
            current, previous = next_term.addcmul_(coefficient, logits), current
        return (operator @ current).sub_(previous).addcmul_(coefficients[0], logits)

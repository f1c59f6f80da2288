"""Co-GNN (Finkelshtein et al., "Cooperative Graph Neural Networks", ICML 2024), on the symmetrized
graph.

conv(H) = Lin(H ‖ M·H), where M is a sum or a mean over the neighbors. H = GELU(drop(Lin(X))). In
each layer H ← LN(H), and two action networks of convolutions decide whether a node listens (l) and
broadcasts (b). Then H ← H + GELU(drop(Lin(H ‖ l·M·(b·H)))). Z = Lin(LN(H)). All layers share LN and
the action networks. In training, l and b are straight-through Gumbel-softmax samples with the
inverse temperature softplus(ω·H) + `min_inverse_temperature`.

Deviations: at inference l and b are the probabilities of the actions, where the authors draw
samples, so predictions are repeatable. The default width is smaller and the default learning rate
is higher. A binary task has two logits.
"""

from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench import Edges, Graph, Model, Rows, Shape, SparseMatrix, settings
from ld2bench.layers import mean_operator
from ld2bench.settings import Depth, Dropout, NonNegative, Positive, Width


class Config(settings.MessagePassingConfig):
    hidden: Width = 64
    layers: Depth = 3
    aggregation: Literal["mean", "sum"] = "mean"
    action_hidden: Width = 16
    action_layers: Depth = 1
    action_aggregation: Literal["mean", "sum"] = "mean"
    min_inverse_temperature: NonNegative = 0.1
    dropout: Dropout = 0.2
    lr: Positive = 0.003
    weight_decay: NonNegative = 0.0
    optimizer: settings.Optimizer = "adam"


def build_operators(config: Config, adjacency: SparseMatrix) -> dict[str, SparseMatrix]:
    operators = {"sum": adjacency, "mean": mean_operator(adjacency)}
    return {"state": operators[config.aggregation], "action": operators[config.action_aggregation]}


def choose_actions(log_odds: Tensor, inverse_temperature: Tensor) -> Tensor:
    """Draw 0 or 1 for each element, with the gradient of a Gumbel-softmax over two logits."""
    # The difference of two Gumbel variables has a logistic distribution.
    perturbed = log_odds + torch.rand(log_odds.shape, device=log_odds.device).logit_(eps=1e-7)
    relaxed = (perturbed * inverse_temperature).sigmoid()
    return relaxed - relaxed.detach() + (perturbed > 0)


class ActionNetworks(nn.Module):
    """The networks for listening and for broadcasting, evaluated together as one of twice the
    width. It returns the difference of each network's two logits, of shape (nodes, 2)."""

    listen: Any  # a ModuleList does not declare its element type
    broadcast: Any

    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = [config.hidden, *[config.action_hidden] * (config.action_layers - 1), 2]
        self.listen, self.broadcast = (
            nn.ModuleList(nn.Linear(2 * inputs, outputs) for inputs, outputs in pairwise(widths))
            for _ in range(2)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        for depth, linears in enumerate(zip(self.listen, self.broadcast, strict=True)):
            halves = zip(*(linear.weight.chunk(2, dim=1) for linear in linears), strict=True)
            if depth:
                x = functional.gelu(self.dropout(x))
            # Both networks read the same input in the first layer.
            root, neighbor = (torch.block_diag(*w) if depth else torch.cat(w) for w in halves)
            bias = torch.cat([linear.bias for linear in linears])
            x = (operator @ functional.linear(x, neighbor)).add_(functional.linear(x, root, bias))
        return x[:, ::2] - x[:, 1::2]


class CoGNN(Model):
    label = "Co-GNN"
    family = "message passing"
    complexity = {
        "train": "I·L·m·F + I·L·n·F²",
        "infer": "L·m·F + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }
    search = {
        "hidden": [32, 64, 128],
        "layers": [5, 8, 10, 15],
        "aggregation": ["mean", "sum"],
        "action_hidden": [4, 8, 16, 32],
        "action_layers": [1, 2, 3],
        "action_aggregation": ["mean", "sum"],
        "min_inverse_temperature": [0.0, 0.1],
        "lr": (3e-4, 1e-2),
    }

    @staticmethod
    def precompute(graph: Graph, config: Config) -> dict[str, Rows | Edges]:
        operators = Edges(graph.adjacency.symmetrized(), partial(build_operators, config))
        return {"x": graph.feature_rows(), "operators": operators}

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        width = config.hidden
        self.input = nn.Linear(shape.features, width)
        self.convs: Any = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(config.layers))
        self.actions = ActionNetworks(config)
        self.temperature = nn.Linear(width, 1, bias=False)
        self.min_inverse_temperature = config.min_inverse_temperature
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(width, shape.classes)

    def compute_actions(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        log_odds = self.actions(x, operator)
        if not self.training:
            return log_odds.sigmoid()
        learned_term = functional.softplus(self.temperature(x))
        return choose_actions(log_odds, learned_term + self.min_inverse_temperature)

    def forward(self, x: Tensor, operators: dict[str, SparseMatrix]) -> Tensor:
        x = functional.gelu(self.dropout(self.input(x)))
        for conv in self.convs:
            x = self.norm(x)
            listen, broadcast = self.compute_actions(x, operators["action"]).split(1, dim=1)
            root, neighbor = conv.weight.chunk(2, dim=1)
            # An edge's weight is a product of node factors, so no edge tensor is needed.
            messages = functional.linear(operators["state"] @ (broadcast * x), neighbor)
            update = functional.linear(x, root, conv.bias).addcmul(listen, messages)
            x = x + functional.gelu(self.dropout(update))
        return self.output(self.norm(x))
